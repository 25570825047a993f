"""Pickles of engines, programs and handles that outlive any move of the code.

Format 2 holds what it takes to build the graph again, as records that go by tag and field name.
The only name of ours in it is `symshape._restore`. `format_1` reads the pickles of version 0.1.0.
"""
