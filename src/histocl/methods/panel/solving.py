"""Linear models in closed form, from running sums. Each summary has its own, and they average."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from histocl.methods.learner import Tensors, take
from histocl.methods.panel.sums import ClassStatistics

_RIDGES = torch.logspace(-2, 3, 31, dtype=torch.float64)
_SUMMARY_WEIGHTS = (1, 3, 2)  # of the mean, the peak and the spread in a discriminant
_EVIDENCE = 0.5  # slides of one patient or site are not independent, so their evidence counts less
_ROUTING_RIDGE = 3  # times the likeliest, which would suit only the sites that were seen
_ROUTING_DISCRIMINANT, _ROUTING_REGRESSION = 0.15, 1.8
_MOST_LEVERAGE = 0.9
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

    def solve(self, rows: Tensor, ridge: float, sites: Tensor) -> Tensor:
        """``[H, K]`` weights in the basis, with the ``[S, H]`` sites' outer products added."""
        inverse, sites = 1 / (self.values + ridge)[:, None], sites.double() @ self.basis
        weights, pull = inverse * (rows @ self.basis).T, inverse * sites.T
        inner = sites @ pull + torch.eye(len(sites))
        return weights - pull @ torch.linalg.solve(inner, sites @ weights)  # Woodbury's identity


def discriminant(
    sums: ClassStatistics, sites: Tensor, ridge: float | None, pure: bool, routing: bool = False
) -> Linear:
    """Linear discriminant analysis with equal priors, which discounts ``[S, F]`` directions.

    ``pure`` says that the scatter holds the examples' own differences and nothing else. For
    ``routing``, the scores are log-odds, and come mostly from ridge regression on one-hot classes:
    a slide that strays from its own task then falls less readily to a neighbour.
    """
    views = len(sums.scatter)
    parts = zip(sums.means.chunk(views, 1), sums.covariance(), sites.chunk(views, 1), strict=True)
    found = [_discriminant(sums.counts, *part, ridge, pure, routing) for part in parts]
    weights, biases = (torch.stack(each) for each in zip(*found, strict=True))
    shares = torch.tensor(_SUMMARY_WEIGHTS[:views]) * weights.flatten(1).any(1)
    shares = shares.double() / shares.sum().clamp(min=1)
    return Linear(
        (weights * shares[:, None, None]).flatten(0, 1).float(), (shares @ biases).float()
    )


def _discriminant(
    counts: Tensor,
    means: Tensor,
    covariance: Tensor,
    sites: Tensor,
    ridge: float | None,
    pure: bool,
    routing: bool,
) -> tuple[Tensor, Tensor]:
    """One summary's ``[H, C]`` weights and ``[C]`` bias."""
    total, centre, classes = float(counts.sum()), means.mean(0), len(means)
    offsets, shares = means - centre, counts / total
    if offsets.square().mean() < _ROUNDING:  # one class, or a summary that bags of one tile lack
        return torch.zeros_like(offsets.T), torch.zeros_like(counts)
    scale = float(covariance.diagonal().mean() + offsets.square().mean())
    spectrum = _Spectrum(covariance, scale, total)
    if ridge is None:
        between = spectrum.explained((means - shares @ means) * shares.sqrt()[:, None])
        misfit = -(total - classes) * (between + torch.eye(classes)).logdet()
        ridge = spectrum.likeliest_ridge(misfit, classes - 1) * (_ROUTING_RIDGE if routing else 1)
    turned = spectrum.solve(offsets, ridge, sites)
    plain = spectrum.basis @ turned
    products = offsets @ plain
    apart = products.diagonal()
    # A class's mean is noisy, so it lies farther from new examples than from its own. The bias
    # gives that distance back; without it, rare classes are rarely chosen.
    freedom = float((spectrum.values / (spectrum.values + ridge)).sum())
    kept = 1 - min(freedom / total, _MOST_LEVERAGE) if pure else 1.0
    noise = freedom / kept / counts
    weights, bias = plain, (noise - apart) / 2
    if pure:  # On new examples, scores lie less far apart and vary more. The ratio gives log-odds.
        signal = max(apart.mean() - noise.mean() * (1 - 1 / classes), _LEAST_SIGNAL * apart.mean())
        variance = (spectrum.values @ turned.square()).mean() / kept**2 + 4 * signal**2 / total
        weights, bias = (t * signal / variance / USUAL_FACTOR for t in (weights, bias))
    if routing:
        regression = plain @ (torch.eye(classes) + products / classes).inverse()
        weights = _ROUTING_DISCRIMINANT * weights + _ROUTING_REGRESSION * regression
        bias = _ROUTING_DISCRIMINANT * bias
    return weights, bias - centre @ weights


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
            spectrum = _Spectrum(covariance, scale, sums.total)
            left = (1 - spectrum.explained(own).flatten()).clamp(min=_LEAST_NOISE)
            chosen = ridge or spectrum.likeliest_ridge((sums.total - 1) * left.log(), 1)
            turned = spectrum.solve(own, chosen, offsets)[:, 0]
            weights[view] = spectrum.basis @ turned
            noise = (1 - own[0] @ weights[view]).clamp(min=_LEAST_NOISE)
            ratios[view] = (spectrum.values @ turned.square() / noise).sqrt()
    return (weights * (ratios / ratios.sum().clamp(min=1e-300))[:, None]).flatten()
