"""All that a `Model` knows of a method, and how a method's state is packed into tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from histocl.base.errors import HistoclError
from histocl.data.classes import Classes
from histocl.data.examples import Example, Revision, Update
from histocl.data.features.bags import Tiles
from histocl.data.features.coords import FindCoords

Tensors = Mapping[str, Tensor]
State = Mapping[str, Tensors]
"""Named parts, each stored as one file."""


@dataclass(frozen=True)
class Answer:
    """What a learner says of one input.

    ``probabilities`` is ``[C]``, in float64 so that confident answers do not tie. ``choice`` is a
    class number, or `NO_CLASS` where greedy decoding spelled no known class. ``strangeness`` is
    above 1 for an unfamiliar input, and ``tile_scores`` is ``[N]``; both are None for a method that
    has none. ``features`` ``[F]`` is what the classifier saw. ``value`` is the answer of the told
    or chosen task, if its target is no class. ``class_tile_scores`` ``[N, K]`` has a column for
    each class of that task, on a scale that means the same on every slide. ``finding_share`` is the
    share of the tiles that show a finding, in a task with a normal class.

    With no task told, ``doubt`` is a cautious probability that the input belongs to another group
    than the chosen one.

    A task's track record then says whether the answer is ``accepted``, and gives a number the
    ``margin`` to either side of it.
    """

    probabilities: Tensor
    choice: int
    strangeness: float | None = None
    tile_scores: Tensor | None = None
    features: Tensor | None = None
    value: float | None = None
    class_tile_scores: Tensor | None = None
    finding_share: float | None = None
    doubt: float = 0.0
    accepted: bool = False
    margin: float | None = None


@dataclass(frozen=True)
class HeldOut:
    """How a task answered B examples of an update while it had not seen their patients.

    ``scores`` is ``[B, C]``: the probabilities of the task's classes, or its one value. The
    ``examples`` number their classes within the task too. ``strangeness`` is ``[B]``.
    """

    examples: Sequence[Example]
    scores: Tensor
    strangeness: Tensor


Reader = Callable[[int | None], list[Answer]]
"""Answers some inputs among the classes of the told task number, or among all."""


class Learner(ABC):
    """Learns updates one at a time. It draws random numbers from its own seed alone.

    The attributes say what it can do, so that no other code needs to know its name.
    """

    tile_score: str | None = None
    """What its tile scores are, in a sentence for a heatmap's page; None if it gives none."""

    independent: bool = False
    """Whether all that it holds of a task depends on that task's data alone; see `adopt`."""

    pools_tasks: bool = False
    """Whether `adopt` can add a task to one that it knows already."""

    revises: bool = False
    """Whether it can change the classes and examples of a task; see `revise`."""

    learns_values: bool = False
    """Whether it learns targets other than a class."""

    keeps_order: bool = False
    """Whether it makes use of the order of grades."""

    finds_lesions: bool = False
    """Whether it makes use of a task's normal class."""

    cross_fits: bool = False
    """Whether it answers its own training examples; see `held_out`. If so, none are set aside."""

    flags_unfamiliar: bool = False
    """Whether its answers have a strangeness."""

    needs_earlier_data: bool = False
    """Whether each update must bring all earlier ones again."""

    reads_names: bool = False
    """Whether its weights depend on how tasks and labels are spelled."""

    def fetch(self) -> None:  # noqa: B027 (most learners need nothing)
        """Load the pretrained models that learning will need, so that a failure comes early."""

    @abstractmethod
    def learn(self, update: Update) -> State:
        """Learn from the update's examples alone. Returns at least the parts that have changed."""

    @abstractmethod
    def read(
        self, items: Sequence[Tiles], tiles: bool = False, coords: Sequence[FindCoords] = ()
    ) -> Reader:
        """Do the work that all tasks share. ``tiles`` asks for tile scores, if there are any.

        ``coords`` has an entry for each item, or none.
        """

    def adopt(self, other: Self, task: int, classes: Classes, places: Sequence[int]) -> None:
        """Take over the task number ``task`` of another learner with the same settings.

        Only for an ``independent`` learner; ``other`` was loaded to resume, and is not used again.
        ``classes`` are all that this one will know, and ``places`` the numbers that the task's
        classes have among them. Those are of its next task, or of one to pool with.
        """
        raise NotImplementedError

    def revise(self, task: int, revision: Revision, base: tuple[Self, int] | None = None) -> None:
        """Change what a task has learned. The learner is then fit only to be adopted from.

        What the revision discards is replaced from ``base``: a learner, and its number for an
        earlier state of the task. `held_out` has the answers for what is learned again.
        """
        raise NotImplementedError

    def held_out(self, task: int) -> HeldOut:
        """If it ``cross_fits``: its answers for the ``recorded`` examples of the last update."""
        raise NotImplementedError

    def reversals(self, task: int) -> list[tuple[int, int]]:
        """The pairs of a task's classes whose earlier examples its last update has turned round.

        A task of values has the pair (0, 0) if it now ranks them the wrong way.
        """
        return []

    def normal_classes(self, task: int) -> set[int]:
        """A task's classes, numbered from 0, that it has found to be the lack of a finding."""
        return set()

    def answers_from_samples(self, task: int) -> bool:
        """Whether small samples have been seen to stand for a task's training slides."""
        return False

    def value_spread(self, task: int) -> tuple[float, float]:
        """The mean and standard deviation of a task's values over all its training examples."""
        raise NotImplementedError

    @abstractmethod
    def state(self) -> State:
        """Everything learned so far."""

    @abstractmethod
    def load_state(self, history: Sequence[Classes], state: State, resume: bool) -> None:
        """Take back a `state`, given the classes known after each update.

        Unless ``resume`` is true, the parts that only further learning needs are not read.
        """

    def kept(self) -> Sequence[Example]:
        """The examples that the learner stores."""
        return []


@contextmanager
def checking(what: str) -> Iterator[None]:
    """Inside the block, stored tensors that are missing or of another kind are a user's error."""
    try:
        yield
    except (LookupError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise HistoclError(
            f"{what} do not fit its manifest ({cause}). Restore the model from a backup."
        ) from error


def nest(**groups: Tensors) -> dict[str, Tensor]:
    """Prefix each group's names with its own."""
    return {f"{group}.{name}": t for group, found in groups.items() for name, t in found.items()}


def group(state: Tensors, name: str) -> dict[str, Tensor]:
    """One group that `nest` was given; empty if there was none of that name."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}


def take(
    state: Tensors, name: str, dtype: torch.dtype, *shape: int | None, least: float | None = None
) -> Tensor:
    """A stored tensor, which must be finite and of this type and shape; None is any length."""
    found = state[name]
    fits = found.ndim == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, found.shape, strict=True)
    )
    if found.dtype != dtype or not fits:
        raise ValueError(f"{name} is {found.dtype} {list(found.shape)}, not {dtype} {list(shape)}")
    if not found.isfinite().all() or (least is not None and (found < least).any()):
        raise ValueError(f"{name} holds a number that is not finite or is too low")
    return found


def fill(module: nn.Module, state: Tensors, dtype: torch.dtype) -> None:
    """Give a module its stored weights, each checked by `take`."""
    own = module.state_dict()
    module.load_state_dict({name: take(state, name, dtype, *own[name].shape) for name in own})
