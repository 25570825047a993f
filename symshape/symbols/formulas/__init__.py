"""Formulas for a compiler to take away: as a tree, as C, and as an MLIR affine map."""
