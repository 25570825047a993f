"""What follows from the shapes: memory and floating-point operations."""
