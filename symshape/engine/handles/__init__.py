"""Symbols and tensors as users hold them, and how they reach the graph."""
