"""Files that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_output(path: Path, overwrite: bool, option: str = "`overwrite=True`") -> None:
    """Refuse, before any long work, a path that cannot or must not be written."""
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass {option}.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise FileNotFoundError(f"Cannot write {path}: the folder {path.parent} does not exist or is read-only.")
    if path.is_dir() and not any((path / marker).exists() for marker in ("zarr.json", ".zgroup")):
        raise IsADirectoryError(f"{path} is a folder that holds other things. Name a file.")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, and move what was written there into place if nothing failed."""
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.partial-", dir=path.parent))
    try:
        draft = scratch / path.name
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        if path.is_dir():  # one folder cannot replace another in a single step
            path.rename(scratch / f"{path.name}.old")
        draft.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
