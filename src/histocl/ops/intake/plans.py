"""An update's rows, checked and split, and the examples that they become."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch

from histocl.base.errors import HistoclError
from histocl.base.runtime import derive_seed
from histocl.data.classes import CLASS, Classes, spelling_key
from histocl.data.examples import Example
from histocl.data.problems import Problem
from histocl.data.splits import set_aside
from histocl.data.tables.rows import Row
from histocl.data.tables.sheet import Columns
from histocl.data.targets import find_target
from histocl.ops.intake.sources import Source
from histocl.scoring.operating_points import OperatingPoint
from histocl.store.checksums import sha256
from histocl.store.ledger import Identity


@dataclass(frozen=True)
class Plan:
    """One task's rows for one update, and how the task is to be read and answered.

    ``drawn`` marks validation rows that were set aside, for want of given ones. ``test`` rows only
    go into the ledger. New labels are numbered alphabetically, unless they have an ``order``.
    """

    task: str
    train: Sequence[Row]
    val: Sequence[Row] = ()
    test: Sequence[Row] = ()
    drawn: bool = False
    target: str = CLASS
    group: str | None = None
    group_stated: bool = False
    order: Sequence[str] = ()
    by_patient: bool = False
    operating_point: OperatingPoint | None = None
    columns: Columns = field(default_factory=Columns)
    feature_key: str | None = None

    def after(self, classes: Classes) -> Classes:
        """What a model that knows these classes will know after the update."""
        labels = {row.label for row in self.train}
        for first in [[label] for label in self.order if label in labels]:
            classes = classes.extended(self.task, first)
        rows = len(self.train) + len(self.val)
        return classes.extended(self.task, labels).declared(
            self.task, self.target, self.group, rows
        )

    def with_validation(
        self, source: Source, seed: int, earlier: Mapping[str, Iterable[Identity]]
    ) -> tuple["Plan", list[Problem]]:
        """The plan with validation rows, which are drawn from the training rows if it has none.

        Patients stay on the side that they have in the ``earlier`` ledger, and copies of one input
        stay together.
        """
        if self.val:
            return self, []
        train, val = ({spelling_key(c) for _, c in earlier[role]} for role in ("train", "val"))
        sides = dict.fromkeys(train - val, "train") | dict.fromkeys(val - train, "val")
        rows, owners = sorted(self.train, key=source.identity), dict[str, str]()
        stand_ins = {
            replace(
                row,
                label=stratum,
                case=owners.setdefault(digest_of(source, row), source.identity(row)[1]),
            ): row
            for row, stratum in zip(rows, find_target(self.target).strata(rows), strict=True)
        }
        aside, problems = set_aside(list(stand_ins), self.task, derive_seed(seed, "split"), sides)
        parts = ([r for key, r in stand_ins.items() if (key in aside) == side] for side in (0, 1))
        return replace(self, train=next(parts), val=next(parts), drawn=True), problems


def digest_of(source: Source, row: Row) -> str:
    """The hash of a row's input. A file that cannot be read, which is said elsewhere, has none."""
    try:
        return source.digest(row)
    except HistoclError:
        return f"unread {row.id}"


def hashes_of(source: Source, row: Row) -> set[str]:
    """The hashes of a row's input. Its copies share at least one of them."""
    try:
        return {source.digest(row), *(bag.content for bag in source.summaries([row]))}
    except HistoclError:
        return set()


def contribution(source: Source, plan: Plan) -> str:
    """A hash of an update's inputs together. It names none of them, so an export may keep it."""
    digests = sorted(digest_of(source, row) for row in (*plan.train, *plan.val))
    return sha256(" ".join(digests).encode())[:24]


def examples_of(
    source: Source, rows: Sequence[Row], task: str, classes: Classes, by_patient: bool
) -> list[Example]:
    """The rows whose labels are known, as examples; ``by_patient``, one bag for each patient."""
    known = [row for row in rows if classes.find(task, row.label) is not None]
    examples = source.examples(known, task, classes)
    if not by_patient:
        return examples
    slides = defaultdict(list)
    for example in examples:
        slides[example.case].append(example)
    return [
        replace(own[0], id=case, load=partial(_joined, own), load_rows=None)
        for case, own in sorted(slides.items())
    ]


def _joined(examples: Sequence[Example]) -> torch.Tensor:
    return torch.cat([example.load() for example in examples])
