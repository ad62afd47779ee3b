"""The router: one linear model over the classes of all tasks, solved from the tasks' sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from histocl.methods.learner import Tensors, checking, group, take
from histocl.methods.panel.solving import Linear, discriminant
from histocl.methods.panel.sums import ClassStatistics
from histocl.methods.panel.task import TaskPanel


@dataclass(frozen=True)
class Router(Linear):
    """``slopes`` ``[C, C]`` say how far to believe its choice between two classes.

    They are low where the sums show that new slides of the two would overlap.
    """

    slopes: Tensor

    @classmethod
    def stored(cls, state: Tensors, size: int, columns: int) -> Self:
        """From the tensors of `vars`."""
        linear = Linear.stored(state, size, columns)
        slopes = take(state, "slopes", torch.float32, columns, columns, least=0)
        return cls(linear.weights, linear.bias, slopes)

    def doubts(self, scores: Tensor, sizes: Sequence[int]) -> list[float]:
        """For each task, of so many classes: the chance that ``[C]`` scores are another's."""
        found = []
        for own in torch.arange(len(scores)).split(list(sizes)):
            best = own[scores[own].argmax()]
            odds = (self.slopes[best] * (scores - scores[best])).index_fill(0, own, -torch.inf)
            found.append(float(odds.logsumexp(0).sigmoid()))
        return found


def solve_router(tasks: Sequence[TaskPanel]) -> Router:
    """Log-odds for the classes of all the tasks: the same to the last bit for any order of them.

    Only one task's scatter is unpacked at a time.
    """
    sizes, settings = [task.classes for task in tasks], tasks[0].settings.triage
    if len(tasks) == 1:
        zeros = torch.zeros(tasks[0].features.size, sizes[0])
        return Router(zeros, zeros[0].clone(), torch.zeros(sizes[0], sizes[0]))
    with checking("The model's running sums"):
        stored = (group(task.read_sums(), "triage") for task in tasks)
        keys = [
            (sorted(own["means"].sum(1).tolist()), float(own["counts"][:size].sum()))
            for own, size in zip(stored, sizes, strict=True)
        ]
    order = sorted(range(len(tasks)), key=lambda number: keys[number][0])
    # By size, large tasks would drown the others' variation; equally, a tiny one would add noise.
    weights = [keys[number][1] ** 0.5 for number in order]
    sums, total = ClassStatistics(settings.width, tasks[0].features.views), sum(n for _, n in keys)
    sites = []
    for number, weight in zip(order, weights, strict=True):
        tasks[number].unpack()
        (own, offsets), share = tasks[number].across_sites(), weight / sum(weights)
        del tasks[number].sums
        sums.means, sums.counts = (
            torch.cat([sums.means, own.means]),
            torch.cat([sums.counts, own.counts]),
        )
        sums.scatter.add_(own.scatter, alpha=share * total / own.total)
        sites.append(offsets * share**0.5)
    pure = not settings.tile_weight
    found = discriminant(sums, torch.cat(sites), settings.ridge, pure, routing=True)
    columns = torch.arange(sum(sizes)).split(sizes)
    back = torch.cat([columns[number] for number in order]).argsort()
    return Router(
        found.linear.weights[:, back], found.linear.bias[back], found.slopes()[back][:, back]
    )
