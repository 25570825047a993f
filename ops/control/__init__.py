"""Branches, loops, and the sequences that they carry."""
