"""The rewrites. Each is a small function whose docstring states the fact that allows it."""
