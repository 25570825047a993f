"""Shapes from running Python code on symbolic sizes. torch is imported on first use."""

from symshape.frontends.tracing.checking import check_shapes
from symshape.frontends.tracing.traces import Trace, trace

__all__ = ["Trace", "check_shapes", "trace"]
