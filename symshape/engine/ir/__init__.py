"""The graph: types, steps and kernels, and the context in which a rule runs."""
