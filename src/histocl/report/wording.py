"""Figures as the terminal, the pages and the model card all show them."""

from collections.abc import Mapping, Sequence
from typing import Any

MODE_TITLES = {"class_il": "not told", "task_il": "told"}
SCORE_TITLES = {"balanced_accuracy": "balanced accuracy", "accuracy": "accuracy", "auroc": "AUROC"}


def figure(
    value: float | None, interval: Sequence[float] | None = None, score: str = "", sign: str = ""
) -> str:
    """``81.2 (74.0 to 88.1)`` in percent; an AUROC stays a fraction. A change has a ``sign``."""
    if value is None:
        return "undefined"
    if sign and not any((value, *(interval or ()))):
        return "none"
    factor, digits = (1, 3) if score == "auroc" else (100, 1)
    texts = [f"{factor * x:{sign}z.{digits}f}" for x in (value, *(interval or ()))]
    return "{} ({} to {})".format(*texts) if interval else texts[0]


def progression(steps: Mapping[str, Any], score: str) -> list[str]:
    """A report's before, after and change of one score; empty where there was no before."""
    return [
        figure(found["value"], found["interval"], score, "+" * (step == "change"))
        if (found := steps[step])
        else "undefined" * (step == "after")
        for step in ("before", "after", "change")
    ]


def entry_title(entry: Mapping[str, Any], report: Mapping[str, Any] | None = None) -> str:
    """An entry's task and what about it is new; and its table, if the ``report`` has several."""
    title = entry["task"] if entry["kind"] == "old" else f"{entry['task']} ({entry['kind']})"
    tables = {
        e["table"] for e in (report["scores"] if report else []) if e["task"] == entry["task"]
    }
    return f"{title}, {entry['table']}" if len(tables) > 1 else title
