"""Progress and notes, on standard error. The library is quiet until its logger is set to INFO."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

log = logging.getLogger("histocl")
console = Console(stderr=True, markup=False, highlight=False, emoji=False)

_SECONDS_BETWEEN_LINES = 15

Item = TypeVar("Item")


def track(items: Sequence[Item], title: str) -> Iterator[Item]:
    """Yield the items, with a bar on a terminal and an occasional line in a log file."""
    if console.is_terminal and log.isEnabledFor(logging.INFO):
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            yield from bar.track(items, description=title)
        return
    last = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            log.info("%s: %d of %d", title, done, len(items))
            last = time.monotonic()
        yield item


@contextmanager
def quietly() -> Iterator[None]:
    """Drop notes inside the block. Warnings and progress bars still show."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    log.addFilter(is_warning)
    try:
        yield
    finally:
        log.removeFilter(is_warning)
