"""JSON records that carry their format number and their own checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

from histocl.base.errors import HistoclError
from histocl.base.records import Record
from histocl.store.files import Files

FORMAT = 3


class Stored(Record):
    """A record that is a file. ``format`` is the one that it was read in."""

    format: int = FORMAT


Kind = TypeVar("Kind", bound=Stored)


class DamagedFile(HistoclError):
    """A file of a model that is missing, or is not what its hash says."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: the file is missing or damaged. Restore it from a backup.")
        self.path = path


class ChangedMeanwhile(HistoclError):
    """What a reader needed was deleted or rewritten on purpose, so no backup should restore it."""

    def __init__(self, model: Path) -> None:
        super().__init__(
            f"{model}: another process has just erased a patient or deleted a version. Nothing is"
            " damaged: try again."
        )


def sha256(content: bytes) -> str:
    """In hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def with_checksum(record: Stored) -> bytes:
    """A record as the content of its file, in today's format."""
    fields = {**record.model_dump(mode="json"), "format": FORMAT}
    return json.dumps({**fields, "sha256": _digest(fields)}, indent=1).encode()


def read_checked(files: Files, name: str, kind: type[Kind]) -> Kind:
    """Read a record, unless it is damaged or of a newer format."""
    try:
        fields = json.loads(files.read(name))
        if fields["format"] > FORMAT:
            raise HistoclError(
                f"{files.path / name}: the model has format {fields['format']}, and this histocl"
                f" reads up to {FORMAT}. Upgrade histocl."
            )
        if fields.pop("sha256") != _digest(fields):
            raise DamagedFile(files.path / name)
        return kind.model_validate(fields)
    except (FileNotFoundError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedFile(files.path / name) from error


def _digest(fields: dict[str, Any]) -> str:
    return sha256(json.dumps(fields, sort_keys=True).encode())
