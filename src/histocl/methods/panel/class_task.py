"""A task that chooses among classes: triage, and specialists that look at every tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress, count, takewhile
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.base.runtime import seeded
from histocl.data.classes import NO_CLASS
from histocl.data.examples import Example, Revision, Update
from histocl.data.features.bags import Tiles
from histocl.data.features.coords import FindCoords
from histocl.methods.learner import Answer, HeldOut, Tensors, group, nest, take
from histocl.methods.panel.calibration import Calibration, softened
from histocl.methods.panel.detector import log_odds
from histocl.methods.panel.folds import NO_FOLD
from histocl.methods.panel.random_features import RandomFeatures, Summary
from histocl.methods.panel.solving import USUAL_FACTOR, Linear, discriminant
from histocl.methods.panel.specialist import Opinion, Specialist
from histocl.methods.panel.task import BEYOND_DOUBT, Parts, TaskPanel, Triaged
from histocl.methods.settings import PanelSettings

_BLENDED = 0.6  # triage's usual factor in a blend, before the specialist takes its share
_MOST_ALIKE = 4  # specialists for the same classes after a merge, since each reads every bag


@dataclass
class _Blend:
    """A specialist, and the weights of (triage, specialist) in their blend."""

    specialist: Specialist
    calibration: Calibration

    def logits(self, scores: Tensor, said: Opinion) -> Tensor:
        """``[B, K]`` for the specialist's classes, given triage's ``[B, C]`` scores."""
        both = torch.stack([scores[:, self.specialist.classes], said.logits], -1)
        return both @ self.calibration.factors()

    def probabilities(self, scores: Tensor, said: Opinion) -> Tensor:
        """``[B, K]``. A detector says whether there is a finding, and the blend which one."""
        logits, detector = self.logits(scores, said), self.specialist.detector
        if detector and detector.decides:
            logits[:, detector.normal] -= log_odds(logits, detector.normal)
            logits[:, detector.normal] -= detector.log_odds(said.measures)
        return logits.softmax(1)

    def observe(
        self, scores: Tensor, said: Opinion, right: Tensor, examples: Sequence[Example]
    ) -> None:
        """Calibrate on those of B held-out examples that are of its classes and have an answer."""
        own = self.specialist.classes
        rows = right[:, own].any(1) & ~said.logits.isnan().any(1)
        both = torch.stack([scores[:, own], said.logits], -1)[rows]
        right, examples = right[rows][:, own], list(compress(examples, rows))
        self.calibration.observe(both, right, examples)
        if detector := self.specialist.detector:
            finds = log_odds(self.logits(scores, said)[rows], detector.normal) < 0
            cases = [example.case for example in examples]
            detector.observe(said.measures[rows], ~right[:, detector.normal], cases, finds)


def _best_taught(blends: Sequence[_Blend]) -> list[_Blend]:
    """Without any specialist whose classes are all known to enough that are better taught."""

    def rivals(own: Specialist) -> int:
        others = (blend.specialist for blend in blends)
        return sum(each.rank > own.rank and {*own.classes} <= {*each.classes} for each in others)

    return [blend for blend in blends if rivals(blend.specialist) < _MOST_ALIKE]


class ClassTask(TaskPanel):
    """Chooses among one task's classes, which it numbers from 0."""

    def __init__(self, features: RandomFeatures, settings: PanelSettings) -> None:
        super().__init__(features, settings)
        self._linear = Linear(torch.zeros(0, 0), torch.zeros(0))
        self._calibration = Calibration([USUAL_FACTOR], spread=0.5)
        self._blends: list[_Blend] = []
        self._trained: Specialist | None = None  # by the last update, so its members have folds

    @property
    def specialists(self) -> list[Specialist]:
        return [blend.specialist for blend in self._widest_first()]

    def _renumber(self, places: Sequence[int], classes: int, retired: bool = False) -> None:
        super()._renumber(places, classes, retired)
        for blend in self._blends:
            blend.specialist.renumber(places)

    def _reclassify(self, revision: Revision) -> None:
        super()._reclassify(revision)
        places = [NO_CLASS if c in revision.mistaught else p for c, p in enumerate(revision.places)]
        for blend in self._blends:
            blend.specialist.renumber(places)
        self._blends = [blend for blend in self._blends if blend.specialist.classes[1:]]

    def _start_from(self, base: Self | None) -> None:
        super()._start_from(base)
        base = base or type(self)(self.features, self.settings)
        self._calibration, self._blends = base._calibration, base._blends

    def _absorb(self, other: Self, name: str) -> None:
        super()._absorb(other, name)
        self._calibration.losses += other._calibration.losses
        self._blends = _best_taught(self._blends + other._blends)

    def guess(self, summary: Summary) -> Tensor:
        scores = self._scores(summary.units[None], summary.sketch[None])[0]
        return (scores * self._calibration.factors()).softmax(0)

    def read(self, bag: Tiles, summary: Summary, tiles: bool, coords: FindCoords) -> Answer:
        scores = self._scores(summary.units[None], summary.sketch[None])
        specialists = self.specialists
        found = [specialist.read(bag, summary.magnitude, coords) for specialist in specialists]
        (probabilities,) = self._blended(scores, [opinion for opinion, _, _ in found])
        share = max((share for _, _, share in found if share is not None), default=None)
        answer = Answer(probabilities, int(probabilities.argmax()), finding_share=share)
        if not tiles:
            return answer
        consulted = list(zip(specialists, (readings for _, readings, _ in found), strict=True))
        own_scores, maps = self._maps(bag, summary, consulted, answer.choice)
        return replace(answer, tile_scores=own_scores, class_tile_scores=maps)

    def load_state(self, solved: Tensors, read_sums: Callable[[], Tensors], classes: int) -> None:
        super().load_state(solved, read_sums, classes)
        self._linear = Linear.stored(group(solved, "triage"), self.features.size, classes)
        self._calibration.load_state(group(solved, "triage"))
        self._blends = []
        for state in takewhile(bool, (group(solved, f"specialist{n}") for n in count())):
            own = take(state, "classes", torch.long, None, least=NO_CLASS).tolist()
            if len({*own} - {NO_CLASS}) < 2 or max(own) >= classes:
                raise ValueError(f"a specialist has the classes {own}")
            with seeded("loading"):  # building a specialist draws its first weights
                blend = self._add_blend(own)
            blend.specialist.load_state(state)
            blend.calibration.load_state(state)

    def _scores(self, units: Tensor, sketches: Tensor) -> Tensor:
        """Triage's ``[B, C]`` scores, which a calibration's factor turns into log-odds.

        Long bags' summaries barely vary, so a small shift of stain can dwarf the gap between two
        classes. As under Student's t, the scores fall with the square of a bag's remoteness.
        """
        tails = self.settings.triage.tails
        scores = softened(self._linear(units), tails and tails / USUAL_FACTOR)
        return scores / self.remoteness(sketches)[:, None] ** 2

    def _widest_first(self) -> list[_Blend]:
        return sorted(self._blends, key=lambda blend: -len(blend.specialist.classes))

    def _blended(self, scores: Tensor, opinions: Sequence[Opinion]) -> Tensor:
        """``[B, C]`` probabilities, from triage's scores and each specialist's opinion.

        Triage shares out the probability, and each specialist redivides what its classes got.
        Several for the same classes count by their shares of the examples. NaN is no answer.
        """
        probabilities = (scores * self._calibration.factors()).softmax(1)
        consulted: list[Specialist] = []
        for blend, said in zip(self._widest_first(), opinions, strict=True):
            specialist, own = blend.specialist, blend.specialist.classes
            so_far = probabilities[:, own]
            divided = blend.probabilities(scores, said) * so_far.sum(1, keepdim=True)
            rivals = sum(other.taught for other in consulted if set(own) <= set(other.classes))
            share = specialist.taught / (specialist.taught + rivals)
            probabilities[:, own] = so_far.lerp(divided.where(~said.logits.isnan(), so_far), share)
            consulted.append(specialist)
        return probabilities

    def _maps(
        self,
        bag: Tiles,
        summary: Summary,
        consulted: Sequence[tuple[Specialist, Tensor]],
        choice: int,
    ) -> tuple[Tensor, Tensor]:
        """``[N]`` tile scores for the chosen class, and ``[N, C]`` for every class."""
        maps, taught = torch.zeros(len(bag), self.classes), torch.zeros(self.classes)
        for specialist, readings in consulted:
            own = specialist.class_tile_scores(readings)
            maps[:, specialist.classes] += specialist.taught * own
            taught[specialist.classes] += specialist.taught
        scores = next((s.tile_scores(r, choice) for s, r in consulted if choice in s.classes), None)
        if taught.all() and scores is not None:
            return scores, maps / taught
        first = self._linear.weights[: self.settings.triage.width]
        evidence = self.features.along(bag, summary, first)
        # What triage would say of the slide, if its mean summary were this tile's.
        rest = self._linear(summary.units).float() - summary.units[: len(first)] @ first
        maps = (maps / taught).where(taught > 0, (USUAL_FACTOR * (evidence + rest)).softmax(1))
        return evidence[:, choice] if scores is None else scores, maps

    def _train(self, update: Update, folds: Tensor) -> None:
        # In the order of the examples, so that the labels' spelling changes nothing.
        present = list(dict.fromkeys(example.label for example in update.train))
        self._trained = None
        if len(present) > 1:
            self._trained = specialist = self._blend_for(present).specialist
            val = [example for example in update.val if example.label in specialist.classes]
            specialist.learn(update.train, folds, val, update.title, update.classes.normal_of(0))

    def _answer(self, found: Triaged, as_it_is: bool) -> HeldOut:
        opinions = [
            blend.specialist.answer(
                found.examples,
                found.magnitudes,
                found.folds.where(torch.tensor(blend.specialist is self._trained), NO_FOLD),
            )
            for blend in self._widest_first()
        ]
        uncalibrated = self._blended(found.scores, opinions)
        labels = torch.tensor([example.label for example in found.examples], dtype=torch.long)
        right = F.one_hot(labels, self.classes).bool()
        self._calibration.observe(found.scores[..., None], right, found.examples)
        for blend, said in zip(self._widest_first(), opinions, strict=True):
            blend.observe(found.scores, said, right, found.examples)
        probabilities = uncalibrated if as_it_is else self._blended(found.scores, opinions)
        return HeldOut(found.examples, probabilities, found.strangeness)

    def _reversals(self, before: Self) -> list[tuple[int, int]]:
        """A site may move all its slides one way, so two classes' means are compared."""
        scores, counts = self._linear(before.sums.means), before.sums.counts
        found = []
        for one, other in combinations(range(before.classes), 2):
            leads = scores[:, one] - scores[:, other]
            if (gap := leads[one] - leads[other]) < 0:
                spread = sum(
                    self._spreads(self._linear.weights[:, one] - self._linear.weights[:, other])
                )
                if gap < -BEYOND_DOUBT * spread * (1 / counts[one] + 1 / counts[other]) ** 0.5:
                    found.append((one, other))
        return found

    def _solve(self) -> None:
        s = self.settings.triage
        self._linear = discriminant(*self.across_sites(), s.task_ridge, not s.tile_weight).linear

    def _own_state(self) -> Parts:
        specialists = {
            f"specialist{number}": {**blend.specialist.state(), "trust": blend.calibration.losses}
            for number, blend in enumerate(self._blends)
        }
        triage = {**vars(self._linear), "trust": self._calibration.losses}
        return nest(triage=triage, **specialists), {}

    def _blend_for(self, classes: list[int]) -> _Blend:
        """Of the specialists that know all these classes, the narrowest and best taught."""
        able = [blend for blend in self._blends if set(classes) <= set(blend.specialist.classes)]
        if not able:
            return self._add_blend(classes)
        return min(able, key=lambda b: (len(b.specialist.classes), -b.specialist.taught))

    def _add_blend(self, classes: list[int]) -> _Blend:
        specialist = Specialist(classes, self.features, self.settings.specialist)
        weight = self.settings.specialist.usual_weight
        usual = [_BLENDED * (1 - weight), weight]
        self._blends.append(_Blend(specialist, Calibration(usual, spread=0.4)))
        return self._blends[-1]
