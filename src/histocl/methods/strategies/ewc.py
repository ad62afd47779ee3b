"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from histocl.base.progress import track
from histocl.base.records import Record
from histocl.methods.settings import Count, GradientSettings, Weight
from histocl.methods.strategies.base import Lesson, Strategy


class Ewc(Strategy):
    """Pulls each weight towards its value after every earlier update, as hard as it mattered then.

    A sum of quadratic penalties is one quadratic penalty plus a constant, so one Fisher diagonal
    and one anchor stand for all updates.
    """

    class Options(Record):
        strength: Weight = 100.0
        fisher_examples: Count = 1000

    def __init__(self, settings: GradientSettings) -> None:
        super().__init__(settings)
        self.fisher: dict[str, Tensor] = {}
        self.anchor: dict[str, Tensor] = {}

    def begin(self, lesson: Lesson) -> None:
        for tensors in (self.fisher, self.anchor):
            tensors.update({name: t.to(lesson.runtime.device) for name, t in tensors.items()})

    def adjust_gradients(self, lesson: Lesson) -> None:
        # The penalty's gradient, written out: autograd would copy every weight several times.
        for name, weight in lesson.network.named_parameters():
            if name in self.fisher and weight.grad is not None:
                offset = weight.detach() - self.anchor[name]
                weight.grad.addcmul_(self.fisher[name], offset, value=self.options.strength)

    def end(self, lesson: Lesson) -> None:
        for name, fisher in self._fisher(lesson).items():
            found = fisher, lesson.network.get_parameter(name).detach().clone()
            merged = self._merge(name, *found) if name in self.fisher else found
            self.fisher[name], self.anchor[name] = merged

    def _merge(self, name: str, fisher: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The Fisher diagonal and the anchor, once this update's are added to the stored ones."""
        total = self.fisher[name] + fisher
        return total, weight.lerp(self.anchor[name], (self.fisher[name] / total).nan_to_num(0.0))

    def _fisher(self, lesson: Lesson) -> dict[str, Tensor]:
        """The mean of each example's own squared gradient; a batch's would understate it."""
        weights = {n: w for n, w in lesson.network.named_parameters() if w.requires_grad}
        fisher = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        order = torch.randperm(len(lesson.update.train))[: self.options.fisher_examples].tolist()
        for index in track(order, "Weighing the weights"):
            loss = self.loss(lesson, [lesson.update.train[index]])
            gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
            for total, gradient in zip(fisher.values(), gradients, strict=True):
                total.addcmul_(gradient, gradient, value=1 / len(order))
        return fisher

    def state(self) -> dict[str, Tensor]:
        return {name: torch.stack([f, self.anchor[name]]) for name, f in self.fisher.items()}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        for name, pair in state.items():
            self.fisher[name], self.anchor[name] = pair
