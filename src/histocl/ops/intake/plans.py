"""An update's rows, checked and split, and the examples and the ledger that they become."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from histocl.base.runtime import derive_seed
from histocl.data.classes import Classes, spelling_key
from histocl.data.examples import Example
from histocl.data.features.coords import no_coords
from histocl.data.problems import Problem
from histocl.data.splits import set_aside
from histocl.data.tables.rows import Row
from histocl.data.targets import find_target
from histocl.ops.intake.sources import Source
from histocl.store.task import Entry, Met, Role, Task, UpdateRecord, with_site_sums


@dataclass(frozen=True)
class Plan:
    """The rows of one update of a ``task``, which has their labels already, but not the update.

    ``drawn`` marks validation rows that were set aside, for want of given ones. ``test`` and
    ``inherited`` rows only go into the ledger. ``step`` is the update's place among the model's.
    """

    task: Task
    train: Sequence[Row]
    val: Sequence[Row] = ()
    test: Sequence[Row] = ()
    drawn: bool = False
    step: int = 0
    inherited: Sequence[Entry] = ()

    @property
    def rows(self) -> list[Row]:
        """Those that it learns from."""
        return [*self.train, *self.val]

    def with_validation(
        self, source: Source, seed: int, earlier: Collection[Task]
    ) -> tuple["Plan", list[Problem]]:
        """The plan with validation rows, which are drawn from the training rows if it has none.

        Patients stay on the side that they have in the ``earlier`` tasks, and copies of one input
        stay together.
        """
        if self.val:
            return self, []
        train, val = Met.of(earlier, "train").cases, Met.of(earlier, "val").cases
        sides = dict.fromkeys(train - val, "train") | dict.fromkeys(val - train, "val")
        rows, owners, stand_ins = sorted(self.train, key=source.identity), dict[str, str](), {}
        for row, stratum in zip(rows, find_target(self.task.target).strata(rows), strict=True):
            case = owners.setdefault(source.digest(row), source.identity(row)[1])
            stand_ins[replace(row, label=stratum, case=case)] = row
        aside, problems = set_aside([*stand_ins], self.task.name, derive_seed(seed, "split"), sides)
        parts = ([r for key, r in stand_ins.items() if (key in aside) == side] for side in (0, 1))
        return replace(self, train=next(parts), val=next(parts), drawn=True), problems

    def recorded(self, source: Source) -> Task:
        """The task with a record of this update, as far as it is known before any training."""
        task, ledger = self.task, dict[tuple[Role, str], Entry]()
        places = {spelling_key(c): place for place, c in reversed([*enumerate(task.labels)])}
        sides: dict[Role, Sequence[Row]] = {"train": self.train, "val": self.val, "test": self.test}
        for role, rows in sides.items():
            for row in sorted(rows, key=source.identity):
                entry = Entry(*source.identity(row), role)
                if role != "test":
                    entry = replace(
                        entry,
                        label=places[spelling_key(row.label)],
                        digest=source.digest(row),
                        content=source.content(row),
                        site=row.site,
                        outcome=row.outcome,
                        inferred=row.inferred,
                        picked=row.picked,
                        path=None if row.id == entry.id else row.id,
                    )
                ledger[role, entry.id] = entry
        train = [entry for entry in ledger.values() if entry.role == "train"]
        for entry in with_site_sums(train, task.entries("train"), task.by_patient):
            ledger["train", entry.id] = entry
        counts = Counter(places[spelling_key(row.label)] for row in self.train)
        update = UpdateRecord(
            step=self.step,
            counts=tuple(counts[place] for place in range(len(task.labels))),
            validated=len(self.val),
            drawn=self.drawn,
            source=str(source.path.absolute()) if source.path else None,
            feature_key=source.key,
            contribution=source.contribution(self.rows),
            ledger=(*ledger.values(), *self.inherited),
        )
        new = {spelling_key(e.case) for e in update.entries("train")} - Met.of(
            [task], "train"
        ).cases
        return replace(task, patients=task.patients + len(new), updates=(*task.updates, update))


def known_rows(rows: Sequence[Row], task: Task) -> list[Row]:
    """The rows whose labels the task has."""
    labels = set(map(spelling_key, task.labels))
    return [row for row in rows if spelling_key(row.label) in labels]


def row_of(entry: Entry, task: Task) -> Row:
    """The row that an entry of a task's ledger was made from."""
    name, label = entry.path or entry.id, task.label_of(entry)
    return Row(
        name,
        entry.case,
        label,
        task.name,
        entry.role,
        site=entry.site,
        outcome=entry.outcome,
        inferred=entry.inferred,
        picked=entry.picked,
    )


def rows_at_hand(task: Task, source: Source) -> list[Row]:
    """The task's validation rows whose inputs the source has, as they were. None was trained on."""
    trained = Met(task.entries("train"))
    entries = {e.id: e for e in task.entries("val") if e.digest and e.identity not in trained}
    rows = {row_of(entry, task): entry.digest for entry in entries.values()}
    return [row for row, digest in rows.items() if source.holds(row, digest)]


def examples_of(
    source: Source, rows: Sequence[Row], task: Task, classes: Classes
) -> dict[str, Example]:
    """The rows whose labels are known, by their ids; or one bag for each patient, by theirs.

    They are sorted, so that the table's order plays no part.
    """
    known = [row for row in rows if classes.find(task.name, row.label) is not None]
    examples = source.examples(sorted(known, key=source.identity), task.name, classes)
    if not task.by_patient:
        return examples
    slides = defaultdict(list)
    for example in examples.values():
        slides[example.case].append(example)
    return {
        case: replace(
            own[0], id=case, load=partial(_joined, own), load_rows=None, find_coords=no_coords
        )
        for case, own in sorted(slides.items())
    }


def _joined(examples: Sequence[Example]) -> torch.Tensor:
    return torch.cat([example.load() for example in examples])
