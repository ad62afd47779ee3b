"""What a version records, apart from its tensors. Format 1 lacks the fields that have defaults."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, StringConstraints, model_validator

from histocl.base.records import Record
from histocl.data.classes import CLASS, Classes, spelling_key
from histocl.data.fingerprint import Fingerprint, Scale, TissueChoice
from histocl.data.tables.sheet import Columns
from histocl.data.targets import TARGETS
from histocl.scoring.operating_points import OperatingPoint
from histocl.store.checksums import Stored, sha256
from histocl.store.ledger import ROLES, Identity, LedgerRow

MOST_WIDTH, MOST_CLASSES, MOST_UPDATES = 2**16, 5_000, 10_000

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
PartName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9-]{1,60}$")]
Hashes = Annotated[frozenset[str], PlainSerializer(sorted)]
Action = Literal["replace", "drop", "rename", "rollback", "erase", "merge"]


class Head(Stored):
    """The current ``version``, the ``last`` number used, and the patients named to `forget`.

    ``erased`` holds salted hashes in place of ids, and ``card`` the hash of an export's card.
    ``withdrawn`` has, for each erased patient, hashes of their inputs and of the updates that held
    them. It cannot be tested against an id without ``erased``, so an export may keep it.
    ``lineages`` has, for each task's name, a mark of every update that the task has ever had.
    """

    version: int | None = None
    last: int = 0
    forgotten: list[str] = []
    erased: list[str] = []
    withdrawn: dict[str, Hashes] = {}
    lineages: dict[str, Hashes] = {}
    card: Digest | None = None

    def mark(self, case: str) -> str:
        """What stands for an erased patient: a salt, then a hash of that and the id."""
        return self._marks(case)[0] if self.erased else _mark(secrets.token_hex(8), case)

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
        mark = next((m for m in self._marks(case) if m in self.erased), None) or self.mark(case)
        owner = _hidden(mark)
        own = self.withdrawn.get(owner, frozenset()) | _withdrawn(hashes)
        changes = {
            "forgotten": self.without_marks([case]).forgotten,
            "erased": sorted({*self.erased, mark}),
            "withdrawn": self.withdrawn | ({owner: own} if own else {}),
        }
        return self.model_copy(update=changes)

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

    def joined(self, other: "Head") -> Self:
        """This head, with all that another knows of erased patients and of lineages."""

        def union(name: str) -> dict[str, frozenset[str]]:
            ours, theirs = getattr(self, name), getattr(other, name)
            return ours | {key: own | ours.get(key, frozenset()) for key, own in theirs.items()}

        lists = {
            n: sorted({*getattr(self, n), *getattr(other, n)}) for n in ("forgotten", "erased")
        }
        return self.model_copy(update=lists | {n: union(n) for n in ("withdrawn", "lineages")})

    def lineage(self, task: str) -> frozenset[str]:
        """What two models have in common only if their tasks descend from the same one."""
        return self.lineages.get(spelling_key(task), frozenset())

    def with_lineages(self, updates: Iterable["UpdateRecord"]) -> Self:
        """This head, with a mark of each of these updates in its task's lineage."""
        found = {task: set(marks) for task, marks in self.lineages.items()}
        for update in (update for update in updates if update.contribution):
            task = spelling_key(update.task)
            found.setdefault(task, set()).add(_hidden(f"{task} {update.contribution}"))
        return self.model_copy(update={"lineages": {t: frozenset(m) for t, m in found.items()}})

    def _marks(self, case: str) -> list[str]:
        """A folder has one salt, and a merged one those of its parts."""
        salts = dict.fromkeys(mark.partition(":")[0] for mark in self.erased)
        return [_mark(salt, case) for salt in salts]


def _mark(salt: str, case: str) -> str:
    return f"{salt}:{sha256(f'{salt} {spelling_key(case)}'.encode())[:32]}"


def _hidden(text: str) -> str:
    return sha256(f"mark {text}".encode())[:24]


def _withdrawn(hashes: Iterable[str]) -> frozenset[str]:
    return frozenset(map(_hidden, filter(None, hashes)))


class StoredReport(Stored):
    """An update's report, which is plain values, and the hash of its page."""

    report: dict[str, Any]
    page: Digest | None = None


class Recipe(Record):
    """What is fixed when a model is created. ``settings`` are complete, so presets may change."""

    method: str
    preset: str
    seed: int
    settings: dict[str, Any]
    inputs: Literal["slides", "tiles"]
    features: Fingerprint


class UpdateRecord(Record):
    """One update. ``train``, ``val`` and ``test`` map ids to cases; an export has only counts.

    ``labels`` counts training examples, ``validated`` validation examples, and ``patients`` all
    that the task has been trained on so far. docs/formats.md describes the rest.
    """

    version: int
    created: str
    task: Annotated[str, Field(min_length=1)]
    labels: Annotated[dict[str, int], Field(min_length=1)]
    scale: Scale | None
    columns: Columns = Columns()
    patients: int
    validated: int
    train: dict[str, str]
    val: dict[str, str]
    test: dict[str, str]
    seconds: float
    order: list[str] | None = None
    target: str = CLASS
    group: str | None = None
    group_stated: bool = False
    renamed: dict[str, str] = {}
    seed: int | None = None
    pooled: bool = False
    by_patient: bool = False
    operating_point: OperatingPoint | None = None
    new_patients: dict[str, int] = {}
    features: Fingerprint | None = None
    magnitude: float | None = None
    contribution: str | None = None
    remainder: str | None = None
    drawn: bool = False
    rows: dict[str, LedgerRow] = {}
    source: str | None = None
    feature_key: str | None = None
    tissue: TissueChoice = TissueChoice()

    @property
    def anonymous(self) -> bool:
        """Whether it came from an export, so that nobody knows whom it was trained on."""
        return not self.train

    @property
    def inputs_hash(self) -> str:
        """The hash of the inputs that it holds: the ``remainder`` if an erasure has taken some."""
        return self.remainder or self.contribution or ""

    def class_order(self) -> list[str]:
        """The labels in the order in which new ones were numbered."""
        return self.order or sorted(self.labels, key=spelling_key)

    def relabelled(self, name: Callable[[str], str]) -> Self:
        """With other names for the labels, which keep their order."""
        point, former = self.operating_point, {**self.renamed, **{c: c for c in self.labels}}
        changes = {
            "labels": {name(label): size for label, size in self.labels.items()},
            "order": list(map(name, self.class_order())),
            "renamed": {old: name(now) for old, now in former.items() if old != name(now)},
            "new_patients": {name(label): size for label, size in self.new_patients.items()},
            "rows": {
                k: r.model_copy(update={"label": name(r.label)}) for k, r in self.rows.items()
            },
            "operating_point": point
            and point.model_copy(update={"positive": name(point.positive)}),
        }
        return self.model_copy(update=changes)

    def without_ids(self) -> Self:
        """As an export holds it."""
        emptied: dict[str, Any] = {name: {} for name in (*ROLES, "rows", "renamed")}
        return self.model_copy(update={**emptied, "source": None})


class Change(Record):
    """How a version came about, if not by learning on."""

    action: Action
    task: str
    created: str


def class_history(updates: Iterable[UpdateRecord]) -> list[Classes]:
    """The classes known after each update."""
    steps, classes = [], Classes()
    for update in updates:
        # Format 1 may hold 1 beside 1.0, so only the very same label is a known one.
        task, known = classes.spelling(update.task), set(classes.pairs)
        new = tuple((task, label) for label in update.class_order() if (task, label) not in known)
        classes = replace(classes, pairs=classes.pairs + new)
        rows = sum(update.labels.values()) + update.validated
        classes = classes.declared(task, update.target, update.group, rows)
        steps.append(classes)
    return steps


def updates_of(updates: Sequence[UpdateRecord], task: str | None) -> list[UpdateRecord]:
    """One task's updates, or all."""
    return [update for update in updates if task in (None, update.task)]


def operating_points(updates: Sequence[UpdateRecord]) -> dict[str, OperatingPoint]:
    """The point of each task that has one now."""
    latest = {update.task: update.operating_point for update in updates}
    return {task: point for task, point in latest.items() if point}


def trained_digests(updates: Sequence[UpdateRecord]) -> set[str]:
    """The hashes of the inputs that were trained on, as far as the ledger has them."""
    return {u.rows[key].digest for u in updates for key in u.train if key in u.rows}


def ledger_of(updates: Sequence[UpdateRecord]) -> dict[str, list[Identity]]:
    """Who was met in each role."""
    return {role: [pair for u in updates for pair in getattr(u, role).items()] for role in ROLES}


class Manifest(Stored):
    """A version: its recipe, the updates that it holds, and the hash of each tensor file.

    ``kept`` lists the examples that the version stores for replay.
    """

    version: int
    parent: int | None
    held_back: bool = False
    exported: bool = False
    mergeable: bool = False
    change: Change | None = None
    recipe: Recipe
    libraries: dict[str, str]
    files: dict[PartName, Digest] = {}
    kept: list[Identity]
    updates: Annotated[list[UpdateRecord], Field(min_length=1, max_length=MOST_UPDATES)]

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if not {update.target for update in self.updates} <= TARGETS.keys():
            raise ValueError("no such target")
        classes = {(u.task, label) for u in self.updates for label in u.class_order()}
        if not 0 < self.recipe.features.width <= MOST_WIDTH or len(classes) > MOST_CLASSES:
            raise ValueError("no model is as large")
        return self

    def history(self) -> list[Classes]:
        """The classes known after each update."""
        return class_history(self.updates)

    def classes(self) -> Classes:
        """The classes that this version knows."""
        return self.history()[-1]

    def latest(self) -> dict[str, UpdateRecord]:
        """Each task's last update, which says how the task is read and answered."""
        return {update.task: update for update in self.updates}

    def scales(self) -> dict[str, Scale]:
        """The scale of each task whose features recorded one."""
        return {update.task: update.scale for update in self.updates if update.scale}

    @property
    def began_in_format_1(self) -> bool:
        """Whether one of its updates has no more of a record than format 1 kept."""
        return not all(update.contribution for update in self.updates)

    def assumed_encoder(self) -> list[str]:
        """The tasks with features that named no encoder, where others named one."""
        silent = (u.task for u in self.updates if u.features and not u.features.encoder)
        return list(dict.fromkeys(silent)) if self.recipe.features.encoder else []

    def ledger(self) -> dict[str, list[Identity]]:
        """Who was met in each role, on the way to this version."""
        return ledger_of(self.updates)
