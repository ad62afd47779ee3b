"""Linear models in closed form, from running sums. Each summary has its own, and they average."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from histocl.methods.learner import Tensors, take
from histocl.methods.panel.sums import LEAST_RIDGE, ClassStatistics, cholesky

_ROUTING_DISCRIMINANT, _ROUTING_REGRESSION = 0.15, 1.8
_LEAST_SIGNAL = 0.1  # of the training classes' distance; the estimate could be negative
_SAMPLED = 384  # units that stand for all in a trace
_ROUNDING = 1e-12  # a variance that float32's errors alone can give

USUAL_FACTOR = 0.4
"""What a discriminant's scores are usually multiplied by to give calibrated log-odds."""


@dataclass(frozen=True)
class Linear:
    """``weights`` ``[F, C]`` and ``bias`` ``[C]``."""

    weights: Tensor
    bias: Tensor

    def __call__(self, units: Tensor) -> Tensor:
        """``[..., F]`` to ``[..., C]`` scores, in float64."""
        return units.double() @ self.weights.double() + self.bias

    @classmethod
    def stored(cls, state: Tensors, size: int, columns: int) -> Self:
        """From the tensors of `vars`."""
        weights = take(state, "weights", torch.float32, size, columns)
        return cls(weights, take(state, "bias", torch.float32, columns))


class _Ridged:
    """One summary's covariance, with ``ridge`` times ``scale`` added to its diagonal.

    The default ridge is the width over the ``count`` of examples.
    """

    def __init__(self, covariance: Tensor, scale: float, ridge: float | None, count: float) -> None:
        self._covariance = covariance.double()
        self._added = max(ridge or len(covariance) / count, LEAST_RIDGE) * scale
        self._root = cholesky(self._covariance, self._added)

    def solve(self, rows: Tensor, sites: Tensor) -> Tensor:
        """``[H, K]`` weights for ``[K, H]`` rows, with ``[S, H]`` sites' outer products added."""
        sites = sites.double()
        weights, pull = (torch.cholesky_solve(t.T, self._root) for t in (rows, sites))
        inner = sites @ pull + torch.eye(len(sites))
        return weights - pull @ torch.linalg.solve(inner, sites @ weights)  # Woodbury's identity

    def of_scores(self, weights: Tensor) -> Tensor:
        """``[K, K]``: the covariance of the scores that ``[H, K]`` weights give."""
        return weights.T @ self._covariance @ weights

    def freedom(self) -> float:
        """The effective number of weights. The units are random, so some can stand for all."""
        size = len(self._root)
        last = self._root[-_SAMPLED:, -_SAMPLED:]  # its inverse is the end of the whole one's
        return max(0.0, size * (1 - self._added * float(last.cholesky_inverse().diagonal().mean())))


@dataclass(frozen=True)
class Discriminant:
    """A ``linear`` model, and how new examples' ``[C]`` scores should spread.

    Row c of ``means`` ``[C, C]`` has the mean scores of class c, apart from the bias. ``spreads``
    ``[C, C]`` has the standard deviation of the difference between two scores.
    """

    linear: Linear
    means: Tensor
    spreads: Tensor

    def slopes(self) -> Tensor:
        """``[C, C]``, up to 1: the factor that turns the difference of two scores into log-odds."""
        leads = self.means.diagonal()[:, None] - self.means
        return ((leads + leads.T) / self.spreads.square().clamp(min=_ROUNDING)).clamp(0, 1).float()


def discriminant(
    sums: ClassStatistics, sites: Tensor, ridge: float | None, pure: bool, routing: bool = False
) -> Discriminant:
    """Linear discriminant analysis with equal priors, which discounts ``[S, F]`` directions.

    ``pure`` says that the scatter holds the examples' own differences and nothing else. For
    ``routing``, the scores are log-odds, and come mostly from ridge regression on one-hot classes:
    a slide that strays from its own task then falls less readily to a neighbour.
    """
    views = len(sums.scatter)
    parts = zip(sums.means.chunk(views, 1), sums.covariance(), sites.chunk(views, 1), strict=True)
    found = [_discriminant(sums.counts, *part, ridge, pure, routing) for part in parts]
    used = max(1, sum(bool(f.linear.weights.any()) for f in found))

    def mean(tensors: list[Tensor]) -> Tensor:
        return torch.stack(tensors).sum(0) / used

    weights = torch.cat([f.linear.weights for f in found]) / used
    return Discriminant(
        Linear(weights.float(), mean([f.linear.bias for f in found]).float()),
        mean([f.means for f in found]),
        mean([f.spreads for f in found]),  # at most; the summaries are far from independent
    )


def _discriminant(
    counts: Tensor,
    means: Tensor,
    covariance: Tensor,
    sites: Tensor,
    ridge: float | None,
    pure: bool,
    routing: bool,
) -> Discriminant:
    """Of one summary."""
    total, centre, classes = float(counts.sum()), means.mean(0), len(means)
    offsets = means - centre
    if offsets.square().mean() < _ROUNDING:  # one class, or a summary that bags of one tile lack
        zeros = counts.new_zeros(classes, classes)
        return Discriminant(Linear(torch.zeros_like(offsets.T), zeros[0]), zeros, zeros)
    scale = float(covariance.diagonal().mean() + offsets.square().mean())
    ridged = _Ridged(covariance, scale, ridge, total)
    plain = ridged.solve(offsets, sites)
    products = offsets @ plain
    apart = products.diagonal()
    # A class's mean is noisy, so it lies farther from new examples than from its own. The bias
    # gives that distance back; without it, rare classes are rarely chosen.
    freedom = ridged.freedom()
    kept = max(total - freedom, classes) / total if pure else 1.0
    noise = freedom / kept / counts
    mixing, bias = torch.eye(classes, dtype=torch.float64), (noise - apart) / 2
    joint = ridged.of_scores(plain) / kept**2
    if pure:  # On new examples, scores lie less far apart and vary more. The ratio gives log-odds.
        signal = max(apart.mean() - noise.mean() * (1 - 1 / classes), _LEAST_SIGNAL * apart.mean())
        variance = joint.diagonal().mean() + 4 * signal**2 / total
        mixing, bias = (t * signal / variance / USUAL_FACTOR for t in (mixing, bias))
    if routing:
        regression = (torch.eye(classes) + products / classes).inverse()
        mixing = _ROUTING_DISCRIMINANT * mixing + _ROUTING_REGRESSION * regression
        bias = _ROUTING_DISCRIMINANT * bias
    weights, joint = plain @ mixing, mixing.T @ joint @ mixing
    spreads = (joint.diagonal()[:, None] + joint.diagonal() - 2 * joint).clamp(min=0).sqrt()
    return Discriminant(
        Linear(weights, bias - centre @ weights), (products - noise.diag()) @ mixing, spreads
    )


def ridge_regression(
    sums: ClassStatistics, cross: Tensor, sites: Tensor, ridge: float | None
) -> Tensor:
    """``[F]`` weights for a response of variance 1 and ``[F]`` covariance with the units.

    The summaries count by the ratio of their signal to their noise. In a plain average, one that
    knows nothing would pull every answer towards the mean.
    """
    views = len(sums.scatter)
    weights, ratios = torch.zeros_like(cross).view(views, -1), cross.new_zeros(views)
    parts = zip(sums.covariance(), cross[None].chunk(views, 1), sites.chunk(views, 1), strict=True)
    for view, (covariance, own, offsets) in enumerate(parts):
        if (scale := float(covariance.diagonal().mean())) > _ROUNDING:
            ridged = _Ridged(covariance, scale, ridge, sums.total)
            weights[view] = (found := ridged.solve(own, offsets))[:, 0]
            noise = (1 - own[0] @ weights[view]).clamp(min=_ROUNDING)
            ratios[view] = (ridged.of_scores(found)[0, 0].clamp(min=0) / noise).sqrt()
    return (weights * (ratios / ratios.sum().clamp(min=1e-300))[:, None]).flatten()
