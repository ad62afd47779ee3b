"""The root exception, and the wording that its messages share.

A message names an argument as Python spells it, between backticks: `slide_mpp=`, `report=False`,
`precision='float32'`, `Columns(id=)` or `histocl.rollback()`. The command line sets `speller` to a
function that turns these into its own options.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from numbers import Integral

speller: ContextVar[Callable[[str], str]] = ContextVar("speller", default=str)


def spelled(message: str) -> str:
    """The message, with its arguments named as the caller knows them."""
    return speller.get()(message)


class HistoclError(Exception):
    """A fault that the user can mend. The message names the thing, the fault and the remedy."""

    def __str__(self) -> str:
        return spelled(super().__str__())


class UsageError(HistoclError):
    """An argument or a setting that is wrong whatever the data."""


class HeldBack(HistoclError):
    """An update harmed an old task, so it was stored but not made current.

    ``versions`` are all that the call stored; the last is the one held back.
    """

    def __init__(self, message: str, versions: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.versions = list(versions)


def listing(names: Iterable[object], most: int = 5) -> str:
    """Join the first few names and count the rest: ``a, b and 7 more``."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(number: int, noun: str) -> str:
    """``1 slide``, ``2 slides``, ``2 classes``."""
    ending = "es" if noun.endswith("s") else "s"
    return f"{number} {noun}{'' if number == 1 else ending}"


def check_count(value: object, argument: str) -> None:
    """Refuse what a user gave for a number of things, unless it is one or None."""
    whole = isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0
    if value is not None and not whole:
        raise UsageError(f"`{argument}=` is {value}. Give a whole number from 1 up.")


def printable(text: str) -> str:
    """With a question mark for each byte of a file's name that is not Unicode."""
    return text.encode(errors="replace").decode()
