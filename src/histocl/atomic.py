"""Writing a file so that readers see all of it or none of it."""

import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes ``path`` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(_temporary_name(path, uuid.uuid4().hex))
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a UTF-8 file."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


@contextmanager
def creating_folder(path: Path) -> Iterator[Path]:
    """As `replacing`, for a folder that is absent or empty."""
    path = path.resolve()
    temporary = path.with_name(_temporary_name(path, uuid.uuid4().hex))
    temporary.mkdir(parents=True)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers of ``path`` left behind. No other writer may be at work on it."""
    for leftover in path.parent.glob(_temporary_name(path, "*")):
        leftover.unlink(missing_ok=True)


def _temporary_name(path: Path, token: str) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-{token}{PARTIAL}"
