"""COSFormer's past-to-present learning (Eq. 14)."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from histocl.base.records import Record
from histocl.data.examples import Example
from histocl.methods.settings import Weight
from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.memory import Replay, logit_drift, with_logits


class PastToPresent(Replay):
    """The present's loss, plus the loss and the logit drift of one draw from memory.

    Eq. 14 measures the drift from the ``previous`` update's network. The other teacher is the
    network that ``stored`` the slide, as in DER++.
    """

    keeps_logits = True

    class Options(Record):
        logit_weight: Weight = 1.0
        label_weight: Weight = 1.0
        teacher: Literal["previous", "stored"] = "previous"

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        if not self.memory.items:
            return super().loss(lesson, batch)
        past = self.memory.draw()
        output, labels = lesson.read([*batch, *past])
        present, replayed = output.losses(labels).split([len(batch), len(past)])
        drift = logit_drift(output.logits(labels)[0][len(batch) :], past)
        loss = present.mean() + self.options.label_weight * replayed.mean()
        return loss + self.options.logit_weight * drift

    def end(self, lesson: Lesson) -> None:
        if self.options.teacher == "previous":
            self.memory.items = [with_logits(lesson, item) for item in self.memory.items]
        super().end(lesson)
