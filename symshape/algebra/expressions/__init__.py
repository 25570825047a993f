"""Interned formulas in normal form: how they are built, evaluated and printed."""
