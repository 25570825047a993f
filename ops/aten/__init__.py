"""Adapters from ATen operators to the rules."""
