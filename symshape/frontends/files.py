"""Writing a file whole, or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():  # A device or a pipe cannot be replaced.
        Path(path).write_bytes(data)
        return
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".symshape-") as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(data)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
