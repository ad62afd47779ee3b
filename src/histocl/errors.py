"""The root exception, and the wording that its messages share."""

from collections.abc import Iterable


class HistoclError(Exception):
    """A fault that the user can mend. The message names the thing, the fault and the remedy."""


class UsageError(HistoclError):
    """An argument or a setting that is wrong whatever the data."""


def listing(names: Iterable[object], most: int = 5) -> str:
    """Join the first few names and count the rest: ``a, b and 7 more``."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(number: int, noun: str) -> str:
    """``1 slide``, ``2 slides``."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
