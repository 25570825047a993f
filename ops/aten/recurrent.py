"""Recurrent layers and cells, the kernels that each device has for them, and their gradients."""

from __future__ import annotations

from collections.abc import Callable

from symshape.algebra import Dim
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.aten.decoding import Tensors, Weight, adapter
from symshape.ops.aten.dtypes import FLOAT32
from symshape.ops.layers import recurrent
from symshape.ops.operands import require_shape, with_size

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}  # in the order of cuDNN's modes
_WORKSPACE = TensorType(None, "uint8")  # what a library keeps for the backward pass


def _layers(gates: int) -> Callable[..., list[TensorType]]:
    def apply(
        op: Context,
        x: TensorType,
        hx: TensorType | Tensors,
        *,
        num_layers: int,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[TensorType]:
        """`hx` is the hidden state, or a list of that and the cell's."""
        states = [hx] if isinstance(hx, TensorType) else hx
        directions = 2 if bidirectional else 1
        *leading, features = op.ranked(x, 3)
        steps, batch = leading[::-1] if batch_first else leading
        op.require(steps >= 1, "a recurrent layer needs at least one step")
        for state in states:
            require_shape(op, state, [num_layers * directions, batch, None], "an initial state")
        for _ in range(num_layers):
            layer = TensorType([steps, batch, features], x.dtype)
            recurrent(op, layer, gates, states[-1].shape[2], directions)
            features = directions * states[0].shape[2]
        return [with_size(x, 2, features), *(state.like() for state in states)]

    return apply


for _name, _gates in _GATES.items():
    adapter(f"{_name}.input")(_layers(_gates))
adapter("lstm_cell")(lambda op, x, states: [state.like() for state in states])
adapter("gru_cell rnn_tanh_cell rnn_relu_cell")(lambda op, x, state: state.like())


@adapter("mkldnn_rnn_layer")
def cpu_lstm_layer(
    op: Context, x: TensorType, *, hx_: TensorType, cx_: TensorType, hidden_size: Dim
) -> Tensors:
    """One direction of one layer."""
    recurrent(op, x, _GATES["lstm"], hidden_size)
    return [with_size(x, 2, hidden_size), hx_.like(), cx_.like(), _WORKSPACE]


@adapter("mkldnn_rnn_layer_backward")
def cpu_lstm_layer_backward(
    op: Context,
    x: TensorType,
    on_input: TensorType,
    on_state: TensorType,
    *,
    hx_: TensorType,
    cx_tmp: TensorType,
) -> Tensors:
    """In single precision, and with the gradients of two biases even if the layer has none."""
    bias = TensorType(on_input.shape[:1], None)
    return [tensor.like(FLOAT32) for tensor in (x, on_input, on_state, bias, bias, hx_, cx_tmp)]


@adapter("_cudnn_rnn")
def cudnn_layers(
    op: Context,
    x: TensorType,
    *,
    hx: TensorType,
    cx: Weight,
    mode: int,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> Tensors:
    """The output and the last states, then a workspace and the weights in one buffer."""
    if x.rank == 2:  # a packed sequence
        output = with_size(x, 1, hx.shape[2] * (2 if bidirectional else 1))
    else:
        layers = _layers(list(_GATES.values())[mode])
        options = {"bidirectional": bidirectional, "batch_first": batch_first}
        output, *_ = layers(op, x, [hx, cx] if cx else hx, num_layers=num_layers, **options)
    cell = cx.like() if cx else TensorType([0], hx.dtype)
    return [output, hx.like(), cell, _WORKSPACE, TensorType(None, x.dtype)]


# A GPU's fused cells take the gates after their products, and keep them as a workspace.

adapter("_thnn_fused_lstm_cell")(
    lambda op, gates, hidden_gates, cell: [cell.like(), cell.like(), gates.like()]
)


@adapter("_thnn_fused_lstm_cell_backward_impl")
def fused_lstm_cell_backward(op: Context, *, cx: TensorType, workspace: TensorType) -> Tensors:
    return [workspace.like(), cx.like(), TensorType(workspace.shape[1:], workspace.dtype)]
