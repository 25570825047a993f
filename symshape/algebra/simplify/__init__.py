"""Shorter spellings of a formula under facts."""
