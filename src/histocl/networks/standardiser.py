"""Bringing tile features to zero mean and unit spread."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """Per-feature statistics, fitted once so that later updates see the same space."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, bags: Iterable[Tensor]) -> None:
        """Take the statistics of ``[N, D]`` bags, each bag counting the same."""
        moments = torch.zeros(2, len(self.mean), dtype=torch.float64)
        count = 0
        for bag in bags:
            variance, mean = (t.double() for t in torch.var_mean(bag, 0, correction=0))
            moments += torch.stack([mean, variance + mean**2])
            count += 1
        mean, square = moments / count
        variance = (square - mean**2).clamp(min=0)
        # A feature that is almost constant today may not be tomorrow: do not blow it up.
        spread = variance.clamp(min=0.1 * variance.mean().item()).sqrt()
        self.mean.copy_(mean)
        self.spread.copy_(spread.where(spread > 0, 1.0))

    def forward(self, tiles: Tensor) -> Tensor:
        """``[..., D]`` to the same."""
        return (tiles - self.mean) / self.spread
