"""All that the panel knows of one task. It depends on that task's examples alone."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from histocl.base.progress import log, track
from histocl.base.runtime import seeded
from histocl.data.classes import NO_CLASS, Classes
from histocl.data.examples import Example, Revision, Update
from histocl.data.features.bags import Tiles
from histocl.data.features.coords import FindCoords
from histocl.methods.learner import Answer, HeldOut, Tensors, checking, group, nest
from histocl.methods.panel.familiarity import Familiarity
from histocl.methods.panel.folds import FOLDS, NO_FOLD, draw_folds
from histocl.methods.panel.random_features import RandomFeatures, Summary
from histocl.methods.panel.specialist import Specialist
from histocl.methods.panel.sums import ClassStatistics, SiteSums
from histocl.methods.settings import PanelSettings

_CHUNK = 256  # bags' summaries in memory at once
_MOST_KEPT = 16_384  # summaries, of 12 kB each; a larger update is summarised again, fold by fold
_SMALL = 0.5  # of the examples so far; the current version answers an update up to this size
BEYOND_DOUBT = 3.0  # standard errors

Parts = tuple[dict[str, Tensor], dict[str, Tensor]]


@dataclass(frozen=True)
class Triaged:
    """B examples that the task has not learned, with triage's ``[B, C]`` scores for them.

    The rest is ``[B]``. ``folds`` names the fold that was left out for each; `NO_FOLD` means that
    no part of the task has learned it.
    """

    examples: Sequence[Example]
    scores: Tensor
    strangeness: Tensor
    magnitudes: Tensor
    folds: Tensor

    @classmethod
    def join(cls, parts: Sequence["Triaged"]) -> Self:
        """All the parts' examples in one."""
        examples, *tensors = zip(*(vars(part).values() for part in parts), strict=True)
        return cls([example for own in examples for example in own], *map(torch.cat, tensors))


class TaskPanel(ABC):
    """What every kind of task keeps: the sums by which it is routed, and its familiarity.

    The sums take some 13 MB, so they are unpacked only while the task learns or is pooled. The
    slides of retired classes stay in them, as one more class after the last: their part of the
    scatter cannot be taken out without their features.
    """

    sums: ClassStatistics
    solved: Tensors
    """What prediction needs, as it is stored."""
    read_sums: Callable[[], Tensors]
    """Gives what only further learning needs, as it is stored."""

    held_out: HeldOut
    reversals: list[tuple[int, int]]
    """These two are of the last update, and are not stored. `Learner` describes them."""

    _needs_training_units = False

    def __init__(self, features: RandomFeatures, settings: PanelSettings) -> None:
        self.features, self.settings = features, settings
        self.classes, self._has_retired = 0, False
        self.sites = SiteSums(features.size)
        self.familiarity = Familiarity(features.sketch_size, settings.familiarity)

    @property
    def specialists(self) -> list[Specialist]:
        """Only a task of classes has any."""
        return []

    def learn(self, update: Update, seed: int) -> None:
        """Add cases or classes, from an update of this task alone.

        Each example is answered first: by the task as it is, if the update is small and has no new
        class, and otherwise by the task that has learned the other folds.
        """
        self.unpack()
        small = self.classes == len(update.classes)
        self._learn(update, seed, small and len(update.train) <= _SMALL * self.sums.total)

    def revise(self, revision: Revision, base: Self | None, seed: int) -> None:
        """`Learner.revise`."""
        self.unpack()
        self._renumber(range(self.classes), self.classes, retired=True)
        ledger = [example for before, _ in revision.updates for example in before]
        sites_are_known = self.sites.holds(ledger, self.sums.total)
        if revision.again:
            if base:
                base.unpack()
            self._start_from(base)
        self._move([e for pair in revision.updates for e in revision.removed(*pair)], -1)
        self._reclassify(revision)
        self._move([e for pair in revision.updates for e in revision.added(*pair)], 1)
        self._revise_outcomes(revision)
        if not sites_are_known:
            log.warning("%s loses what it knew of its sites.", revision.classes.tasks[0])
            self.sites = SiteSums(self.features.size)
            self.sites.renumber([], len(self.sums.counts))
        elif moves := _site_moves(revision):
            self.sites.move(moves, self.sums)
        if revision.again and revision.again.train:
            self._learn(revision.again, seed, small=False)
        else:
            self.held_out = HeldOut([], torch.zeros(0, self.classes), torch.zeros(0))
            self._solve_and_store()

    def _learn(self, update: Update, seed: int, small: bool) -> None:
        before = self._copy()
        self._renumber(range(self.classes), len(update.classes))
        self._meet(update.classes)
        labels = torch.tensor([example.label for example in update.train])
        sites, folds = self.sites.expect(update.train), draw_folds(update.train, seed)

        def add(rows: slice, found: Summary) -> None:
            self._add(found, labels[rows], sites[rows], 1)

        def summary(rows: Tensor) -> Summary:
            if train.units.numel():
                return train.only(rows)
            return self._summarise([update.train[row] for row in rows], update.title)

        def cross_fit(fold: int) -> Triaged:
            rest, own = self._copy(), summary(rows := (folds == fold).nonzero()[:, 0])
            rest._add(own, labels[rows], sites[rows], -1)
            rest.familiarity.add(own.rough_sketch, labels[rows], -1)
            rest.familiarity.solve(self.classes)
            rest._fit(before, update.train, train, folds != fold)
            return rest._triage([update.train[row] for row in rows], own, fold)

        with seeded(seed, int(self.sums.total)):
            train = self._summarise(update.train, update.title, add)
            val, everyone = self._summarise(update.val, update.title), torch.arange(len(labels))
            answers, parts = list[HeldOut](), list[Triaged]()
            if small:
                answers.append(self._answer(before._triage(update.train, summary(everyone)), True))
            cases = [example.case for example in update.train]
            # The means of long bags can agree far more closely than a new patient's will.
            self.familiarity.learn(train.rough_sketch, labels, cases, val.rough_sketch)
            self.familiarity.solve(self.classes)
            self._fit(before, update.train, train, everyone >= 0)
            if not small:
                parts += [cross_fit(fold) for fold in range(FOLDS) if fold in folds]
            self._train(update, folds)
            parts.append(self._triage(update.val, val))
            answers.append(self._answer(Triaged.join(parts), False))
        self.held_out = HeldOut(
            [example for own in answers for example in own.examples],
            torch.cat([own.scores for own in answers]),
            torch.cat([own.strangeness for own in answers]),
        )
        self.reversals = self._reversals(before) if before.classes else []
        self._store()

    def pool(self, other: Self, places: Sequence[int], classes: Classes) -> None:
        """Add the same task as it was learned elsewhere, where its ``classes`` had these places."""
        self.unpack()
        other.unpack()
        retired = self._has_retired or other._has_retired
        self._renumber(range(self.classes), len(classes), retired)
        other._renumber(places, len(classes), retired)
        self._meet(classes)
        self._absorb(other, classes.tasks[0])
        self._solve_and_store()

    def unpack(self) -> None:
        """Load the ``sums``."""
        self.sums = ClassStatistics(self.settings.triage.width, self.features.views)
        if self.classes:
            with checking("The model's running sums"):
                self._load_sums(self.read_sums())

    def across_sites(self) -> tuple[ClassStatistics, Tensor]:
        """The sums of the classes that are answered, and the ``[S, F]`` directions of the sites.

        Their outer products are added to the covariance, so that triage discounts them.
        """
        directions = self.sites.directions(self.sums.means)
        return self.sums.first(self.classes), directions * self.settings.triage.site_weight**0.5

    def remoteness(self, sketches: Tensor) -> Tensor:
        """``[B]``: `Familiarity.remoteness`; or ones, where slides are taken to be Gaussian."""
        if self.settings.triage.tails is None:
            return torch.ones(len(sketches))
        return self.familiarity.remoteness(sketches)

    @abstractmethod
    def guess(self, summary: Summary) -> Tensor:
        """``[C]`` probabilities from triage alone."""

    @abstractmethod
    def read(self, bag: Tiles, summary: Summary, tiles: bool, coords: FindCoords) -> Answer:
        """The answer among the task's own classes, with tile scores if ``tiles``."""

    def load_state(self, solved: Tensors, read_sums: Callable[[], Tensors], classes: int) -> None:
        """Take back ``solved`` and ``read_sums``."""
        self.classes, self.solved, self.read_sums = classes, solved, read_sums
        self.familiarity.load_solved(group(solved, "familiarity"), classes)

    def _load_sums(self, stored: Tensors) -> None:
        self._has_retired = len(stored["triage.counts"]) > self.classes
        rows = self.classes + self._has_retired
        self.sums.load_state(group(stored, "triage"), rows)
        self.sites.load_state(group(stored, "sites"), self.sums.counts)
        self.familiarity.load_sums(group(stored, "familiarity"), rows)

    def _renumber(self, places: Sequence[int], classes: int, retired: bool = False) -> None:
        """Move each class to its place among ``classes``, and make room for ``retired`` ones."""
        rows = [*places, classes] if self._has_retired else places
        self.classes, self._has_retired = classes, retired or self._has_retired
        for sums in (self.sums, self.sites, self.familiarity):
            sums.renumber(rows, classes + self._has_retired)

    def _reclassify(self, revision: Revision) -> None:
        """Join and retire classes. The sums have room for retired ones."""
        self.classes, places = len(revision.classes), torch.tensor([*revision.places, NO_CLASS])
        self._has_retired = bool(self.sums.counts[places == NO_CLASS].any())
        rows = self.classes + self._has_retired
        for sums in (self.sums, self.sites, self.familiarity):
            sums.join((places % rows).tolist(), rows)  # an empty class adds nothing to the last
        self._meet(revision.classes)

    def _add(self, found: Summary, labels: Tensor, sites: Tensor, sign: int) -> None:
        self.sums.add(found.units, labels, sign)
        self.sites.add(sites, labels, found.units, sign)
        if (weight := self.settings.triage.tile_weight) and found.deviations.any():
            # How tiles differ within a slide hints at how slides differ, and there are more.
            self.sums.widen(found.deviations.flatten(0, 1) * weight**0.5, sign)

    def _move(self, examples: Sequence[Example], sign: int) -> None:
        """Take examples into all the sums, or out of them."""
        labels = torch.tensor([e.label % len(self.sums.counts) for e in examples], dtype=torch.long)
        sites = self.sites.expect(examples)

        def add(rows: slice, found: Summary) -> None:
            self._add(found, labels[rows], sites[rows], sign)
            self.familiarity.add(found.rough_sketch, labels[rows], sign)

        self._summarise(examples, "Revising", add)

    def _start_from(self, base: Self | None) -> None:
        """Discard all that cannot be subtracted, for that of an earlier state of the task."""
        self.familiarity.take_scale(base.familiarity if base else None)

    def _revise_outcomes(self, revision: Revision) -> None:  # noqa: B027 (classes have none)
        """Change the sums of a task of values."""

    def _solve_and_store(self) -> None:
        self.familiarity.solve(self.classes)
        self._solve()
        self._store()

    def _meet(self, classes: Classes) -> None:  # noqa: B027 (few tasks need it)
        """Take what solving needs to know of the task's classes."""

    def _absorb(self, other: Self, name: str) -> None:
        """Take in the sums of the task of this ``name``, whose classes are numbered alike."""
        self.sums.absorb(other.sums)
        self.sites.absorb(other.sites)
        self.familiarity.absorb(other.familiarity)

    def _spreads(self, weights: Tensor) -> list[float]:
        """The deviation within a class of each summary's part of the score of ``[F]`` weights."""
        each = weights.double().view(self.features.views, 1, -1)
        variances = each @ self.sums.covariance().double() @ each.mT
        return variances.flatten().clamp(min=0).sqrt().tolist()

    def _copy(self) -> Self:
        """With sums of its own. It shares the specialists."""
        found = copy.copy(self)
        found.sums, found.sites, found.familiarity = copy.deepcopy(
            (self.sums, self.sites, self.familiarity)
        )
        return found

    def _triage(
        self, examples: Sequence[Example], summary: Summary, fold: int = NO_FOLD
    ) -> Triaged:
        """Of those of the examples that are ``recorded``."""
        own = summary.only(torch.tensor([e.recorded for e in examples], dtype=torch.bool))
        return Triaged(
            [example for example in examples if example.recorded],
            self._scores(own.units, own.sketch),
            self.familiarity.strangeness(own.sketch),
            own.magnitude,
            torch.full([len(own.units)], fold),
        )

    @abstractmethod
    def _scores(self, units: Tensor, sketches: Tensor) -> Tensor:
        """Triage's ``[B, C]`` scores for the classes, or its one value."""

    def _fit(self, before: Self, train: Sequence[Example], summary: Summary, kept: Tensor) -> None:
        """Solve triage, whose sums are those from ``before`` and of the ``[B]`` kept examples."""
        self._solve()

    def _train(self, update: Update, folds: Tensor) -> None:  # noqa: B027 (not every task has any)
        """Train the specialists."""

    def _answer(self, found: Triaged, as_it_is: bool) -> HeldOut:
        """The whole task's answers. It calibrates on them: first, unless they are ``as_it_is``."""
        return HeldOut(found.examples, found.scores, found.strangeness)

    @abstractmethod
    def _reversals(self, before: Self) -> list[tuple[int, int]]:
        """`Learner.reversals`, from the sums as they were ``before`` the update."""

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
        """Without deviations. ``add`` is given each chunk, and of many no units are kept."""
        count, size = len(examples), self.features.size
        size = 0 if add and count > _MOST_KEPT and not self._needs_training_units else size
        units, magnitudes = torch.empty(count, size), torch.empty(count)
        sketches, rough = torch.empty(2, count, self.features.sketch_size)
        for start in track(range(0, count, _CHUNK), f"{title}: summing"):
            rows = slice(start, start + _CHUNK)
            found = self.features.summarise_all(examples[rows])
            units[rows], sketches[rows] = found.units[:, :size], found.sketch
            rough[rows], magnitudes[rows] = found.rough_sketch, found.magnitude
            if add:
                add(rows, found)
        return Summary(units, torch.empty(count, 0, 0), sketches, rough, magnitudes)


def _site_moves(revision: Revision) -> dict[str, str]:
    moves: dict[str, str] = {}
    for before, after in revision.updates:
        was = {example.id: example.site_sum for example in before}
        moves |= {was[e.id]: e.site_sum for e in after if was[e.id] != e.site_sum}
    return moves
