"""The rows of a case log."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from histocl.data.classes import CLASS, spelling_key
from histocl.data.paths import slide_id
from histocl.data.tables.patients import with_patients_from_ids
from histocl.data.tables.rows import Row, own_case
from histocl.store.task import Task, Tasks

_UNSAFE = re.compile(r"[^\w .,+()-]|^[ .-]+")
_MOST_BYTES = 180  # of the 255 that a file's name may have


@dataclass(frozen=True, kw_only=True)
class Case:
    """One input. Its ``name`` is the ``slide_id``, made unique and fit for a file and a ledger.

    ``asked`` is the task that was told, if any. ``draw`` is a random number below 1. ``slide`` is
    the scan's path, and ``features`` the name of the file that the log keeps, with that bag's
    ``digest`` and ``content`` hashes. A scan in the inbox is this one while it has its ``stamp``.
    ``copied_from`` is the path of a feature file in the inbox.
    """

    id: int = 0
    name: str = ""
    slide_id: str
    patient: str = ""
    site: str = ""
    asked: str = ""
    created: str = ""
    input_hash: str
    draw: float = 0.0
    state: Literal["queued", "answered", "failed"] = "queued"
    tries: int = 0
    error: str = ""
    notes: str = ""
    slide: str = ""
    stamp: str = ""
    copied_from: str = ""
    features: str = ""
    digest: str = ""
    content: str = ""

    @property
    def hashes(self) -> set[str]:
        """Those by which a ledger knows its features."""
        return {self.digest, self.content} - {""}


@dataclass(frozen=True, kw_only=True)
class Said:
    """What an answer or a review says: a task as it was called then, and a label or none.

    ``task_group`` is the id of the first task of its group, which no rename changes.
    """

    id: int = 0
    case_number: int = 0
    created: str = ""
    task_id: str
    task: str
    task_group: str
    label: str | None

    def task_among(self, tasks: Tasks) -> Task | None:
        """Its task in a version of the model, in which that may have been renamed or merged."""
        same = (t for t in tasks.values() if self.task_id in (t.id, *t.ancestors))
        return next(same, tasks.get(self.task))


@dataclass(frozen=True, kw_only=True)
class Review(Said):
    """It ``stands`` until a later one replaces it. Without a label, the case could not be judged.

    ``learned_in`` is the version that `learn` had made or found when it last took the review.
    """

    reviewer: str
    stands: bool = True
    learned_in: int | None = None


@dataclass(frozen=True, kw_only=True)
class LoggedAnswer(Said):
    """One task's answer, with all of `predict`'s ``fields``.

    ``priority`` is its place in the queue for review, the lowest first, and None outside it. It is
    ``sampled`` if its case is in the random sample, ``first`` if it came before any other answer
    of the task and any review, and ``latest`` until the case is answered again. ``agrees`` says
    whether the ``review`` that stands bears it out.
    """

    version: int
    model_hash: str
    told: bool
    value: float | None
    probability: float | None
    status: str
    decision: str
    max_error: float
    sampled: bool
    priority: float | None
    first: bool = False
    latest: bool = True
    review: int | None = None
    agrees: bool | None = None
    fields: dict[str, Any]


def safe_name(text: str) -> str:
    """A slide's id that is safe in a file's name, and that a table reads back unchanged."""
    name = _UNSAFE.sub("_", unicodedata.normalize("NFC", text))
    name = name.encode()[:_MOST_BYTES].decode(errors="ignore")
    while name != (shorter := slide_id(name).rstrip(" .")):
        name = shorter
    return name or "slide"


def search_key(text: str) -> str:
    """Without case or accents. worklist.js does the same."""
    letters = unicodedata.normalize("NFKD", text).lower()
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def label_now(label: str, task: Task) -> str:
    """A label, after the renames and joins since it was given."""
    former = {spelling_key(old): new for old, new in task.renamed.items()}
    known = spelling_key(label) in map(spelling_key, task.labels)
    return label if known else former.get(spelling_key(label), label)


def reviewable(task: Task) -> list[str]:
    """The labels that a review of a task may give: its classes, or all of its grades."""
    if task.target != CLASS:
        return []
    spelled = {spelling_key(label): label for label in task.labels}
    retired = set(map(spelling_key, task.retired)) - spelled.keys()
    grades = (grade for grade in task.order if spelling_key(grade) not in retired)
    return [spelled.get(spelling_key(grade), grade) for grade in grades] or list(task.labels)


def patients_of(cases: Iterable[Case]) -> tuple[dict[int, str], set[int]]:
    """By each case's id; and the cases whose patient is a guess, made as from a table's ids."""
    cases = list(cases)
    unnamed = [Row(case.name, own_case(case.name), "") for case in cases if not case.patient]
    found = {row.id: row.case for row in with_patients_from_ids(unnamed, "", False)[0]}
    guesses = {c.id for c in cases if not c.patient and found[c.name] != own_case(c.name)}
    return {case.id: case.patient or found[case.name] for case in cases}, guesses
