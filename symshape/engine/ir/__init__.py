"""The graph: types, nodes and ops, and the context in which a rule runs."""
