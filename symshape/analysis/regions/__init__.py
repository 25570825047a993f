"""Which part of the inputs a part of an output reads, and running a model in pieces.

`dataflow.py` applies the region rules to a graph. `inputs.py` walks the result backwards with the
boxes of `boxes.py`. `locality.py` walks it forwards along one dim, `tiling.py` computes the bounds
of pieces from that, and `pieces.py` runs them. `report.py` sums the findings up for people.
"""
