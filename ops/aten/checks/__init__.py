"""What torch requires of a call, beyond what the adapter needs in order to infer its result.

A check is registered with `precondition`, and runs after the adapter. Its keyword parameters
receive the arguments with those names, and these: `x`, the first argument; `arguments`, all
of them by name; `result`, the adapter's first result; and `device`.
"""

from symshape.ops.aten.checks import dtypes, numbers, sizes

__all__ = ["dtypes", "numbers", "sizes"]
