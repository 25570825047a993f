"""The tensor storage that eager torch takes, and small models to measure it on."""

import itertools
import weakref

import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _Meter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        given = _storages((args, kwargs))
        for key, storage in _storages(result).items():
            if key not in given and key not in self.live:
                self.live[key] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, key)
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def _storages(value):
    storages = (x.untyped_storage() for x in tree_leaves(value) if torch.is_tensor(x))
    return {storage._cdata: storage for storage in storages}


def eager_bytes(function, *inputs):
    """The peak of the inputs and of all the storage that operators return during a call."""
    with _Meter() as meter:
        function(*inputs)
    return meter.peak + sum(x.nbytes for x in inputs)


def allocated_bytes(function, *inputs):
    """As `eager_bytes`, but by torch's allocator, which also sees the kernels' own memory."""
    with torch.profiler.profile(profile_memory=True) as profile:
        function(*inputs)
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes, initial=0)) + sum(x.nbytes for x in inputs)


def encoder(dropout=0.0):
    layer = nn.TransformerEncoderLayer(64, 4, 256, dropout=dropout, batch_first=True)
    layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return nn.Sequential(layers, nn.Linear(64, 300))


def convnet():
    blocks = [[nn.Conv2d(c, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True)] for c in (3, 16, 16)]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.MaxPool2d(2))


def step_of(net):
    """A training step with a loss that suits any result."""

    def step(x):
        result = net(x)
        F.log_softmax(result[0] if type(result) is tuple else result, -1).mean().backward()

    return step


def llama(**settings):
    sizes = {"vocab_size": 200, "hidden_size": 64, "intermediate_size": 170, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes | heads | settings))
