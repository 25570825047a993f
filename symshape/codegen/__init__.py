"""Formulas and constraints to straight-line Python or C."""
