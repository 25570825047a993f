"""Proofs about whole ranges of sizes, which is what `symshape check` does."""
