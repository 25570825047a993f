"""onnx's protobuf classes, such as `ModelProto`, loaded without the rest of its package.

`import onnx` takes longer than inferring most models, since it also loads ml_dtypes and a compiled
library. So the modules that read and annotate a model import onnx only in the functions that need
more than these classes. Protobuf makes one class for each message, however often the generated
module runs, so these are the same classes that `import onnx` gives before or after.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING


def _generated_names() -> dict[str, object]:
    """Run the module that protoc generated for onnx, and give its public names."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("No module named 'onnx.onnx_ml_pb2'", name="onnx")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


if TYPE_CHECKING:
    from onnx.onnx_ml_pb2 import *  # noqa: F403
else:
    globals().update(_generated_names())
