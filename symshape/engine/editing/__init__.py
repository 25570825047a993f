"""Changing what a graph holds, other than by adding an operation."""
