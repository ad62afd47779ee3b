"""Linear models in closed form, from running sums. Each summary has its own, and they average."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from histocl.methods.learner import Tensors, take
from histocl.methods.panel.sums import LEAST_RIDGE, ClassStatistics, cholesky

_RIDGES = torch.logspace(-2, 3, 31, dtype=torch.float64)
_SUMMARY_WEIGHTS = (1, 3, 2)  # of the mean, the peak and the spread in a discriminant
_EVIDENCE = 0.5  # slides of one patient or site are not independent, so their evidence counts less
_ROUTING_RIDGE = 3  # times the likeliest, which would suit only the sites that were seen
_ROUTING_DISCRIMINANT, _ROUTING_REGRESSION = 0.15, 1.8
_MOST_LEVERAGE, _SAMPLED = 0.9, 384
_ROUNDING = 1e-12  # a variance that float32's errors alone can give
_LEAST_SIGNAL, _LEAST_NOISE = 0.1, 1e-4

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


Ridges = Sequence[float | None]
"""One for each summary, as a share of its mean variance. The data chooses one that is None."""


class _Spectrum:
    """One summary's covariance, taken apart so that any ridge is quick to try."""

    def __init__(self, covariance: Tensor, scale: float, count: float) -> None:
        # Without the identity, LAPACK can fail to converge on the covariance of a few slides.
        values, vectors = torch.linalg.eigh(covariance / scale + torch.eye(len(covariance)))
        self.values, self.count = (values.double() - 1).clamp(min=0), count
        self.basis = vectors.double() / scale**0.5

    def explained(self, rows: Tensor) -> Tensor:
        """``[R, K, K]``: ``[K, H]`` rows' products under the inverse covariance, for each ridge."""
        turned = rows @ self.basis
        return turned / (self.values + _RIDGES[:, None, None]) @ turned.T

    def likeliest_ridge(self, misfit: Tensor, outputs: int) -> float:
        """The posterior's geometric mean, given the ``[R]`` deviance that each ridge leaves.

        The likelihood is that of Bayesian linear regression, its weights integrated out. The
        prior is log-normal about the width over the number of examples.
        """
        cost = outputs * (self.values / _RIDGES[:, None]).log1p().sum(1)
        prior = (_RIDGES / (len(self.values) / self.count)).log() ** 2
        posterior = (-(_EVIDENCE * (cost + misfit) + prior) / 2).softmax(0)
        return float((posterior @ _RIDGES.log()).exp())


class _Ridged:
    """One summary's covariance, with ``ridge`` times ``scale`` added to its diagonal."""

    def __init__(self, covariance: Tensor, scale: float, ridge: float) -> None:
        self._covariance, self._added = covariance.double(), max(ridge, LEAST_RIDGE) * scale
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
    """A ``linear`` model, its ``ridges``, and how new examples' ``[C]`` scores should spread.

    Row c of ``means`` ``[C, C]`` has the mean scores of class c, apart from the bias. ``spreads``
    ``[C, C]`` has the standard deviation of the difference between two scores.
    """

    linear: Linear
    ridges: Ridges
    means: Tensor
    spreads: Tensor

    def slopes(self) -> Tensor:
        """``[C, C]``, up to 1: the factor that turns the difference of two scores into log-odds."""
        leads = self.means.diagonal()[:, None] - self.means
        return ((leads + leads.T) / self.spreads.square().clamp(min=_ROUNDING)).clamp(0, 1).float()


def discriminant(
    sums: ClassStatistics, sites: Tensor, ridges: Ridges, pure: bool, routing: bool = False
) -> Discriminant:
    """Linear discriminant analysis with equal priors, which discounts ``[S, F]`` directions.

    ``pure`` says that the scatter holds the examples' own differences and nothing else. For
    ``routing``, the scores are log-odds, and come mostly from ridge regression on one-hot classes:
    a slide that strays from its own task then falls less readily to a neighbour.
    """
    views = len(sums.scatter)
    means = sums.means.chunk(views, 1)
    parts = zip(means, sums.covariance(), sites.chunk(views, 1), ridges, strict=True)
    found = [_discriminant(sums.counts, *part, pure, routing) for part in parts]
    shares = torch.tensor(_SUMMARY_WEIGHTS[:views]) * torch.stack(
        [f.linear.weights.any() for f in found]
    )
    shares = shares.double() / shares.sum().clamp(min=1)

    def mean(tensors: list[Tensor]) -> Tensor:
        return torch.tensordot(shares, torch.stack(tensors), 1)

    weights = torch.cat([share * f.linear.weights for share, f in zip(shares, found, strict=True)])
    return Discriminant(
        Linear(weights.float(), mean([f.linear.bias for f in found]).float()),
        [f.ridges[0] for f in found],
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
    offsets, shares = means - centre, counts / total
    if offsets.square().mean() < _ROUNDING:  # one class, or a summary that bags of one tile lack
        zeros = counts.new_zeros(classes, classes)
        return Discriminant(Linear(torch.zeros_like(offsets.T), zeros[0]), [ridge], zeros, zeros)
    scale = float(covariance.diagonal().mean() + offsets.square().mean())
    if ridge is None:
        spectrum = _Spectrum(covariance, scale, total)
        between = spectrum.explained((means - shares @ means) * shares.sqrt()[:, None])
        misfit = -(total - classes) * (between + torch.eye(classes)).logdet()
        ridge = spectrum.likeliest_ridge(misfit, classes - 1) * (_ROUTING_RIDGE if routing else 1)
    ridged = _Ridged(covariance, scale, ridge)
    plain = ridged.solve(offsets, sites)
    products = offsets @ plain
    apart = products.diagonal()
    # A class's mean is noisy, so it lies farther from new examples than from its own. The bias
    # gives that distance back; without it, rare classes are rarely chosen.
    freedom = ridged.freedom()
    kept = 1 - min(freedom / total, _MOST_LEVERAGE) if pure else 1.0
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
    linear = Linear(weights, bias - centre @ weights)
    return Discriminant(linear, [ridge], (products - noise.diag()) @ mixing, spreads)


def ridge_regression(
    sums: ClassStatistics, cross: Tensor, sites: Tensor, ridges: Ridges
) -> tuple[Tensor, Ridges]:
    """``[F]`` weights for a response of variance 1 and ``[F]`` covariance with the units.

    The summaries count by the ratio of their signal to their noise. In a plain average, one that
    knows nothing would pull every answer towards the mean.
    """
    views = len(sums.scatter)
    weights, ratios = torch.zeros_like(cross).view(views, -1), cross.new_zeros(views)
    parts = zip(sums.covariance(), cross[None].chunk(views, 1), sites.chunk(views, 1), strict=True)
    chosen = list(ridges)
    for view, (covariance, own, offsets) in enumerate(parts):
        if (scale := float(covariance.diagonal().mean())) > _ROUNDING:
            if (ridge := ridges[view]) is None:
                spectrum = _Spectrum(covariance, scale, sums.total)
                left = (1 - spectrum.explained(own).flatten()).clamp(min=_LEAST_NOISE)
                chosen[view] = ridge = spectrum.likeliest_ridge((sums.total - 1) * left.log(), 1)
            ridged = _Ridged(covariance, scale, ridge)
            weights[view] = (found := ridged.solve(own, offsets))[:, 0]
            noise = (1 - own[0] @ weights[view]).clamp(min=_LEAST_NOISE)
            ratios[view] = (ridged.of_scores(found)[0, 0].clamp(min=0) / noise).sqrt()
    return (weights * (ratios / ratios.sum().clamp(min=1e-300))[:, None]).flatten(), chosen
