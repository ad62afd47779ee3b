"""The arguments of `serve`, and its fixed limits."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from histocl.base.errors import UsageError
from histocl.cases.sampling import SAMPLED
from histocl.data.fingerprint import check_mpp

MOST_WAITING = 1000
"""Uploaded slides in the queue."""
MOST_NUMBERS = 500_000_000
"""In one feature file, which are 2 GB in memory."""
MOST_TRIES = 10
"""Of one scan, which may be what kills the process."""
MOST_LETTERS = 200
"""Of any name in a request."""


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    """As the command's help describes them. ``max_upload`` is in GB."""

    model: Path
    cases: Path
    inbox: Path | None = None
    task: str | None = None
    site: str | None = None
    sample: float = SAMPLED
    host: str = "127.0.0.1"
    port: int = 8000
    allow_host: Sequence[str] | None = None
    max_upload: float = 16
    slide_mpp: float | None = None
    encoder: str | None = None
    device: str = "auto"
    precision: str = "auto"

    def __post_init__(self) -> None:
        check_mpp(self.slide_mpp, "`slide_mpp=`")
        if not 0 <= self.sample <= 1:
            raise UsageError(f"`sample=` is {self.sample:g}. Give a fraction, such as 0.1.")
        if not 0 < self.max_upload < 10**6:
            raise UsageError(f"`max_upload=` is {self.max_upload:g}. Give a size in GB.")
        if not 0 <= self.port < 2**16:
            raise UsageError(f"`port=` is {self.port}. Give a number from 0 to 65535.")
        folders = {"the model": self.model, "`cases=`": self.cases, "`inbox=`": self.inbox}
        named = {name: Path(os.path.realpath(path)) for name, path in folders.items() if path}
        for outer, inner in ((a, b) for a in named for b in named if a != b):
            if named[inner].is_relative_to(named[outer]):
                raise UsageError(f"The folder of {inner} lies in that of {outer}. Name another.")
