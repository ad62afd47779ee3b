"""The tasks and classes that a model knows, in the order in which it met them."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from histocl.base.errors import HistoclError, listing

if TYPE_CHECKING:
    from torch import Tensor

_FAR_LARGER = 1.8
_NORMAL = re.compile(
    r"\b(normal|benign|healthy|uninvolved)\b(?! like)"
    r"|\b(no|non|not|without|negative for) ?"
    r"(tumou?r|cancer|carcinoma|malign|neoplas|metasta|lesion)"
    r"|\b(tumou?r|cancer) (free|negative)\b"
)
_NEGATIVE = re.compile(r"\b(neg|negative|absent|p?n0)\b|^(0|-|no|none|false)$")
_WHOLE = re.compile(r"([+-]?\d+)\.0+")

NO_CLASS = -1
CLASS = "class"
"""The usual target."""

VALUE = "value"
"""The one label of a task that answers with a value, by which the router knows its slides."""


def says_normal(label: str) -> bool:
    """Whether a label is a usual word for the lack of a finding, such as ``no tumor``."""
    return bool(_NORMAL.search(re.sub(r"[\W_]+", " ", label.casefold())))


def may_say_normal(label: str) -> bool:
    """Whether a label can mean the lack of a finding, as ``negative`` does for a lymph node."""
    return bool(_NEGATIVE.search(re.sub(r"[\s_]+", " ", label.casefold())))


def spelling_key(name: str) -> str:
    """What is left of a name when letter case and spacing are ignored, and 1.0 is 1."""
    key = "".join(name.casefold().split())
    return whole[1] if (whole := _WHOLE.fullmatch(key)) else key


@dataclass(frozen=True)
class Classes:
    """(task, label) pairs. Classes and tasks are only appended, so their numbers never change.

    ``targets`` holds (task, target) where the target is not a class, and ``groups`` (task, group)
    where the group does not have the task's own name. ``sizes`` holds (task, its rows so far).
    ``orders`` holds (task, its grades from the lowest), and ``normals`` (task, the label that was
    named as the lack of a finding), for the tasks that have them.
    """

    pairs: tuple[tuple[str, str], ...] = ()
    targets: tuple[tuple[str, str], ...] = ()
    groups: tuple[tuple[str, str], ...] = ()
    orders: tuple[tuple[str, tuple[str, ...]], ...] = ()
    normals: tuple[tuple[str, str], ...] = ()
    sizes: tuple[tuple[str, int], ...] = field(default=(), compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.pairs)

    @cached_property
    def tasks(self) -> list[str]:
        """Task names, by task number."""
        return list(dict.fromkeys(task for task, _ in self.pairs))

    @cached_property
    def task_of(self) -> list[int]:
        """Each class's task number."""
        numbers = {task: number for number, task in enumerate(self.tasks)}
        return [numbers[task] for task, _ in self.pairs]

    @cached_property
    def target_of(self) -> list[str]:
        """The name of each task's target."""
        return [dict(self.targets).get(task, CLASS) for task in self.tasks]

    @cached_property
    def group_of(self) -> list[str]:
        """The name of each task's group."""
        return [dict(self.groups).get(task, task) for task in self.tasks]

    @cached_property
    def routed(self) -> list[int]:
        """The task of each group whose slides stand for the group's in the router.

        It is the first, so that a further question changes no answer, unless another is far larger.
        """
        sizes, found = [dict(self.sizes).get(task, 0) for task in self.tasks], []
        for first in map(self.group_of.index, set(self.group_of)):
            group = self.grouped_with(first)
            most = max(sizes[task] for task in group)
            found.append(next(task for task in group if _FAR_LARGER * sizes[task] >= most))
        return sorted(found)

    def grouped_with(self, task: int) -> list[int]:
        """The tasks of a task's group, itself among them."""
        return [n for n, group in enumerate(self.group_of) if group == self.group_of[task]]

    def members(self, task: int) -> list[int]:
        """The class numbers of a task."""
        return [number for number, owner in enumerate(self.task_of) if owner == task]

    def labels(self, task: str) -> list[str]:
        """A task's labels, in order; none if the task is unknown."""
        return [label for owner, label in self.pairs if owner == task]

    @cached_property
    def answerable(self) -> dict[int, tuple[str, str]]:
        """The classes that users see, by number: all but those of tasks that answer with values."""
        valued = dict(self.targets)
        return {number: pair for number, pair in enumerate(self.pairs) if pair[0] not in valued}

    def name(self, number: int) -> str:
        """``task/label``, as in the columns of predictions; a task of values has its name alone."""
        if number == NO_CLASS:
            return "no class"
        return "/".join(self.answerable.get(number, self.pairs[number][:1]))

    def mask(self, task: int) -> "Tensor":
        """``[C]`` booleans, true for the task's classes."""
        import torch  # here, so that `info` need not wait for it

        return torch.tensor(self.task_of) == task

    def within(self, task: int) -> "Classes":
        """A task's classes alone, numbered from 0."""
        own = {
            name: tuple(pair for pair in getattr(self, name) if pair[0] == self.tasks[task])
            for name in ("pairs", "targets", "orders", "normals")
        }
        return Classes(**own)

    def ranks(self, task: int) -> list[float]:
        """Each class's place in a task's order, and NaN for other tasks'; none without an order."""
        name = self.tasks[task]
        order = [spelling_key(grade) for grade in dict(self.orders).get(name, ())]
        return [
            order.index(spelling_key(label)) if owner == name else math.nan
            for owner, label in (self.pairs if order else ())
        ]

    def normal_of(self, task: int) -> int | None:
        """The number of the class that was named as a task's normal one, once it is known."""
        label = dict(self.normals).get(self.tasks[task])
        return self.find(self.tasks[task], label) if label else None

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
        return replace(self, pairs=self.pairs + tuple((task, label) for label in new))

    def declared(
        self, task: str, target: str = CLASS, group: str | None = None, rows: int = 0
    ) -> "Classes":
        """These classes, with a task's target and group, once it has had so many more ``rows``."""
        sizes = {**dict(self.sizes), task: dict(self.sizes).get(task, 0) + rows}
        targets = {**dict(self.targets), task: target}
        groups = {**dict(self.groups), task: group or task}
        return replace(
            self,
            sizes=tuple(sizes.items()),
            targets=tuple((name, each) for name, each in targets.items() if each != CLASS),
            groups=tuple((name, each) for name, each in groups.items() if each != name),
        )

    def ordered(self, task: str, order: tuple[str, ...], normal: str | None) -> "Classes":
        """These classes, with a task's order and its normal class, of which it may have neither."""
        orders, normals = {**dict(self.orders), task: order}, {**dict(self.normals), task: normal}
        return replace(
            self,
            orders=tuple((name, each) for name, each in orders.items() if each),
            normals=tuple((name, each) for name, each in normals.items() if each),
        )

    @cached_property
    def _numbers(self) -> dict[tuple[str, str], int]:
        # A stored model may have both 1 and 1.0, of which the first takes new cases.
        numbered = reversed(list(enumerate(self.pairs)))
        return {(spelling_key(t), spelling_key(c)): i for i, (t, c) in numbered}
