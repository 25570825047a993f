"""The guards that export keeps beside a graph. They are Python source: parsed here, never run.

A guard such as `L['x'].size()[0] % 8 != 0` names an input by its path in `forward`'s arguments.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from symshape.algebra import Cond, Int, Scalar, ShapeError, Truth, parse
from symshape.engine.ir.types import TensorType, Value
from symshape.frontends.torch.programs import KeyPath, Program

# `L['cache'][0].keys` is under the path ('L', 'cache', 0, 'keys').
_Inputs: TypeAlias = Mapping[KeyPath, Value]

# Torch's names for the functions that formulas have.
_FUNCTIONS = {
    "math.floor": "floor", "math.ceil": "ceil", "math.trunc": "trunc", "math.sqrt": "sqrt",
    "torch._sym_sqrt": "sqrt", "torch.sym_max": "max", "torch.sym_min": "min",
}  # fmt: skip


def inputs_by_path(program: Program, inputs: Sequence[Value]) -> _Inputs:
    """The user's inputs, given in the graph's order, under each path that a guard may use."""
    paths: dict[KeyPath, Value] = {("L", "flat_args", i): value for i, value in enumerate(inputs)}
    if len(program.input_paths) != len(inputs):
        return paths
    positional = dict(enumerate(program.argument_names))
    for index, path in program.input_paths.items():
        match path:
            case (0, int(position), *rest) if position in positional:
                name = positional[position]
            case (1, str(name), *rest):
                pass
            case _:
                continue
        paths["L", name, *rest] = inputs[index]
        stem, _, number = name.rpartition("_")
        # Export calls the items of `*args` `args_0`, `args_1` and so on.
        if number.isdecimal() and stem not in program.argument_names:
            paths["L", stem, int(number), *rest] = inputs[index]
    return paths


def _path(node: ast.expr) -> KeyPath:
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Subscript(owner, ast.Constant(key)):
            return (*_path(owner), key)
        case ast.Subscript(owner, ast.UnaryOp(ast.USub(), ast.Constant(int(number)))):
            return (*_path(owner), -number)
        case ast.Attribute(owner, name):
            return (*_path(owner), name)
    raise ShapeError(f"{ast.unparse(node)} is no input")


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
            ) if isinstance(tensor := self._inputs.get(_path(owner)), TensorType):
                size = tensor.shape[axis] if axis < tensor.rank else None
            case _:
                size = self._inputs.get(_path(node))
        if not isinstance(size, int | float | Int):
            raise ShapeError(f"{ast.unparse(node)} is no size of an input")
        self._sizes[name := f"size_{len(self._sizes)}"] = size
        return ast.Name(name)

    visit_Attribute = visit_Subscript
