"""A `Module` as one C99 file."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import accumulate

from symshape.algebra import ShapeError
from symshape.codegen.c import definition, prelude, width
from symshape.codegen.module import MEANINGS, Choice, MemoryLayouts, Module, Sizes

_MAX_LITERAL = 4095  # the longest string that C99 promises
_CHOSEN_RANK = -2  # in the table of ranks: it varies, and is stored in front of the sizes

# In the templates, `$` is the prefix, `@` the prefix in capitals, and `#name#` a part to fill in.
_FILE = """\
/* A model's shapes, written by symshape. C99; allocates nothing and keeps no state.

   Compile this file once. To use it from another, define @_DECLARATIONS_ONLY and include it. */

#ifndef @_DECLARED
#define @_DECLARED
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

#counts#
#define @_UNKNOWN (-1) /* a size or a rank that these inputs do not decide, or no such name */

typedef enum {
#statuses#
} $_status;

typedef struct {
    int rank;
    const int64_t *dims;
} $_shape;

typedef struct {
    int check; /* 0, or the index in $_checks of what failed */
    int64_t values[#values#]; /* the dims, then the distinct shapes */
} $_result;

/* Names in UTF-8, and the text of each check. Each list ends with a null pointer. */
extern const char *const $_dim_names[], *const $_float_names[], *const $_input_names[];
extern const char *const $_tensor_names[], *const $_symbol_names[], *const $_checks[];

/* The index of a name in its list, or @_UNKNOWN. */
int $_find_dim(const char *name);
int $_find_input(const char *name);
int $_find_tensor(const char *name);
int $_find_symbol(const char *name);

/* Work out every shape, from one size for each dim or from one shape for each input. */
$_status $_from_dims(const int64_t *dims, #floats#$_result *result);
$_status $_from_inputs(const $_shape *inputs, $_result *result);

/* A tensor's shape, which points into the result. After a refusal its rank is @_UNKNOWN. */
$_shape $_shape_of(const $_result *result, int tensor);

/* A compiled symbol's value, in the result. Null after a refusal, or if it is not known. */
const int64_t *$_value_of(const $_result *result, int symbol);
#memory_declarations#
#ifdef __cplusplus
}
#endif
#endif

#ifndef @_DECLARATIONS_ONLY
#include <string.h>
#prelude#
#tables#
#functions#
static int $_search(const char *const *names, const int32_t *order, int count, const char *name) {
    int low = 0, high = count;
    while (low < high) {
        const int middle = low + (high - low) / 2, side = strcmp(name, names[order[middle]]);
        if (side == 0) return order[middle];
        if (side < 0) high = middle;
        else low = middle + 1;
    }
    return @_UNKNOWN;
}

int $_find_dim(const char *name) {
    return $_search($_dim_names, $_dim_order, @_DIM_COUNT, name);
}

int $_find_input(const char *name) {
    return $_search($_input_names, $_input_order, @_INPUT_COUNT, name);
}

int $_find_tensor(const char *name) {
    return $_search($_tensor_names, $_tensor_order, @_TENSOR_COUNT, name);
}

int $_find_symbol(const char *name) {
    return $_search($_symbol_names, $_symbol_order, @_SYMBOL_COUNT, name);
}

$_status $_from_dims(const int64_t *dims, #floats#$_result *result) {
    result->check = $_by_dims(dims, #floats_passed#, result->values);
    return ($_status)$_statuses[result->check];
}

/* Of the inputs with the same declared shape, only the first (the leader) is read. */
static int $_read_inputs(const $_shape *inputs, int64_t *sizes) {
    for (int i = 0; i < @_INPUT_COUNT; i++) {
        const int64_t *const dims = inputs[i].dims, *const led = inputs[$_leaders[i]].dims;
        const int rank = inputs[i].rank;
        if (rank != $_input_ranks[i] || rank < 0) return $_rank_checks[i];
        if ($_leaders[i] == i) {
            for (int axis = 0; axis < rank; axis++) *sizes++ = dims[axis];
        } else {
            for (int axis = 0; axis < rank; axis++)
                if (dims[axis] != led[axis]) return $_equality_checks[i];
        }
    }
    return 0;
}

$_status $_from_inputs(const $_shape *inputs, $_result *result) {
    int64_t sizes[#observed#] = {0};
    result->check = $_read_inputs(inputs, sizes);
    if (result->check == 0) result->check = $_by_inputs(sizes, 0, result->values);
    return ($_status)$_statuses[result->check];
}

static $_shape $_shape_in(const $_result *result, const int32_t *slots, int count, int index) {
    $_shape shape = {@_UNKNOWN, 0};
    if (result->check == 0 && index >= 0 && index < count) {
        shape.rank = $_ranks[slots[index]];
        shape.dims = result->values + $_starts[slots[index]];
        if (shape.rank < @_UNKNOWN) shape.rank = (int)*shape.dims++; /* It depends on the sizes. */
    }
    return shape;
}

$_shape $_shape_of(const $_result *result, int tensor) {
    return $_shape_in(result, $_slots, @_TENSOR_COUNT, tensor);
}

const int64_t *$_value_of(const $_result *result, int symbol) {
    const $_shape found = $_shape_in(result, $_symbol_slots, @_SYMBOL_COUNT, symbol);
    return found.rank == 1 ? found.dims : 0;
}
#memory_definitions#
#endif
"""
_MEMORY_DECLARATIONS = """
#define @_ALIGNMENT #alignment#
#define @_UNPLANNED_COUNT #unplanned#

typedef struct {
    int check; /* 0, or the index in $_checks of what failed */
    int64_t arena_bytes, live_peak_bytes;
    int chosen;
    int64_t sizes[#sizes#], offsets[#offsets#];
} $_layout;

/* The tensors that the arena does not hold, because their size is not known. */
extern const char *const $_unplanned[];

/* Lay the buffers out, by whichever of the compiled layouts is smallest at these dims. */
$_status $_layout_at(const int64_t *dims, #floats#$_layout *layout);

/* A tensor's place in the arena; @_UNKNOWN for a weight, or for one that is not planned. */
int64_t $_offset_of(const $_layout *layout, int tensor);
int64_t $_bytes_of(const $_layout *layout, int tensor);
"""
_MEMORY_DEFINITIONS = """
static int (*const $_stackers[])(const int64_t *, const double *, int64_t *) = {#stackers#};
static const int32_t *const $_offset_slots[] = {#offset_slots#};

$_status $_layout_at(const int64_t *dims, #floats#$_layout *layout) {
    int written = -1;
    layout->chosen = -1;
    layout->arena_bytes = layout->live_peak_bytes = @_UNKNOWN;
    layout->check = $_sizes(dims, #floats_passed#, layout->sizes);
    if (layout->check != 0) return ($_status)$_statuses[layout->check];
    for (int i = 0; i < #arenas#; i++) {
        layout->check = $_stackers[i](layout->sizes, 0, layout->offsets);
        if (layout->check != 0) continue;
        written = i;
        if (layout->chosen < 0 || layout->offsets[$_ends[i]] < layout->arena_bytes) {
            layout->chosen = i;
            layout->arena_bytes = layout->offsets[$_ends[i]];
        }
    }
    if (layout->chosen < 0) return ($_status)$_statuses[layout->check];
    if (layout->chosen != written) $_stackers[layout->chosen](layout->sizes, 0, layout->offsets);
    layout->check = 0;
    layout->live_peak_bytes = layout->sizes[#sizes# - 1];
    return @_OK;
}

int64_t $_bytes_of(const $_layout *layout, int tensor) {
    if (layout->check != 0 || tensor < 0 || tensor >= @_TENSOR_COUNT) return @_UNKNOWN;
    return $_size_slots[tensor] < 0 ? @_UNKNOWN : layout->sizes[$_size_slots[tensor]];
}

int64_t $_offset_of(const $_layout *layout, int tensor) {
    if ($_bytes_of(layout, tensor) == @_UNKNOWN) return @_UNKNOWN;
    return layout->offsets[$_offset_slots[layout->chosen][tensor]];
}
"""


def c_source(module: Module, prefix: str) -> str:
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise ShapeError(f"a prefix is a letter, then letters, digits or '_', not {prefix!r}")
    inputs = module.inputs
    starts = [*accumulate(map(width, module.shapes), initial=len(module.dims))]
    names = {
        "dim": module.dims,
        "float": module.floats,
        "input": [entry.name for entry in inputs],
        "tensor": list(module.tensors),
        "symbol": list(module.symbols),
    }
    tables = [
        *(_strings(f"{kind}_names", listed) for kind, listed in names.items()),
        _strings("checks", [message for _, message in module.checks]),
        *(_order(kind, names[kind]) for kind in ("dim", "input", "tensor", "symbol")),
        _numbers("statuses", [status.value for status, _ in module.checks]),
        _numbers("input_ranks", [-1 if entry.rank is None else entry.rank for entry in inputs]),
        _numbers("leaders", [entry.leader for entry in inputs]),
        _numbers("rank_checks", [entry.rank_check for entry in inputs]),
        _numbers("equality_checks", [entry.equality_check for entry in inputs]),
        _numbers("slots", module.tensors.values()),
        _numbers("symbol_slots", module.symbols.values()),
        _numbers("ranks", map(_rank, module.shapes)),
        _numbers("starts", starts[:-1]),
    ]
    functions = [
        definition("by_dims", module.from_dims),
        definition("by_inputs", module.from_inputs),
    ]
    parts: dict[str, object] = {
        "counts": "\n".join(f"#define @_{k.upper()}_COUNT {len(v)}" for k, v in names.items()),
        "statuses": ",\n".join(
            f"    @_{status.name} = {status.value} /* {meaning} */"
            for status, meaning in MEANINGS.items()
        ),
        "values": max(starts[-1], 1),
        "observed": max(len(module.from_inputs.schedule.parameters), 1),
        "floats": "const double *floats, " if module.floats else "",
        "floats_passed": "floats" if module.floats else "0",
        "memory_declarations": "",
        "memory_definitions": "",
    }
    if module.memory:
        _add_memory(module.memory, parts, tables, functions)
    code = "\n".join(functions)
    source = _fill(_FILE, **parts, prelude=prelude(code), tables="\n".join(tables), functions=code)
    return source.replace("$", prefix).replace("@", prefix.upper())


def _rank(shape: Sizes) -> int:
    return _CHOSEN_RANK if isinstance(shape, Choice) else -1 if shape is None else len(shape)


def _add_memory(
    memory: MemoryLayouts, parts: dict[str, object], tables: list[str], functions: list[str]
) -> None:
    lengths = [len(arena.function.results) for arena in memory.arenas]
    tables.append(_strings("unplanned", memory.unknown))
    tables.append(_numbers("size_slots", memory.slots))
    tables.append(_numbers("ends", [length - 1 for length in lengths]))
    functions.append(definition("sizes", memory.sizes))
    for i, arena in enumerate(memory.arenas):
        tables.append(_numbers(f"offset_slots{i}", arena.slots))
        functions.append(definition(f"stack{i}", arena.function))
    own = parts | {
        "alignment": memory.alignment,
        "unplanned": len(memory.unknown),
        "sizes": len(memory.sizes.results),
        "offsets": max(lengths),
        "arenas": len(lengths),
        "stackers": ", ".join(f"$_stack{i}" for i in range(len(lengths))),
        "offset_slots": ", ".join(f"$_offset_slots{i}" for i in range(len(lengths))),
    }
    parts["memory_declarations"] = _fill(_MEMORY_DECLARATIONS, **own)
    parts["memory_definitions"] = _fill(_MEMORY_DEFINITIONS, **own)


def _fill(template: str, /, **parts: object) -> str:
    return re.sub(r"#(\w+)#", lambda match: str(parts[match[1]]), template)


def _numbers(name: str, numbers: Iterable[int]) -> str:
    listed = ", ".join(map(str, numbers)) or "0"  # C has no empty array
    rows = textwrap.fill(listed, 100, initial_indent="    ", subsequent_indent="    ")
    return f"static const int32_t $_{name}[] = {{\n{rows}\n}};\n"


def _order(kind: str, names: Sequence[str]) -> str:
    return _numbers(f"{kind}_order", sorted(range(len(names)), key=lambda i: _encode(names[i])))


def _strings(name: str, texts: Iterable[str]) -> str:
    rows = "".join([f"    {_literal(text)},\n" for text in texts])
    return f"const char *const $_{name}[] = {{\n{rows}    0\n}};\n"


def _encode(text: str) -> bytes:
    """UTF-8 with NUL as two bytes, as in Java, so that it does not end the C string."""
    return text.encode(errors="surrogatepass").replace(b"\0", b"\xc0\x80")


def _literal(text: str) -> str:
    """A C string. Bytes that could end it, form a trigraph or stand for the prefix are escaped."""
    encoded = _encode(text)
    if len(encoded) > _MAX_LITERAL:
        return "(const char[]){" + "".join([f"'\\{byte:o}', " for byte in encoded]) + "0}"
    escaped = re.sub(rb'[^ -~]|["\\?$@]', lambda match: b"\\%03o" % match[0][0], encoded)
    return f'"{escaped.decode()}"'
