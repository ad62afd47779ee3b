"""The replay memory: which examples stay, and how they are stored and drawn."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from histocl.data.examples import Example, balancing_weights, in_turns
from histocl.methods.settings import Changes, GradientSettings
from histocl.methods.strategies.base import Lesson, Strategy
from histocl.methods.strategies.selectors import herd, representatives


@dataclass(frozen=True)
class Kept(Example):
    """An example that no longer depends on its file.

    ``logits`` ``[S, V]`` are an earlier network's: real steps, and the words that existed then; or
    empty. Of two rivals for a place, the one with the higher ``priority`` stays.
    """

    logits: Tensor
    priority: float


class Memory:
    """At most ``memory.size`` examples."""

    def __init__(
        self, settings: GradientSettings, keep: Callable[[Lesson, Example, float], Kept]
    ) -> None:
        self.settings, self._keep = settings.memory, keep
        self.balanced = settings.training.balanced
        self.items: list[Kept] = []

    def draw(self) -> list[Kept]:
        """A random batch without repeats; empty while the memory is."""
        if not self.items:
            return []
        labels = [item.label for item in self.items]
        weights = balancing_weights(labels) if self.balanced else torch.ones(len(labels))
        return [self.items[i] for i in weights.multinomial(min(self.settings.batch, len(labels)))]

    def renew(self, lesson: Lesson, new: Sequence[Example]) -> None:
        """Let new examples compete with the stored ones."""
        stored = list(self.items)
        if self.settings.selector == "herding":
            labels = {example.label for example in new}
            again = [item for item in stored if item.label in labels]
            stored = [item for item in stored if item.label not in labels]
            rivals = self._herded(lesson, [*again, *new])
        elif self.settings.selector == "herding-apart":  # ranks interleave, so updates share alike
            rivals = self._herded(lesson, new)
        else:
            if self.settings.selector == "clustered":
                new = representatives(replace(lesson.update, train=new), self.settings)
            # Keeping the highest of uniform draws is reservoir sampling, with no count to remember.
            rivals = list(zip(torch.rand(len(new)).tolist(), new, strict=True))
        rivals = [*((item.priority, item) for item in stored), *rivals]
        rivals.sort(key=lambda rival: -rival[0])
        if self.settings.selector != "reservoir":  # so no class empties while another has two
            rivals = [rivals[row] for row in in_turns(example.label for _, example in rivals)]
        self.items = [
            replace(example, priority=priority)
            if isinstance(example, Kept)
            else self._keep(lesson, example, priority)
            for priority, example in rivals[: self.settings.size]
        ]

    def _herded(self, lesson: Lesson, examples: Sequence[Example]) -> list[tuple[float, Example]]:
        rivals = []
        for label in sorted({example.label for example in examples}):
            own = [example for example in examples if example.label == label]
            order = herd(lesson.unit_features(own), self.settings.size)
            rivals += [(-float(rank), own[row]) for rank, row in enumerate(order)]
        return rivals

    def state(self) -> dict[str, Tensor]:
        """The examples as tensors."""
        return _packed(self.items)

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Take back what `state` gave."""
        self.items = _unpacked(state)


class Replay(Strategy):
    """The base of strategies that keep a ``memory``, which is renewed at the end of each update."""

    keeps_logits: ClassVar[bool] = False
    """Whether each example is stored with the network's logits for it."""

    def __init__(self, settings: GradientSettings) -> None:
        super().__init__(settings)
        self.memory = Memory(settings, self._keep)

    def stored_input(self, lesson: Lesson, example: Example) -> Tensor:
        """What the memory keeps of an example's input."""
        return lesson.network.sample(example.load())

    def _keep(self, lesson: Lesson, example: Example, priority: float) -> Kept:
        kept = keeping(example, self.stored_input(lesson, example), priority)
        return with_logits(lesson, kept) if self.keeps_logits else kept

    def end(self, lesson: Lesson) -> None:
        self.memory.renew(lesson, lesson.update.train)

    def kept(self) -> Sequence[Example]:
        return self.memory.items

    def state(self) -> dict[str, Tensor]:
        return self.memory.state()

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        self.memory.load_state(state)


class ReplayWithMeans(Replay):
    """The base of strategies that replace the classifier with class means."""

    @classmethod
    def unfit(cls, settings: Changes) -> str | None:
        if settings["network.classifier"] == "nearest-mean":
            return None
        return (
            "replaces the classifier with class means, so it works neither with the word decoder"
            " nor with network.classifier=head"
        )


def holds_memory(state: Mapping[str, Tensor], examples: Sequence[tuple[str, str]]) -> bool:
    """Whether a strategy's state has just these (id, case) examples, as `Memory` stores them."""
    try:
        return [(item.id, item.case) for item in _unpacked(state)] == list(examples)
    except (KeyError, ValueError, TypeError):
        return False


def without_examples(
    state: Mapping[str, Tensor], examples: Collection[tuple[str, str]]
) -> dict[str, Tensor]:
    """A strategy's state, with these (id, case) examples gone from its memory."""
    items = _unpacked(state)
    own = _packed(items).keys()
    rest = {name: tensor for name, tensor in state.items() if name not in own}
    return rest | _packed([item for item in items if (item.id, item.case) not in examples])


def _packed(items: Sequence[Kept]) -> dict[str, Tensor]:
    """``index`` is the examples' ids and labels, as JSON bytes."""
    index = [[item.id, item.case, item.label, item.priority] for item in items]
    state = {"index": torch.tensor(list(json.dumps(index).encode()), dtype=torch.uint8)}
    for number, item in enumerate(items):
        state |= {f"{number}.input": item.load(), f"{number}.logits": item.logits}
    return state


def _unpacked(state: Mapping[str, Tensor]) -> list[Kept]:
    index = json.loads(state["index"].numpy().tobytes())
    return [
        Kept(name, case, label, state[f"{n}.input"].detach, state[f"{n}.logits"], priority)
        for n, (name, case, label, priority) in enumerate(index)
    ]


def logit_drift(logits: Tensor, items: Sequence[Kept]) -> Tensor:
    """The mean squared distance of ``[B, S, V]`` logits from those stored with the B items."""
    stored = torch.full(logits.shape, torch.nan)
    for row, item in zip(stored, items, strict=True):
        row[: item.logits.shape[0], : item.logits.shape[1]] = item.logits
    stored = stored.to(logits.device)
    known = ~stored.isnan()
    squares = (logits - stored).where(known, 0).square()
    return (squares.sum((1, 2)) / known.sum((1, 2))).mean()


def keeping(example: Example, item: Tensor, priority: float) -> Kept:
    """The example with a copy of ``item`` as its input, and no logits."""
    load = item.clone().detach
    return Kept(example.id, example.case, example.label, load, torch.zeros(0, 0), priority)


@torch.no_grad()
def with_logits(lesson: Lesson, kept: Kept) -> Kept:
    """The example with the logits that the network gives it now."""
    with lesson.runtime.autocast():
        output, labels = lesson.read([kept])
        logits, steps = output.logits(labels)
    return replace(kept, logits=logits[0, : int(steps[0])].cpu().clone())
