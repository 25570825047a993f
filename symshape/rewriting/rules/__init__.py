"""The rewrites. Each is a small function whose docstring states the fact that allows it.

Beside them stand what they compute with: folding, arithmetic on sizes, and cautious shape rules.
"""
