"""Reading .pt2 files without running anything that they hold.

Torch's loader is not used, because it trusts the file: it unpickles weights, constants and sample
inputs, passes formulas to `sympify`, imports the modules that a pytree names, executes source made
from the nodes' names, and loads compiled libraries. The graph itself is JSON, and is read as data.
"""
