"""Sessions of onnxruntime, and the memory that one takes. As a script, this file measures that."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

QUIET = onnxruntime.RunOptions()
QUIET.log_severity_level = 4


def new_session(model, optimised=True, **settings):
    """A silent session on one thread. The model is a proto, its bytes or a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for name, value in settings.items():
        setattr(options, name, value)
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    return onnxruntime.InferenceSession(source, options)


def session_bytes(path, engine, dims, values=None, **options):
    """How much a new process grows to load a model and serve three requests of these sizes.

    Inputs hold ones, unless `values` gives another number. `options` are set on the session.
    """
    shapes, values = engine.compile()(dims), values or {}
    feeds = {x.name: (shapes[x.name], values.get(x.name, 1), str(x.dtype)) for x in engine.inputs}
    job = json.dumps([str(path), feeds, options])
    return int(subprocess.check_output([sys.executable, "-P", __file__, job]))


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _serve(path, feeds, settings):
    before = resident_bytes("VmRSS")
    session = new_session(path, **settings)
    arrays = {name: np.full(*feed) for name, feed in feeds.items()}
    for _ in range(3):
        session.run(None, arrays)
    return resident_bytes("VmHWM") - before


if __name__ == "__main__":
    print(_serve(*json.loads(sys.argv[1])))
