"""iCaRL's order of exemplars: each keeps the mean of those chosen closest to the class's mean."""

import torch
from torch import Tensor


def herd(features: Tensor, count: int) -> list[int]:
    """The first ``count`` row numbers of ``[B, F]`` features, in that order."""
    mean, total = features.mean(0), torch.zeros(features.shape[1])
    chosen: list[int] = []
    for size in range(1, min(count, len(features)) + 1):
        distances = ((total + features) / size - mean).norm(dim=1)
        distances[chosen] = torch.inf
        chosen.append(int(distances.argmin()))
        total += features[chosen[-1]]
    return chosen
