"""All that the panel knows of one task. It depends on that task's examples alone."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from histocl.base.progress import track
from histocl.base.runtime import seeded
from histocl.data.classes import Classes
from histocl.data.examples import Example, Update
from histocl.data.features.bags import Tiles
from histocl.methods.learner import Answer, Tensors, checking, group, nest
from histocl.methods.panel.familiarity import Familiarity
from histocl.methods.panel.random_features import RandomFeatures, Summary
from histocl.methods.panel.sums import ClassStatistics, SiteSums
from histocl.methods.settings import PanelSettings

_CHUNK = 256  # bags' summaries in memory at once

Parts = tuple[dict[str, Tensor], dict[str, Tensor]]


class TaskPanel(ABC):
    """What every kind of task keeps: the sums by which it is routed, and its familiarity.

    The sums take some 13 MB, so they are unpacked only while the task learns or is pooled.
    """

    sums: ClassStatistics
    solved: Tensors
    """What prediction needs, as it is stored."""
    read_sums: Callable[[], Tensors]
    """Gives what only further learning needs, as it is stored."""

    _needs_training_units = False

    def __init__(self, features: RandomFeatures, settings: PanelSettings) -> None:
        self.features, self.settings = features, settings
        self.classes = 0
        self.sites = SiteSums(features.size)
        self.familiarity = Familiarity(features.sketch_size, settings.familiarity)

    def learn(self, update: Update, seed: int) -> None:
        """Add cases or classes, from an update of this task alone."""
        self.unpack()
        self._renumber(range(self.classes), len(update.classes))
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

    def pool(self, other: Self, places: Sequence[int], classes: Classes) -> None:
        """Add the same task as it was learned elsewhere, where its ``classes`` had these places."""
        for task, own in ((self, range(self.classes)), (other, places)):
            task.unpack()
            task._renumber(own, len(classes))
        self._absorb(other, classes.tasks[0])
        self.familiarity.solve()
        self._solve()
        self._store()

    def unpack(self) -> None:
        """Load the ``sums``."""
        self.sums = ClassStatistics(self.settings.triage.width, self.features.views)
        if self.classes:
            with checking("The model's running sums"):
                self._load_sums(self.read_sums())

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
    def read(self, bag: Tiles, summary: Summary, tiles: bool) -> Answer:
        """The answer among the task's own classes, with tile scores if ``tiles``."""

    def load_state(self, solved: Tensors, read_sums: Callable[[], Tensors], classes: int) -> None:
        """Take back ``solved`` and ``read_sums``."""
        self.classes, self.solved, self.read_sums = classes, solved, read_sums
        self.familiarity.load_solved(group(solved, "familiarity"), classes)

    def _load_sums(self, stored: Tensors) -> None:
        self.sums.load_state(group(stored, "triage"), self.classes)
        self.sites.load_state(group(stored, "sites"), self.sums.counts)
        self.familiarity.load_sums(group(stored, "familiarity"), self.classes)

    def _renumber(self, places: Sequence[int], classes: int) -> None:
        """Move each class to its place among ``classes``."""
        for sums in (self.sums, self.sites, self.familiarity):
            sums.renumber(places, classes)
        self.classes = classes

    def _absorb(self, other: Self, name: str) -> None:
        """Take in the sums of the task of this ``name``, whose classes are numbered alike."""
        self.sums.absorb(other.sums)
        self.sites.absorb(other.sites)
        self.familiarity.absorb(other.familiarity)

    @abstractmethod
    def _learn(self, update: Update, train: Summary, val: Summary) -> None:
        """Go on from the sums, which hold the training examples already."""

    @abstractmethod
    def _solve(self) -> None:
        """Solve triage from the sums."""

    @abstractmethod
    def _own_state(self) -> Parts:
        """What this kind of task adds to ``solved``, and to the stored sums."""

    def _store(self) -> None:
        """Round all that is kept as a file does, so that saving changes no answer."""
        (solved, sums), (whitening, sketches) = self._own_state(), self.familiarity.state()
        solved |= nest(familiarity=whitening)
        sums |= nest(triage=self.sums.state(), sites=self.sites.state(), familiarity=sketches)
        self.load_state(solved, lambda: sums, self.classes)
        del self.sums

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
