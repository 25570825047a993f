"""NumPy's functions on symbolic tensors."""
