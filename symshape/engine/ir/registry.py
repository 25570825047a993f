"""Where rules are found by name: an engine's own, then those for all engines, then the built-in."""

from __future__ import annotations

import functools
import importlib.util
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, TypeAlias, TypeVar, overload

from attrs import field, frozen

from symshape.engine.ir.context import Context
from symshape.engine.ir.types import Outputs, TensorType, Value
from symshape.engine.trail import Trail
from symshape.pickling import Reduction, reduction, unpicklable

Function = TypeVar("Function", bound=Callable[..., Outputs])
InputUses: TypeAlias = Sequence[Literal["shape", "value"]]

# The package whose import registers the rules of each prefix. Any other is a domain of ONNX.
_SHARED, _ONNX, _ATEN = "symshape.ops", "symshape.ops.onnx", "symshape.ops.aten"
_PACKAGES = {
    "": _SHARED, "symbol": _SHARED, "einops": _SHARED, "numpy": "symshape.ops.numpy",
    "aten": _ATEN, "prims": _ATEN, "python": _ATEN, "higher_order": _ATEN, "tag": _ATEN,
    "transformers": _ATEN, "torch._functorch.predispatch": _ATEN, "jax": "symshape.ops.jax",
}  # fmt: skip
_NEAREST = 4  # names that an error suggests


@frozen(slots=False, repr=False)
class Rule:
    """A function `(op, *arguments)` that gives the type of an output, or a list of several.

    A dialect's operator has a prefix: `ai.onnx::Add`, `com.example::Gate`, `aten::add`.
    `since` is the first version of the dialect that the rule serves. Another rule may call it.
    """

    name: str
    function: Callable[..., Outputs]
    since: int = 0
    tags: frozenset[str] = frozenset()
    needs: InputUses = ()
    is_built_in: bool = field(default=False, kw_only=True)

    def __call__(self, op: Context, /, *args: object, **kwargs: object) -> Outputs:
        if not isinstance(op, Context):
            raise TypeError(
                f"a rule takes `op` first; outside a rule, write engine.apply({self.name!r}, ...)"
            )
        return self.function(op, *args, **kwargs)

    if not TYPE_CHECKING:  # To a type checker, any attribute would then exist.

        def __getattr__(self, name: str) -> inspect.Signature:
            # A property would be found on the class too, where `inspect.signature` fails on it.
            if name != "__signature__":
                raise AttributeError(f"a rule has no attribute {name!r}")
            return inspect.signature(self.function)

    def __repr__(self) -> str:
        bare = [p.replace(annotation=p.empty) for p in inspect.signature(self).parameters.values()]
        return f"<rule {self.name}{inspect.Signature(bare)}>"

    def __reduce__(self) -> Reduction:
        if self._is_shared():
            return reduction("rule", self.name, self.since, self.is_built_in)
        own = self.function._function if isinstance(self.function, NeedsWrapper) else self.function
        return reduction("own rule", self.name, own, self.since, tuple(self.tags), self.needs)

    def _is_shared(self) -> bool:
        """Whether this is registered for all engines, so that its name is enough to find it."""
        return self.is_built_in or RULES.find(self.name, self.since) is self

    def _documented(self) -> Rule:
        """Give this instance a docstring of its own, for `help` to show."""
        text = inspect.getdoc(getattr(self.function, "func", self.function)) or ""
        vars(self)["__doc__"] = f"{self.name}{inspect.signature(self)}\n\n{text}".replace("'", "")
        return self


@unpicklable
class Registry:
    """Rules by name. Its own rules take precedence over those of its parent."""

    def __init__(self, parent: Registry | None = None) -> None:
        self._parent = parent
        self._rules: dict[str, list[Rule]] = {}

    def add(self, added: Rule) -> None:
        """A later rule replaces an earlier one of the same name and version."""
        others = [r for r in self._rules.get(added.name, ()) if r.since != added.since]
        self._rules[added.name] = sorted([*others, added], key=lambda r: -r.since)

    def find(self, name: str, version: int | float = float("inf")) -> Rule | None:
        """The rule that serves this version of an operator, or None."""
        for found in self._rules.get(name, ()):
            if found.since <= version:
                return found
        return None if self._parent is None else self._parent.find(name, version)

    def tagged(self, tag: str) -> list[str]:
        """The names of the rules with a tag, such as "makes sparse"."""
        return [name for name in self.names() if tag in self[name].tags]

    def names(self, dialect: str | None = None) -> list[str]:
        """The sorted names of all rules, or of one dialect's, such as "aten" or "" for none."""
        names = sorted({found.name for found in self})
        return [name for name in names if dialect in (None, name.rpartition("::")[0])]

    def why_missing(self, name: str) -> str:
        """The message for a name that no rule has, with the nearest names of any dialect."""
        dialect, _, wanted = str(name).lower().rpartition("::")
        by_operator: dict[str, list[str]] = {}
        for known in sorted(self.names(), key=lambda known: known.count("::")):
            by_operator.setdefault(known.lower().rpartition("::")[2], []).append(known)
        close = [n for match in get_close_matches(wanted, by_operator) for n in by_operator[match]]
        close.sort(key=lambda known: known.rpartition("::")[0] != dialect)
        if not close:
            return f"no rule is named {name!r}; rules.names() lists them"
        return (
            f"no rule is named {name!r}; did you mean {' or '.join(map(repr, close[:_NEAREST]))}?"
        )

    def _own(self) -> list[Rule]:
        return [found for rules in self._rules.values() for found in rules]

    def __getitem__(self, name: str) -> Rule:
        found = self.find(name) if isinstance(name, str) else None
        if found is None:
            raise KeyError(self.why_missing(name))
        return found if "__doc__" in vars(found) else found._documented()

    def __contains__(self, name: str) -> bool:
        return isinstance(name, str) and self.find(name) is not None

    def __iter__(self) -> Iterator[Rule]:
        yield from self._own()
        yield from self._parent or ()

    def __repr__(self) -> str:
        return f"<{len(self.names())} rules; names() lists them>"


@unpicklable
class EngineRules(Registry):
    """An engine's own rules. Adding one is recorded on the engine's trail."""

    def __init__(self, trail: Trail) -> None:
        super().__init__(RULES)
        self._trail = trail

    def add(self, added: Rule) -> None:
        self._trail.save(self, "_rules")
        self._rules = dict(self._rules)
        super().add(added)


class _BuiltInRules(Registry):
    """The rules that come with symshape. A dialect's are loaded when one is first asked for."""

    def find(self, name: str, version: int | float = float("inf")) -> Rule | None:
        _load(_PACKAGES.get(name.rpartition("::")[0], _ONNX))
        return super().find(name, version)

    def __iter__(self) -> Iterator[Rule]:
        for package in (*_PACKAGES.values(), _ONNX):
            _load(package)
        return super().__iter__()


_load = functools.cache(importlib.import_module)


def load_shared_rules() -> None:
    """Load them early, since they include the backend through which einops accepts a tensor."""
    _load(_SHARED)


BUILT_IN = _BuiltInRules()
RULES = rules = Registry(BUILT_IN)  # Users know it as `symshape.rules`.


class RuleDecorator(Protocol):
    """A decorator that is used alone, or is called with a name and options."""

    @overload
    def __call__(self, name: Function, /) -> Function: ...
    @overload
    def __call__(
        self,
        name: str | None = None,
        /,
        *,
        since: int = 0,
        tags: tuple[str, ...] = (),
        needs: InputUses = (),
    ) -> Callable[[Function], Function]: ...


def registering(
    registry: Registry,
    name: str | Function | None = None,
    /,
    since: int = 0,
    tags: tuple[str, ...] = (),
    needs: InputUses = (),
) -> Function | Callable[[Function], Function]:
    if not (name is None or isinstance(name, str) or callable(name)):
        raise TypeError(f"a rule's name is a string, not {name!r}")
    if isinstance(needs, str) or not {*needs} <= {"shape", "value"}:
        raise TypeError(f'needs is a tuple with "shape" or "value" for each input, not {needs!r}')
    labels = frozenset([tags] if isinstance(tags, str) else tags)

    def register(function: Function) -> Function:
        chosen = name if isinstance(name, str) else function.__name__
        wrapped = NeedsWrapper(function, needs) if needs else function
        is_built_in = registry is BUILT_IN
        registry.add(Rule(chosen, wrapped, since, labels, tuple(needs), is_built_in=is_built_in))
        return function

    return register(name) if callable(name) else register


# For the rules that come with symshape. Users register theirs with `symshape.rule`.
rule: RuleDecorator = functools.partial(registering, BUILT_IN)  # type: ignore[assignment]


def expand_names(names: str) -> set[str]:
    """The operators in a text such as "linear conv#d", where `#` stands for each of 1, 2 and 3."""
    return {name.replace("#", digit) for name in names.split() for digit in "123"}


class NeedsWrapper:
    """Wraps a rule with `needs`, and passes it only the shape or the elements of each input."""

    def __init__(self, function: Callable[..., Outputs], needs: InputUses) -> None:
        functools.update_wrapper(self, function)
        self._function, self._needs = function, tuple(needs)

    def __call__(self, op: Context, /, *args: Value, **kwargs: Value) -> Outputs:
        parts = [_part_needed(op, *pair) for pair in zip(args, self._needs, strict=False)]
        return self._function(op, *parts, *args[len(parts) :], **kwargs)


def _part_needed(op: Context, argument: Value, need: str) -> Value:
    if not isinstance(argument, TensorType):
        return argument
    if need == "shape":
        return argument.like()
    elements = tuple(op.ints(argument))
    return elements if argument.rank else elements[0]


class Signature(NamedTuple):
    """The parameters of a rule's function, without the leading `op`."""

    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    takes_any_count: bool
    takes_any_keyword: bool
    annotations: Mapping[str, object]

    @property
    def names(self) -> tuple[str, ...]:
        return self.positional + self.keyword_only


@lru_cache(maxsize=1024)  # above the number of rules that one model uses
def signature_of(function: Callable[..., object]) -> Signature:
    code = getattr(function, "__code__", None)
    if code is None or hasattr(function, "__wrapped__"):
        spec = inspect.getfullargspec(inspect.unwrap(function))
        names = tuple(spec.args[1:]), tuple(spec.kwonlyargs)
        return Signature(*names, bool(spec.varargs), bool(spec.varkw), spec.annotations)
    # The same, many times faster: a first build reads dozens of signatures.
    count = code.co_argcount
    return Signature(
        code.co_varnames[1:count],
        code.co_varnames[count : count + code.co_kwonlyargcount],
        bool(code.co_flags & inspect.CO_VARARGS),
        bool(code.co_flags & inspect.CO_VARKEYWORDS),
        function.__annotations__,
    )
