"""ConSlide's breakup-and-reorganise rehearsal (Huang et al., 2023)."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from histocl.base.records import Record
from histocl.data.examples import Example, random_tiles
from histocl.methods.settings import Changes, Count, Fraction, GradientSettings, Weight
from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.memory import Kept, Replay, keeping

_SHORTEST = 0.4  # of `bag_tiles`: the authors draw 100 to 250 regions


class ConSlide(Replay):
    """Keeps loose tiles of many slides, and replays new bags that it mixes from them.

    ``memory.size`` counts tiles, and each class has an equal part of it. Tiles stay filed under
    their slide, so that a patient can be forgotten.
    """

    class Options(Record):
        share: Fraction = 0.2
        replay_weight: Weight = 0.2
        bag_tiles: Count = 250

    def __init__(self, settings: GradientSettings) -> None:
        super().__init__(settings)
        self._pools: dict[int, Tensor] = {}

    @classmethod
    def unfit(cls, settings: Changes) -> str | None:
        balanced = settings["memory.selector"] == "balanced"
        return None if balanced else "chooses tiles at random, so it takes no other memory.selector"

    def begin(self, lesson: Lesson) -> None:
        tiles = defaultdict(list)
        for item in self.memory.items:
            tiles[item.label].append(item.load())
        self._pools = {label: torch.cat(tiles[label]) for label in sorted(tiles)}

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        output, labels = lesson.read([*batch, *self.mixed_bags(lesson)])
        losses = output.losses(labels)
        return losses[: len(batch)].mean() + self.options.replay_weight * losses[len(batch) :].sum()

    def mixed_bags(self, lesson: Lesson) -> list[Example]:
        """A new bag for each stored class of one old task, from at most half of its tiles."""
        task_of, most = lesson.update.classes.task_of, self.options.bag_tiles
        tasks = sorted({task_of[label] for label in self._pools})
        if not tasks:
            return []
        task = tasks[int(torch.randint(len(tasks), ()))]
        size = int(torch.randint(math.ceil(_SHORTEST * most), most + 1, ()))
        return [
            Example("", "", label, partial(random_tiles, pool, min(size, math.ceil(len(pool) / 2))))
            for label, pool in self._pools.items()
            if task_of[label] == task
        ]

    def stored_input(self, lesson: Lesson, example: Example) -> Tensor:
        bag = example.load()
        return random_tiles(bag, math.ceil(self.options.share * len(bag)))

    def end(self, lesson: Lesson) -> None:
        room = max(1, self.settings.memory.size // len(lesson.update.classes))
        kept: dict[int, list[Kept]] = defaultdict(list)
        for item in self.memory.items:
            kept[item.label].append(item)
        offered: Counter[int] = Counter()
        for example in lesson.update.train:
            kept[example.label].append(keeping(example, self.stored_input(lesson, example), 0.0))
            # Thinned as they come, so that long bags never lie in memory together.
            offered[example.label] += len(kept[example.label][-1].load())
            if offered[example.label] > room:
                kept[example.label], offered[example.label] = _thinned(kept[example.label], room), 0
        self.memory.items = [item for label in sorted(kept) for item in _thinned(kept[label], room)]
        self._pools = {}


def _thinned(items: Sequence[Kept], room: int) -> list[Kept]:
    """A uniform sample of all the tiles that a class has ever offered.

    Each tile draws a number, and the highest stay. An item's ``priority`` is the bar that its tiles
    have passed already, so they draw above it.
    """
    bags = [item.load() for item in items]
    draws = [
        item.priority + (1 - item.priority) * torch.rand(len(bag), dtype=torch.float64)
        for item, bag in zip(items, bags, strict=True)
    ]
    ranked = torch.cat(draws).sort(descending=True).values
    bar = max([*ranked[room : room + 1].tolist(), *(item.priority for item in items)])
    return [
        keeping(item, bag[draw > bar], bar)
        for item, bag, draw in zip(items, bags, draws, strict=True)
        if (draw > bar).any()
    ]
