"""Experience replay (Chaudhry et al., 2019)."""

from collections.abc import Sequence

from torch import Tensor

from histocl.base.records import Record
from histocl.data.examples import Example
from histocl.methods.settings import Weight
from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.memory import Replay


class ExperienceReplay(Replay):
    """The loss of the batch, plus that of one draw from memory."""

    class Options(Record):
        replay_weight: Weight = 1.0

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        if not self.memory.items:
            return super().loss(lesson, batch)
        past = self.memory.draw()
        output, labels = lesson.read([*batch, *past])
        losses = output.losses(labels, self._allowed(lesson, len(batch), len(past)))
        new, old = losses.split([len(batch), len(past)])
        return new.mean() + self.options.replay_weight * old.mean()

    def _allowed(self, lesson: Lesson, new: int, old: int) -> Tensor | None:
        """``[new + old, C]``: the classes that compete in each example's loss. None is all."""
        return None
