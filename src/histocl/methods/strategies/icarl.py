"""Incremental classifier and representation learning, iCaRL (Rebuffi et al., 2017)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.data.examples import Example, Update
from histocl.methods.networks.base import Output
from histocl.methods.settings import GradientSettings
from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.memory import ReplayWithMeans


class ICaRL(ReplayWithMeans):
    """Trains sigmoids on the update and the exemplars; classifies by the nearest exemplar mean.

    A class that the update brings takes its labels as targets, even if it is an old one. Every
    other class takes the sigmoids that the network gave before.
    """

    def __init__(self, settings: GradientSettings) -> None:
        super().__init__(settings)
        self._taught: dict[str, Tensor] = {}

    def begin(self, lesson: Lesson) -> None:
        if self.memory.items:
            examples = self.material(lesson.update).train
            sigmoids = lesson.survey(examples, _logits).sigmoid()
            self._taught = dict(zip((e.id for e in examples), sigmoids, strict=True))

    def material(self, update: Update) -> Update:
        return replace(update, train=[*update.train, *self.memory.items])

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        output, labels = lesson.read(batch)
        targets = F.one_hot(labels.cpu(), len(lesson.update.classes)).float()
        if self._taught:
            teacher = torch.stack([self._taught[example.id] for example in batch])
            teacher = F.pad(teacher, (0, targets.shape[1] - teacher.shape[1]))
            targets = targets.where(lesson.update.present(), teacher)
        total = F.binary_cross_entropy_with_logits(
            _logits(output), targets.to(labels.device), reduction="sum"
        )
        return total / len(batch)

    def end(self, lesson: Lesson) -> None:
        super().end(lesson)
        self._taught = {}

    def typical(self, update: Update) -> list[Example]:
        return list(self.memory.items)


def _logits(output: Output) -> Tensor:
    """``[B, C]``. A linear head's do not depend on the labels."""
    return output.logits(torch.zeros(len(output.features()), dtype=torch.long))[0][:, 0]
