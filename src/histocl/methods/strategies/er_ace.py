"""Experience replay with asymmetric cross-entropy, ER-ACE (Caccia et al., 2022)."""

import torch
from torch import Tensor

from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.er import ExperienceReplay


class AsymmetricReplay(ExperienceReplay):
    """New examples compete among the update's classes only, so they do not push old ones down.

    The paper masks to the batch's classes, which leaves no gradient at one slide a step. New and
    old classes meet only in the memory, so it is renewed before training.
    """

    def begin(self, lesson: Lesson) -> None:
        if not lesson.first:
            super().end(lesson)

    def end(self, lesson: Lesson) -> None:
        if lesson.first:
            super().end(lesson)

    def _allowed(self, lesson: Lesson, new: int, old: int) -> Tensor:
        allowed = torch.ones(new + old, len(lesson.update.classes), dtype=torch.bool)
        if len(lesson.update.labels) > 1:  # a class that comes alone needs the old ones as rivals
            allowed[:new] = lesson.update.present()
        return allowed
