"""Traces that take gradients, through torch's own autograd."""
