"""All that the panel knows of one task. It depends on that task's examples alone."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from histocl.base.progress import track
from histocl.base.runtime import seeded
from histocl.data.examples import Example, Update
from histocl.data.features.bags import Tiles
from histocl.methods.learner import Tensors, group, nest
from histocl.methods.panel.familiarity import Familiarity
from histocl.methods.panel.random_features import RandomFeatures, Summary
from histocl.methods.panel.sums import ClassStatistics, SiteSums
from histocl.methods.settings import PanelSettings

_CHUNK = 256  # bags' summaries in memory at once

Parts = tuple[dict[str, Tensor], dict[str, Tensor]]
"""What prediction needs, and what only further learning needs."""


@dataclass(frozen=True)
class Reading:
    """A task's part of an `Answer`, whose fields these are. Its classes are numbered from 0."""

    probabilities: Tensor
    value: float | None = None
    tile_scores: Tensor | None = None
    class_tile_scores: Tensor | None = None


class TaskPanel(ABC):
    """What every kind of task keeps: the sums by which it is routed, and its familiarity."""

    sums: ClassStatistics
    """Only there if the task can learn on."""

    _needs_training_units = False

    def __init__(self, features: RandomFeatures, settings: PanelSettings) -> None:
        self.features, self.settings = features, settings
        self.classes = 0
        self.sites = SiteSums(features.size)
        self.familiarity = Familiarity(features.sketch_size, settings.familiarity)
        self._parts: Parts | None = None

    def learn(self, update: Update, seed: int) -> None:
        """Add cases or classes, from an update of this task alone."""
        if not self.classes:
            self.sums = self._no_sums()
        self.renumber(range(self.classes), len(update.classes))
        labels = torch.tensor([example.label for example in update.train])
        sites = self.sites.expect(update.train)

        def add(rows: slice, found: Summary) -> None:
            self.sums.add(found.units, labels[rows])
            self.sites.add(sites[rows], labels[rows], found.units)
            if (weight := self.settings.triage.tile_weight) and found.deviations.any():
                # How tiles differ within a slide hints at how slides differ, and there are more.
                self.sums.widen(found.deviations.flatten(0, 1) * weight**0.5)

        with seeded(seed, int(self.sums.total)):
            train = self._summarise(update.train, update.title, add)
            val = self._summarise(update.val, update.title)
            cases = [example.case for example in update.train]
            self.familiarity.learn(train.sketch, labels, cases, val.sketch)
            self.familiarity.solve()
            self._learn(update, train, val)
        self._store()

    def renumber(self, places: Sequence[int], classes: int) -> None:
        """Move each class to its place among ``classes``."""
        for sums in (self.sums, self.sites, self.familiarity):
            sums.renumber(places, classes)
        self.classes, self._parts = classes, None

    def absorb(self, other: Self) -> None:
        """Pool with the same task as it was learned elsewhere, its classes numbered alike."""
        self.sums.absorb(other.sums)
        self.sites.absorb(other.sites)
        self.familiarity.absorb(other.familiarity)
        self._parts = None

    def settle(self) -> None:
        """Solve the task again if `renumber` or `absorb` has changed it."""
        if self._parts is None:
            self.familiarity.solve()
            self._solve()
            self._store()

    def across_sites(self) -> tuple[ClassStatistics, Tensor]:
        """The sums with the sites' offsets taken out of the means, and ``[S, F]`` directions.

        Their outer products are added to the covariance, so that triage discounts them.
        """
        sums, weight = copy.copy(self.sums), self.settings.triage.site_weight
        if weight:
            sums.means = self.sites.even_means(sums.means, sums.counts)
        return sums, self.sites.directions(sums.means) * weight**0.5

    def remoteness(self, sketches: Tensor) -> Tensor:
        """``[B]``: `Familiarity.remoteness`; or ones, where slides are taken to be Gaussian."""
        if self.settings.triage.tails is None:
            return torch.ones(len(sketches))
        return self.familiarity.remoteness(sketches)

    @abstractmethod
    def guess(self, summary: Summary) -> Tensor:
        """``[C]`` probabilities from triage alone."""

    @abstractmethod
    def read(self, bag: Tiles, summary: Summary, tiles: bool) -> Reading:
        """The task's full answer, with tile scores if ``tiles``."""

    def state(self) -> Parts:
        """Byte for byte what was loaded, unless the task has changed since."""
        assert self._parts is not None
        return self._parts

    def load_state(self, solved: Tensors, sums: Tensors | None, classes: int) -> None:
        """Take back what `state` gave."""
        self.classes, self._parts = classes, (dict(solved), dict(sums or {}))
        own = None if sums is None else group(sums, "familiarity")
        self.familiarity.load_state(group(solved, "familiarity"), own, classes)
        if sums is not None:
            self.sums = self._no_sums()
            self.sums.load_state(group(sums, "triage"), classes)
            self.sites.load_state(group(sums, "sites"), self.sums.counts)

    @abstractmethod
    def _learn(self, update: Update, train: Summary, val: Summary) -> None:
        """Go on from the sums, which hold the training examples already."""

    @abstractmethod
    def _solve(self) -> None:
        """Solve triage from the sums."""

    @abstractmethod
    def _own_state(self) -> Parts:
        """What this kind of task adds to the `state`."""

    def _store(self) -> None:
        """Round all that is kept as a file does, so that saving changes no answer."""
        (solved, sums), (whitening, sketches) = self._own_state(), self.familiarity.state()
        solved |= nest(familiarity=whitening)
        sums |= nest(triage=self.sums.state(), sites=self.sites.state(), familiarity=sketches)
        self.load_state(solved, sums, self.classes)

    def _no_sums(self) -> ClassStatistics:
        return ClassStatistics(self.settings.triage.width, self.features.views)

    def _summarise(
        self,
        examples: Sequence[Example],
        title: str,
        add: Callable[[slice, Summary], None] | None = None,
    ) -> Summary:
        """Without deviations. ``add`` is given each chunk; units are then only kept if needed."""
        count, size = len(examples), self.features.size
        size = 0 if add and not self._needs_training_units else size
        units, sketches = torch.empty(count, size), torch.empty(count, self.features.sketch_size)
        magnitudes = torch.empty(count)
        for start in track(range(0, count, _CHUNK), f"{title}: summing"):
            rows = slice(start, start + _CHUNK)
            found = self.features.summarise_all(examples[rows])
            units[rows], sketches[rows] = found.units[:, :size], found.sketch
            magnitudes[rows] = found.magnitude
            if add:
                add(rows, found)
        return Summary(units, torch.empty(count, 0, 0), sketches, magnitudes)
