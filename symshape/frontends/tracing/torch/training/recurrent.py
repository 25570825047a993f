"""Recurrent layers above autograd. Torch's own C++ for them does not take symbolic sizes.

These call the operators that it calls on the CPU, so autograd saves the same tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

States: TypeAlias = Sequence[Tensor]
# Gives the next states from the gates of the input, those of the hidden state, and the states.
Cell: TypeAlias = Callable[[Tensor, Tensor, States], States]

_LSTM_MODE = 2  # in oneDNN's numbering


def _gates(joined: Tensor, count: int) -> Sequence[Tensor]:
    """Autograd lets each of these be changed in place, although they share a storage."""
    gates: Sequence[Tensor] = joined.unsafe_split(joined.shape[1] // count, 1)
    return gates


def _lstm_cell(from_input: Tensor, from_hidden: Tensor, states: States) -> States:
    entry, forget, candidate, output = _gates(from_hidden.add_(from_input), 4)
    cell = (forget.sigmoid_() * states[1]).add_(entry.sigmoid_() * candidate.tanh_())
    return output.sigmoid_() * cell.tanh(), cell


def _gru_cell(from_input: Tensor, from_hidden: Tensor, states: States) -> States:
    inputs, hiddens = _gates(from_input, 3), _gates(from_hidden, 3)
    reset, update = (hiddens[gate].add_(inputs[gate]).sigmoid_() for gate in (0, 1))
    new = inputs[2].add(hiddens[2].mul_(reset)).tanh_()
    return [(states[0] - new).mul_(update).add_(new)]


def _plain_cell(activation: Callable[[Tensor], Tensor]) -> Cell:
    return lambda from_input, from_hidden, states: [activation(from_hidden.add_(from_input))]


def _unrolled(
    cell: Cell, x: Tensor, states: States, weights: Sequence[Tensor], biased: bool, reverse: bool
) -> tuple[Tensor, States]:
    """One direction of one layer, step by step. That fixes the length with a guard."""
    on_input, on_hidden, *others = weights
    input_bias, hidden_bias = others[:2] if biased else (None, None)
    steps, outputs = functional.linear(x, on_input, input_bias).unbind(), []
    for step in reversed(steps) if reverse else steps:
        states = cell(step, functional.linear(states[0], on_hidden, hidden_bias), states)
        if len(weights) % 2:  # The last one projects the hidden state.
            states = [states[0] @ weights[-1].t(), states[1]]
        outputs.append(states[0])
    return torch.stack(outputs[::-1] if reverse else outputs), states


def _fused_lstm(
    x: Tensor, states: States, weights: Sequence[Tensor], biased: bool, reverse: bool
) -> tuple[Tensor, States]:
    """One direction of one layer, in oneDNN's kernel."""
    biases = [] if biased else [x.new_zeros(weight.shape) for weight in weights]
    batch_sizes: list[int] = []  # Only a packed sequence has any.
    settings = reverse, batch_sizes, _LSTM_MODE, states[0].shape[1], 1, biased, False, False, True
    output, *last, _ = torch.ops.aten.mkldnn_rnn_layer(x, *weights, *biases, *states, *settings)
    return output, last


def _layers(
    cell: Cell,
    input: Tensor,
    hx: Tensor | States,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Sequence[Tensor]:
    initial = [hx] if isinstance(hx, Tensor) else hx
    directions = 2 if bidirectional else 1
    count = len(params) // (num_layers * directions)
    is_single = input.dtype == torch.float32 and not torch.is_autocast_enabled(input.device.type)
    is_fused = cell is _lstm_cell and is_single and count % 2 == 0
    x, last = input.transpose(0, 1) if batch_first else input, []
    x, run = (x.contiguous(), _fused_lstm) if is_fused else (x, partial(_unrolled, cell))
    for layer in range(num_layers):
        outputs = []
        for index in range(layer * directions, (layer + 1) * directions):
            weights, states = params[index * count :][:count], [s[index] for s in initial]
            output, final = run(x, states, weights, has_biases, index % directions == 1)
            outputs.append(output)
            last.append(final)
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
        if dropout and train and layer < num_layers - 1:
            x = functional.dropout(x, dropout)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*last, strict=True))


RECURRENT_LAYERS = {
    torch.lstm: partial(_layers, _lstm_cell),
    torch.gru: partial(_layers, _gru_cell),
    torch.rnn_tanh: partial(_layers, _plain_cell(torch.tanh)),
    torch.rnn_relu: partial(_layers, _plain_cell(torch.relu)),
}
