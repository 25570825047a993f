"""Reading the errors that JAX raises: where they come from, and how to report them."""

from __future__ import annotations

import traceback
from collections.abc import Mapping
from types import FrameType

import jax

from symshape.algebra import ShapeError
from symshape.frontends.tracing.examples import sizes_text
from symshape.frontends.tracing.introspection.sites import (
    BUILT_IN_SITE,
    Site,
    TraceError,
    package_of,
    site_of,
)
from symshape.frontends.tracing.jax.internals import is_library_frame

_NEEDING_DATA = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


def site(error: Exception) -> Site:
    """The user's line at which an error arose."""
    return site_of(error) or BUILT_IN_SITE


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def is_from_library(error: Exception) -> bool:
    return is_library_frame(_origin(error)[0])


def frames(error: BaseException | None) -> set[FrameType]:
    """The frames that an error has left, and those of any error that it replaces."""
    if error is None:
        return set()
    return {frame for frame, _ in traceback.walk_tb(error.__traceback__)} | frames(error.__cause__)


def are_same(real: Exception, symbolic: Exception) -> bool:
    """Whether a run on constant sizes failed the same check as a run on symbolic ones."""
    (frame, line), (other_frame, other_line) = _origin(real), _origin(symbolic)
    # An einsum's planner checks constant sizes, and leaves symbolic ones to the products.
    is_planning = package_of(frame) == "opt_einsum"
    is_same_line = (frame.f_code, line) == (other_frame.f_code, other_line)
    return site(real) == site(symbolic) and (is_planning or is_same_line)


def _origin(error: Exception) -> tuple[FrameType, int]:
    """The frame and the line that raised an error."""
    return [*traceback.walk_tb(error.__traceback__)][-1]


def reported(error: Exception, sizes: Mapping[str, int]) -> Exception:
    """The user's own error as it is, or a `ShapeError` for one that a library raised."""
    if not is_from_library(error):
        return error
    location = f"\n  at {line.quoted()}" if (line := site_of(error)) else ""
    if isinstance(error, _NEEDING_DATA):
        converted: ShapeError = TraceError(f"cannot trace this: {first_line(error)}{location}")
    else:
        converted = ShapeError(f"JAX rejects {sizes_text(sizes) or 'this'}: {error}{location}")
    converted.__cause__ = error
    return converted.with_traceback(error.__traceback__)
