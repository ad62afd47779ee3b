"""Tables that `predict` and `evaluate` wrote. A model's answers in them are no truth."""

from collections.abc import Iterable

from histocl.tables.problems import Problem, error
from histocl.tables.sheet import Sheet, column_key

_STATUSES = {"ok", "unfamiliar", "error"}
_ANSWERS = {"label", "value", "probability", "status", "answer", "answernottold"}


def answers_as_truth(sheet: Sheet, truths: Iterable[str]) -> list[Problem]:
    """An error for each of these columns that holds a model's answers."""

    def values(name: str) -> set[str]:
        return set(sheet.cells_at(sheet.places[name])) - {""} if sheet.has(name) else set()

    tasks, statuses = values("task"), {status.casefold() for status in values("status")}
    of_classes = {
        column_key(title)
        for title in sheet.header
        if "/" in title and title.removeprefix("not told: ").partition("/")[0] in tasks
    }
    marks = (  # any two, since a user may have deleted some columns
        sheet.has("probability"),
        bool(statuses) and statuses <= _STATUSES,
        bool(of_classes),
        sheet.has("truth") and sheet.has("answer"),
    )
    answers = _ANSWERS - {"label", "value"} if marks[-1] else _ANSWERS
    return [
        error(
            f"{sheet.name} is histocl's own output, and its column {title} holds a model's answers,"
            " not the truth.",
            "Put labels that were checked in a column of another name, and pick that with"
            " `Columns(label=)`.",
            [title],
        )
        for title in truths
        if sum(marks) >= 2 and column_key(title) in answers | of_classes
    ]
