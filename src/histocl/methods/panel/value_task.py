"""A task that answers with a value, such as a number or a risk: a ridge regression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import torch
from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.data.examples import Example, Revision
from histocl.data.features.bags import Tiles
from histocl.data.features.coords import FindCoords
from histocl.data.targets import ValueTarget
from histocl.methods.learner import Answer, Tensors, group, nest, take
from histocl.methods.panel.random_features import RandomFeatures, Summary
from histocl.methods.panel.solving import ridge_regression
from histocl.methods.panel.task import BEYOND_DOUBT, Parts, TaskPanel
from histocl.methods.settings import PanelSettings

# Sites' offsets hold real differences in outcome here, which no class mean takes out of them.
SITE_SHARE = 0.05
_OTHER_UNIT = 8  # times as large; millimetres and centimetres differ by 10
_NOTHING = 1e-9


@dataclass(frozen=True)
class ResponseSums:
    """Weighted sums over examples with ``[F]`` units and a response, all in float64.

    With r a response's weighted step from the ``mean``, ``cross`` ``[F]`` sums r times the units'
    step from their ``centre``, and ``squares`` sums r squared.
    """

    weight: Tensor
    mean: Tensor
    squares: Tensor
    centre: Tensor
    cross: Tensor

    @classmethod
    def of(cls, units: Tensor, responses: Tensor, weights: Tensor) -> Self:
        """From ``[B, F]`` units, and ``[B]`` responses and weights."""
        shares = weights / weights.sum().clamp(min=1e-300)
        mean, centre = shares @ responses, shares @ units.double()
        steps = weights * (responses - mean)
        return cls(weights.sum(), mean, steps @ steps, centre, steps @ (units - centre))

    def joined(self, other: "ResponseSums", own_baselines: bool) -> "ResponseSums":
        """The sums of both. With ``own_baselines``, mean and centre stay at zero."""
        weight = self.weight + other.weight
        share = other.weight / weight.clamp(min=1e-300)
        rise, step = other.mean - self.mean, other.centre - self.centre
        if own_baselines:  # a centre could also reveal one heavily weighted slide
            rise, step = torch.zeros_like(rise), torch.zeros_like(step)
        between = self.weight * share * rise
        return ResponseSums(
            weight,
            self.mean + share * rise,
            self.squares + other.squares + between * rise,
            self.centre + share * step,
            self.cross + other.cross + between * step,
        )

    def without(self, part: "ResponseSums", own_baselines: bool) -> "ResponseSums":
        """The sums of the other examples."""
        if self.weight - part.weight <= _NOTHING * self.weight:
            return ResponseSums(*map(torch.zeros_like, vars(self).values()))
        less = replace(part, weight=-part.weight, squares=-part.squares, cross=-part.cross)
        rest = self.joined(less, own_baselines)
        return replace(rest, squares=rest.squares.clamp(min=0))


class ValueTask(TaskPanel):
    """Its one class stands for its slides in the router."""

    _needs_training_units = True

    def __init__(
        self, features: RandomFeatures, settings: PanelSettings, target: ValueTarget
    ) -> None:
        super().__init__(features, settings)
        self._target = target
        nothing = torch.zeros(0, dtype=torch.float64)
        self._responses = ResponseSums.of(torch.zeros(0, features.size), nothing, nothing)
        self._weights = self._centre = torch.zeros(features.size, dtype=torch.float64)
        self._agreement = torch.zeros(2, dtype=torch.float64)
        self.mean = self.spread = self._first_spread = 0.0

    def _absorb(self, other: Self, name: str) -> None:
        sums = self._responses, other._responses
        sizes = [float((own.mean**2 + own.squares / own.weight).sqrt()) for own in sums]
        if not self._target.baseline_per_update and 0 < _OTHER_UNIT * min(sizes) < max(sizes):
            raise HistoclError(
                f"{name}: the numbers are about {sizes[0]:.3g} in one model and {sizes[1]:.3g} in"
                " another, so they seem to be in two units. Convert one table, and teach the task"
                " afresh there: `histocl.learn()` with `replace=True`."
            )
        super()._absorb(other, name)
        self._responses = self._responses.joined(other._responses, self._target.baseline_per_update)
        self._agreement = self._agreement + other._agreement

    def guess(self, summary: Summary) -> Tensor:
        return torch.ones(1, dtype=torch.float64)

    def read(self, bag: Tiles, summary: Summary, tiles: bool, coords: FindCoords) -> Answer:
        value = float(self._scores(summary.units, summary.sketch))
        if not tiles:
            return Answer(self.guess(summary), 0, value=value)
        width = self.settings.triage.width
        direction = self._weights[:width] / (self._first_spread or 1.0)
        steps = self.features.along(bag, summary, direction.float()[:, None])
        steps -= float(self._centre[:width] @ direction)
        scores = self.mean + self.spread * steps[:, 0].double()
        maps = (steps / 2).sigmoid()
        return Answer(
            self.guess(summary), 0, value=value, tile_scores=scores, class_tile_scores=maps
        )

    def load_state(self, solved: Tensors, read_sums: Callable[[], Tensors], classes: int) -> None:
        super().load_state(solved, read_sums, classes)
        size, own = self.features.size, group(solved, "value")
        self._weights, self._centre = (
            take(own, n, torch.float64, size) for n in ("weights", "centre")
        )
        self.mean = float(take(own, "mean", torch.float64))
        self.spread, self._first_spread = take(own, "spread", torch.float64, 2, least=0).tolist()

    def _load_sums(self, stored: Tensors) -> None:
        super()._load_sums(stored)
        own = group(stored, "value")
        self._agreement = take(own, "agreement", torch.float64, 2, least=0)
        shapes = {name: t.shape for name, t in vars(self._responses).items()}
        self._responses = ResponseSums(*(take(own, n, torch.float64, *shapes[n]) for n in shapes))

    def _scores(self, units: Tensor, sketches: Tensor) -> Tensor:
        return self.mean + (units - self._centre) @ self._weights[:, None]

    def _fit(self, before: Self, train: Sequence[Example], summary: Summary, kept: Tensor) -> None:
        new = self._sums_of(list(compress(train, kept)), units := summary.units[kept])
        self._responses = before._responses.joined(new, self._target.baseline_per_update)
        self._solve()
        if most := sum(self._spreads(self._weights)):
            found = ((units - self._centre) @ self._weights / most).square().sum()
            self._agreement = before._agreement + torch.tensor([len(units), found])
        self._set_spread()

    def _sums_of(self, examples: Sequence[Example], units: Tensor) -> ResponseSums:
        outcomes = np.array([example.outcome for example in examples], np.float64)
        return ResponseSums.of(units, *map(torch.tensor, self._target.working_response(outcomes)))

    def _start_from(self, base: Self | None) -> None:
        super()._start_from(base)
        self._agreement = base._agreement if base else torch.zeros_like(self._agreement)

    def _revise_outcomes(self, revision: Revision) -> None:
        """Each update's new terms replace its old ones.

        A number's unchanged terms cancel, so any units can stand in for theirs. In survival, a
        patient's response depends on who else was at risk, and the whole update is read.
        """
        apart = self._target.baseline_per_update
        for before, after in revision.updates:
            if not (changed := revision.removed(before, after)):
                continue
            read = before if apart else changed
            units = self._summarise(read, "Revising").units
            known = {example.id: own for example, own in zip(read, units, strict=True)}
            for own, change in ((after, ResponseSums.joined), (before, ResponseSums.without)):
                if own:
                    stacked = torch.stack([known.get(e.id, self._centre).double() for e in own])
                    self._responses = change(self._responses, self._sums_of(own, stacked), apart)

    def _reversals(self, before: Self) -> list[tuple[int, int]]:
        """If the responses were unrelated to the values, their sum of products would vary so."""
        old = before._responses
        error = old.squares.sqrt() * sum(self._spreads(self._weights))
        return [(0, 0)] if old.cross @ self._weights < -BEYOND_DOUBT * error else []

    def _solve(self) -> None:
        sums = self._responses
        self._centre, self._weights = self.sums.means[0], torch.zeros_like(sums.cross)
        self.mean = float(sums.mean)
        if sums.squares > 0:
            sites, ridge = self.across_sites()[1] * SITE_SHARE**0.5, self.settings.triage.task_ridge
            scale = (sums.squares * self.sums.total).sqrt() / sums.weight
            cross = sums.cross / sums.weight / scale
            self._weights = scale * ridge_regression(self.sums, cross, sites, ridge)
        self._set_spread()

    def _set_spread(self) -> None:
        """The sums do not say how far the summaries agree, so that was measured on each update."""
        (count, total), spreads = self._agreement.tolist(), self._spreads(self._weights)
        self.spread = sum(spreads) * (total / count if count else 1.0) ** 0.5
        self._first_spread = spreads[0]

    def _own_state(self) -> Parts:
        mean = torch.tensor(self.mean, dtype=torch.float64)
        spread = torch.tensor([self.spread, self._first_spread], dtype=torch.float64)
        solved = {"weights": self._weights, "centre": self._centre, "mean": mean, "spread": spread}
        sums = {**vars(self._responses), "agreement": self._agreement}
        return nest(value=solved), nest(value=sums)
