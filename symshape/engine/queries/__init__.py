"""Questions about a graph: claims, legal sizes, constraints and their causes."""
