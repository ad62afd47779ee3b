"""Pictures, pages and overlays carry a mark, so that histocl replaces only its own."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from histocl.atomic import PARTIAL, replacing
from histocl.errors import HistoclError, listing

if TYPE_CHECKING:
    from PIL import Image

MARK = "made by histocl"
_WITHIN_BYTES = 200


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
