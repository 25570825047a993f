"""Region rules: which elements of its inputs each element of an operator's output reads.

`reads.py` has the terms in which a rule answers. `computing.py`, `moving.py` and `sliding.py` hold
the families of rules, which know no dialect. Each dialect's `regions` module assigns its operators
to them. None of this is imported until a region is asked for, so a build pays nothing for it.
"""
