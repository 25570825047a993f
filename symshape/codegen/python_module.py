"""A `Module` as one Python file that needs only the standard library."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

from symshape.codegen.module import MEANINGS, OVERFLOWED, Function, MemoryLayouts, Module, Status
from symshape.codegen.python import PRELUDE, PythonWriter

_HEAD = '''\
"""A model's shapes, written by symshape. Needs only the standard library.

    shapes = from_dims(**{name: size})  # one size for each of DIMS
    shapes = from_inputs({name: shape})  # one shape or array for each of INPUTS
    shapes[name], shapes[index in TENSORS], shapes[text in SYMBOLS], shapes.dims

None stands for a size or a rank that these inputs do not decide.
"""

import operator
from collections.abc import Mapping
'''
_API = '''\
_TENSOR_INDEX = {name: index for index, name in enumerate(TENSORS)}
_SYMBOL_SLOT = dict(zip(SYMBOLS, _SYMBOL_SLOTS))
_PARAMETERS = dict.fromkeys(DIMS, operator.index) | dict.fromkeys(FLOATS, float)
_INPUT_NAMES = dict.fromkeys(INPUTS)
_LEADERS = [leader for _, leader, _, _ in _DECLARED]
_LEADER_RANKS = {leader: rank for rank, leader, _, _ in _DECLARED}


class Refusal(ValueError):
    """`check` is the index in CHECKS of what failed, and `status` is one of:

{statuses}
    """

    def __init__(self, check):
        super().__init__(check)
        self.check = check
        self.status, self.reason = CHECKS[check]

    def __str__(self):
        return f"{self.status}: {self.reason}"


class _ByTensor(Mapping):
    def __init__(self, slots, values):
        self._slots, self._values = slots, values

    def __getitem__(self, tensor):
        slot = self._slots[_TENSOR_INDEX[tensor] if isinstance(tensor, str) else tensor]
        if slot < 0:
            raise KeyError(tensor)
        return self._values[slot]

    def __iter__(self):
        return (name for name, slot in zip(TENSORS, self._slots) if slot >= 0)

    def __len__(self):
        return len(self._slots) - self._slots.count(-1)


class Shapes(_ByTensor):
    """Each tensor's shape, by its name or its index in TENSORS, and the values of SYMBOLS."""

    _slots = _SHAPE_SLOTS

    def __init__(self, results):
        self._dims, self._values = results

    def __getitem__(self, key):
        if key in _SYMBOL_SLOT and key not in _TENSOR_INDEX:
            return self.symbols[key]
        return super().__getitem__(key)

    @property
    def symbols(self):
        return {name: (self._values[slot] or [None])[0] for name, slot in _SYMBOL_SLOT.items()}

    @property
    def dims(self):
        return dict(zip(DIMS, self._dims))


def _expect(given, names):
    if given.keys() != names.keys():
        faults = [f"{name!r} is missing" for name in names if name not in given]
        faults += [f"{name!r} is not expected" for name in given if name not in names]
        raise TypeError(", ".join(faults))


def _numbers(dims):
    _expect(dims, _PARAMETERS)
    return [convert(dims[name]) for name, convert in _PARAMETERS.items()]


def from_dims(**dims):
    """The shapes for these sizes. Raises Refusal rather than give a wrong one."""
    return Shapes(_by_dims(*_numbers(dims)))


def _elements(inputs):
    """The elements of the flags and scalar inputs, or None if one is given only as a shape."""
    elements = []
    for name, default in _VALUED:
        given = inputs.get(name)
        if hasattr(given, "tolist"):
            elements += given.reshape(-1).tolist()
        elif isinstance(given, int):
            elements.append(given)
        elif given is None and default is not None:
            elements += default
        else:
            return None
    return [*map(operator.index, elements)]


def from_inputs(inputs):
    """The shapes for these inputs' shapes or arrays. Raises Refusal as `from_dims` does.

    The values of flags and scalar inputs count if all are given as arrays or numbers. An input
    that has a default may be left out.
    """
    if not (_VALUED or _DEFAULTS):
        return Shapes(_by_inputs(*_sizes_of(inputs)))
    sizes = _sizes_of({**dict(_DEFAULTS), **inputs})
    elements = _elements(inputs)
    return Shapes(_by_values(*sizes, *elements) if elements else _by_inputs(*sizes))


def _sizes_of(inputs):
    if tuple(inputs) == INPUTS:
        shapes = [*inputs.values()]
    else:
        _expect(inputs, _INPUT_NAMES)
        shapes = [inputs[name] for name in INPUTS]
    shapes = [s if type(s) is tuple else _shape_of(s) for s in shapes]
    # Of the inputs with the same declared shape, only the first (the leader) is read.
    read = [shapes[leader] for leader in _LEADER_RANKS]
    if [shapes[i] for i in _LEADERS] != shapes or [*map(len, read)] != [*_LEADER_RANKS.values()]:
        for shape, (rank, leader, rank_check, equality_check) in zip(shapes, _DECLARED):
            if len(shape) != rank:
                raise Refusal(rank_check)
            if shape != shapes[leader]:
                raise Refusal(equality_check)
    return [operator.index(size) for shape in read for size in shape]


def _shape_of(given):
    return () if isinstance(given, (int, float)) else tuple(getattr(given, "shape", given))
'''
_MEMORY_API = '''\
class Layout:
    """`offsets` and `sizes` map tensors to bytes. Tensors in UNPLANNED are not in the arena."""

    def __init__(self, sizes, offsets, slots):
        self.live_peak_bytes, self.arena_bytes = sizes[-1], offsets[-1]
        self.sizes, self.offsets = _ByTensor(_SIZE_SLOTS, sizes), _ByTensor(slots, offsets)


def layout_at(**dims):
    """Lay the buffers out, by whichever of the compiled layouts is smallest at these dims."""
    sizes = _sizes(*_numbers(dims))
    layouts = [Layout(sizes, stack(*sizes[:-1]), slots) for stack, slots in _ARENAS]
    return min(layouts, key=lambda layout: layout.arena_bytes)
'''


def python_source(module: Module) -> str:
    tables = [
        _rows("DIMS", module.dims),
        _rows("FLOATS", module.floats),
        _rows("INPUTS", [entry.name for entry in module.inputs]),
        _rows("CHECKS", [(status.name, message) for status, message in module.checks]),
        _rows("TENSORS", module.tensors),
        _rows("SYMBOLS", module.symbols),
        _rows("_SYMBOL_SLOTS", module.symbols.values()),
        _rows("_DECLARED", [entry[1:-1] for entry in module.inputs]),
        _rows("_DEFAULTS", [(e.name, e.default) for e in module.inputs if e.default is not None]),
        _rows("_VALUED", module.valued),
        _numbers("_SHAPE_SLOTS", module.tensors.values()),
    ]
    statuses = [
        f"    {status.name}: {meaning}"
        for status, meaning in MEANINGS.items()
        if status is not Status.OK
    ]
    code = [
        _definition("_by_dims", module.from_dims),
        _definition("_by_inputs", module.from_inputs),
        *([_definition("_by_values", module.from_values)] if module.from_values else ()),
        *(_memory(module.memory) if module.memory else ()),
    ]
    uses_floats = re.search(r"\b(math\.|ctypes\.|_power\()", "".join(code))
    sections = [
        _HEAD + PRELUDE if uses_floats else _HEAD,
        "\n".join(tables),
        _API.replace("{statuses}", "\n".join(statuses)),
        *code,
    ]
    return "\n\n\n".join(section.rstrip() for section in sections) + "\n"


def _memory(memory: MemoryLayouts) -> list[str]:
    arenas = list(enumerate(memory.arenas))
    tables = [
        f"ALIGNMENT = {memory.alignment}",
        _rows("UNPLANNED", memory.unknown),
        _numbers("_SIZE_SLOTS", memory.slots),
        *(_numbers(f"_OFFSET_SLOTS{i}", arena.slots) for i, arena in arenas),
        f"_ARENAS = [{', '.join(f'(_stack{i}, _OFFSET_SLOTS{i})' for i, _ in arenas)}]",
    ]
    return [
        _MEMORY_API,
        _definition("_sizes", memory.sizes),
        *(_definition(f"_stack{i}", arena.function) for i, arena in arenas),
        "\n".join(tables),
    ]


def _definition(name: str, function: Function) -> str:
    writer = PythonWriter(function.schedule)
    for condition, check in function.tests:
        held = writer.test(condition)
        writer.lines += [f"if not {held}:", f"    raise Refusal({check})"]
    return writer.definition(name, function.results, f"raise Refusal({OVERFLOWED}) from None")


def _rows(name: str, items: Iterable[object]) -> str:
    rows = "".join([f"\n    {item!a}," for item in items])
    return f"{name} = ({rows}\n)" if rows else f"{name} = ()"


def _numbers(name: str, numbers: Iterable[int]) -> str:
    listed = " ".join([f"{number}," for number in numbers])
    rows = textwrap.fill(listed, 100, initial_indent="    ", subsequent_indent="    ")
    return f"{name} = (\n{rows}\n)"
