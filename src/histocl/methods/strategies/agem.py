"""Averaged gradient episodic memory, A-GEM (Chaudhry et al., 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from histocl.methods.strategies.base import Lesson
from histocl.methods.strategies.memory import Replay


class AveragedGem(Replay):
    """Takes out of each step whatever would raise the loss on a draw from memory."""

    def adjust_gradients(self, lesson: Lesson) -> None:
        if not self.memory.items:
            return
        weights = [w for w in lesson.network.parameters() if w.grad is not None]
        with lesson.runtime.autocast():
            loss = super().loss(lesson, self.memory.draw())
        reference = torch.autograd.grad(loss, weights, materialize_grads=True)
        gradients = [w.grad for w in weights if w.grad is not None]
        if (agreement := _dot(gradients, reference)) < 0:
            share = float(agreement / _dot(reference, reference))
            for gradient, direction in zip(gradients, reference, strict=True):
                gradient.sub_(direction, alpha=share)


def _dot(left: Sequence[Tensor], right: Sequence[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(left, right, strict=True)]).sum()
