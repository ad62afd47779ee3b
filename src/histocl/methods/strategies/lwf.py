"""Learning without forgetting, LwF (Li and Hoiem, 2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.base.records import Record
from histocl.data.examples import Example
from histocl.methods.settings import GradientSettings, Positive, Weight
from histocl.methods.strategies.base import Lesson, Strategy


class LearningWithoutForgetting(Strategy):
    """Keeps the old classes' scores on the new examples close to what they were before."""

    class Options(Record):
        weight: Weight = 1.0
        temperature: Positive = 2.0

    def __init__(self, settings: GradientSettings) -> None:
        super().__init__(settings)
        self._taught: dict[str, Tensor] = {}

    def begin(self, lesson: Lesson) -> None:
        if not lesson.first:
            examples = lesson.update.train
            scores = lesson.survey(examples, lambda output: output.scores())
            self._taught = dict(zip((e.id for e in examples), scores, strict=True))

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        output, labels = lesson.read(batch)
        loss = output.loss(labels)
        if not self._taught:
            return loss
        teacher = torch.stack([self._taught[example.id] for example in batch]).to(labels.device)
        student = output.scores()[:, : teacher.shape[1]]
        tasks = torch.tensor(lesson.update.classes.task_of[: teacher.shape[1]])
        heads = tasks * (self.settings.network.head == "per-task")
        for head in heads.unique():
            drift = self._divergence(student[:, heads == head], teacher[:, heads == head])
            loss = loss + self.options.weight * drift
        return loss

    def end(self, lesson: Lesson) -> None:
        self._taught = {}

    def _divergence(self, student: Tensor, teacher: Tensor) -> Tensor:
        """Of softened ``[B, K]`` scores, scaled so that its gradient does not fade with heat."""
        heat = self.options.temperature
        softened = [(scores / heat).log_softmax(1) for scores in (student, teacher)]
        return heat**2 * F.kl_div(softened[0], softened[1], reduction="batchmean", log_target=True)
