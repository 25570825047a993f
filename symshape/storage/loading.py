"""`load`: opens a pickle without running any code that the file chooses.

A pickle can import any name, call it, and set attributes on the result. Here it can name only the
constructors of data, call nothing else, and set state only on an object that it has just made.
"""

from __future__ import annotations

import io
import os
import pickle
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import symshape
from symshape.algebra import ShapeError
from symshape.api.program import Program
from symshape.storage import arrays, format_1
from symshape.storage.restoring import restore

_BUILTINS = (bool, complex, dict, float, frozenset, int, list, object, range, set, slice, str)
_PYTHON_NAMES: dict[str, object] = {
    **{f"builtins.{cls.__name__}": cls for cls in _BUILTINS},
    "builtins.Ellipsis": ...,
    "collections.Counter": Counter,
    "functools.partial": partial,
    # Protocol 2 writes these names, and stores bytes as text.
    "builtins.bytes": lambda: b"",
    "builtins.long": int,
    "builtins.unicode": str,
    "builtins.xrange": range,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
}
# The public classes that pickles name. Version 0.2.0 stored the static shapes without a tag.
_PUBLIC_NAMES = (
    "DivisionError", "GuardError", "IndexingError", "LimitError", "ShapeError", "UndecidedError",
    "Unknown", "ListShape", "NoShape", "Shape", "TupleShape",
)  # fmt: skip
_HANDLERS: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch  # by opcode
# Python 3 never writes these opcodes, which are further ways to look up a name or to call it.
_UNUSED_OPCODES = pickle.INST + pickle.OBJ + pickle.EXT1 + pickle.EXT2 + pickle.EXT4


def load(path: str | os.PathLike[str], *, allow: Iterable[Callable[..., object]] = ()) -> Any:
    """Open a file that `pickle` wrote with any release of symshape, without running code from it.

    The file may hold engines, programs, symbols and tensors, also inside tuples, lists and dicts.
    If it names a function or class of yours, such as a rule of one engine, pass that in `allow`.
    The file may then call it with any arguments. Any other name, and a file that is cut off,
    malformed or not symshape's, raises ShapeError.
    """
    data = Path(path).read_bytes()
    stream = io.BytesIO(data)
    unpickler = _Unpickler(stream, allow)
    try:
        if data.startswith(b"PK"):
            raise ShapeError("it is a zip archive, not a pickle; from_torch reads a .pt2 file")
        if not data.startswith(pickle.PROTO):
            raise ShapeError("it is not a pickle of protocol 2 or later" if data else "it is empty")
        loaded = unpickler.load()
    except ShapeError as error:
        raise ShapeError(f"cannot load {path}: {error}") from None
    except Exception as error:
        fault = "damaged" if data.endswith(pickle.STOP) else "cut off or damaged"
        raise ShapeError(f"cannot load {path}: the file is {fault}") from error
    if not unpickler.met_symshape:
        raise ShapeError(f"cannot load {path}: it is a pickle, but holds no value of symshape")
    if stream.read(1):
        raise ShapeError(f"cannot load {path}: more data follows its first pickle")
    return loaded


class _Unpickler(pickle._Unpickler):
    """Extends the unpickler written in Python, since the one in C can restrict only the names."""

    stack: list[Any]

    def __init__(self, stream: io.BytesIO, allow: Iterable[Callable[..., object]]) -> None:
        super().__init__(stream)
        self.met_symshape = False
        self._allowed = {_name_of(function): function for function in allow}
        # Both tables go by id, and keep their objects alive so that no id is used twice.
        self._named: dict[int, object] = {}
        self._awaiting_state: dict[int, object] = {}

    def find_class(self, module: str, name: str) -> object:
        module = "builtins" if module == "__builtin__" else module
        found = self._look_up(module, name)
        self._named[id(found)] = found
        self.met_symshape |= module.partition(".")[0] == "symshape"
        return found

    def _look_up(self, module: str, name: str) -> object:
        full_name = f"{module}.{name}"
        if full_name == "symshape._restore":
            return restore
        if module == "symshape" and name in _PUBLIC_NAMES:
            return getattr(symshape, name)
        for names in (_PYTHON_NAMES, arrays.NAMES, self._allowed):
            if full_name in names:
                return names[full_name]
        if name in (old_names := format_1.stand_ins(module)):
            return old_names[name]
        if module.partition(".")[0] == "symshape":
            raise ShapeError(
                f"it names {full_name!r}, which is not allowed. The values that every release can "
                "load are engines, programs, symbols and tensors."
            )
        raise ShapeError(
            f"it names {full_name!r}, which is not allowed. If that is your own rule, function or "
            "class, pass it in allow=[...]."
        )

    def _call(self, opcode: bytes, depth: int) -> None:
        """Run an opcode that calls the function or class at this depth of the stack."""
        function = self.stack[-depth]
        # Version 0.2.0 stored a `Shapes` as a call of its program.
        if id(function) not in self._named and type(function) is not Program:
            raise pickle.UnpicklingError(f"it calls a {type(function).__name__}")
        _HANDLERS[opcode[0]](self)
        made = self.stack[-1]
        if type(made) is function or function in (arrays.new_dtype, arrays.new_array):
            self._awaiting_state[id(made)] = made

    def _set_state(self) -> None:
        """Classes, rules and formulas are shared by the whole process, and must not be changed."""
        target = self.stack[-2]
        if self._awaiting_state.pop(id(target), None) is None:
            raise pickle.UnpicklingError(
                f"it changes a {type(target).__name__} that it did not make"
            )
        if isinstance(target, arrays.Stateful):
            arrays.set_state(target, self.stack.pop())
        else:
            _HANDLERS[pickle.BUILD[0]](self)

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **{code: handler for code, handler in _HANDLERS.items() if code not in _UNUSED_OPCODES},
        pickle.REDUCE[0]: partial(_call, opcode=pickle.REDUCE, depth=2),
        pickle.NEWOBJ[0]: partial(_call, opcode=pickle.NEWOBJ, depth=2),
        pickle.NEWOBJ_EX[0]: partial(_call, opcode=pickle.NEWOBJ_EX, depth=3),
        pickle.BUILD[0]: _set_state,
    }


def _name_of(function: Callable[..., object]) -> str:
    if not hasattr(function, "__qualname__"):
        raise TypeError(f"allow takes functions and classes, not {function!r}")
    return f"{function.__module__}.{function.__qualname__}"
