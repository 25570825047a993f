"""`symshape emit`: the shape function as standalone source."""

from __future__ import annotations

import argparse
import sys

from symshape.algebra import ShapeError
from symshape.analysis.memory.modes import MODES
from symshape.analysis.memory.plan import MemoryPlan, plan_memory
from symshape.api.program import Program
from symshape.cli import arguments
from symshape.cli.model import Model
from symshape.frontends.files import write_atomically

_LANGUAGES = {".py": "python"} | dict.fromkeys((".c", ".h", ".cc", ".cpp", ".hpp"), "c")


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="the file; by default, stdout")
    parser.add_argument(
        "--language",
        type=str.lower,
        choices=("python", "c"),
        help="by default, what the file's suffix says, or else python",
    )
    parser.add_argument(
        "--prefix",
        metavar="NAME",
        help="the start of every name in the C source; by default, shapes",
    )
    parser.add_argument("--memory", action="store_true", help="include the memory layouts")
    parser.add_argument(
        "--mode", choices=MODES, help="how the layouts treat the inputs, as for `memory`"
    )
    parser.add_argument(
        "--layout",
        action="append",
        default=[],
        metavar="DIM=SIZE,...",
        help="include a layout that is planned at these sizes; repeat it for several",
    )


def run(args: argparse.Namespace) -> None:
    model = Model.of(args)
    suffix = arguments.path(args.output or "").suffix.lower()
    language = args.language or _LANGUAGES.get(suffix, "python" if args.prefix is None else "c")
    if language != "c" and args.prefix is not None:
        raise ShapeError("--prefix is for C; a Python module has a namespace of its own")
    output = arguments.output_file(args.output, model.path, ".c" if language == "c" else ".py")
    model.protect_from(output)
    layouts = [arguments.sizes([entry], "--layout") for entry in args.layout]
    engine = model.infer()
    compiled: MemoryPlan | Program
    if args.memory or layouts or args.mode:
        compiled = plan_memory(engine, layouts, mode=args.mode or "graph")
    else:
        compiled = engine.compile()
    if language == "c":
        source = compiled.to_c() if args.prefix is None else compiled.to_c(args.prefix)
    else:
        source = compiled.to_python()
    if output:
        write_atomically(output, source.encode())
    else:
        sys.stdout.write(source)
