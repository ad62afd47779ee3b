"""A table of results replaces only an earlier one of its kind."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from histocl.base.errors import UsageError


def refuse_other_file(out: Path | None, header: Sequence[str]) -> None:
    """Find out before the work, not after, that its result cannot or must not be written."""
    if out is None:
        return
    with suppress(FileNotFoundError):
        out.stat()  # names the cause if the path cannot be followed
    if out.exists() and not out.is_file():
        raise UsageError(f"`out=` {out}: this is a folder or a device. Name a .csv file.")
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.is_file() and out.stat().st_size:
        with out.open("rb") as file:
            if not file.readline(100).startswith(",".join(header).encode()):
                raise UsageError(
                    f"`out=` {out}: the file holds something other than predictions. Name another."
                )
