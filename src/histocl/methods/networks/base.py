"""What strategies and the gradient loop may ask of a network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from histocl.data.classes import Classes
from histocl.data.examples import Update

_SHARPNESS = 10.0  # turns cosines into probabilities; it changes no choice


class Output(ABC):
    """A network's reading of B inputs, over its C classes.

    A head spells a class as S words out of a vocabulary of V; a linear head is the case S = 1,
    V = C. ``allowed`` is a ``[C]`` or ``[B, C]`` boolean mask of the classes in play.
    """

    shares: Tensor | None = None
    """``[B, N]``: each tile's share of its bag, where the body pools by attention."""

    @abstractmethod
    def features(self) -> Tensor:
        """``[B, F]``: what the head's last layer takes in."""

    @abstractmethod
    def scores(self, allowed: Tensor | None = None) -> Tensor:
        """``[B, C]`` log-probabilities."""

    @abstractmethod
    def losses(self, labels: Tensor, allowed: Tensor | None = None) -> Tensor:
        """``[B]`` cross-entropies for the ``[B]`` class numbers, summed over each one's words."""

    @abstractmethod
    def logits(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Unmasked teacher-forced logits ``[B, S, V]``, and ``[B]`` counts of real steps."""

    def loss(self, labels: Tensor, allowed: Tensor | None = None) -> Tensor:
        """The mean of `losses`."""
        return self.losses(labels, allowed).mean()

    def choices(self, scores: Tensor, allowed: Tensor | None = None) -> Tensor:
        """``[B]`` answers given the ``[B, C]`` scores: class numbers, or `NO_CLASS`."""
        return scores.argmax(-1)

    def attention(self, labels: Tensor) -> Tensor | None:
        """``[B, N]``: each tile's share of the attention behind the labels, if there is any."""
        return self.shares


class Network(nn.Module, ABC):
    """A classifier that grows by appending blocks, and never resizes a parameter."""

    width: int
    """F, the number of an output's features."""

    def fetch(self) -> None:
        """Load the pretrained models that `prepare` will need, so that a failure comes early."""

    @abstractmethod
    def grow(self, classes: Classes) -> None:
        """Append blocks for the tasks and classes that are new. Needs no data and no download."""

    @abstractmethod
    def prepare(self, update: Update, first: bool) -> None:
        """Get ready to train after growing: fill the new blocks, freeze what must not move."""

    def sample(self, item: Tensor) -> Tensor:
        """A random part of an input that is too large to train on; otherwise the input itself."""
        return item

    @abstractmethod
    def forward(self, inputs: Sequence[Tensor], tasks: Tensor | None = None) -> Output:
        """Read B inputs. ``tasks`` holds their ``[B]`` task numbers where those are told."""


class GrowingLinear(nn.Module):
    """A linear layer whose outputs are appended block by block."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.outputs = 0
        self.blocks = nn.ModuleList()

    def grow(self, outputs: int) -> None:
        """Reach ``outputs`` outputs in all."""
        if outputs > self.outputs:
            self.blocks.append(nn.Linear(self.inputs, outputs - self.outputs))
            self.outputs = outputs

    def forward(self, x: Tensor) -> Tensor:
        """``[..., inputs]`` to ``[..., outputs]``."""
        return torch.cat([block(x) for block in self.blocks], dim=-1)


def masked_log_softmax(logits: Tensor, allowed: Tensor | None) -> Tensor:
    """Float32 log-probabilities over the last axis, with minus infinity where not allowed."""
    logits = logits.float()
    if allowed is not None:
        logits = logits.masked_fill(~allowed.to(logits.device), -torch.inf)
    return logits.log_softmax(-1)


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
