"""The replay memory: which examples stay, and how they are stored and drawn."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from histocl.data.examples import Example, balancing_weights
from histocl.settings import GradientSettings
from histocl.strategies.base import Lesson, Strategy
from histocl.strategies.representatives import representatives


@dataclass(frozen=True)
class Kept(Example):
    """An example that no longer depends on its file.

    ``logits`` ``[S, V]`` are the network's when it was stored: real steps, and the words that
    existed then. Of two rivals for a place, the one with the higher ``priority`` stays.
    """

    logits: Tensor
    priority: float


class Memory:
    """At most ``memory.size`` examples, renewed at the end of each update."""

    def __init__(self, settings: GradientSettings) -> None:
        self.settings = settings.memory
        self.balanced = settings.training.balanced
        self.items: list[Kept] = []

    def draw(self) -> list[Kept]:
        """A random batch without repeats."""
        labels = [item.label for item in self.items]
        weights = balancing_weights(labels) if self.balanced else torch.ones(len(labels))
        return [self.items[i] for i in weights.multinomial(min(self.settings.batch, len(labels)))]

    def renew(self, lesson: Lesson) -> None:
        """Let the update's examples compete with the stored ones."""
        new = list(lesson.update.train)
        if self.settings.selector == "clustered":
            new = representatives(lesson.update, self.settings)
        # Keeping the highest of uniform draws is reservoir sampling, with no count to remember.
        rivals: list[tuple[float, Example]] = [(item.priority, item) for item in self.items]
        rivals += zip(torch.rand(len(new)).tolist(), new, strict=True)
        rivals.sort(key=lambda rival: -rival[0])
        if self.settings.selector != "reservoir":
            rivals = _class_by_class(rivals)
        self.items = [
            example if isinstance(example, Kept) else _keep(example, priority, lesson)
            for priority, example in rivals[: self.settings.size]
        ]

    def state(self) -> dict[str, Tensor]:
        """The examples as tensors; ``index`` is their ids and labels as JSON bytes."""
        index = [[item.id, item.case, item.label, item.priority] for item in self.items]
        state = {"index": torch.tensor(list(json.dumps(index).encode()), dtype=torch.uint8)}
        for number, item in enumerate(self.items):
            state |= {f"{number}.input": item.load(), f"{number}.logits": item.logits}
        return state

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Take back what `state` gave."""
        index = json.loads(state["index"].numpy().tobytes())
        self.items = [
            Kept(name, case, label, state[f"{n}.input"].detach, state[f"{n}.logits"], priority)
            for n, (name, case, label, priority) in enumerate(index)
        ]


class Replay(Strategy):
    """The base of strategies that keep a `Memory`."""

    def __init__(self, settings: GradientSettings) -> None:
        super().__init__(settings)
        self.memory = Memory(settings)

    def end(self, lesson: Lesson) -> None:
        self.memory.renew(lesson)

    def kept(self) -> Sequence[Example]:
        return self.memory.items

    def state(self) -> dict[str, Tensor]:
        return self.memory.state()

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        self.memory.load_state(state)


def logit_drift(logits: Tensor, items: Sequence[Kept]) -> Tensor:
    """The mean squared distance of ``[B, S, V]`` logits from those stored with the B items."""
    stored = torch.full(logits.shape, torch.nan)
    for row, item in zip(stored, items, strict=True):
        row[: item.logits.shape[0], : item.logits.shape[1]] = item.logits
    stored = stored.to(logits.device)
    known = ~stored.isnan()
    squares = (logits - stored).where(known, 0).square()
    return (squares.sum((1, 2)) / known.sum((1, 2))).mean()


def _class_by_class(rivals: list[tuple[float, Example]]) -> list[tuple[float, Example]]:
    """Every class's best, then every class's second: no class empties while another has two."""
    seen: Counter[int] = Counter()
    turns = []
    for _, example in rivals:
        turns.append(seen[example.label])
        seen[example.label] += 1
    return [rivals[i] for i in sorted(range(len(rivals)), key=turns.__getitem__)]


@torch.no_grad()
def _keep(example: Example, priority: float, lesson: Lesson) -> Kept:
    item = lesson.network.sample(example.load()).clone()
    with lesson.runtime.autocast():
        output, labels = lesson.read(
            [Example(example.id, example.case, example.label, item.detach)]
        )
        logits, steps = output.logits(labels)
    real = logits[0, : int(steps[0])].cpu().clone()
    return Kept(example.id, example.case, example.label, item.detach, real, priority)
