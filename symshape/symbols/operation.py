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
        self.name, self.label, attrs, self._inputs, self._outputs = host.describe(index)
        self.attrs: Mapping[str, Any] = MappingProxyType(dict(attrs))

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The symbols and tensors that it reads; None for an optional one left out."""
        return tuple(self._host.wrap(ref) if ref.name else None for ref in self._inputs)

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The symbols and tensors that it builds."""
        return tuple(self._host.wrap(ref) if ref.name else None for ref in self._outputs)

    def run(self, *inputs: Any) -> Any:
        """Apply the same operator and attributes to other inputs, and give the new outputs."""
        if len(inputs) != len(self._inputs):
            raise TypeError(f"{self.name} takes {len(self._inputs)} inputs, not {len(inputs)}")
        return self._host.repeat(self._index, inputs)

    def __repr__(self) -> str:
        return f"<Operation {self.name} {self.label!r}>"
