"""Continual prototype evolution, CoPE (De Lange and Tuytelaars, 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.base.records import Record
from histocl.base.runtime import seeded
from histocl.data.examples import Example, Update
from histocl.methods.settings import Count, GradientSettings, Positive, Share
from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.memory import ReplayWithMeans

_SPARE = 8


class Cope(ReplayWithMeans):
    """Draws features to their class's prototype, which follows them with momentum.

    The prototypes are the nearest-mean classifier's means. The memory is renewed after every
    ``part`` examples, as in a stream.
    """

    class Options(Record):
        temperature: Positive = 0.1
        momentum: Share = 0.9
        part: Count = 128

    def __init__(self, settings: GradientSettings) -> None:
        super().__init__(settings)
        self._met: set[str] = set()
        self._waiting: list[Example] = []
        self._starts = torch.zeros(0, 0)

    def begin(self, lesson: Lesson) -> None:
        # The next classes' starts are rivals already, which keeps room for them among the features.
        starts = []
        for number in range(len(lesson.update.classes) + _SPARE):
            with seeded("prototype", number):
                starts.append(torch.randn(lesson.network.width))
        self._starts = F.normalize(torch.stack(starts))

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        output, labels = lesson.read([*batch, *self.memory.draw()])
        with torch.autocast(labels.device.type, enabled=False):
            features, means = F.normalize(output.features().float()), lesson.means
            known = len(means.vectors)
            unset = ~means.vectors.any(1)
            means.vectors[unset] = self._starts[:known][unset]
            prototypes = torch.cat([means.vectors, self._starts[known:]]).to(labels.device)
            means.move(features.detach().cpu(), labels.cpu(), self.options.momentum)
            return proxy_loss(features, labels, prototypes, self.options.temperature)

    def after_step(self, lesson: Lesson, batch: Sequence[Example]) -> None:
        for example in batch:  # each gets one chance at a place, however many epochs there are
            if example.id not in self._met:
                self._met.add(example.id)
                self._waiting.append(example)
        if len(self._waiting) >= self.options.part:
            self._admit(lesson)

    def end(self, lesson: Lesson) -> None:
        self._admit(lesson)
        self._met = set()

    def typical(self, update: Update) -> list[Example]:
        return []

    def _admit(self, lesson: Lesson) -> None:
        self.memory.renew(lesson, self._waiting)
        self._waiting = []


def proxy_loss(features: Tensor, labels: Tensor, prototypes: Tensor, temperature: float) -> Tensor:
    """The pseudo-prototypical proxy loss of ``[B, F]`` unit features and ``[C, F]`` prototypes.

    An example is drawn to its prototype and its classmates, and pushed from every other example
    and that example's prototype. Examples stand in for prototypes without a gradient.
    """
    to_prototypes = features @ prototypes.T / temperature
    to_examples = features @ features.detach().T / temperature
    is_own = F.one_hot(labels, len(prototypes)).bool()
    # Row j, column i: the odds that example j has example i's class, against all other classes.
    others = to_prototypes[:, None].masked_fill(is_own, -torch.inf).logsumexp(2)
    by_prototype, by_example = to_prototypes[:, labels] - others, to_examples - others
    same = labels[:, None] == labels
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    near = F.logsigmoid(by_prototype.where(itself, by_example)).masked_fill(~same, -torch.inf)
    attraction = near.logsumexp(1) - same.sum(1).log()
    far = F.logsigmoid(-torch.stack([by_prototype, by_example]))
    repulsion = (far.logsumexp(0) - torch.tensor(2.0).log()).masked_fill(same, 0)
    return -(attraction.sum() + repulsion.sum()) / len(labels)
