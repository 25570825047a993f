"""Steps and their attributes spelled without names, alike in every process."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from symshape.algebra import Expr, RealVar, Var, Variable, substitute, text
from symshape.engine.ir.registry import RULES
from symshape.engine.ir.rule_kernel import RuleKernel
from symshape.engine.ir.steps import Step
from symshape.engine.ir.types import variables_in

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), np.generic, np.dtype)


def digest(description: Any) -> str:
    """For nested tuples and lists of plain values."""
    return hashlib.sha256(ascii(description).encode()).hexdigest()


class Wiring:
    """The steps behind some values, operands first, in an order that only the edges decide."""

    def __init__(self, steps: Sequence[Step], producer: Callable[[str], int | None]) -> None:
        self._steps, self._producer = steps, producer
        self.order: list[int] = []
        self.made: dict[str, tuple[int, int]] = {}  # the step's place in `order`, and which output
        self.sources: dict[str, None] = {}

    def visit(self, names: Sequence[str]) -> None:
        stack = [(name, False) for name in reversed(names)]
        while stack:
            name, is_ready = stack.pop()
            if not name or name in self.made:
                continue
            index = self._producer(name)
            if index is None:
                self.sources[name] = None
            elif is_ready:
                for position, output in enumerate(self._steps[index][2]):
                    self.made[output] = len(self.order), position
                self.order.append(index)
            else:
                stack.append((name, True))
                stack += [(operand, False) for operand in reversed(self._steps[index][1])]

    def described(
        self, outputs: Sequence[str], source: Callable[[str], Any], spell: Callable[[Any], str]
    ) -> list[Any]:
        sources = {name: source(name) for name in self.sources}
        known = self.made | sources | {"": None}
        steps = [
            (spell(kernel), [known[name] for name in inputs], [*map(bool, made)])
            for kernel, inputs, made, _ in map(self._steps.__getitem__, self.order)
        ]
        return [steps, [known[name] for name in outputs]]


class Speller:
    """Spells kernels, types and formulas. `variables` maps each variable to a numbered twin."""

    def __init__(self) -> None:
        self.variables: dict[Variable, Variable] = {}
        # Each object is kept, so that its id stays its own.
        self._spelled: dict[int, tuple[Any, str]] = {}

    def number(self, variables: Iterable[Variable]) -> None:
        for variable in variables:
            if variable not in self.variables:
                serial = len(self.variables)
                name = f"v{serial:08}"
                self.variables[variable] = (
                    Var(name, variable.role, variable.boolean, serial)
                    if isinstance(variable, Var)
                    else RealVar(f"f{name}", variable.role, serial)
                )

    def spell(self, value: Any) -> str:
        if isinstance(value, np.generic):
            return f"{value.dtype}({value.item()!r})"
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"{type(value).__name__}({','.join(map(self.spell, value))})"
        if id(value) not in self._spelled:
            self._spelled[id(value)] = value, "a cycle"
            self._spelled[id(value)] = value, digest(self._parts(value))
        return self._spelled[id(value)][1]

    def _parts(self, value: Any) -> Any:
        spell = self.spell
        if isinstance(value, Expr):
            self.number(variables_in(value))
            twins = {variable: self.variables[variable] for variable in value.variables}
            return text(substitute(value, twins))
        if isinstance(value, Mapping):
            return sorted((spell(key), spell(item)) for key, item in value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(spell, value))
        if isinstance(value, RuleKernel):
            shared = RULES.find(value.rule.name) is value.rule
            return spell((value.rule.name if shared else value.rule, value.arguments))
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, CodeType):
            return spell((value.co_code, value.co_consts, value.co_names))
        if inspect.isclass(value) or inspect.isbuiltin(value):
            return value.__module__, value.__qualname__
        if hasattr(value, "steps") and hasattr(value, "outputs"):
            return self._body(value)
        return self._reduced(value), self._captures(value)

    def _reduced(self, value: Any) -> str:
        """Kernels can be pickled, so what pickle takes of one is all that there is to it."""
        try:
            reduced = value.__reduce_ex__(2)
        except TypeError:
            raise TypeError(f"{value!r} cannot be part of a fingerprint") from None
        return self.spell(reduced if isinstance(reduced, str) else reduced[:3])

    def _function(self, function: FunctionType) -> Any:
        """One engine's own rule is known by its code and by the plain values that it captures."""
        if (function.__module__ or "").partition(".")[0] in ("symshape", "copyreg", "numpy"):
            return function.__module__, function.__qualname__
        captured = [
            value if isinstance(value, (*_PLAIN, tuple, list, dict, FunctionType)) else type(value)
            for value in inspect.getclosurevars(function).nonlocals.values()
        ]
        defaults = function.__defaults__, function.__kwdefaults__
        return self.spell((function.__code__, defaults, captured))

    def _body(self, body: Any) -> Any:
        """A subgraph of either dialect. It may have constants, and read values from outside."""
        producers = {name: i for i, (_, _, outputs, _) in enumerate(body.steps) for name in outputs}
        wiring = Wiring(body.steps, producers.get)
        wiring.visit([*body.outputs, *producers])
        given = {name: i for i, name in enumerate([*body.inputs, *getattr(body, "captured", ())])}
        constants: dict[str, int] = {}

        def source(name: str) -> Any:
            if name in given:
                return "input", given[name]
            return constants.setdefault(name, len(constants)), self.spell(body.constants[name])

        ranks = [*body.inputs.values()] if isinstance(body.inputs, Mapping) else len(body.inputs)
        return ranks, wiring.described(body.outputs, source, self.spell)

    @staticmethod
    def _captures(kernel: Any) -> Any:
        """Which of a step's inputs each of its subgraphs reads."""
        bodies = sorted(getattr(kernel, "bodies", {}).items())
        return [[*map(kernel.captured.index, body.captured)] for _, body in bodies]
