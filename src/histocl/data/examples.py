"""What a learner is given: labelled examples, grouped into an update."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

import torch
from torch import Tensor

from histocl.data.classes import NO_CLASS, Classes
from histocl.data.features.coords import FindCoords, no_coords

_BATCH = 32
_BATCH_NUMBERS = 2**22


@dataclass(frozen=True)
class Example:
    """A labelled input. ``label`` is a class number; ``load`` reads the input when it is needed.

    ``load_rows``, where there is one, reads just the rows that a function of the length picks.
    ``site`` is empty where it is not known, and ``site_sum`` names the site under whose running sum
    it is counted, if any. ``outcome`` has the numbers that a target read.
    One that is not ``recorded`` says nothing of how the model answers new patients: the model has
    met its patient, or it was picked for being answered wrongly. An ``inferred`` label is another
    model's answer, and so no truth.
    """

    id: str
    case: str
    label: int
    load: Callable[[], Tensor]
    load_rows: Callable[[Callable[[int], slice]], Tensor] | None = field(default=None, kw_only=True)
    find_coords: FindCoords = field(default=no_coords, kw_only=True)
    site: str = field(default="", kw_only=True)
    site_sum: str = field(default="", kw_only=True)
    outcome: tuple[float, ...] = field(default=(), kw_only=True)
    recorded: bool = field(default=True, kw_only=True)
    inferred: bool = field(default=False, kw_only=True)

    def thinned(self, least: int) -> Tensor:
        """Every k-th tile of a bag from a random start, with k as large as leaves ``least``."""

        def rows(tiles: int) -> slice:
            step = tiles // least
            return slice(int(torch.randint(step, ())), None, step) if step > 1 else slice(None)

        if self.load_rows:
            return self.load_rows(rows)
        bag = self.load()
        return bag[rows(len(bag))]


@dataclass(frozen=True)
class Update:
    """One round of learning. ``classes`` are all that the model knows once the round is over.

    ``earlier`` holds the rounds before it, for a learner that `needs_earlier_data`.
    """

    classes: Classes
    train: Sequence[Example]
    val: Sequence[Example]
    earlier: Sequence["Update"] = ()

    @cached_property
    def labels(self) -> list[int]:
        """The class numbers that have training examples here."""
        return sorted({example.label for example in self.train})

    @property
    def tasks(self) -> list[int]:
        """The task numbers that have training examples here."""
        return sorted({self.classes.task_of[label] for label in self.labels})

    @property
    def title(self) -> str:
        """A name for progress messages."""
        return ", ".join(self.classes.tasks[task] for task in self.tasks)

    def present(self) -> Tensor:
        """``[C]`` booleans, true for the classes that have training examples here."""
        return torch.isin(torch.arange(len(self.classes)), torch.tensor(self.labels))

    def within(self, task: int) -> "Update":
        """A task's part of the update, with its classes numbered from 0."""
        places = {label: place for place, label in enumerate(self.classes.members(task))}
        train, val = (
            [replace(e, label=places[e.label]) for e in examples if e.label in places]
            for examples in (self.train, self.val)
        )
        return Update(self.classes.within(task), train, val)


@dataclass(frozen=True)
class Revision:
    """A change to what one task has learned. Afterwards it has these ``classes``, numbered from 0.

    ``places`` has the new number of each old class: several may share one, and `NO_CLASS` retires
    a class. ``updates`` has each update's training examples as they were and as they are to be.
    Those that are `removed` or `added` can be loaded, and in survival the rest of their update.

    The networks no longer answer for the old classes that are ``mistaught``. With ``again``, they
    are discarded, with all else that cannot be subtracted, and these examples are learned anew.
    """

    classes: Classes
    places: Sequence[int]
    updates: Sequence[tuple[Sequence[Example], Sequence[Example]]] = ()
    mistaught: Collection[int] = ()
    again: Update | None = None

    def removed(self, before: Sequence[Example], after: Sequence[Example]) -> list[Example]:
        """Those of an update's examples that go, or that change their label or outcome."""
        places, stay = [*self.places, NO_CLASS], {(e.id, e.label, e.outcome) for e in after}
        return [e for e in before if (e.id, places[e.label], e.outcome) not in stay]

    def added(self, before: Sequence[Example], after: Sequence[Example]) -> list[Example]:
        """Those that have another label or outcome now."""
        changed = {example.id for example in self.removed(before, after)}
        return [example for example in after if example.id in changed]


def in_batches(inputs: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Runs of inputs that are small enough to go through a network together."""
    batch: list[Tensor] = []
    largest = 0
    for item in inputs:
        largest = max(largest, item.numel())
        if len(batch) == _BATCH or (batch and largest * (len(batch) + 1) > _BATCH_NUMBERS):
            yield batch
            batch, largest = [], item.numel()
        batch.append(item)
    if batch:
        yield batch


def balancing_weights(labels: Sequence[int]) -> Tensor:
    """``[B]`` weights that sum to 1, with the same total for every class present."""
    numbers = torch.tensor(labels)
    weights = 1 / numbers.bincount()[numbers]
    return weights / weights.sum()


def random_tiles(bag: Tensor, most: int) -> Tensor:
    """At most ``most`` rows of an ``[N, D]`` bag, in their own order."""
    return bag if len(bag) <= most else bag[torch.randperm(len(bag))[:most].sort().values]


def in_turns(keys: Iterable[Hashable]) -> list[int]:
    """Row numbers: each key's first row, then each key's second, and so on."""
    counters = defaultdict[Hashable, Iterator[int]](count)
    turns = [next(counters[key]) for key in keys]
    return sorted(range(len(turns)), key=turns.__getitem__)
