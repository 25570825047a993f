"""The errors that every layer shares."""

import copy
from collections.abc import Mapping


class ShapeError(ValueError):
    """Shapes or sizes that cannot work together, or a model that cannot be read.

    When a request is refused, `condition` is the text of the condition that it breaks, and
    `nearest` maps each dim in it to the closest sizes below and above that work. For other errors,
    `condition` is None and `nearest` is empty.
    """

    __module__ = "symshape"

    def __init__(
        self,
        *args: object,
        condition: str | None = None,
        nearest: Mapping[str, list[int]] | None = None,
    ) -> None:
        super().__init__(*args)
        self.condition, self.nearest = condition, dict(nearest or {})


class GuardError(ShapeError):
    """Sizes that break a guard. The model may run at them, but this trace has no answer."""

    __module__ = "symshape"


class UndecidedError(ValueError):
    """Neither the facts nor the current values decide the answer that was asked for."""

    __module__ = "symshape"


class LimitError(ShapeError):
    """Input past one of the stated limits."""

    __module__ = "symshape"


class NotAnIntegerError(ShapeError, TypeError):
    """A value of another kind stands where a size must."""


def reworded(error: Exception, message: str) -> ShapeError:
    """A ShapeError with a new message. If `error` is one, its class and attributes are kept."""
    copied = copy.copy(error) if isinstance(error, ShapeError) else ShapeError()
    copied.args = (message,)
    return copied
