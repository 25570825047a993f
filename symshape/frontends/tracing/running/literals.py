"""Operators on constants alone really run, so that Python may read and keep what they give."""

from __future__ import annotations

import math

import torch

from symshape.algebra import Expr
from symshape.engine.ir import Opaque
from symshape.frontends.torch.schemas import Signature
from symshape.frontends.tracing.running import internals
from symshape.frontends.tracing.running.internals import Args, Argument, Kwargs, Overload
from symshape.frontends.tracing.running.numbers import SYMBOLIC_NUMBERS
from symshape.frontends.tracing.running.tensors import Symbolic, Tensors

_MAX_ELEMENTS = 1 << 16  # a table of positions or of frequencies fits, and takes microseconds


def computed(
    tensors: Tensors, func: Overload, signature: Signature, args: Args, kwargs: Kwargs
) -> object:
    """The real result, or NotImplemented if the operator must be traced."""
    if func is torch.ops.aten.lift_fresh.default:  # `torch.tensor` has just made it.
        tensors.memory(args[0], made_here=True)
        return args[0]
    leaves = _leaves((*args, *kwargs.values()))
    reals = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if not all(type(real) is not Symbolic and tensors.memory(real).readable for real in reals):
        return NotImplemented
    numbers = [_constant(tensors, leaf) for leaf in leaves if isinstance(leaf, SYMBOLIC_NUMBERS)]
    if (
        None in numbers
        or func.namespace != "aten"
        or torch.Tag.nondeterministic_seeded in func.tags
    ):
        return NotImplemented
    args, kwargs = _with_constants(tensors, args), _with_constants(tensors, kwargs)
    given = dict(zip(signature.operator.positional, args, strict=False)) | dict(kwargs)
    targets = _leaves([given[name] for name in signature.operator.written if name in given])
    written = [*map(tensors.memory, reals[:1] if signature.reshapes else targets)]
    if not all(memory.owned for memory in written) or _most_elements(func, given) > _MAX_ELEMENTS:
        return NotImplemented
    with internals.unobserved():
        result = func(*args, **kwargs)
    for memory in written:
        memory.writes += 1
    for leaf in _leaves([result]):
        if isinstance(leaf, torch.Tensor):
            tensors.memory(leaf, made_here=True)
    return result


def _leaves(arguments: Args) -> list[Argument]:
    """No schema nests lists."""
    return [x for item in arguments for x in (item if isinstance(item, list | tuple) else (item,))]


def _constant(tensors: Tensors, number: Argument) -> object:
    """The value of a size that a guard has fixed, or None."""
    value = tensors.path.builder.facts.simplify(internals.formula_of(number))
    return None if isinstance(value, Expr | Opaque) else value


def _with_constants(tensors: Tensors, argument: Argument) -> Argument:
    if isinstance(argument, list | tuple):
        return [_with_constants(tensors, item) for item in argument]
    if isinstance(argument, dict):
        return {name: _with_constants(tensors, item) for name, item in argument.items()}
    return _constant(tensors, argument) if isinstance(argument, SYMBOLIC_NUMBERS) else argument


def _most_elements(func: Overload, given: Kwargs) -> float:
    """A crude bound on the size of the result. Where it is too high, the operator is traced."""
    leaves = _leaves([*given.values()])
    shapes = [leaf.shape for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if torch.Tag.pointwise in func.tags or internals.is_view(func):
        return math.prod(map(math.prod, set(shapes)))
    if func.overloadpacket is torch.ops.aten.arange:
        return float(abs((given["end"] - given.get("start", 0)) / (given.get("step") or 1)))
    sizes = [max(abs(leaf), 1) for leaf in leaves if type(leaf) is int]
    return math.prod(sizes) * math.prod(max(shape.numel(), 1) for shape in shapes)
