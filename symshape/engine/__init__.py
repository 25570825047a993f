"""The graph, with inference, proofs, updates and undo. It refers to values by name."""
