"""`view`: a graph as one HTML page, whose shapes follow its sliders.

`page.py` joins the hand-written files in `static/` with what `contents.py` says about the graph.
"""
