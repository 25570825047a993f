"""Atomic writes: a file is replaced completely, or stays as it was."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path


def is_same_file(one: Path, other: Path) -> bool:
    """Whether two paths name the same file, which need not exist yet."""
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    is_device = path.exists() and not path.is_file()  # A device or a pipe cannot be replaced.
    with nullcontext(path) if is_device else replacing(path) as draft, draft.open("wb") as file:
        file.writelines([data] if isinstance(data, bytes) else data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces the file if the block succeeds."""
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise OSError(f"cannot write {path}: {os.strerror(errno.ELOOP).lower()}")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".symshape-") as folder:
            yield (draft := Path(folder, target.name))
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:  # The original message would name the temporary file.
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from None
