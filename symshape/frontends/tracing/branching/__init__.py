"""Follows both sides of the branches on sizes, and merges them into one graph."""
