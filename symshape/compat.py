"""A stand-in for `onnxruntime.tools.symbolic_shape_infer`: its entry point and its command line.

from symshape.compat import SymbolicShapeInference
python -m symshape.compat --input model.onnx --output annotated.onnx
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Sequence

import onnx

from symshape.api.symbol_engine import SymbolEngine
from symshape.cli import arguments, run_command
from symshape.engine.messages import printable
from symshape.frontends.loading import annotate_onnx
from symshape.frontends.onnx import storage

__all__ = ["SymbolicShapeInference"]

_logger = logging.getLogger(__name__)


class SymbolicShapeInference:
    """Named like onnxruntime's class, so that code written for that can call `infer_shapes`."""

    @staticmethod
    def infer_shapes(
        in_mp: onnx.ModelProto,
        int_max: int = 2**31 - 1,
        auto_merge: bool = False,
        guess_output_rank: bool = False,
        verbose: int = 0,
    ) -> onnx.ModelProto:
        """A copy of the model with every shape annotated, as `symshape.annotate_onnx` gives it.

        `int_max`, `auto_merge` and `guess_output_rank` change nothing: slices are exact, dims are
        merged where the model needs them equal, and nothing is guessed. What cannot be inferred is
        left out, and logged if `verbose`. A model that cannot run raises ShapeError.
        """
        engine = SymbolEngine()
        annotated = annotate_onnx(in_mp, engine=engine)
        for diagnostic in engine.diagnostics if verbose else ():
            _logger.warning("%s", printable(diagnostic))
        return annotated


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m symshape.compat",
        description="Annotate a model, with the flags of onnxruntime's symbolic_shape_infer.",
    )
    add, unused = parser.add_argument, "accepted for compatibility, and ignored"
    add("--input", dest="model", required=True, type=arguments.path, help="the model")
    add("--output", help="where to write the annotated model")
    add("--auto_merge", action="store_true", help=unused)
    add("--int_max", type=int, help=unused)
    add("--guess_output_rank", action="store_true", help=unused)
    add("--verbose", type=int, default=0, help="above 0, list what could not be inferred")
    add("--save_as_external_data", action="store_true", help="write the weights beside the model")
    add(
        "--all_tensors_to_one_file",
        action="store_true",
        help="write all those weights into one file",
    )
    add("--external_data_location", default="./", help="by default, OUTPUT.data")
    add(
        "--external_data_size_threshold",
        type=int,
        default=1024,
        help="in bytes; a smaller tensor stays in the model",
    )
    parser.set_defaults(run=_run)
    return parser


def _run(args: argparse.Namespace) -> None:
    annotated = SymbolicShapeInference.infer_shapes(args.model, verbose=args.verbose)
    output = arguments.output_file(args.output, args.model)
    if output and args.save_as_external_data:
        named = args.external_data_location
        location = f"{output.name}.data" if named == "./" else named
        storage.save_with_new_weights(
            storage.Source(annotated, args.model),
            output,
            location if args.all_tensors_to_one_file else None,
            args.external_data_size_threshold,
        )
    elif output:
        storage.save(annotated, storage.Source(annotated, args.model), output)


def main(words: Sequence[str] | None = None) -> int:
    """Run the command line, and give its exit status."""
    return run_command(lambda: _parser().parse_args(words))


if __name__ == "__main__":
    raise SystemExit(main())
