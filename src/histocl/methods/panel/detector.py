"""Whether a slide has a finding at all, from its strongest tiles and however small the finding.

A network that is trained on large lesions learns how much of a slide they fill. Its tile scores
still rank the tiles well, so the call is made from the highest of them, at a cut that the held-out
normal slides set. docs/methods/panel.md has the equations.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from histocl.data.features.coords import TileCoords
from histocl.methods.learner import Tensors, take

_GUMBEL_95 = 1.87  # standard deviations above the mean, where 5% of maxima lie
_LEAST_NORMALS = 4  # patients; fewer say too little of the spread
_LEAST_NEIGHBOURS = 4
_NORMAL_LOG_ODDS = -3.0  # of the mean normal slide
_MOST_EXTRA_ERROR = 0.1  # of balanced accuracy on the taught slides; beyond it, a class is diffuse
_FOCAL = 0.25  # the most that the bulk of the tiles may differ, as a share of the top's difference
_PART_OF_FINDING = 0.6  # of the cut

LEAST_TILES = 16
"""A shorter bag has no bulk from which a few tiles could stand out."""

ALONE, AMONG_NEIGHBOURS = range(2)
"""The two ways to score a tile. Each has its own cut, since averaging lowers the scores."""


def scores_against(readings: Tensor, normal: int) -> Tensor:
    """``[..., 1 + K]`` readings to each tile's attention logit plus its log-odds of a finding."""
    return readings[..., 0] - log_odds(readings[..., 1:], normal)


def log_odds(logits: Tensor, place: int) -> Tensor:
    """``[..., K]`` logits to the log-odds of one class against the others."""
    others = logits.index_fill(-1, torch.tensor(place), -torch.inf)
    return logits[..., place] - others.logsumexp(-1)


def tile_levels(readings: Tensor) -> Tensor:
    """A bag's ``[N, 1 + K]`` readings to the ``[K, 3]`` that `find_normal` needs.

    These are the lowest, the median and the highest of the tiles' scores against each class.
    """
    scores = torch.stack([scores_against(readings, c) for c in range(readings.shape[1] - 1)])
    return scores.sort().values[:, [0, len(readings) // 2, -1]]


def find_normal(levels: Tensor, labels: Tensor) -> int | None:
    """The class from which each other differs in its top tiles alone, if there is just one.

    ``levels`` ``[B, K, 3]`` are the `tile_levels` of bags with these ``[B]`` classes.
    """

    def is_focal(other: int, normal: int) -> bool:
        theirs, own = levels[labels == other, normal], levels[labels == normal, normal]
        *bulk, top = (theirs.mean(0) - own.mean(0)).tolist()
        spread = (theirs[:, -1].var(correction=0) + own[:, -1].var(correction=0)).sqrt()
        return top > spread and max(bulk) < _FOCAL * top

    present = labels.unique().tolist()
    found = [c for c in present if all(is_focal(other, c) for other in present if other != c)]
    return found[0] if len(found) == 1 < len(present) else None


class Detector:
    """Tells the class at the place ``normal`` from all others of one specialist.

    ``centre`` and ``spread`` ``[M]`` put each member's tile scores in standard deviations of normal
    tiles, and ``tiles`` is a normal bag's usual length. The rest are sums over held-out slides.
    """

    def __init__(self, normal: int, centre: Tensor, spread: Tensor, tiles: float) -> None:
        self.normal, self.centre, self.spread, self.tiles = normal, centre, spread, tiles
        # For each way to score: the patients, and the sums of their strengths and squares.
        self._normals = torch.zeros(2, 3, dtype=torch.float64)
        # For each way to score: the patients, and the sum of their findings' typical tile scores.
        self._findings = torch.zeros(2, 2, dtype=torch.float64)
        # How many more normal patients, and how many more others, it gets wrong than the blend.
        self._extra_errors = torch.zeros(2, dtype=torch.float64)

    @classmethod
    def stored(cls, state: Tensors, normal: int, members: int) -> Self:
        """From what `state` gave."""
        found = cls(
            normal,
            take(state, "centre", torch.float32, members),
            take(state, "spread", torch.float32, members, least=1e-38),
            float(take(state, "tiles", torch.float64, least=1)),
        )
        found._normals = take(state, "normals", torch.float64, 2, 3).clone()
        found._findings = take(state, "findings", torch.float64, 2, 2).clone()
        found._extra_errors = take(state, "errors", torch.float64, 2).clone()
        return found

    def state(self) -> dict[str, Tensor]:
        """All but the class."""
        return {
            "centre": self.centre,
            "spread": self.spread,
            "tiles": torch.tensor(self.tiles, dtype=torch.float64),
            "normals": self._normals,
            "findings": self._findings,
            "errors": self._extra_errors,
        }

    @property
    def decides(self) -> bool:
        """Whether it has seen enough normal slides, and suits the findings that it was taught."""
        patients = torch.stack([self._normals[ALONE, 0], self._findings[ALONE, 0]])
        extra = float((self._extra_errors / patients).mean())
        return math.isfinite(self.cut(ALONE)) and extra <= _MOST_EXTRA_ERROR

    def follow(self, before: tuple[Tensor, Tensor], after: tuple[Tensor, Tensor]) -> None:
        """Keep the scale, given the same tiles' ``[M]`` spreads and means under two networks."""
        ratio = after[0] / before[0]
        self.centre, self.spread = after[1] + (self.centre - before[1]) * ratio, self.spread * ratio

    def scores(self, readings: Tensor, members: slice, coords: TileCoords | None) -> Tensor:
        """``[2, N]`` tile scores from some members' ``[M, N, 1 + K]`` readings; NaN without a way.

        A stain or a patient moves all of a slide's tiles, so its median is taken off. That stops at
        one standard deviation, or a slide that is mostly tumor would hide it.
        """
        raw = scores_against(readings, self.normal)
        alone = ((raw - self.centre[members, None]) / self.spread[members, None]).mean(0)
        median, together = alone.median(), torch.full_like(alone, torch.nan)
        if coords is not None:
            near = torch.from_numpy(coords.neighbours())
            # Tiles that were drawn sparsely from a slide have too few.
            if np.median((near < len(alone)).sum(1)) >= _LEAST_NEIGHBOURS:
                together = (alone + torch.cat([alone, median[None]])[near].mean(1)) / 2
        return torch.stack([alone, together]) - median.clamp(-1, 1)

    def measure(self, scores: Tensor) -> Tensor:
        """``[2, 2]``: for each way, a bag's strength, and the mean of its tiles above half of that.

        That is the top tile's score. A longer bag has more odd tiles by chance, so there it is the
        mean of one tile for each usual length.
        """
        top = max(1, round(scores.shape[1] / self.tiles))
        strengths = scores.topk(top).values.mean(1, keepdim=True)
        typical = scores.where(scores >= strengths - strengths.abs() / 2, torch.nan).nanmean(1)
        return torch.stack([strengths[:, 0], typical], 1).double()

    def cut(self, way: int) -> float:
        """The strength from which a slide has a finding; NaN without enough patients.

        One normal slide in twenty lies above it. Where findings stand far apart, it moves halfway
        to their typical tile, which leaves room for patients who are unlike all that were seen.
        """
        (count, total, squares), (found, typical) = self._normals[way], self._findings[way]
        if count < _LEAST_NORMALS - 1e-6 or not found:
            return math.nan
        mean = total / count
        variance = (squares / count - mean**2).clamp(min=1e-6) * (count + 1) / (count - 1)
        return float(max(mean + _GUMBEL_95 * variance.sqrt(), (mean + typical / found) / 2))

    def log_odds(self, measures: Tensor) -> Tensor:
        """``[B]`` log-odds of a finding, from ``[B, 2, 2]`` measures; NaN where there are none.

        The slope is fixed, since one fitted to large lesions would be too sure of small ones.
        """
        cuts = torch.tensor([self.cut(way) for way in (ALONE, AMONG_NEIGHBOURS)])
        means = self._normals[:, 1] / self._normals[:, 0]
        alone, together = (_NORMAL_LOG_ODDS * (measures[..., 0] - cuts) / (means - cuts)).T
        return together.where(~together.isnan(), alone)

    def share(self, scores: Tensor) -> float:
        """Roughly how much of a bag is the finding; 0 if its strength shows none."""
        way = AMONG_NEIGHBOURS
        if scores[way].isnan().any() or math.isnan(self.cut(way)):
            way = ALONE
        if self.measure(scores)[way, 0] < (cut := self.cut(way)):
            return 0.0
        return float((scores[way] >= _PART_OF_FINDING * cut).double().mean())

    def observe(
        self, measures: Tensor, is_finding: Tensor, cases: Sequence[str], blend_finds: Tensor
    ) -> None:
        """Add B held-out slides, with their ``[B]`` truths and the blend's own calls."""
        slides = Counter(keys := list(zip(cases, is_finding.tolist(), strict=True)))
        weights = torch.tensor([1 / slides[key] for key in keys], dtype=torch.float64)
        sides = torch.stack([weights * ~is_finding, weights * is_finding])
        strengths, typical = measures.unbind(-1)
        known = (~strengths.isnan()).double()
        normals = torch.stack([known, strengths, strengths**2], -1).nan_to_num()
        self._normals += torch.tensordot(sides[0], normals, 1)
        self._findings += torch.tensordot(
            sides[1], torch.stack([known, typical], -1).nan_to_num(), 1
        )
        if math.isfinite(self.cut(ALONE)):
            wrong = (self.log_odds(measures) > 0) != is_finding
            self._extra_errors += sides @ (wrong.double() - (blend_finds != is_finding).double())
