"""Formulas from text, to and from SymPy, and to z3."""
