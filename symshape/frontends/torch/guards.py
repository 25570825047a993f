"""The guards of an exported program.

Export stores each guard as Python source, such as `L['x'].size()[0] % 8 != 0`, which names an input
by its path in the arguments of `forward`. The source is parsed here, and never run.
"""

from __future__ import annotations

import ast
from collections.abc import Container, Mapping, Sequence

from symshape.algebra import (
    Cond,
    Dim,
    Int,
    Scalar,
    ShapeError,
    Truth,
    all_of,
    eq,
    maximum,
    negate,
    parse,
    prod,
    variables_of,
)
from symshape.api.builder import GraphBuilder
from symshape.engine.ir import Node
from symshape.engine.ir.types import TensorType, Value
from symshape.engine.messages import printable
from symshape.frontends.torch.programs import ExportedGraph, KeyPath
from symshape.ops.aten.calls import Setting, helper_op

# Torch's names for the functions that formulas have.
_FUNCTIONS = {
    "math.floor": "floor", "math.ceil": "ceil", "math.trunc": "trunc", "math.sqrt": "sqrt",
    "torch._sym_sqrt": "sqrt", "torch.sym_max": "max", "torch.sym_min": "min",
}  # fmt: skip
# A guard has one of these only if an example input was a part of a larger tensor.
_ON_MEMORY = ("._base.", ".stride(", ".storage_offset(")
_NEEDS_A_SLICE = (
    "the program takes only a part of a larger tensor that meets {!r}, which is not checked; to "
    "take contiguous inputs, export it with a clone() of the example"
)


def state_guards(
    builder: GraphBuilder,
    program: ExportedGraph,
    inputs: Sequence[Value],
    example: Mapping[Dim, int],
    setting: Setting,
) -> None:
    """`inputs` are the user's, in the graph's order. `example` has the value of each size in them.

    A guard without a formula is known to hold only for the example, so it fixes its sizes. One that
    only a part of a larger tensor meets says nothing about sizes, so it becomes a diagnostic.
    """

    def note(message: str, label: str) -> None:
        op = helper_op(builder.engine.rules, setting, "python::unread_guard", printable(message))
        builder.extend([Node(op, (), (), label)])

    def as_in_example(sizes: Container[Dim]) -> Truth:
        return all_of(eq(size, example[size]) for size in example if size in sizes)

    numbers = _numbers_in(_by_path(program, inputs))
    for index, source in enumerate(dict.fromkeys(program.guards)):
        label, reader = f"torch.export:{index}", _GuardReader(numbers)
        try:
            # Only a view has a base.
            condition = False if "._base." in source else reader.condition(source)
        except ShapeError as error:
            message = f"cannot read export's guard {source!r}: {error}"
            sizes = _sizes_behind(reader.sizes, inputs)
            if not sizes <= example.keys():
                raise ShapeError(printable(message)) from None
            note(f"{message}; its sizes are fixed to those of the example", label)
            condition = as_in_example(sizes)
        is_on_memory = any(part in source for part in _ON_MEMORY)
        if is_on_memory and builder.facts.holds(
            negate(all_of([as_in_example(example), condition]))
        ):
            note(_NEEDS_A_SLICE.format(source), label)
        elif condition is not True:
            builder.guard(condition, label)


def _sizes_behind(read: Sequence[Scalar], inputs: Sequence[Value]) -> set[Dim]:
    """The inputs' sizes that these numbers depend on, or all of them if none are given."""
    sizes = (size for x in inputs for size in (x.shape if isinstance(x, TensorType) else [x]))
    dynamic = {size for size in sizes if isinstance(size, Int)}
    if not read:
        return {*dynamic}
    variables = {variable for number in read for variable in variables_of(number)}
    return {size for size in dynamic if not variables.isdisjoint(size.variables)}


# Paths. `L['cache'][0].size()[1]` has the path ('L', 'cache', 0, 'size', 1).


def _by_path(program: ExportedGraph, inputs: Sequence[Value]) -> dict[KeyPath, Value]:
    """The inputs under each path that a guard may use."""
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


def _numbers_in(inputs: Mapping[KeyPath, Value]) -> dict[KeyPath, Scalar]:
    """The numbers that a guard may read, with the strides of contiguous tensors."""
    numbers: dict[KeyPath, Scalar] = {}
    for path, x in inputs.items():
        if isinstance(x, TensorType):
            numbers[*path, "storage_offset"] = 0
            for axis, size in enumerate(x.shape):
                numbers[*path, "size", axis] = size
                numbers[*path, "stride", axis] = prod(maximum(n, 1) for n in x.shape[axis + 1 :])
        elif isinstance(x, int | float | Int):
            numbers[path] = x
    return numbers


def _path(node: ast.expr) -> KeyPath | None:
    """None if it is not a chain of constant keys, attributes and calls without arguments."""
    key: object
    match node:
        case ast.Name("L"):
            return ("L",)
        case ast.Call(ast.Attribute(owner, key), [], []) | ast.Attribute(owner, key):
            pass
        case ast.Subscript(owner, ast.Constant(key)):
            pass
        case ast.Subscript(owner, ast.UnaryOp(ast.USub(), ast.Constant(int(number)))):
            key = -number
        case _:
            return None
    return (path := _path(owner)) and (*path, key)


class _GuardReader(ast.NodeTransformer):
    """Rewrites one guard in the syntax of our formulas, with a name for each number that it reads.

    Afterwards, `sizes` has those numbers. It is empty if they could not all be found.
    """

    def __init__(self, numbers: Mapping[KeyPath, Scalar]) -> None:
        self._numbers = numbers
        self._named: dict[str, Scalar] = {}
        self.sizes: Sequence[Scalar] = ()

    def condition(self, source: str) -> Truth:
        try:
            formula = ast.unparse(self.visit(ast.parse(source, mode="eval")))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ShapeError(str(error) or "it is nested too deeply") from None
        self.sizes = [*self._named.values()]
        condition = parse(formula, self._lookup)
        if not isinstance(condition, bool | Cond):
            raise ShapeError("it is not a condition")
        return condition

    def _lookup(self, name: str) -> Scalar:
        if name not in self._named:
            raise ShapeError(f"{name} is not an input")
        return self._named[name]

    def visit_Subscript(self, node: ast.expr) -> ast.AST:
        path = _path(node)
        if path is None or path not in self._numbers:
            raise ShapeError(f"{ast.unparse(node)} is not the size of an input")
        self._named[name := f"size_{len(self._named)}"] = self._numbers[path]
        return ast.Name(name)

    visit_Attribute = visit_Subscript

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not node.args:
            return self.visit_Subscript(node)
        name = ast.unparse(node.func)
        arguments = [self.visit(argument) for argument in node.args]
        if name == "torch.sym_float" and len(arguments) == 1:
            return ast.BinOp(ast.Constant(1.0), ast.Mult(), arguments[0])
        return ast.Call(ast.Name(_FUNCTIONS.get(name, name)), arguments, node.keywords)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """The lowest bits of a number, as in `n & 7`, are a remainder."""
        match node:
            case ast.BinOp(number, ast.BitAnd(), ast.Constant(int(mask))) if not mask & (mask + 1):
                node = ast.BinOp(number, ast.Mod(), ast.Constant(mask + 1))
        return self.generic_visit(node)
