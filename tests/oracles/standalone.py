"""Builds and runs emitted source, and compares it with the in-process program."""

import gzip
import json
import shutil
import subprocess
import types
from collections import Counter

import pytest

import symshape as ss

SANITISE = ["-fsanitize=undefined,float-cast-overflow,float-divide-by-zero"]
SANITISE += ["-fno-sanitize-recover=all"]
STATUSES = ["OK", "ILLEGAL", "OUTSIDE_ASSUMPTIONS", "OTHER_RANK", "UNDECIDED", "OVERFLOW"]

# Reads requests: `d` and the dims, `i` and each input's rank and sizes, or `m` and the dims.
_DRIVER = r"""
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include "shapes.c"
#if SHAPES_FLOAT_COUNT
#define DIMS dims, floats
#else
#define DIMS dims
#endif

static int64_t next(void) {
    int64_t number;
    if (scanf("%" SCNd64, &number) != 1) exit(2);
    return number;
}

int main(void) {
    static int64_t dims[SHAPES_DIM_COUNT + 1], sizes[SHAPES_INPUT_COUNT + 1][16];
    static double floats[SHAPES_FLOAT_COUNT + 1];
    static shapes_shape inputs[SHAPES_INPUT_COUNT + 1];
    shapes_result result;
    char kind;
    for (int i = 0; i < SHAPES_TENSOR_COUNT; i++)
        if (shapes_find_tensor(shapes_tensor_names[i]) != i) return 3;
    while (scanf(" %c", &kind) == 1) {
        shapes_status status;
        for (int i = 0; kind != 'i' && i < SHAPES_DIM_COUNT; i++) dims[i] = next();
        for (int i = 0; kind != 'i' && i < SHAPES_FLOAT_COUNT; i++)
            if (scanf("%lf", &floats[i]) != 1) return 2;
        for (int i = 0; kind == 'i' && i < SHAPES_INPUT_COUNT; i++) {
            inputs[i].rank = (int)next();
            inputs[i].dims = sizes[i];
            for (int axis = 0; axis < inputs[i].rank; axis++) sizes[i][axis] = next();
        }
#ifdef SHAPES_ALIGNMENT
        if (kind == 'm') {
            static shapes_layout layout;
            status = shapes_layout_at(DIMS, &layout);
            printf("[%d, %d, [[%" PRId64 ", %" PRId64 "]", (int)status, layout.check,
                   layout.arena_bytes, layout.live_peak_bytes);
            for (int i = 0; i < SHAPES_TENSOR_COUNT; i++)
                printf(", [%" PRId64 ", %" PRId64 "]", shapes_offset_of(&layout, i),
                       shapes_bytes_of(&layout, i));
            puts("]]");
            continue;
        }
#endif
        if (kind == 'i') status = shapes_from_inputs(inputs, &result);
        else status = shapes_from_dims(DIMS, &result);
        printf("[%d, %d, [", (int)status, result.check);
        for (int i = 0; i < SHAPES_TENSOR_COUNT; i++) {
            const shapes_shape shape = shapes_shape_of(&result, i);
            printf("%s[%d", i ? ", " : "", shape.rank);
            for (int axis = 0; axis < shape.rank; axis++) printf(", %" PRId64, shape.dims[axis]);
            printf("]");
        }
        puts("]]");
    }
    return 0;
}
"""


def cases_in(folders):
    return [p for f in folders for p in ([f] if f.is_file() else sorted(f.glob("*.onnx*")))]


def truth_of(path):
    return json.loads(gzip.decompress(path.with_suffix(".truth.json.gz").read_bytes()))


def inputs_of(run):
    return {name: tuple(shape) for name, shape in run["inputs"].items()}


def load_python(source):
    module = types.ModuleType("shapes")
    exec(compile(source, "shapes.py", "exec"), vars(module))
    return module


def gcc():
    """The compiler with strict flags. A test that asks for it is skipped where there is none."""
    if shutil.which("gcc") is None:
        pytest.skip("needs gcc")
    return ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def build(folder, source, driver, flags):
    (folder / "shapes.c").write_text(source)
    (folder / "main.c").write_text(driver)
    subprocess.run([*gcc(), *flags, "main.c", "-o", "main", "-lm"], cwd=folder, check=True)
    return folder / "main"


class Standalone:
    """Both sources of a program or a plan. An answer is `(status, text of the check, result)`."""

    def __init__(self, compiled, folder, flags=SANITISE, **options):
        self.python = load_python(compiled.to_python(**options))
        self._binary = build(folder, compiled.to_c(**options), _DRIVER, flags)

    def in_python(self, kind, request):
        module = self.python
        try:
            if kind == "m":
                layout = module.layout_at(**request)
                totals = layout.arena_bytes, layout.live_peak_bytes
                return "OK", "", (*totals, dict(layout.offsets), dict(layout.sizes))
            shapes = module.from_inputs(request) if kind == "i" else module.from_dims(**request)
        except module.Refusal as refusal:
            return refusal.status, refusal.reason, None
        return "OK", "", dict(shapes)

    def in_c(self, kind, requests):
        lines = [" ".join(map(str, [kind, *self._numbers(kind, r)])) for r in requests]
        ran = subprocess.run(self._binary, input="\n".join(lines), capture_output=True, text=True)
        assert ran.returncode == 0 and not ran.stderr, ran.stderr
        return [self._answer(kind, *json.loads(line)) for line in ran.stdout.splitlines()]

    def _numbers(self, kind, request):
        if kind == "i":
            return [n for name in self.python.INPUTS for n in (len(request[name]), *request[name])]
        return [request[name] for name in (*self.python.DIMS, *self.python.FLOATS)]

    def _answer(self, kind, status, check, rows):
        names, result = self.python.TENSORS, None
        if status:
            assert all(row[0] == -1 for row in rows), "a refusal left something to read"
        elif kind == "m":
            placed = [(n, row) for n, row in zip(names, rows[1:], strict=True) if row[0] >= 0]
            result = (*rows[0], *({name: row[i] for name, row in placed} for i in (0, 1)))
        else:
            result = {
                name: None if rank < 0 else tuple(None if n == -1 else n for n in sizes)
                for name, (rank, *sizes) in zip(names, rows, strict=True)
            }
        return STATUSES[status], self.python.CHECKS[check][1], result

    def answers(self, kind, requests):
        """What both languages say, which must be the same."""
        found = self.in_c(kind, requests)
        assert found == [self.in_python(kind, request) for request in requests]
        return found


def compare_with_program(program, standalone, kind, requests):
    """Counts the statuses. Each must be true to what the program says."""
    tally = Counter()
    for request, (status, _, shapes) in zip(
        requests, standalone.answers(kind, requests), strict=True
    ):
        try:
            expected = dict(program(request))
        except ss.ShapeError:
            expected = None
        if status in ("OK", "ILLEGAL"):
            assert shapes == expected, request
        tally[f"{status}, {'refused' if expected is None else 'legal'}"] += 1
    return tally


def compare_on_recorded_runs(path, folder):
    program, truth = ss.from_onnx(path).compile(), truth_of(path)
    standalone = Standalone(program, folder)
    runs = [*truth["runs"], *truth["rejected"]]
    dims = [run["dims"] for run in runs if run["dims"].keys() == {*standalone.python.DIMS}]
    by_inputs = compare_with_program(program, standalone, "i", [*map(inputs_of, runs)])
    return by_inputs, compare_with_program(program, standalone, "d", dims)
