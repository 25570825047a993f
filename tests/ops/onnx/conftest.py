import pytest

from tests.ops.onnx.oracle import Runtime


@pytest.fixture(scope="session")
def onnxruntime_child():
    runtime = Runtime()
    yield runtime
    runtime.pool.shutdown()
