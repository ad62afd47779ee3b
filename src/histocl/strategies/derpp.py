"""Dark experience replay, DER++ (Buzzega et al., 2020)."""

from collections.abc import Sequence

from torch import Tensor

from histocl.data.examples import Example
from histocl.settings import Record, Weight
from histocl.strategies.base import Lesson
from histocl.strategies.memory import Replay, logit_drift


class DerPlusPlus(Replay):
    """Replays stored logits on one draw from memory, and stored labels on another."""

    class Options(Record):
        logit_weight: Weight = 0.5
        label_weight: Weight = 0.5

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        loss = super().loss(lesson, batch)
        if not self.memory.items:
            return loss
        past = self.memory.draw()
        output, labels = lesson.read(past)
        loss = loss + self.options.logit_weight * logit_drift(output.logits(labels)[0], past)
        return loss + self.options.label_weight * super().loss(lesson, self.memory.draw())
