"""`Operation`: one application of a rule, and the one way to build symbols and tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from symshape.symbols.host import Host, host_for, host_of


class Operation:
    """A rule applied to inputs. It built its outputs, which follow every update of the engine.

    `name` is the operator's, `label` this application's own, such as an ONNX node's name.
    `Operation.build` makes one, and so do Python's operators, NumPy's functions and `engine.apply`.
    """

    name: str
    label: str

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("make an operation with Operation.build(rule, *inputs)")

    @staticmethod
    def build(
        rule: str | Callable[..., object] | tuple[Host, str], /, *inputs: object, **attrs: object
    ) -> Operation:
        """Apply a rule, or the one of that name, in the engine of the inputs or the default one.

        Where no rule has the name, it is that of an operator on symbols, such as "add", or for
        tensors that of a NumPy function. Equal operations on symbols are built only once.
        """
        if isinstance(rule, tuple):  # The caller knows the engine, perhaps without any input.
            return rule[0].build(rule[1], inputs, attrs)
        host = host_of((*inputs, *attrs.values())) or host_for(None)
        return host.build(rule, inputs, attrs)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The arguments that are no inputs, by name, and what the rule recorded."""
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The symbols and tensors that it reads, in order; None for an optional one left out."""
        raise NotImplementedError

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The symbols and tensors that it built."""
        raise NotImplementedError

    def run(self, *inputs: object) -> Any:
        """Apply the same operator and attributes to other inputs, and give the output or outputs.

        Without inputs it gives its own outputs, which hold the values of the last update.
        """
        if inputs and len(inputs) != len(self.inputs):
            raise TypeError(f"{self.name} takes {len(self.inputs)} inputs, not {len(inputs)}")
        outputs = (self._repeated(inputs) if inputs else self).outputs
        return outputs[0] if len(outputs) == 1 else outputs

    def _repeated(self, inputs: tuple[object, ...]) -> Operation:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<Operation {self.name} {self.label!r}>"
