"""Writing a file or a folder whole or not at all, and never over one of the user's."""

import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from histocl.base.errors import HistoclError, listing

if TYPE_CHECKING:
    from PIL import Image

PARTIAL = ".partial"
PRIVATE_FOLDER, PRIVATE_FILE = 0o770, 0o660
"""Others get no access, and the umask decides the group's."""

_UNFINISHED = ".histocl-unfinished-"
_LOCK, _CONTENT = ".lock", "content"
MARK = "made by histocl"
_WITHIN_BYTES = 200


@contextmanager
def replacing(path: Path, tidy: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which becomes ``path`` if the block ends without an error.

    ``tidy`` then deletes what killed writers of ``path`` left, for which it lists the folder.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(_temporary_name(path, uuid.uuid4().hex))
    try:
        yield temporary
        try:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
        except FileNotFoundError:
            if not path.exists():  # or else a second writer has just replaced it, and tidied
                raise
        if tidy:
            remove_leftovers(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a UTF-8 file."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


@contextmanager
def creating_folder(path: Path) -> Iterator[Path]:
    """As `replacing`, for a private folder that is absent or empty.

    It is filled beside its place, under a name that shows, since it may hold patients' ids. If the
    process is killed, the next one that creates a folder there deletes that.
    """
    from filelock import FileLock

    if os.path.ismount(place := path.resolve()):
        raise HistoclError(f"{path}: this is a mount point. Name a new folder inside it.")
    prefix = f"{place.name[:40]}{_UNFINISHED}{_checksum(place)}"
    place.parent.mkdir(parents=True, exist_ok=True)
    if _remove_unfinished(place.parent, prefix):
        raise HistoclError(f"{path}: another process is writing this folder. Name another.")
    outer = place.with_name(f"{prefix}{uuid.uuid4().hex[:8]}{PARTIAL}")
    outer.mkdir(PRIVATE_FOLDER)
    try:
        with FileLock(outer / _LOCK, timeout=0):
            made = place.stat().st_mode if place.is_dir() else PRIVATE_FOLDER  # perhaps stricter
            (outer / _CONTENT).mkdir(made & PRIVATE_FOLDER)
            yield outer / _CONTENT
            _move(outer / _CONTENT, place)
    finally:
        shutil.rmtree(outer, ignore_errors=True)


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers of ``path`` left behind."""
    for leftover in path.parent.glob(_temporary_name(path, "*")):
        with suppress(PermissionError):  # another user's, or on Windows still open
            leftover.unlink(missing_ok=True)


def _remove_unfinished(parent: Path, prefix: str) -> bool:
    """Delete killed writers' folders. Returns whether one with this prefix has a live writer."""
    from filelock import FileLock, Timeout

    for folder in parent.glob(f"*{_UNFINISHED}*{PARTIAL}"):
        same = folder.name.startswith(prefix)
        with suppress(OSError):  # it is another user's
            # Until a folder has content, its writer may be about to take the lock.
            if not folder.is_symlink() and (same or (folder / _CONTENT).exists()):
                try:
                    with FileLock(folder / _LOCK, timeout=0):
                        shutil.rmtree(folder / _CONTENT, ignore_errors=True)
                    shutil.rmtree(folder)
                except Timeout:
                    if same:
                        return True
    return False


def _move(folder: Path, place: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            place.rmdir()  # Windows replaces no folder, not even an empty one
        folder.replace(place)
    except OSError as error:
        if place.is_dir() and any(place.iterdir()):
            raise HistoclError(
                f"{place}: another process has just filled this folder. Name a new folder."
            ) from error
        raise


def _temporary_name(path: Path, token: str) -> str:
    return f".{_checksum(path)}-{token}{PARTIAL}"


def _checksum(path: Path) -> str:
    return f"{zlib.crc32(os.fsencode(path.name)):08x}"


def is_ours(path: Path) -> bool:
    """Whether the file starts with the mark, or is empty, as a killed writer may leave it."""
    with suppress(OSError), path.open("rb") as file:
        start = file.read(_WITHIN_BYTES)
        return MARK.encode() in start or (not start and path.is_file())
    return False


def refuse_foreign(paths: Iterable[Path]) -> None:
    """Refuse to write where a file of the user's lies."""
    if foreign := [path for path in paths if path.exists() and not is_ours(path)]:
        raise HistoclError(
            f"{listing(foreign)}: histocl did not make this, and will not replace it. Write to"
            " another folder."
        )


def require_empty(folder: Path) -> None:
    """Refuse to fill a folder that holds anything but a killed writer's temporary files."""
    if folder.is_file() or any(not path.match(f".*{PARTIAL}") for path in folder.glob("*")):
        raise HistoclError(f"{folder}: this exists and holds other things. Name a new folder.")


def write_png(path: Path, image: "Image.Image") -> None:
    """Save a picture with the mark, and no other metadata."""
    from PIL.PngImagePlugin import PngInfo

    notes = PngInfo()
    notes.add_text("Comment", MARK)
    with replacing(path) as temporary:
        image.save(temporary, "PNG", pnginfo=notes, compress_level=3)
