"""Writing a file so that readers see all of it or none of it."""

import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers of ``path`` left behind. No other writer may be at work on it."""
    for leftover in path.parent.glob(_temporary_name(path, "*")):
        leftover.unlink(missing_ok=True)


def _temporary_name(path: Path, token: str) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-{token}.partial"
