"""A task that chooses among classes: triage, and specialists that look at every tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.base.runtime import seeded
from histocl.data.examples import Update
from histocl.data.features.bags import Tiles
from histocl.methods.learner import Answer, Tensors, group, nest, take
from histocl.methods.panel.calibration import Calibration, softened
from histocl.methods.panel.random_features import RandomFeatures, Summary
from histocl.methods.panel.solving import USUAL_FACTOR, Linear, discriminant
from histocl.methods.panel.specialist import Specialist
from histocl.methods.panel.task import Parts, TaskPanel
from histocl.methods.settings import PanelSettings

_BLENDED = 0.6  # triage's usual factor in a blend, before the specialist takes its share


@dataclass
class _Blend:
    """A specialist, and the weights of (triage, specialist) in their blend."""

    specialist: Specialist
    calibration: Calibration


class ClassTask(TaskPanel):
    """Chooses among one task's classes, which it numbers from 0."""

    def __init__(self, features: RandomFeatures, settings: PanelSettings) -> None:
        super().__init__(features, settings)
        self._linear = Linear(torch.zeros(0, 0), torch.zeros(0))
        self._calibration = Calibration([USUAL_FACTOR], spread=0.5)
        self._blends: list[_Blend] = []

    def _renumber(self, places: Sequence[int], classes: int) -> None:
        super()._renumber(places, classes)
        for blend in self._blends:
            blend.specialist.classes = [places[label] for label in blend.specialist.classes]

    def _absorb(self, other: Self, name: str) -> None:
        super()._absorb(other, name)
        self._calibration.losses += other._calibration.losses
        self._blends += other._blends

    def guess(self, summary: Summary) -> Tensor:
        scores = self._scores(summary.units[None], summary.sketch[None])[0]
        return (scores * self._calibration.factors()).softmax(0)

    def read(self, bag: Tiles, summary: Summary, tiles: bool) -> Answer:
        """Triage shares out the probability, and each specialist redivides what its classes got.

        Several specialists for the same classes count by their shares of the examples.
        """
        scores = self._scores(summary.units[None], summary.sketch[None])[0]
        probabilities = (scores * self._calibration.factors()).softmax(0)
        consulted: list[tuple[Specialist, Tensor]] = []
        for blend in sorted(self._blends, key=lambda blend: -len(blend.specialist.classes)):
            specialist, own = blend.specialist, blend.specialist.classes
            logits, readings = specialist.read(bag, summary.magnitude)
            both = torch.stack([scores[own], logits], -1)
            divided = (both @ blend.calibration.factors()).softmax(0) * probabilities[own].sum()
            rivals = sum(other.taught for other, _ in consulted if set(own) <= set(other.classes))
            share = specialist.taught / (specialist.taught + rivals)
            probabilities[own] = probabilities[own].lerp(divided, share)
            consulted.append((specialist, readings))
        if not tiles:
            return Answer(probabilities, int(probabilities.argmax()))
        own_scores, maps = self._maps(
            bag, summary, consulted, choice := int(probabilities.argmax())
        )
        return Answer(probabilities, choice, tile_scores=own_scores, class_tile_scores=maps)

    def load_state(self, solved: Tensors, read_sums: Callable[[], Tensors], classes: int) -> None:
        super().load_state(solved, read_sums, classes)
        self._linear = Linear.stored(group(solved, "triage"), self.features.size, classes)
        self._calibration.load_state(group(solved, "triage"))
        self._blends = []
        for state in takewhile(bool, (group(solved, f"specialist{n}") for n in count())):
            own = take(state, "classes", torch.long, None, least=0).tolist()
            if len(set(own)) < max(2, len(own)) or max(own) >= classes:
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

    def _learn(self, update: Update, train: Summary, val: Summary) -> None:
        self._solve()
        scores = self._scores(val.units, val.sketch)
        labels = torch.tensor([example.label for example in update.val], dtype=torch.long)
        right = F.one_hot(labels, self.classes).bool()
        self._calibration.observe(scores[..., None], right, [e.case for e in update.val])
        # In the order of the examples, so that the labels' spelling changes nothing.
        present = list(dict.fromkeys(example.label for example in update.train))
        if len(present) < 2:
            return
        blend = self._blend_for(present)
        own = blend.specialist.classes
        rows = [row for row, example in enumerate(update.val) if example.label in own]
        checks = [update.val[row] for row in rows]
        blend.specialist.learn(update.train, checks, update.title)
        if rows:
            bags = zip(checks, val.magnitude[rows], strict=True)
            logits = torch.stack([blend.specialist.read(e.load(), size)[0] for e, size in bags])
            both = torch.stack([scores[rows][:, own], logits], -1)
            blend.calibration.observe(both, right[rows][:, own], [e.case for e in checks])

    def _solve(self) -> None:
        triage = self.settings.triage
        self._linear = discriminant(*self.across_sites(), triage.task_ridge, not triage.tile_weight)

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
