"""`Summary`: a traced module's tree, with its shapes, parameters and FLOPs as formulas."""

from __future__ import annotations

import html
import itertools
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from attrs import field, frozen

from symshape.algebra import Dim, prod
from symshape.api.builder import GraphBuilder
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.types import Dims
from symshape.engine.messages import printable
from symshape.frontends.tracing.examples import by_name, spelled

if TYPE_CHECKING:
    from symshape.frontends.tracing.running.run import Run

_HEADINGS = ("Module", "Output", "Parameters", "FLOPs")
_ALIGNMENTS = ("left", "left", "right", "left")
_SHOWN_OUTPUTS = 4  # a model with a cache gives two for each layer


@frozen
class _Output:
    """A tensor's dtype, and its shape as the engine prints it."""

    dtype: str
    dims: Dims


@frozen
class _Layer:
    """A call of a module, and the calls inside it. Two that differ only in name are equal."""

    name: str = field(eq=False)
    kind: str
    outputs: tuple[_Output, ...]
    parameters: int
    flops: Dim
    children: tuple[_Layer, ...]


@frozen(repr=False)
class Summary:
    """A table, and lists under headings. It prints as text, and a notebook shows it as HTML."""

    rows: list[tuple[str, str, str, str]]
    sections: dict[str, list[str]]

    def __repr__(self) -> str:
        table = [tuple(map(printable, row)) for row in (_HEADINGS, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            f"{name:<{widths[0]}}  {output:<{widths[1]}}  {count:>{widths[2]}}  {flops}".rstrip()
            for name, output, count, flops in table
        ]
        for heading, entries in self.sections.items():
            lines += ["", heading, *(f"  {printable(entry)}" for entry in entries)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            styles = (f"text-align:{side};white-space:pre" for side in _ALIGNMENTS)
            parts = zip(styles, map(html.escape, cells), strict=True)
            return "<tr>" + "".join(f'<{tag} style="{s}">{c}</{tag}>' for s, c in parts) + "</tr>"

        body = row("th", _HEADINGS) + "".join(row("td", cells) for cells in self.rows)
        parts = [f'<table style="font-family:monospace">{body}</table>']
        for heading, entries in self.sections.items():
            items = "".join(f"<li><code>{html.escape(entry)}</code></li>" for entry in entries)
            parts.append(f"<p><b>{html.escape(heading)}</b></p><ul>{items}</ul>")
        return "".join(parts)


def summarise(title: str, run: Run, depth: int) -> Summary:
    if not isinstance(depth, int) or depth < 0:
        raise ValueError(f"depth is a number of levels, from 0 on, not {depth!r}")
    builder, forks = run.path.builder, run.path.forks
    shown = list(_flattened(_tree(title, run), "", "", depth))
    shapes = [output.dims for _, layer in shown for output in layer.outputs[:_SHOWN_OUTPUTS]]
    legend = Legend(shapes, [layer.flops for _, layer in shown], builder.variables)
    rows = [row for name, layer in shown for row in _rows(name, layer, legend)]
    engine = builder.engine
    sections = {
        "Where": legend.lines(),
        "Legal sizes": [f"{c}    ({c.operation.label})" for c in engine.constraints] or ["any"],
        f"Guards, from {spelled(by_name(run.path.example))}": [
            f"{fork.condition}    ({fork.site})" for fork in forks
        ],
        "Diagnostics": [f"{d.message}    ({d.operation.label})" for d in engine.diagnostics],
    }
    return Summary(rows, {heading: lines for heading, lines in sections.items() if lines})


def _tree(title: str, run: Run) -> _Layer:
    builder = run.path.builder
    # Calls come in the order of their returning, so a call's children are there before it.
    waiting: list[tuple[int, _Layer]] = []
    for visit in run.visits:
        children: list[_Layer] = []
        while waiting and waiting[-1][0] > visit.depth:
            children.append(waiting.pop()[1])
        layer = _Layer(
            visit.name,
            type(visit.module).__name__,
            _types(builder, visit.outputs),
            sum(parameter.numel() for parameter in visit.module.parameters()),
            _flops(builder, visit.nodes),
            tuple(reversed(children)),
        )
        waiting.append((visit.depth, layer))
    tops = tuple(layer for _, layer in waiting)
    if len(tops) == 1 and not tops[0].name:
        return tops[0]
    sizes = {id(p): p.numel() for visit in run.visits for p in visit.module.parameters()}
    outputs = _types(builder, [tensor.name for tensor in builder.engine.outputs])
    flops = _flops(builder, range(builder.step_count))
    return _Layer("", title, outputs, sum(sizes.values()), flops, tops)


def _types(builder: GraphBuilder, names: Sequence[str]) -> tuple[_Output, ...]:
    settled = (builder.settled(builder.values[name]) for name in names)
    return tuple(_Output(str(tensor.dtype), tensor.shape) for tensor in settled)


def _flops(builder: GraphBuilder, nodes: range) -> Dim:
    calls = builder.calls[nodes.start : nodes.stop]
    products = Counter(factors for call in calls for factors in call.flops)
    return sum(count * prod(map(builder.settled, f)) for f, count in products.items())


def _flattened(layer: _Layer, label: str, indent: str, depth: int) -> Iterator[tuple[str, _Layer]]:
    """Each layer that is shown, with its first cell. Repeated siblings are shown once."""
    yield f"{label} ({layer.kind})" if label else layer.kind, layer
    alike = itertools.groupby(layer.children, lambda child: (re.sub(r"\d+", "", child.name), child))
    groups = [list(group) for _, group in alike] if depth else []
    for group in groups:
        is_last = group is groups[-1]
        names = [child.name.removeprefix(f"{layer.name}.") for child in group]
        branch, stem = ("└─ ", "   ") if is_last else ("├─ ", "│  ")
        yield from _flattened(group[0], indent + branch + _folded(names), indent + stem, depth - 1)


def _folded(names: list[str]) -> str:
    """`32 x layers.0-31`."""
    if len(names) == 1:
        return names[0]
    first, last = names[0], names[-1]
    if first == last:
        return f"{len(names)} x {first}"
    return f"{len(names)} x {first}-{last.removeprefix(first.rstrip(string.digits))}"


def _rows(name: str, layer: _Layer, legend: Legend) -> Iterator[tuple[str, str, str, str]]:
    """A row for the layer, and one more for each further output."""
    outputs = [f"{t.dtype}{legend.shape(t.dims)}" for t in layer.outputs[:_SHOWN_OUTPUTS]]
    if more := len(layer.outputs) - len(outputs):
        outputs.append(f"and {more} more")
    flops = f"{layer.flops:,}" if isinstance(layer.flops, int) else legend.formula(layer.flops)
    count = f"{layer.parameters:,}" if layer.parameters else ""
    yield name, next(iter(outputs), ""), count, "" if flops == "0" else flops
    margin = re.match("[│├└ ]*", name)
    lines = margin[0].replace("├", "│").replace("└", " ") if margin else ""
    yield from ((lines, output, "", "") for output in outputs[1:])
