"""The memory that a real onnxruntime session takes. Run as a script, this file is the child."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime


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
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for name, value in settings.items():
        setattr(options, name, value)
    before = resident_bytes("VmRSS")
    session = onnxruntime.InferenceSession(path, options)
    arrays = {name: np.full(*feed) for name, feed in feeds.items()}
    for _ in range(3):
        session.run(None, arrays)
    return resident_bytes("VmHWM") - before


if __name__ == "__main__":
    print(_serve(*json.loads(sys.argv[1])))
