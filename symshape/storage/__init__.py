"""Reads the pickles of every release. `symshape.pickling` says how values are written."""
