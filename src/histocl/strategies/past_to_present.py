"""COSFormer's past-to-present learning (Eq. 14)."""

from collections.abc import Sequence

from torch import Tensor

from histocl.data.examples import Example
from histocl.settings import Record, Weight
from histocl.strategies.base import Lesson
from histocl.strategies.memory import Replay, logit_drift


class PastToPresent(Replay):
    """The present's loss, plus the loss and the logit drift of one draw from memory."""

    class Options(Record):
        logit_weight: Weight = 3.0
        label_weight: Weight = 4.0

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        loss = super().loss(lesson, batch)
        if not self.memory.items:
            return loss
        past = self.memory.draw()
        output, labels = lesson.read(past)
        loss = loss + self.options.label_weight * output.loss(labels)
        return loss + self.options.logit_weight * logit_drift(output.logits(labels)[0], past)
