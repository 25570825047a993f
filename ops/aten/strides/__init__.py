"""Where torch puts each tensor of a graph: its strides, its offset, and whose storage it shares.

Shape rules never see strides. They are computed from the graph, and only when something asks.
"""
