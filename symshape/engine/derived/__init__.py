"""Arithmetic on symbols that is kept beside the graph."""
