"""`count_flops`: the floating-point operations of the operators that multiply matrices."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import TypeAlias, TypeGuard

from symshape.algebra import Dim, Int, Truth, UndecidedError, evaluate, negate, prod, select, text
from symshape.algebra.expressions.functions import total
from symshape.analysis.access import solve, symbol_of, workspace_of
from symshape.analysis.bounds import UpperBounds
from symshape.analysis.memory.sizing import assuming, require_dims
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import ConditionalType, InferenceResult, Node, Value, all_frames
from symshape.engine.ir.subgraphs import nodes_inside
from symshape.engine.ir.types import TensorType
from symshape.engine.update.specialization import Specialization
from symshape.pickling import unpicklable
from symshape.symbols import IntSymbol, Operation

Path: TypeAlias = "tuple[Truth, ...]"  # the conditions of the branches around an operation

_UNCOUNTED = ("no rule", "declared", "limit")  # the diagnostics of a rule that did not finish


def count_flops(engine: SymbolEngine) -> Flops:
    """Count the FLOPs of matrix products, convolutions, attention and recurrent layers.

    A multiply-add counts 2. Biases, activations and other elementwise work count nothing.
    """
    return Flops(engine)


@unpicklable
class Flops:
    """A model's FLOPs. Formulas hold under `engine.assumptions`; `at` is exact outside them too."""

    def __init__(self, engine: SymbolEngine) -> None:
        self._workspace = workspace_of(engine)
        self._dispatcher = self._workspace.state.dispatcher
        self._summary = self._workspace.state.summary

    @cached_property
    def by_operation(self) -> Mapping[Operation, IntSymbol]:
        """A formula for each operation that counts, in graph order."""
        results = enumerate(self._dispatcher.root.results)
        counted = {index: tuple(result.flops) for index, result in results if result.flops}
        symbols = {flops: self._symbol(Counter(flops)) for flops in dict.fromkeys(counted.values())}
        return {self._workspace.operation_at(i): symbols[flops] for i, flops in counted.items()}

    @cached_property
    def total(self) -> IntSymbol:
        """The sum over all operations."""
        return self._symbol(_products(self._dispatcher.root))

    @cached_property
    def unknown(self) -> Mapping[Operation, str]:
        """The operations that could not be followed, and so may be missing from the count."""
        gaps = _gaps(self._dispatcher.root)
        return {self._workspace.operation_at(index): reason for index, reason in gaps.items()}

    def at(self, inputs: Mapping[str, object] | None = None, /, **dims: object) -> int:
        """The total for these dims or input shapes, with data-dependent sizes at upper bounds.

        Of two branches that the request leaves open, the costlier one counts.
        Raises UndecidedError if a size has no bound, or an operation could not be followed.
        """
        specialization, known = solve(self._dispatcher, {**(inputs or {}), **dims})
        for index, reason in _gaps(specialization).items():
            label = specialization.nodes[index].title
            raise UndecidedError(f"the FLOPs of {label!r} are not known: {reason}")
        variables = list(known)
        bounds = UpperBounds(specialization, variables)

        def upper_bound(factor: Dim) -> int:
            bound = bounds.of_size(factor)
            size = None if bound is None else evaluate(bound, known)
            if size is None:
                raise UndecidedError(f"the FLOPs grow with {text(factor)}, which has no bound")
            return size

        products = _products(specialization).items()
        require_dims(
            specialization, [factor for factors, _ in products for factor in factors], variables
        )
        by_path: Counter[Path] = Counter()
        for factors, count in products:
            conditions = (factor.conds[0] for factor in factors if _is_indicator(factor))
            path = tuple(c for c in conditions if evaluate(c, known) is None)
            if all(upper_bound(factor) for factor in factors if _is_indicator(factor)):
                by_path[path] += count * math.prod(map(upper_bound, factors))
        return _costliest(by_path)

    def _symbol(self, products: Counter[tuple[Dim, ...]]) -> IntSymbol:
        by_branch: dict[Dim, list[Dim]] = defaultdict(list)
        for factors, count in products.items():
            sizes = [*map(self._summary.scalar, factors)]
            indicator = prod(size for size in sizes if _is_indicator(size))
            by_branch[indicator].append(
                count * prod(size for size in sizes if not _is_indicator(size))
            )
        parts = (_times(indicator, total(terms)) for indicator, terms in by_branch.items())
        return symbol_of(self._workspace, total(parts))

    def __repr__(self) -> str:
        caveat = f", without {len(self.unknown)} unknown operations" if self.unknown else ""
        return f"<Flops: {self.total}{caveat}{assuming(self._dispatcher.root)}>"


def _is_indicator(factor: Dim) -> TypeGuard[Int]:
    """Whether it is 1 where a branch is taken, and 0 elsewhere."""
    return isinstance(factor, Int) and factor.op == "select" and factor.args[1:] == (1, 0)


def _times(factor: Dim, count: Dim) -> Dim:
    """A product, written as a conditional if the factor is an indicator."""
    return select(factor.conds[0], count, 0) if _is_indicator(factor) else factor * count


def _costliest(by_path: Mapping[Path, int]) -> int:
    """The total if the costlier branch is taken wherever the request leaves a choice open."""
    below: dict[Truth, dict[Path, int]] = defaultdict(dict)
    for path, count in by_path.items():
        if path:
            below[path[0]][path[1:]] = count
    cost = {condition: _costliest(rest) for condition, rest in below.items()}
    pairs = {frozenset((condition, negate(condition))) for condition in cost}
    return by_path.get((), 0) + sum(max(cost.get(side, 0) for side in pair) for pair in pairs)


def _products(specialization: Specialization) -> Counter[tuple[Dim, ...]]:
    return Counter(factors for result in specialization.results for factors in result.flops)


def _gaps(specialization: Specialization) -> dict[int, str]:
    """The nodes whose FLOPs are unknown, by index, each with the reason."""
    gaps = {}
    inferred = zip(specialization.nodes, specialization.results, strict=True)
    for index, (node, result) in enumerate(inferred):
        if missing := [message for kind, message in result.notes if kind in _UNCOUNTED]:
            gaps[index] = missing[0]
        elif _has_no_rank([specialization.values[name] for name in node.inputs], node, result):
            gaps[index] = "a rank is unknown"
        elif hidden := [n.op.name for n in (node, *nodes_inside(node, result)) if n.op.hides_work]:
            gaps[index] = f"no rule for {hidden[0]}"
    return gaps


def _has_no_rank(inputs: list[Value], node: Node, result: InferenceResult) -> bool:
    """Whether a rank is unknown, which stops a rule before it can report its FLOPs."""
    # A rule that ran may leave some results open, such as the gradients that were not asked for.
    values = [*inputs, *result.outputs] if all(map(_is_unranked, result.outputs)) else [*inputs]
    for _, frame in all_frames([node], [result]):
        values += frame.values.values()
    return any(map(_is_unranked, values))


def _is_unranked(value: Value) -> bool:
    if isinstance(value, ConditionalType):  # Its readers are inferred and counted once per side.
        return _is_unranked(value.then) or _is_unranked(value.otherwise)
    return isinstance(value, TensorType) and value.dims is None
