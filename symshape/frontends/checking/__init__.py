"""`check_shapes`: proves a claim about a function's shapes, on every path through its code."""
