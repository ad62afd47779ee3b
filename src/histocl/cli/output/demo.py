"""The demo's scores, for people to read."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from histocl.cli.output.tables import percent, say, show_table

if TYPE_CHECKING:
    from histocl.cli.demo import Retention


def show_demo(results: Sequence["Retention"], folder: Path) -> None:
    """Each task's score when it was new and at the end, method by method."""
    print("\nBalanced accuracy on synthetic test slides, whose task the model must find:\n")
    header = [
        f"{r.method}:\njust learned" if first else "\nat the end"
        for r in results
        for first in (True, False)
    ]
    rows = [
        [task, *(percent(scores[task]) for r in results for scores in (r.fresh, r.final))]
        for task in results[0].final
    ]
    show_table(["task", *header], rows)
    model, slide = (shlex.quote(str(path)) for path in (results[0].model, results[0].test_slide))
    print()
    say(f"The slides in {folder} are drawings, so these scores say nothing about real tissue.")
    print(f"Try:  histocl predict {model} {slide}")
