"""What a learner is given: labelled examples, grouped into an update."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from histocl.data.classes import Classes


@dataclass(frozen=True)
class Example:
    """A labelled input. ``label`` is a class number; ``load`` reads the input when it is needed."""

    id: str
    case: str
    label: int
    load: Callable[[], Tensor]


@dataclass(frozen=True)
class Update:
    """One round of learning. ``classes`` are all that the model knows once the round is over."""

    classes: Classes
    train: Sequence[Example]
    val: Sequence[Example]

    @property
    def labels(self) -> list[int]:
        """The class numbers that have training examples here."""
        return sorted({example.label for example in self.train})

    @property
    def tasks(self) -> list[int]:
        """The task numbers that have training examples here."""
        return sorted({self.classes.task_of[label] for label in self.labels})

    @property
    def title(self) -> str:
        """A name for progress messages."""
        return ", ".join(self.classes.tasks[task] for task in self.tasks)


def balancing_weights(labels: Sequence[int]) -> Tensor:
    """``[B]`` weights that sum to 1, with the same total for every class present."""
    numbers = torch.tensor(labels)
    weights = 1 / numbers.bincount()[numbers]
    return weights / weights.sum()
