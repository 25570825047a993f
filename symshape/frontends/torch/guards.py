"""The guards that export keeps beside a graph. They are Python source: parsed here, never run.

A guard such as `L['x'].size()[0] % 8 != 0` names an input by its path in `forward`'s arguments.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from torch.export import ExportedProgram
from torch.utils._pytree import keystr, tree_leaves_with_path, tree_unflatten

from symshape.algebra import Cond, Int, Scalar, ShapeError, Truth, parse
from symshape.engine.ir.types import TensorType, Value

_Inputs: TypeAlias = Mapping[str, Value]  # by path, as in `L['cache'][0]`

# Torch's names for the functions that formulas have.
_FUNCTIONS = {
    "math.floor": "floor", "math.ceil": "ceil", "math.trunc": "trunc", "math.sqrt": "sqrt",
    "torch._sym_sqrt": "sqrt", "torch.sym_max": "max", "torch.sym_min": "min",
}  # fmt: skip


def inputs_by_path(program: ExportedProgram, inputs: Sequence[Value]) -> dict[str, Value]:
    """The user's inputs, given in the graph's order, under each path that a guard may use."""
    paths = {f"L['flat_args'][{index}]": value for index, value in enumerate(inputs)}
    signature = program.module_call_graph[0].signature if program.module_call_graph else None
    if signature is None or signature.in_spec.num_leaves != len(inputs):
        return paths
    try:
        args, kwargs = tree_unflatten(range(len(inputs)), signature.in_spec)
    except Exception:  # A user's container may refuse to hold integers.
        return paths
    arguments = dict(zip(signature.forward_arg_names or (), args, strict=False)) | kwargs
    stems = {f"L[{name!r}]": argument for name, argument in arguments.items()}
    for name, argument in arguments.items():  # Export calls the items of `*args` `args_0`, ...
        stem, _, position = name.rpartition("_")
        if position.isdecimal() and stem not in arguments:
            stems[f"L[{stem!r}][{position}]"] = argument
    for stem, argument in stems.items():
        for path, index in tree_leaves_with_path(argument):
            if isinstance(index, int):
                paths[stem + keystr(path)] = inputs[index]
    return paths


def read_guard(source: str, inputs: _Inputs) -> Truth:
    """A guard's condition on the inputs' dims. Raises `ShapeError` if it cannot be read."""
    reader = _SizeReader(inputs)
    try:
        formula = ast.unparse(reader.visit(ast.parse(source, mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ShapeError(str(error) or "it is nested too deeply") from None
    condition = parse(formula, reader.lookup)
    if not isinstance(condition, bool | Cond):
        raise ShapeError("it is no condition")
    return condition


class _SizeReader(ast.NodeTransformer):
    """Rewrites a guard in the syntax of our formulas, with a name for each size that it reads."""

    def __init__(self, inputs: _Inputs) -> None:
        self._inputs = inputs
        self._sizes: dict[str, Scalar] = {}

    def lookup(self, name: str) -> Scalar:
        if name not in self._sizes:
            raise ShapeError(f"{name} is no input")
        return self._sizes[name]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func)
        arguments = [self.visit(argument) for argument in node.args]
        if name == "torch.sym_float" and len(arguments) == 1:
            return ast.BinOp(ast.Constant(1.0), ast.Mult(), arguments[0])
        if isinstance(node.func, ast.Attribute) and name not in _FUNCTIONS:
            raise ShapeError(f"{name} has no formula")
        return ast.Call(ast.Name(_FUNCTIONS.get(name, name)), arguments, node.keywords)

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> ast.AST:
        match node:
            case ast.Subscript(
                ast.Call(ast.Attribute(owner, "size"), []), ast.Constant(int(axis))
            ) if isinstance(tensor := self._inputs.get(ast.unparse(owner)), TensorType):
                size = tensor.shape[axis] if axis < tensor.rank else None
            case _:
                size = self._inputs.get(ast.unparse(node))
        if not isinstance(size, int | float | Int):
            raise ShapeError(f"{ast.unparse(node)} is no size of an input")
        self._sizes[name := f"size_{len(self._sizes)}"] = size
        return ast.Name(name)

    visit_Attribute = visit_Subscript
