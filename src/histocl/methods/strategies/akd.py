"""Attention knowledge distillation with a memory of pseudo-bags (Li et al., 2025)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.base.records import Record
from histocl.data.examples import Example
from histocl.methods.settings import (
    Changes,
    Fraction,
    GradientSettings,
    NetworkSettings,
    Weight,
    by_group,
)
from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.memory import Replay

_TINY = 1e-12


class AttentionDistillation(Replay):
    """Replays a few tiles of each stored bag, and holds their attention and scores in place."""

    class Options(Record):
        share: Fraction = 0.05
        label_weight: Weight = 1.0
        attention_weight: Weight = 1.0
        logit_weight: Weight = 10.0

    def __init__(self, settings: GradientSettings) -> None:
        super().__init__(settings)
        self._taught: dict[int, tuple[Tensor, Tensor]] = {}

    @classmethod
    def unfit(cls, settings: Changes) -> str | None:
        network = NetworkSettings(**by_group(settings)["network"])
        if not network.attends:
            return "distils attention, so it needs network.body=abmil or the word decoder"
        return (
            "compares tile with tile, so it has no tile_dropout" if network.tile_dropout else None
        )

    def begin(self, lesson: Lesson) -> None:
        self._taught = {id(item): _reading(lesson, item) for item in self.memory.items}

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        if not self.memory.items:
            return super().loss(lesson, batch)
        past, new = self.memory.draw(), len(batch)
        output, labels = lesson.read([*batch, *past])
        losses, attention = output.losses(labels), output.attention(labels)
        assert attention is not None
        old_shares, old_scores = (
            torch.nn.utils.rnn.pad_sequence(list(each), batch_first=True)
            for each in zip(*(self._taught[id(item)] for item in past), strict=True)
        )
        shares = attention[new:, : old_shares.shape[1]].clamp(min=_TINY).log()
        scores = output.scores()[new:, : old_scores.shape[1]].log_softmax(1)
        weights = self.options
        return (
            losses[:new].mean()
            + weights.label_weight * losses[new:].mean()
            + weights.attention_weight * F.kl_div(shares, old_shares, reduction="batchmean")
            + weights.logit_weight * F.kl_div(scores, old_scores, reduction="batchmean")
        )

    def stored_input(self, lesson: Lesson, example: Example) -> Tensor:
        bag = super().stored_input(lesson, example)
        shares, _ = _reading(lesson, Example(example.id, example.case, example.label, bag.detach))
        return bag[pseudo_bag(shares.cpu(), self.options.share)]


def pseudo_bag(attention: Tensor, share: float) -> Tensor:
    """Rows of ``[N]``: a quarter of the highest attention, a quarter of the lowest, half random."""
    count, ranked = math.ceil(share * len(attention)), attention.argsort(descending=True)
    highest, lowest = math.ceil(count / 4), len(ranked) - count // 4
    between = ranked[highest:lowest]
    drawn = between[torch.randperm(len(between))[: count - highest - count // 4]]
    return torch.cat([ranked[:highest], drawn, ranked[lowest:]]).sort().values


@torch.no_grad()
def _reading(lesson: Lesson, example: Example) -> tuple[Tensor, Tensor]:
    """The network's ``[N]`` attention to a bag's tiles, and its ``[C]`` probabilities."""
    with lesson.runtime.autocast():
        output, labels = lesson.read([example])
        attention = output.attention(labels)
        assert attention is not None
        return attention[0], output.scores()[0].exp()
