"""An evaluation's tables, as the terminal and the page both show them.

A row is with the task told. One with the task not told follows it only where that differs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from histocl.base.errors import counted, listing
from histocl.report.wording import SCORE_TITLES, TITLES, VALUE_TITLES, acceptance, amount, figure

Figures = Mapping[str, Any]
NOT_TOLD = "task not told"
_TOLD_FIRST = ("task_il", "class_il")
_OF_CLASS = {
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "average_precision": "average precision",
}


@dataclass(frozen=True)
class Table:
    """A row's first cell names it, or is `NOT_TOLD`. ``measures`` are those that it shows."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    measures: Sequence[str]


def answers_differ(card: Figures) -> bool:
    """Whether telling the task changes what any class's rows are called."""
    told, untold = ([c["answers"] for c in card[m]["classes"].values()] for m in _TOLD_FIRST)
    return told != untold


def _rows(
    lead: Sequence[object], card: Figures, cells: Callable[[Figures], list[str]], differ: bool
) -> list[list[str]]:
    told, untold = (cells(card[mode]) for mode in _TOLD_FIRST)
    second = [[NOT_TOLD, *[""] * (len(lead) - 1), *untold]] if differ and told != untold else []
    return [[*map(str, lead), *told], *second]


def scores_table(title: str, cards: Iterable[tuple[str, Figures]]) -> Table:
    """Cards of tasks, or of one task's groups, that all have classes or all one kind of value."""
    cards = list(cards)
    if "task_il" not in cards[0][1]:
        names = [name for name in VALUE_TITLES if name in cards[0][1]]
        if all(card["routed"] == 1 for _, card in cards):
            names.remove("routed")
        counts = ["count", "patients", *(["events"] if "events" in cards[0][1] else [])]
        rows = [
            [name, *(str(card[c]) for c in counts), *_cells(card, names)] for name, card in cards
        ]
        return Table([title, "rows", *counts[1:], *map(TITLES.__getitem__, names)], rows, names)
    graded = any("kappa" in card["task_il"] for _, card in cards)
    names, rows = [*(["kappa"] if graded else []), *SCORE_TITLES], []
    differ = any(answers_differ(card) for _, card in cards if "count" in card)
    for name, card in cards:
        lead = name, card.get("count", ""), card.get("patients", "")
        own = answers_differ(card) if "count" in card else differ
        rows += _rows(lead, card, lambda scores: _cells(scores, names), own)
    return Table([title, "rows", "patients", *map(TITLES.__getitem__, names)], rows, names)


def _cells(scores: Figures, names: Sequence[str]) -> list[str]:
    intervals = scores.get("intervals", {})
    return [figure(scores[n], intervals.get(n), n) if n in scores else "" for n in names]


def tasks_table(evaluation: Figures) -> Table | None:
    """Each task of classes, also by patient where they have several rows, and the tasks' mean."""
    classed = {task: card for task, card in evaluation["tasks"].items() if "task_il" in card}
    cards = [pair for task, card in classed.items() for pair in with_patients(task, card)]
    if len(classed) > 1:
        cards.append(("mean of the tasks", evaluation))
    return scores_table("task", cards) if cards else None


def with_patients(task: str, card: Figures) -> list[tuple[str, Figures]]:
    """The card, and that by patient if it differs."""
    several = card["by_patient"]["count"] < card["count"]
    return [(task, card), *([(f"{task}, by patient", card["by_patient"])] if several else [])]


def classes_table(cards: Iterable[tuple[str, Figures]], noun: str = "rows") -> Table:
    """Each class of each card. A card's name is put before its labels."""
    cards, rows = list(cards), []
    held = {key for _, card in cards for c in card["task_il"]["classes"].values() for key in c}
    keys = [key for key in _OF_CLASS if key in held]
    for prefix, card in cards:
        for label, own in card["task_il"]["classes"].items():
            both = {mode: card[mode]["classes"][label] for mode in _TOLD_FIRST}
            lead = prefix + label, own["count"]
            rows += _rows(lead, both, lambda c: _cells(c, keys), answers_differ(card))
    return Table(["class", noun, *map(_OF_CLASS.__getitem__, keys)], rows, keys)


def accepted_table(tasks: Figures) -> Table:
    """For each task and each of its true classes, the share of the rows that is accepted."""
    rows = []
    for task, card in ((task, card) for task, card in tasks.items() if "c_index" not in card):
        both = {"task_il": card["accepted"], "class_il": card["accepted"]["not_told"]}
        rows += _rows([task], both, lambda own: [acceptance(own)], True)
        for label, own in both["task_il"]["classes"].items():
            if own["share"] is not None and any(each["count"] for each in both.values()):
                of_class = {mode: each["classes"][label] for mode, each in both.items()}
                rows += _rows([f"{task}/{label}"], of_class, lambda c: [acceptance(c)], True)
    return Table(["task, or true class", "accepted"], rows, ["accepted"])


def groups_table(column: str, groups: Figures) -> Table:
    """The values of a column, the largest first."""
    ordered = sorted(groups.items(), key=lambda pair: -pair[1]["count"])
    return scores_table(column, ((f"{v} (small)" if g["small"] else v, g) for v, g in ordered))


def confidence(evaluation: Figures) -> list[str]:
    """Sentences on the calibration error and on the unfamiliar rows."""
    error, flagged = evaluation["calibration_error"], evaluation["unfamiliar"]
    sentences = [f"The calibration error is {_both([f'{error[m]:.3f}' for m in _TOLD_FIRST])}."]
    if flagged["task_il"] is not None:
        shares = [amount(flagged[mode], "unfamiliar") for mode in _TOLD_FIRST]
        sentences.append(f"The share of unfamiliar rows is {_both(shares)}.")
    return sentences


def _both(texts: Sequence[str]) -> str:
    return texts[0] if texts[0] == texts[1] else f"{texts[0]}, or {texts[1]} with the {NOT_TOLD}"


def follow_up(card: Figures) -> str:
    """Sentences on a survival task's events and times."""
    own = card["by_patient"]
    each = (
        f"{g['events']} of {g['count']} at {name} risk" for name, g in own["risk_groups"].items()
    )
    return (
        f"{own['events']} of {counted(own['count'], 'patient')} had the event: {', '.join(each)}."
        f" Their times, in {card['time_unit']}, have a median of {own['median_time']:g} and reach"
        f" {own['longest_time']:g}."
    )


def left_out(evaluation: Figures) -> list[str]:
    """The sentence on the rows that were not scored, if there are any."""
    each = [f"{counted(count, 'row')} of {task}" for task, count in evaluation["left_out"].items()]
    return [f"Left out, because the model has learned them: {listing(each, 20)}."] if each else []


def has_not_told(tables: Iterable[Table]) -> bool:
    """Whether any row is with the task not told."""
    return any(row[0] == NOT_TOLD for table in tables for row in table.rows)
