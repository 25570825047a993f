"""Cuts a model: `keep` chooses its outputs or slices of them, and `start` chooses its inputs.

`selections.py` reads what the user wrote, and `ends.py` changes the outputs and the inputs.
`pushing.py` then moves each slice towards the inputs. It asks `routes.py` what a node needs to
compute a part of its result, and `parts.py` does the arithmetic on those parts.
"""
