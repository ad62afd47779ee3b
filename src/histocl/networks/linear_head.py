"""The baselines' head: one logit per class."""

from torch import Tensor, nn

from histocl.data.classes import Classes
from histocl.networks.base import GrowingLinear, Output, masked_log_softmax


class LinearHead(nn.Module):
    """A growing linear layer on the mean of the encoded tiles."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output = GrowingLinear(width)

    def grow(self, classes: Classes) -> None:
        """Append a row for each new class."""
        self.output.grow(len(classes))

    def forward(self, tiles: Tensor, mask: Tensor) -> Output:
        """Encoded tiles ``[B, N, W]`` and their mask ``[B, N]``."""
        pooled = (tiles.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return LinearOutput(pooled, self.output(pooled).float())


class LinearOutput(Output):
    """Features ``[B, F]`` and their logits ``[B, C]``."""

    def __init__(self, features: Tensor, logits: Tensor) -> None:
        self._features, self._logits = features, logits

    def features(self) -> Tensor:
        return self._features

    def scores(self, allowed: Tensor | None = None) -> Tensor:
        return masked_log_softmax(self._logits, allowed)

    def losses(self, labels: Tensor, allowed: Tensor | None = None) -> Tensor:
        return -self.scores(allowed).gather(1, labels[:, None])[:, 0]

    def logits(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        return self._logits[:, None], labels.new_ones(len(labels))
