"""`trace`: infers shapes by running Python code on symbolic sizes.

The modules in this folder import no array library. Each library has a subfolder, such as `torch/`,
that implements `Tracer` (`tracer.py`) and is imported on first use.
"""
