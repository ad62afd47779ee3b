"""The nearest-mean classifier, which can stand in for a network's own head."""

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.networks.base import masked_log_softmax

_SHARPNESS = 10.0  # turns cosines into probabilities; it changes no choice


class ClassMeans:
    """``vectors`` ``[C, F]``, on the CPU: one of length 1 for each class, or 0 until it is set."""

    def __init__(self) -> None:
        self.vectors = torch.zeros(0, 0)

    def grow(self, classes: int, width: int) -> None:
        """Make room for this many classes."""
        rows, columns = self.vectors.shape
        self.vectors = F.pad(self.vectors, (0, width - columns, 0, classes - rows))

    def move(self, features: Tensor, labels: Tensor, momentum: float = 0.0) -> None:
        """Move each class of the ``[B]`` labels towards the mean of its ``[B, F]`` features."""
        for label in labels.unique():
            mean = F.normalize(features[labels == label].mean(0), dim=0)
            self.vectors[label] = F.normalize(mean.lerp(self.vectors[label], momentum), dim=0)

    def scores(self, features: Tensor, allowed: Tensor | None) -> Tensor:
        """``[B, F]`` to ``[B, C]`` log-probabilities; the nearest mean has the highest."""
        cosines = F.normalize(features.float().cpu()) @ self.vectors.T
        return masked_log_softmax(_SHARPNESS * cosines, allowed)
