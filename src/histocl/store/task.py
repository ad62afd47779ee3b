"""A task as a model stores it: how it is read and answered, and the updates that taught it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from histocl.data.classes import CLASS, Classes, spelling_key
from histocl.data.fingerprint import Fingerprint, Scale, TissueChoice
from histocl.data.grades import GRADE, Order
from histocl.data.sites import site_sums
from histocl.data.tables.sheet import Columns
from histocl.scoring.decisions import MAX_ERROR, Rule
from histocl.scoring.operating_points import OperatingPoint
from histocl.scoring.record import Answered

Role = Literal["train", "val", "test", "inherited"]
"""An ``inherited`` slide was learned by the model on another encoder that taught this one."""
Identity = tuple[str, str]
"""(the id of a slide or tile, its patient)."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One row in an update's ledger. A test or inherited row has only the first three fields.

    ``label`` is a place among the task's labels, so that a rename changes no ledger; a row of a
    retired class has none. ``digest`` is a hash of the input, and ``content`` one that a copy in
    another tile order or in float16 shares. ``path`` is a tile's, as its table gave it.
    ``counted_as`` is the site under whose running sum it stands, if that is not its own. An
    ``inferred`` label is another model's answer. A ``picked`` row stays out of the track record.
    """

    id: str
    case: str
    role: Role
    label: int | None = None
    digest: str = ""
    content: str = ""
    site: str = ""
    outcome: tuple[float, ...] = ()
    path: str | None = None
    counted_as: str | None = None
    inferred: bool = False
    picked: bool = False

    @property
    def site_sum(self) -> str:
        """The site under whose running sum it stands; empty for none."""
        return self.site if self.counted_as is None else self.counted_as

    def under(self, site: str) -> Self:
        """Standing under this site's sum."""
        return replace(self, counted_as=None if site == self.site else site)

    @property
    def identity(self) -> Identity:
        """Its id and its patient."""
        return self.id, self.case

    @property
    def input(self) -> tuple[str, str]:
        """Its id and its digest. Hospitals may number their slides alike, so it takes both."""
        return self.id, self.digest

    @property
    def hashes(self) -> set[str]:
        """Those of its input that are known."""
        return {self.digest, self.content} - {""}


@dataclass(frozen=True, kw_only=True)
class UpdateRecord:
    """One update of one task.

    ``step`` orders the updates of all tasks. ``counts`` has the training examples of each label
    that the task knew afterwards. A ledger that is ``ids_only`` has no labels and no hashes, so
    such an update can neither be taught again nor be recognised in a merge. ``record`` is its
    part of the task's track record.

    ``validated`` counts its validation examples, which were ``drawn`` if histocl chose them. It is
    ``pooled`` if a merge added it to the task. ``features`` is what its files recorded, and
    ``magnitude`` the median norm of a tile; ``source`` and ``feature_key`` say where they were.
    ``contribution`` is one hash of all its inputs, by which a merge knows it.
    """

    step: int
    counts: tuple[int, ...]
    validated: int
    version: int = 0
    created: str = ""
    seconds: float = 0.0
    seed: int | None = None
    drawn: bool = False
    pooled: bool = False
    features: Fingerprint | None = None
    magnitude: float | None = None
    source: str | None = None
    feature_key: str | None = None
    contribution: str = ""
    remainder: str = ""
    ids_only: bool = False
    ledger: tuple[Entry, ...] = ()
    record: tuple[Answered, ...] = ()

    @property
    def anonymous(self) -> bool:
        """Whether it came from an export, so that nobody knows whom it was trained on."""
        return not self.ledger

    @property
    def inputs_hash(self) -> str:
        """The hash of the inputs that it holds: the ``remainder`` if an erasure has taken some."""
        return self.remainder or self.contribution

    def entries(self, *roles: Role) -> list[Entry]:
        """The ledger's rows of these roles."""
        return [entry for entry in self.ledger if entry.role in roles]


@dataclass(frozen=True, kw_only=True)
class KeptEvaluation:
    """A task's ``scores`` on a user's table, after so many ``updates``, at this ``threshold``."""

    name: str
    created: str
    updates: int
    threshold: float | None
    scores: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Task:
    """One question that a model answers. Its ``id`` outlasts every repair.

    Learning only appends ``labels``. ``renamed`` maps former names to today's, and ``retired`` has
    those that are no longer answered. Grades are classes with an ``order``. ``normal`` is the label
    that was named as the lack of a finding.
    ``columns`` has each naming of a table's columns that taught it, the latest last. ``patients``
    counts those that it was trained on. ``ancestors`` are the ids of the tasks that were merged
    into it. For a method that does not cross-fit, ``validation`` counts today's answers for its
    validation rows, and ``not_told`` those that it gave for any task's when none was told.
    """

    id: str
    name: str
    group: str
    group_stated: bool = False
    target: str = CLASS
    labels: tuple[str, ...] = ()
    order: Order = ()
    normal: str | None = None
    renamed: dict[str, str] = field(default_factory=dict)
    retired: tuple[str, ...] = ()
    columns: tuple[Columns, ...] = ()
    by_patient: bool = False
    operating_point: OperatingPoint | None = None
    max_error: Annotated[float, Field(gt=0, lt=0.5)] = MAX_ERROR
    validation: tuple[Answered, ...] = ()
    not_told: tuple[Answered, ...] = ()
    evaluations: tuple[KeptEvaluation, ...] = ()
    scale: Scale | None = None
    tissue: TissueChoice = field(default_factory=TissueChoice)
    patients: int = 0
    ancestors: tuple[str, ...] = ()
    updates: tuple[UpdateRecord, ...] = ()

    @property
    def kind(self) -> str:
        """Its target as users name it."""
        return GRADE if self.order else self.target

    @property
    def classes(self) -> Classes:
        """Its own alone."""
        return self.added_to(Classes(), len(self.labels), 0)

    @property
    def record(self) -> list[Answered]:
        """Its track record."""
        return [*self.validation, *(row for update in self.updates for row in update.record)]

    @property
    def threshold(self) -> float | None:
        """That of its operating point, if it has one."""
        return self.operating_point.threshold if self.operating_point else None

    @property
    def positive_from(self) -> tuple[str, float | None] | None:
        """Its positive class and threshold: all of an operating point that answers depend on."""
        point = self.operating_point
        return (point.positive, point.threshold) if point else None

    @cached_property
    def rule(self) -> Rule:
        """How it answers and decides."""
        return Rule(self.labels, self.operating_point, self.max_error, self.record, self.not_told)

    def entries(self, *roles: Role) -> list[Entry]:
        """The rows of these roles in all its updates."""
        return [entry for update in self.updates for entry in update.entries(*roles)]

    def sizes(self, updates: Iterable[UpdateRecord] | None = None) -> dict[str, int]:
        """The training examples of each label that has any, in all its updates or in these."""
        sizes = dict.fromkeys(self.labels, 0)
        for update in self.updates if updates is None else updates:
            for label, count in zip(self.labels, update.counts, strict=False):
                sizes[label] += count
        return {label: size for label, size in sizes.items() if size}

    def label_of(self, entry: Entry) -> str:
        """Empty if the ledger does not say."""
        return "" if entry.label is None else self.labels[entry.label]

    def added_to(self, classes: Classes, labels: int, rows: int) -> Classes:
        """The classes after an update of so many ``rows``, with its first so many ``labels``."""
        new = self.labels[len(classes.labels(self.name)) : labels]
        classes = replace(classes, pairs=classes.pairs + tuple((self.name, c) for c in new))
        classes = classes.declared(self.name, self.target, self.group, rows)
        return classes.ordered(self.name, self.order, self.normal)

    def with_labels(self, labels: Sequence[str]) -> Self:
        """With other names for its labels, in the same order."""
        names, point = dict(zip(self.labels, labels, strict=True)), self.operating_point
        former = {old: names.get(now, now) for old, now in self.renamed.items()} | names
        spelled = {spelling_key(old): now for old, now in names.items()}
        return replace(
            self,
            labels=tuple(labels),
            order=tuple(spelled.get(spelling_key(grade), grade) for grade in self.order),
            normal=self.normal and spelled.get(spelling_key(self.normal), self.normal),
            renamed={old: now for old, now in former.items() if old != now},
            operating_point=point and point.model_copy(update={"positive": names[point.positive]}),
        )

    def with_last(self, update: UpdateRecord) -> Self:
        """With this record in place of that of its last update."""
        return replace(self, updates=(*self.updates[:-1], update))


Tasks = dict[str, Task]
"""By name, in the order in which they were first taught."""


def with_site_sums(
    entries: Sequence[Entry], earlier: Iterable[Entry], by_patient: bool
) -> list[Entry]:
    """An update's training rows, each under the site's sum that it gets after the ``earlier``."""
    known = {entry.site_sum for entry in earlier}
    sums = site_sums([(entry.case, entry.site) for entry in entries], known, by_patient)
    return [entry.under(site) for entry, site in zip(entries, sums, strict=True)]


def by_name(tasks: Iterable[Task]) -> Tasks:
    """The tasks in their order."""
    return {task.name: task for task in sorted(tasks, key=lambda task: task.updates[0].step)}


def rules_of(tasks: Tasks) -> dict[str, Rule]:
    """Each task's rule, by its name."""
    return {name: task.rule for name, task in tasks.items()}


def in_order(tasks: Iterable[Task]) -> list[tuple[Task, UpdateRecord]]:
    """The tasks' updates in the order in which they were taught."""
    pairs = ((task, update) for task in tasks for update in task.updates)
    return sorted(pairs, key=lambda pair: pair[1].step)


def class_history(tasks: Iterable[Task]) -> Iterator[Classes]:
    """The classes known after each update."""
    classes = Classes()
    for task, update in in_order(tasks):
        rows = sum(update.counts) + update.validated
        yield (classes := task.added_to(classes, len(update.counts), rows))


def classes_of(tasks: Iterable[Task]) -> Classes:
    """The classes known after all updates."""
    return [Classes(), *class_history(tasks)][-1]


class Met:
    """The slides, patients and inputs of some ledgers' entries."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)
        self.ids = {entry.id for entry in self.entries}
        self.cases = {spelling_key(entry.case) for entry in self.entries}
        self.hashes = {each for entry in self.entries for each in entry.hashes}

    @classmethod
    def of(cls, tasks: Iterable[Task], *roles: Role) -> Self:
        """Those that had one of these roles in these tasks."""
        return cls(entry for task in tasks for entry in task.entries(*roles))

    def __contains__(self, identity: Identity) -> bool:
        return identity[0] in self.ids or spelling_key(identity[1]) in self.cases

    def patients_among(self, others: Iterable[Identity]) -> list[str]:
        """The patients of those ``others`` whose slide or patient was met."""
        return sorted({case for key, case in others if (key, case) in self})
