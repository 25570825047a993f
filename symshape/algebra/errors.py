"""The errors that every layer shares."""


class ShapeError(ValueError):
    """Shapes or sizes that cannot work together, or a model that cannot be read."""

    __module__ = "symshape"


class UndecidedError(ValueError):
    """An answer was demanded that neither the facts nor the current values give."""

    __module__ = "symshape"


class LimitError(ShapeError):
    """Input past one of the stated limits."""
