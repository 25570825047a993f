"""`GraphMerger`: adds the nodes of several paths to the graph as one sequence.

Nodes that come from the same line on different paths form a *column*, which becomes one node. Where
all paths apply the same op to the same values, that op is kept. Any other column becomes a
`PrecomputedOp` that states what each path inferred. A tensor is empty where no path computes it.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import TypeAlias

from attrs import evolve

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Scalar,
    ShapeError,
    Truth,
    as_dim,
    implies,
    prod,
    select,
    substitute,
    total,
    variables_of,
)
from symshape.analysis.access import workspace_of
from symshape.engine.ir import Node, Op, Opaque, TensorType, Value, as_tensor_type
from symshape.engine.ir.rule_op import leaves_of, sharing_key
from symshape.engine.ir.scope import RequirementKind
from symshape.engine.ir.types import map_formulas
from symshape.frontends.tracing.branching.exploring import (
    CodePath,
    CompletedPath,
    Exploration,
    MadeVariable,
)
from symshape.frontends.tracing.branching.formulas import FormulaMerger, split
from symshape.frontends.tracing.examples import is_reachable_limit
from symshape.frontends.tracing.introspection.sites import Site
from symshape.frontends.tracing.recording import Recording
from symshape.ops.control.precomputed import Alternatives, PrecomputedOp, VariableOp

# For each path that has the node or the call, its position there.
Column: TypeAlias = dict[CompletedPath, int]
# For some paths, the name of the tensor that plays one role there, such as the first result.
Selection: TypeAlias = Mapping[CompletedPath, str]
Requirements: TypeAlias = tuple[tuple[Cond, RequirementKind], ...]

_SCALARS = (int, float, Expr)
_UNNAMED_CONSTANT = re.compile(r"constant_\d+")


class _Mismatch(Exception):
    """Undoes a node whose results are not those of every path."""


def align(sequences: Mapping[CompletedPath, Sequence[Hashable]]) -> list[Column]:
    """Columns of equal keys, in an order that keeps that of each path. None is left out."""
    keys: list[int] = []
    columns: list[Column] = []
    numbers: dict[Hashable, int] = {}
    for path, sequence in sequences.items():
        seen: Counter[Hashable] = Counter()
        own, positions = [], []
        for position, key in enumerate(sequence):
            if key is not None:
                seen[key] += 1  # The trips of a loop are matched in order.
                own.append(numbers.setdefault((key, seen[key]), len(numbers)))
                positions.append(position)
        edits = SequenceMatcher(None, keys, own, autojunk=False).get_opcodes()
        for kind, start, end, first, last in reversed(edits):
            if kind == "equal":
                for column, position in zip(columns[start:end], positions[first:last], strict=True):
                    column[path] = position
            else:
                columns[end:end] = [{path: position} for position in positions[first:last]]
                keys[end:end] = own[first:last]
    return columns


def kind_of_value(value: Value) -> Hashable:
    """Values that one node gives on several paths must agree in this."""
    if isinstance(value, TensorType):
        # A dtype compares equal to None, so the latter is told apart first.
        return value.dims and len(value.dims), value.dtype is None, value.dtype
    return isinstance(value, bool | Cond), isinstance(value, _SCALARS)


class GraphMerger:
    """Merges the paths of a finished exploration into a recording."""

    def __init__(self, recording: Recording, exploration: Exploration) -> None:
        self._recording, self._builder = recording, recording.builder
        self._exploration, self._paths = exploration, exploration.completed
        self.formulas = FormulaMerger(self._paths)
        # What each path's values and variables have become in the merged graph.
        self._names: dict[CompletedPath, dict[str, str]] = {path: {} for path in self._paths}
        self._variables: dict[Expr, Expr] = {}
        self._types: dict[TensorType, TensorType] = {}
        self._choices: dict[Hashable, str] = {}  # by selection
        self._is_kept: dict[Hashable, bool] = {}  # by a column's results and inputs

    def add_paths(self) -> None:
        """Add the nodes and the calls. The other public methods work only after this."""
        self._add_boundaries()
        self._add_constants()
        calls = align({path: self._call_keys(path) for path in self._paths})
        columns = align({path: self._node_keys(path, calls) for path in self._paths})
        indices: dict[tuple[CompletedPath, int], int] = {}
        for column in columns:
            indices.update(dict.fromkeys(column.items(), self._add_column(column)))
        for call in calls:
            own = {path: path.calls[position] for path, position in call.items()}
            outputs = zip(*(part.outputs for part in own.values()), strict=True)
            nodes = {indices.get((path, i)) for path, part in own.items() for i in part.nodes}
            taken = {path: path in own and own[path].condition for path in self._paths}
            merged = evolve(
                next(iter(own.values())),
                outputs=tuple(self.select(dict(zip(own, x, strict=True))) for x in outputs),
                nodes=sorted(index for index in nodes if index is not None),
                condition=self.formulas.merge(taken),
            )
            self._recording.calls.append(merged)

    def select(self, selection: Selection) -> str:
        """The tensor that all paths select, or else a new one that is each path's own."""
        names = [*dict.fromkeys(self._name(path, name) for path, name in selection.items())]
        key = tuple(selection.items())
        if len(names) > 1 and key not in self._choices:
            values = {path: self._value(path, name) for path, name in selection.items()}
            is_one_rank = len({*map(kind_of_value, values.values())}) == 1
            output = self._merged_value(values) if is_one_rank else self._alternatives(values)
            (name,) = self._unused([f"choice_{self._builder.step_count}"])
            op = PrecomputedOp("merged::choice", (output,))
            self._builder.extend([Node(op, names, [name], name)])
            self._choices[key] = name
        return self._choices.get(key, names[0])

    def formula(self, values: Mapping[CompletedPath, Scalar]) -> Scalar:
        """Merge formulas over the paths' own variables."""
        return self.formulas.merge({path: self._renamed(value) for path, value in values.items()})

    def formula_rows(self, rows: Mapping[CompletedPath, Sequence[Dim]]) -> list[Dim] | None:
        """As `formula`, for each of several sizes. None unless the paths have equally many."""
        if len({*map(len, rows.values())}) > 1:
            return None
        renamed = {path: [*map(self._renamed, row)] for path, row in rows.items()}
        return [*map(as_dim, self.formulas.merge_each(renamed))]

    # What comes before the nodes

    def _add_boundaries(self) -> None:
        """Exclude the skipped paths with a guard, and those that raise with a constraint."""
        failed, completed = self._exploration.failed, self._paths
        for site, paths in _by_site(self._exploration.skipped).items():
            inside = dict.fromkeys([*completed, *failed], True) | dict.fromkeys(paths, False)
            covered = self._builder.facts.simplify(self.formulas.merge(inside))
            self._recording.path.guard(covered, "value", site)
        for site, paths in _by_site(failed).items():
            runs = self.formulas.merge(dict.fromkeys(completed, True) | dict.fromkeys(paths, False))
            if isinstance(runs, Cond):
                op = PrecomputedOp("raise", requirements=((runs, "constraint"),))
                self._builder.extend([Node(op, [], [], f"raise at {site}")])

    def _add_constants(self) -> None:
        """Constants without names of their own are matched by their types, in order."""
        added: dict[Hashable, str] = {}
        for path in self._paths:
            seen: Counter[Hashable] = Counter()
            for name, value in path.constants.items():
                key = _UNNAMED_CONSTANT.fullmatch(name) is None and name, value
                seen[key] += 1
                if (key, seen[key]) not in added:
                    (added[key, seen[key]],) = self._unused([name])
                    self._builder.constant(added[key, seen[key]], as_tensor_type(value))
                self._names[path][name] = added[key, seen[key]]

    def _unused(self, names: Sequence[str]) -> Sequence[str]:
        while any(name in self._builder.values for name in names if name):
            names = [name and f"{name}_" for name in names]
        return names

    # Aligning

    def _call_keys(self, path: CompletedPath) -> list[Hashable]:
        """The root module is one call even if the ranks of its outputs differ."""
        return [
            (call.name, call.class_name, call.depth, call.name and self._kinds(path, call.outputs))
            for call in path.calls
        ]

    def _kinds(self, path: CompletedPath, names: Sequence[str]) -> Hashable:
        return tuple([kind_of_value(self._value(path, name)) for name in names])

    def _node_keys(self, path: CompletedPath, calls: Sequence[Column]) -> list[Hashable]:
        innermost: dict[int, int] = {}
        for number, call in reversed([*enumerate(calls)]):
            if path in call:
                innermost.update(dict.fromkeys(path.calls[call[path]].nodes, number))
        keys: list[Hashable] = []
        for position, (op, _, outputs, label) in enumerate(path.nodes):
            line = label.rpartition(" at ")[2]
            key = innermost.get(position), op.name, line, self._kinds(path, outputs)
            keys.append(None if op.name == "guard" else key)
        return keys

    # Adding nodes

    def _add_column(self, column: Column) -> int:
        """Add a column's node, and return its index."""
        builder, nodes = self._builder, {path: path.nodes[i] for path, i in column.items()}
        first = next(iter(nodes.values()))
        inputs, is_uniform = self._inputs(nodes)
        node = first._replace(inputs=inputs, outputs=self._unused(first.outputs))
        name = f"merged::{first.op.name.rpartition('::')[2]}"
        if is_uniform and self._keep(node, column):
            index = builder.step_count - 1
            # The op has stated most requirements again, but a path may have known more.
            missing = tuple(
                (condition, kind)
                for condition, kind in self._requirements(column)
                if condition not in builder.requirements and not builder.facts.holds(condition)
            )
            if missing:
                builder.extend([Node(PrecomputedOp(name, (), missing), [], [], first.label)])
        else:
            self._add_variables(column, first.label)
            op, index = self._precomputed(name, column), builder.step_count
            builder.extend([node._replace(op=op)])
        for path, own in nodes.items():
            self._names[path].update(zip(own.outputs, node.outputs, strict=True))
        return index

    def _inputs(self, nodes: Mapping[CompletedPath, Node]) -> tuple[list[str], bool]:
        """What a column reads, and whether that is one value for each input on every path."""
        rows = {
            tuple([self._name(p, name) for name in node.inputs]): p for p, node in nodes.items()
        }
        first, *others = rows
        if len(nodes) == len(self._paths):
            if not others:
                return [*first], True
            kinds = {self._kinds(path, node.inputs) for path, node in nodes.items()}
            if len(kinds) == 1:
                roles = zip(*(node.inputs for node in nodes.values()), strict=True)
                return [self.select(dict(zip(nodes, names, strict=True))) for names in roles], True
        return [*dict.fromkeys(name for row in rows for name in row)], False

    def _keep(self, node: Node, column: Column) -> bool:
        """Add the first path's own op, unless it would not give what each path found."""
        builder, graph = self._builder, workspace_of(self._builder.engine).graph
        results = (id(path.results[position]) for path, position in column.items())
        key = (*results, *map(builder.values.get, node.inputs))
        if key in self._is_kept:
            if self._is_kept[key]:
                builder.extend([node])
            return self._is_kept[key]
        made, stated, awaited = len(graph.made), len(graph.requirements), len(graph.awaited)
        try:
            if not all(self._is_same_op(node.op, p, p.nodes[i].op) for p, i in column.items()):
                raise _Mismatch
            with builder:
                builder.extend([node])
                new = [*islice(graph.made.values(), made, None)]
                limits = map(is_reachable_limit, islice(graph.requirements.values(), stated, None))
                if len(graph.awaited) > awaited or any(limits):
                    raise _Mismatch
                for path, position in column.items():
                    self._compare(node, new, path, position)
        except (_Mismatch, ShapeError):
            self._is_kept[key] = False
        return self._is_kept.setdefault(key, True)

    def _is_same_op(self, op: Op, path: CompletedPath, other: Op) -> bool:
        ours, theirs = leaves_of(dict(op.attrs)), leaves_of(dict(other.attrs))
        if type(op) is not type(other) or len(ours) != len(theirs):
            return False
        if isinstance(op, PrecomputedOp | VariableOp):  # Their attributes say nothing.
            return False
        for a, b in zip(ours, theirs, strict=True):
            has_formula = isinstance(a, Expr) or isinstance(b, Expr)
            if has_formula and isinstance(a, _SCALARS) and isinstance(b, _SCALARS):
                if self._renamed(a) != a or not self.formulas.equals(a, path, b):
                    return False
            elif sharing_key(a) != sharing_key(b):
                return False
        return True

    def _compare(
        self, node: Node, made: Sequence[Expr], path: CompletedPath, position: int
    ) -> None:
        """Raise `_Mismatch` unless the newest node, which `made` these variables, suits a path."""
        own, result = path.variables.get(position, ()), path.results[position]
        if len(own) != len(made) or len(self._builder.calls[-1].notes) != len(result.notes):
            raise _Mismatch
        renamed = dict(zip([variable for variable, _ in own], made, strict=True))
        for name, value in zip(node.outputs, result.outputs, strict=False):
            expected = map_formulas(value, lambda x: substitute(self._renamed(x), renamed))
            if not self._suits(self._builder.values[name], path, expected):
                raise _Mismatch
        self._variables.update(renamed.items())

    def _suits(self, found: Value, path: CompletedPath, expected: Value) -> bool:
        if isinstance(found, _SCALARS) and isinstance(expected, _SCALARS):
            return self.formulas.equals(found, path, expected)
        if not (isinstance(found, TensorType) and isinstance(expected, TensorType)):
            return found == expected
        if kind_of_value(found) != kind_of_value(expected):
            return False
        # The path may know nothing of the elements because the code has written to them.
        if (found.values or found.ranges) and not (expected.values or expected.ranges):
            return False
        pairs = [
            *zip(found.dims or (), expected.dims or (), strict=True),
            *zip(found.values or (), expected.values or (), strict=False),
        ]
        return all(self.formulas.equals(a, path, b) for a, b in pairs)

    def _add_variables(self, column: Column, label: str) -> None:
        """The variables that the paths make at one node become one, if they are of one kind."""
        groups: dict[Hashable, dict[CompletedPath, MadeVariable]] = defaultdict(dict)
        for path, position in column.items():
            for number, made in enumerate(path.variables.get(position, ())):
                op = made.op
                groups[number, op.role, op.is_flag, op.low, op.high is None][path] = made
        for group in groups.values():
            op = next(iter(group.values())).op
            if op.high is not None:
                highs = {p: group[p].op.high if p in group else op.low for p in self._paths}
                known = {path: high for path, high in highs.items() if high is not None}
                op = evolve(op, high=as_dim(self.formula(known)))
            (name,) = self._unused([f"variable_{self._builder.step_count}"])
            self._builder.extend([Node(op, [], [name], f"{name} for {label}")])
            *_, variable = self._builder.variables.values()
            self._variables.update({made.variable: variable for made in group.values()})

    def _precomputed(self, name: str, column: Column) -> PrecomputedOp:
        results = {path: path.results[position] for path, position in column.items()}
        outputs = {p: [p.values[x] for x in p.nodes[i].outputs] for p, i in column.items()}
        merged = [
            self._merged_value(dict(zip(outputs, values, strict=True)))
            for values in zip(*outputs.values(), strict=True)
        ]
        flops: tuple[tuple[Dim, ...], ...] = ()
        if any(result.flops for result in results.values()):
            count = self.formula({p: total(map(prod, own.flops)) for p, own in results.items()})
            flops = ((select(self._presence(column), 1, 0), as_dim(count)),)
        notes = dict.fromkeys(note for result in results.values() for note in result.notes)
        return PrecomputedOp(name, tuple(merged), self._requirements(column), flops, tuple(notes))

    def _requirements(self, column: Column) -> Requirements:
        """What the node requires on any path. It applies only there, unless all paths meet it."""
        stated: dict[tuple[Cond, RequirementKind], set[CompletedPath]] = defaultdict(set)
        for path, position in column.items():
            for condition, kind in path.requirements.get(position, ()):
                if isinstance(renamed := self._renamed(condition), Cond):
                    stated[renamed, kind].add(path)
        found = []
        for (condition, kind), paths in stated.items():
            others = (p for p in self._paths if p not in paths and kind != "limit")
            exempt = {path: False for path in others if not path.facts.holds(condition)}
            needed = {path: True for path in self._paths if path in paths} | exempt
            if isinstance(whole := implies(self.formulas.merge(needed), condition), Cond):
                found.append((whole, kind))
        return tuple(found)

    # Values

    def _name(self, path: CompletedPath, name: str) -> str:
        return self._names[path].get(name, name)

    def _value(self, path: CompletedPath, name: str) -> Value:
        return path.values[name] if name in path.values else self._builder.values[name]

    def _renamed(self, formula: Scalar) -> Scalar:
        """A path's formula over the variables of the merged graph."""
        new = {v: self._variables[v] for v in variables_of(formula) if v in self._variables}
        return substitute(formula, new) if new else formula

    def _renamed_type(self, tensor: TensorType) -> TensorType:
        if self._variables and tensor not in self._types:
            self._types[tensor] = map_formulas(tensor, self._renamed)
        return self._types.get(tensor, tensor)

    def _presence(self, paths: Iterable[CompletedPath]) -> Truth:
        return self.formulas.merge(dict.fromkeys(self._paths, False) | dict.fromkeys(paths, True))

    def _merged_value(self, values: Mapping[CompletedPath, Value]) -> Value:
        first = next(iter(values.values()))
        if isinstance(first, _SCALARS):
            return self.formula({p: x for p, x in values.items() if isinstance(x, _SCALARS)})
        if not isinstance(first, TensorType):
            return first if all(value == first for value in values.values()) else Opaque("any")
        tensors = {path: self._renamed_type(as_tensor_type(x)) for path, x in values.items()}
        merged = self.formulas.merge_types(tensors)
        if len(values) == len(self._paths) or not merged.dims:
            return merged
        # Elsewhere its formulas could be negative or undefined, so they are all set to 0.
        presence, dims = self._presence(values), merged.dims
        varying = [axis for axis, size in enumerate(dims) if isinstance(size, Expr)] or [0]
        sizes = [select(presence, n, 0) if axis in varying else n for axis, n in enumerate(dims)]
        return TensorType(sizes, merged.dtype)

    def _alternatives(self, values: Mapping[CompletedPath, Value]) -> TensorType | Alternatives:
        if len({*map(kind_of_value, values.values())}) == 1:
            tensors = {p: self._renamed_type(as_tensor_type(x)) for p, x in values.items()}
            return self.formulas.merge_types(tensors)
        condition, then, otherwise = split(values)
        return Alternatives(condition, self._alternatives(then), self._alternatives(otherwise))


def _by_site(paths: Iterable[CodePath]) -> dict[Site, list[CodePath]]:
    groups: dict[Site, list[CodePath]] = defaultdict(list)
    for path in paths:
        groups[path.site].append(path)
    return groups
