"""Gives a static model a free batch.

`following.py` asks the region analysis where the batch lies in each node's result. `layout.py`
builds the nodes that move the batch within a tensor, and `lifting.py` serves a batch of 1 that has
lost its axis. `freeing.py` chooses the inputs that get the batch, and proves that the new model
keeps its items apart.
"""
