"""The baselines' head: one logit per class."""

import torch
from torch import Tensor, nn

from histocl.data.classes import Classes
from histocl.networks.base import GrowingLinear, Output, masked_log_softmax


class LinearHead(nn.Module):
    """A growing linear layer. With ``per_task``, only the classes of one task compete in a loss."""

    def __init__(self, width: int, per_task: bool = False) -> None:
        super().__init__()
        self.output = GrowingLinear(width)
        self._per_task = per_task
        self._heads = torch.zeros(0)

    def grow(self, classes: Classes) -> None:
        """Append a row for each new class."""
        self.output.grow(len(classes))
        self._heads = torch.tensor(classes.task_of) * self._per_task

    def forward(self, tiles: Tensor, mask: Tensor) -> Output:
        """Classify the mean of the encoded tiles ``[B, N, W]``, real where ``mask`` is true."""
        return self.classify((tiles.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    def classify(self, features: Tensor) -> Output:
        """``[B, W]`` features."""
        logits = self.output(features).float()
        return LinearOutput(features, logits, self._heads.to(logits.device))


class LinearOutput(Output):
    """Features ``[B, F]``, their logits ``[B, C]``, and the ``[C]`` head number of each class."""

    def __init__(self, features: Tensor, logits: Tensor, heads: Tensor) -> None:
        self._features, self._logits, self._heads = features, logits, heads

    def features(self) -> Tensor:
        return self._features

    def scores(self, allowed: Tensor | None = None) -> Tensor:
        return masked_log_softmax(self._logits, allowed)

    def losses(self, labels: Tensor, allowed: Tensor | None = None) -> Tensor:
        rivals = self._heads == self._heads[labels, None]
        if allowed is not None:
            rivals = rivals & allowed.to(rivals.device)
        return -self.scores(rivals).gather(1, labels[:, None])[:, 0]

    def logits(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        return self._logits[:, None], labels.new_ones(len(labels))
