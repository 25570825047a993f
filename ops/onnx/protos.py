"""onnx's protobuf classes, such as `ModelProto`, loaded without the rest of its package.

`import onnx` takes longer than inferring most models, since it also loads ml_dtypes and a compiled
library. So the modules that read and annotate a model import onnx only in the functions that need
more than these classes. Protobuf makes one class for each message, however often the generated
module runs, so these are the same classes that `import onnx` gives before or after.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias


def _generated_module() -> ModuleType:
    """Run the module that protoc generated for onnx, without importing its package."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("No module named 'onnx.onnx_ml_pb2'", name="onnx")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as _generated
else:
    _generated = _generated_module()

AttributeProto: TypeAlias = _generated.AttributeProto
FunctionProto: TypeAlias = _generated.FunctionProto
GraphProto: TypeAlias = _generated.GraphProto
ModelProto: TypeAlias = _generated.ModelProto
NodeProto: TypeAlias = _generated.NodeProto
SparseTensorProto: TypeAlias = _generated.SparseTensorProto
StringStringEntryProto: TypeAlias = _generated.StringStringEntryProto
TensorProto: TypeAlias = _generated.TensorProto
TensorShapeProto: TypeAlias = _generated.TensorShapeProto
TypeProto: TypeAlias = _generated.TypeProto
ValueInfoProto: TypeAlias = _generated.ValueInfoProto
