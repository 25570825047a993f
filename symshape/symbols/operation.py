"""`Operation`: one application of a rule."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from symshape.symbols.host import Host


class Operation:
    """A rule applied to inputs. Its outputs follow every update of the engine.

    `name` is the operator's, `label` this application's own, such as an ONNX node's name.
    """

    def __init__(self, host: Host, index: int) -> None:
        self._host, self._index = host, index
        self.name, self.label = host.title(index)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The arguments that are no inputs, by name, and what the rule recorded."""
        return MappingProxyType(self._host.attributes(self._index))

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The symbols and tensors that it reads, in order; None for an optional one left out."""
        return self._host.inputs(self._index)

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The symbols and tensors that it builds."""
        return self._host.outputs(self._index)

    def run(self, *inputs: Any) -> Any:
        """Apply the same operator and attributes to other inputs, and give the output or outputs.

        Without inputs it gives its own outputs, which hold the values of the last update.
        """
        if not inputs:
            outputs = self.outputs
            return outputs[0] if len(outputs) == 1 else outputs
        if len(inputs) != len(self.inputs):
            raise TypeError(f"{self.name} takes {len(self.inputs)} inputs, not {len(inputs)}")
        return self._host.repeat(self._index, inputs)

    def __repr__(self) -> str:
        return f"<Operation {self.name} {self.label!r}>"
