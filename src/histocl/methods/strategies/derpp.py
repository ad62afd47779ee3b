"""Dark experience replay, DER++ (Buzzega et al., 2020)."""

from collections.abc import Sequence

from torch import Tensor

from histocl.base.records import Record
from histocl.data.examples import Example
from histocl.methods.settings import Weight
from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.memory import Replay, logit_drift


class DerPlusPlus(Replay):
    """Replays stored logits on one draw from memory, and stored labels on another."""

    keeps_logits = True

    class Options(Record):
        logit_weight: Weight = 0.5
        label_weight: Weight = 0.5

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        if not self.memory.items:
            return super().loss(lesson, batch)
        parts = batch, self.memory.draw(), self.memory.draw()
        output, labels = lesson.read([example for part in parts for example in part])
        sizes = [len(part) for part in parts]
        present, _, replayed = output.losses(labels).split(sizes)
        drift = logit_drift(output.logits(labels)[0].split(sizes)[1], parts[1])
        weights = self.options
        return (
            present.mean() + weights.logit_weight * drift + weights.label_weight * replayed.mean()
        )
