"""What follows from the shapes: memory, FLOPs, regions, legal sizes and proofs about models."""
