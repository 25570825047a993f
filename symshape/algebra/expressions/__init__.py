"""Interned expressions in normal form: how they are built, walked and printed."""
