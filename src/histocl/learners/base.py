"""All that the store and the API know of a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from histocl.data.classes import Classes
from histocl.data.examples import Example, Update
from histocl.data.long_bags import LongBag

State = Mapping[str, Mapping[str, Tensor]]
"""Named parts, each a set of named tensors and each stored as one file."""


def needed_to_predict(part: str) -> bool:
    """Whether `Learner.load_state` reads this part even when it is not to resume."""
    return part.partition("-")[0] not in ("strategy", "sums")


@dataclass(frozen=True)
class Answer:
    """What a learner says of one input.

    ``probabilities`` is ``[C]``, in float64 so that confident answers do not tie. ``choice`` is a
    class number, or None where greedy decoding spelled no known class. ``strangeness`` is above 1
    for an unfamiliar input, and ``tile_scores`` is ``[N]``; both are None for a method that has
    none. ``features`` ``[F]`` is what the classifier saw.
    """

    probabilities: Tensor
    choice: int | None
    strangeness: float | None = None
    tile_scores: Tensor | None = None
    features: Tensor | None = None


class Learner(ABC):
    """Learns updates one at a time. It draws random numbers from its own seed alone."""

    def fetch(self) -> None:  # noqa: B027 (most learners need nothing)
        """Load the pretrained models that learning will need, so that a failure comes early."""

    @abstractmethod
    def learn(self, update: Update) -> None:
        """Learn from the update's examples alone."""

    @abstractmethod
    def predict_many(self, items: Sequence[Tensor], task: int | None = None) -> list[Answer]:
        """Choose among the classes of the told task number, or among all."""

    def predict(self, item: Tensor, task: int | None = None) -> Answer:
        """`predict_many` for one input, with tile scores if the method has any."""
        return self.predict_many([item], task)[0]

    def predict_both(self, items: Sequence[Tensor], task: int) -> tuple[list[Answer], list[Answer]]:
        """`predict_many` with the task not told, and told. The two may share their work."""
        return self.predict_many(items), self.predict_many(items, task)

    def predict_long(self, bag: LongBag, task: int | None = None) -> Answer:
        """`predict` for a bag that is still in its file."""
        return self.predict(bag.whole(), task)

    @abstractmethod
    def state(self) -> State:
        """Everything learned so far."""

    def changed_state(self, update: Update) -> State:
        """At least those parts of `state` that the update, just learned, has changed."""
        return self.state()

    @abstractmethod
    def load_state(self, history: Sequence[Classes], state: State, resume: bool) -> None:
        """Take back a `state`, given the classes known after each update.

        Unless ``resume`` is true, the parts that only further learning needs are not read.
        """

    def kept(self) -> Sequence[Example]:
        """The examples that the learner stores."""
        return []
