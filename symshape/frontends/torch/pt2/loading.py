"""Loading .pt2 files."""

from __future__ import annotations

import logging
import os
import re
import zipfile
from pathlib import Path

import torch
from torch.export import ExportedProgram

from symshape.algebra import ShapeError

_MAX_REASON = 300


def load(program: object) -> ExportedProgram:
    if isinstance(program, ExportedProgram):
        return program
    if not isinstance(program, str | os.PathLike):
        raise TypeError(
            "expected what torch.export.export returns, or the path of a .pt2 file, "
            f"not a {type(program).__name__}"
        )
    causes: list[BaseException] = []

    def keep_cause(record: logging.LogRecord) -> bool:
        """Torch logs why a file does not load, and raises an error that only points to the log."""
        if record.exc_info and record.exc_info[1]:
            causes.append(record.exc_info[1])
        return not record.exc_info

    log = logging.getLogger("torch.export")
    with Path(program).expanduser().open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ShapeError(f"{program} is no .pt2 file; write one with torch.export.save")
        file.seek(0)
        log.addFilter(keep_cause)
        try:
            return torch.export.load(file)
        except Exception as error:  # Torch raises all kinds for a file that it cannot read.
            cause = causes[0] if causes else error
            raise ShapeError(f"torch cannot load {program}: {_reason(cause)}") from cause
        finally:
            log.removeFilter(keep_cause)


def _reason(error: BaseException) -> str:
    if missing := re.search(r"failed to resolve (\S+) to an operator", str(error)):
        return f"it uses {missing[1]}; first import the module that defines that operator"
    return str(error).partition("\n")[0][:_MAX_REASON]
