"""The engine: a graph of operations, what it has learned, and its compiled programs."""
