"""What a model records of each version, and of what outlives any version."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import PlainSerializer, StringConstraints

from histocl.base.records import Record
from histocl.data.classes import Classes, spelling_key
from histocl.data.fingerprint import Fingerprint
from histocl.data.tables.sheet import titles_in_use
from histocl.methods.catalogue import needed_to_predict
from histocl.scoring.record import as_counts
from histocl.store.files import FORMAT, Digest, sha256
from histocl.store.task import Identity, Task, Tasks, classes_of

MOST_WIDTH, MOST_CLASSES, MOST_UPDATES = 2**16, 5_000, 10_000
PartName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9-]{1,60}$")]
Hashes = Annotated[frozenset[str], PlainSerializer(sorted)]
Action = Literal[
    "replace",
    "correct",
    "drop",
    "rename",
    "join",
    "retire",
    "rollback",
    "erase",
    "merge",
    "threshold",
    "switch",
]
Report = dict[str, Any]
"""An update's scores before and after, as plain values. docs/reference/outputs.md has the keys."""


def now() -> str:
    """The time, as a model records it."""
    return datetime.now(UTC).isoformat(timespec="seconds")


class Recipe(Record):
    """What is fixed when a model is created. ``settings`` are complete, so presets may change."""

    method: str
    preset: str
    seed: int
    settings: dict[str, Any]
    inputs: Literal["slides", "tiles"]
    features: Fingerprint

    def choices(self) -> dict[str, Any]:
        """The part that the user chooses."""
        return self.model_dump(include={"method", "preset", "seed", "settings"})


class Change(Record):
    """How a version came about, if not by learning on."""

    action: Action
    task: str
    created: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Manifest:
    """A version. ``format`` is the one that it was read in.

    ``files`` has the hash of each tensor file, and ``last_updates`` that of each task's last
    update, by the task's id. ``kept`` lists the examples that the version stores for replay.
    """

    version: int
    parent: int | None = None
    held_back: bool = False
    exported: bool = False
    mergeable: bool = False
    change: Change | None = None
    recipe: Recipe
    libraries: dict[str, str]
    kept: list[Identity]
    tasks: Tasks
    files: dict[PartName, Digest] = field(default_factory=dict)
    last_updates: dict[str, Digest] = field(default_factory=dict)
    format: int = FORMAT

    @cached_property
    def classes(self) -> Classes:
        """The classes that this version knows."""
        return classes_of(self.tasks.values())

    @cached_property
    def hash(self) -> str:
        """The SHA-256 of all that its answers and decisions depend on. An export has the same."""
        facts: list[object] = [sorted(p for p in self.files.items() if needed_to_predict(p[0]))]
        for task in self.tasks.values():
            rows = (replace(r, value=0, outcome=()) for r in task.record)
            counts = [replace(row, patients=round(row.patients, 6)) for row in as_counts(rows)]
            facts += [task.name, task.labels, task.group, task.max_error, counts, task.not_told]
            facts.append(task.positive_from)
        return sha256(json.dumps(facts, default=astuple).encode())

    @property
    def ids_only(self) -> bool:
        """Whether one of its ledgers has no labels and no hashes."""
        return any(update.ids_only for task in self.tasks.values() for update in task.updates)

    @property
    def titles_in_use(self) -> frozenset[str]:
        """The columns that its tasks read, which are never features."""
        return titles_in_use(*(each for task in self.tasks.values() for each in task.columns))

    def task(self, name: str) -> Task:
        """A task, whatever the case and spacing of its name. An unknown one is an error."""
        return self.tasks[self.classes.tasks[self.classes.require_task(name)]]

    def assumes_encoder(self, task: Task) -> bool:
        """Whether some of a task's features named no encoder, where others named one."""
        silent = any(update.features and not update.features.encoder for update in task.updates)
        return silent and bool(self.recipe.features.encoder)


class Head(Record):
    """The current ``version``, the ``last`` number used, and the patients named to `forget`.

    ``erased`` holds salted hashes in place of ids, and ``card`` the hash of an export's card.
    ``withdrawn`` has, for each erased patient, hashes of their inputs and of the updates that held
    them. It cannot be tested against an id without ``erased``, so an export may keep it.
    ``task_ids`` has the id that each name last had, for a task that is dropped and taught again.
    ``history`` has each version that became current, with the time if that is known.
    """

    version: int | None = None
    last: int = 0
    forgotten: list[str] = []
    erased: list[str] = []
    withdrawn: dict[str, Hashes] = {}
    task_ids: dict[str, str] = {}
    card: Digest | None = None
    history: list[tuple[int, str | None]] = []

    def has_forgotten(self, case: str) -> bool:
        """Whether the patient was named to `forget`, with or without erasure."""
        named = spelling_key(case) in map(spelling_key, self.forgotten)
        return named or not set(self._marks(case)).isdisjoint(self.erased)

    def has_erased_input(self, *hashes: str) -> bool:
        """Whether one of these is the hash of an erased patient's input, or of their update."""
        marks = _withdrawn(hashes)
        return any(not marks.isdisjoint(own) for own in self.withdrawn.values())

    def with_erased(self, case: str, hashes: Iterable[str]) -> Self:
        """This head, once a patient is erased who has inputs and updates of these hashes."""
        marks = self._marks(case) or [_mark(secrets.token_hex(8), case)]
        mark = next((each for each in marks if each in self.erased), marks[0])
        owner = _hidden(mark)
        own = self.withdrawn.get(owner, frozenset()) | _withdrawn(hashes)
        changes = {
            "forgotten": self.without_marks([case]).forgotten,
            "erased": sorted({*self.erased, mark}),
            "withdrawn": self.withdrawn | ({owner: own} if own else {}),
        }
        return self.model_copy(update=changes)

    def with_withdrawn(self, hashes: Iterable[str]) -> Self:
        """This head, with further hashes of erased patients' inputs."""
        more = {mark: frozenset([mark]) for mark in _withdrawn(hashes)}
        return self.model_copy(update={"withdrawn": self.withdrawn | more})

    def without_marks(self, cases: Iterable[str], inputs: Iterable[str] = ()) -> Self:
        """This head without the marks of these patients' ids, nor of whoever had these inputs."""
        keys = {spelling_key(case): self._marks(case) for case in cases}
        marks, theirs = {mark for own in keys.values() for mark in own}, _withdrawn(inputs)
        owners = {*map(_hidden, marks), *(k for k, own in self.withdrawn.items() if own & theirs)}
        changes = {
            "forgotten": [case for case in self.forgotten if spelling_key(case) not in keys],
            "erased": [mark for mark in self.erased if mark not in marks],
            "withdrawn": {k: own for k, own in self.withdrawn.items() if k not in owners},
        }
        return self.model_copy(update=changes)

    def joined(self, other: "Head") -> "Head":
        """All that this head and another know of forgotten patients."""
        theirs = {key: own | self.withdrawn.get(key, set()) for key, own in other.withdrawn.items()}
        return Head(
            forgotten=sorted({*self.forgotten, *other.forgotten}),
            erased=sorted({*self.erased, *other.erased}),
            withdrawn=self.withdrawn | theirs,
        )

    def _marks(self, case: str) -> list[str]:
        """A folder has one salt, and a merged one those of its parts."""
        salts = dict.fromkeys(mark.partition(":")[0] for mark in self.erased)
        return [_mark(salt, case) for salt in salts]


def _mark(salt: str, case: str) -> str:
    """What stands for an erased patient: a salt, then a hash of that and the id."""
    return f"{salt}:{sha256(f'{salt} {spelling_key(case)}'.encode())[:32]}"


def _hidden(text: str) -> str:
    return sha256(f"mark {text}".encode())[:24]


def _withdrawn(hashes: Iterable[str]) -> frozenset[str]:
    return frozenset(map(_hidden, filter(None, hashes)))
