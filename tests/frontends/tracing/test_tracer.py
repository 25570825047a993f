"""`Tracer` is enough to trace another library, and the shared tracing code never imports torch."""

import subprocess
import sys

import numpy as np
import pytest

import symshape as ss
from symshape.frontends.tracing.recording import OutputRef
from symshape.frontends.tracing.structures import Arguments
from symshape.frontends.tracing.tracer import ArraySpec, EagerRun
from symshape.frontends.tracing.traces import trace_with


def double_if_long(x):
    return np.concatenate([x, x]) if len(x) > 4 else x


class DoublingTracer:
    """Records `double_if_long` by hand. Its threshold may be wrong."""

    function = staticmethod(double_if_long)
    arguments = Arguments.read(double_if_long, "n", None)

    def __init__(self, threshold):
        self.threshold = threshold

    def declare_inputs(self, builder):
        builder.input("x", "n")

    def record(self, recording):
        (size,), name = recording.type_of("x").shape, "x"
        if recording.path.decide(size > self.threshold):
            recording.builder.node("concat", [["x", "x"]], [name := "y"], {"axis": 0})
        recording.builder.output(name)
        recording.result = OutputRef(name)

    def run_eagerly(self, inputs, fill):
        result = double_if_long(np.broadcast_to(fill("x", inputs["x"]), inputs["x"].shape))
        return EagerRun(outputs=[ArraySpec(str(result.dtype), result.shape)])

    def has_weight_data(self):
        return True


def test_another_tracer_gets_guards_retracing_and_a_summary():
    trace = trace_with(DoublingTracer(4), {"n": 3})
    assert [guard.condition for guard in trace.guards] == ["n <= 4"]
    assert "float32[2*n]" in str(trace.at(n=9))
    assert {"n": 5} in trace.at(n=9).verify()


def test_another_tracer_is_verified():
    with pytest.raises(ss.ShapeError, match="the trace is wrong at n=3"):
        trace_with(DoublingTracer(2), {"n": 3}).verify()


def test_the_shared_code_imports_no_array_library():
    script = (
        "import importlib, pkgutil, sys, symshape.frontends.tracing as package\n"
        "for module in pkgutil.iter_modules(package.__path__, package.__name__ + '.'):\n"
        "    importlib.import_module(module.name)\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
