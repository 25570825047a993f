"""The errors that every layer shares."""

import copy
from collections.abc import Mapping


class ShapeError(ValueError):
    """Shapes or sizes that cannot work together, or a model that cannot be read.

    When a request is refused, `condition` is the text of the condition that it breaks, and
    `nearest` maps each dim in it to the closest sizes below and above that work. They are None and
    empty where there is nothing to tell.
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
    """Sizes that miss a guard. The model may run at them, but this trace has no answer."""

    __module__ = "symshape"


class UndecidedError(ValueError):
    """An answer was demanded that neither the facts nor the current values give."""

    __module__ = "symshape"


class LimitError(ShapeError):
    """Input past one of the stated limits."""


def reworded(error: Exception, message: str) -> ShapeError:
    """A refusal with another message, which keeps the class and the attributes of a ShapeError."""
    twin = copy.copy(error) if isinstance(error, ShapeError) else ShapeError()
    twin.args = (message,)
    return twin
