"""The tasks and classes that a model knows, in the order in which it met them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from histocl.errors import HistoclError, listing


def spelling_key(name: str) -> str:
    """What is left of a name when letter case and spacing are ignored."""
    return "".join(name.casefold().split())


@dataclass(frozen=True)
class Classes:
    """(task, label) pairs. Classes and tasks are only appended, so their numbers never change."""

    pairs: tuple[tuple[str, str], ...] = ()

    def __len__(self) -> int:
        return len(self.pairs)

    @cached_property
    def tasks(self) -> list[str]:
        """Task names, by task number."""
        return list(dict.fromkeys(task for task, _ in self.pairs))

    @cached_property
    def task_of(self) -> list[int]:
        """Each class's task number."""
        return [self.tasks.index(task) for task, _ in self.pairs]

    def members(self, task: int) -> list[int]:
        """The class numbers of a task."""
        return [number for number, owner in enumerate(self.task_of) if owner == task]

    def mask(self, task: int) -> Tensor:
        """``[C]`` booleans, true for the task's classes."""
        return torch.tensor(self.task_of) == task

    def within(self, task: int) -> "Classes":
        """A task's classes alone, numbered from 0."""
        return Classes(tuple(self.pairs[number] for number in self.members(task)))

    def find_task(self, name: str) -> int | None:
        """A task's number, whatever the case and spacing of its name."""
        keys = [spelling_key(task) for task in self.tasks]
        return keys.index(spelling_key(name)) if spelling_key(name) in keys else None

    def spelling(self, task: str) -> str:
        """A task's name as it was first written; a new task's as it is given."""
        number = self.find_task(task)
        return task if number is None else self.tasks[number]

    def require_task(self, name: str) -> int:
        """As `find_task`, but an unknown task is an error."""
        number = self.find_task(name)
        if number is None:
            known = listing(self.tasks, most=20)
            raise HistoclError(f"The model has not learned a task '{name}'. It knows: {known}.")
        return number

    def find(self, task: str, label: str) -> int | None:
        """A class's number, whatever the case and spacing of its names."""
        return self._numbers.get((spelling_key(task), spelling_key(label)))

    def extended(self, task: str, labels: Iterable[str]) -> "Classes":
        """These classes, followed by the task's new labels in alphabetical order."""
        task = self.spelling(task)
        new = sorted(
            {label for label in labels if self.find(task, label) is None}, key=spelling_key
        )
        return Classes(self.pairs + tuple((task, label) for label in new))

    @cached_property
    def _numbers(self) -> dict[tuple[str, str], int]:
        return {(spelling_key(t), spelling_key(c)): i for i, (t, c) in enumerate(self.pairs)}
