"""Greedy sampler and dumb learner, GDumb (Prabhu et al., 2020)."""

from dataclasses import replace

from histocl.data.examples import Example, Update
from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.memory import Replay


class GDumb(Replay):
    """Fills a class-balanced memory, then trains a fresh network on the memory alone."""

    restarts = True

    def begin(self, lesson: Lesson) -> None:
        super().end(lesson)

    def material(self, update: Update) -> Update:
        # The update's validation examples show its own classes only, so they cannot stop it early.
        return replace(update, train=self.memory.items, val=[])

    def end(self, lesson: Lesson) -> None:
        """The memory was renewed before training."""

    def typical(self, update: Update) -> list[Example]:
        return list(self.memory.items)
