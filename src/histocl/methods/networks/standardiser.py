"""Bringing tile features to zero mean and unit spread."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """Per-feature statistics, fitted once so that later updates see the same space.

    ``between`` is the spread of the bags' mean tiles, in standard units.
    """

    mean: Tensor
    spread: Tensor
    between: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("between", torch.ones(()))

    def fit(self, bags: Iterable[Tensor]) -> None:
        """Take the statistics of ``[N, D]`` bags, each bag counting the same."""
        moments = torch.zeros(3, len(self.mean), dtype=torch.float64)
        count = 0
        for bag in bags:
            variance, mean = (t.double() for t in torch.var_mean(bag, 0, correction=0))
            moments += torch.stack([mean, mean**2, variance])
            count += 1
        mean, square, within = moments / count
        between = (square - mean**2).clamp(min=0)
        variance = within + between
        # A feature that is almost constant today may not be tomorrow: do not blow it up.
        spread = variance.clamp(min=0.1 * variance.mean().item()).sqrt()
        self.mean.copy_(mean)
        self.spread.copy_(spread.where(spread > 0, 1.0))
        self.between.copy_((between / self.spread.cpu() ** 2).mean().sqrt())

    def forward(self, tiles: Tensor) -> Tensor:
        """``[..., D]`` to the same."""
        return (tiles - self.mean).div_(self.spread)

    def slide_shifts(self, bags: int, strength: float) -> Tensor:
        """``[bags, 1, D]`` random offsets, ``strength`` times as large as those between slides.

        Where slides barely differ, a larger offset would drown a small lesion.
        """
        return (
            strength * self.between * torch.randn(bags, 1, len(self.mean), device=self.mean.device)
        )
