"""A model of the memory that an onnxruntime session takes on the CPU.

The modules follow what a session does: `reading` makes a graph of kernels, `optimizer` rewrites it,
`weights` totals what loading leaves behind, `planner` orders the kernels and shares their buffers,
and `arena` serves the requests. `session` puts these together. Nothing here imports onnxruntime.
"""
