"""The training loop: Lookahead RAdam or SGD, stopped early on the validation loss."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from histocl.base.errors import HistoclError
from histocl.base.progress import log, track
from histocl.base.runtime import seeded
from histocl.data.examples import Example, Update, balancing_weights
from histocl.methods.settings import TrainingSettings
from histocl.methods.strategies.base import Lesson, Strategy

_PLAIN_STEPS = 5  # RAdam leaves out the variance until its length rho passes 5


def train(
    lesson: Lesson,
    material: Update,
    strategy: Strategy,
    settings: TrainingSettings,
    old: Collection[str],
) -> None:
    """Train on the material, and leave the network in evaluation mode with its best weights.

    ``old`` names the weights that earlier updates have trained.
    """
    network, title = lesson.network, lesson.update.title
    named = {name: w for name, w in network.named_parameters() if w.requires_grad}
    weights = list(named.values())
    optimiser = make_optimiser(named, old, settings)
    best_loss, best_epoch, best_weights = math.inf, 0, None
    cuts_left = settings.plateau_cuts
    for epoch in range(1, settings.epochs + 1):
        network.train()
        for batch in track(_batches(material.train, settings), f"{title}: epoch {epoch}"):
            with lesson.runtime.autocast():
                loss = strategy.loss(lesson, batch)
            if not loss.isfinite():
                raise HistoclError(
                    f"{title}: the loss is no longer finite in epoch {epoch}, so the update was not"
                    " stored. Create the model with a lower training.rate."
                )
            network.zero_grad()
            loss.backward()
            strategy.adjust_gradients(lesson)
            if settings.clip:
                torch.nn.utils.clip_grad_norm_(weights, settings.clip, foreach=True)
            optimiser.step()
            strategy.after_step(lesson, batch)
        network.eval()
        if epoch in settings.cuts:
            _cut_rate(optimiser)
        if not material.val or settings.patience is None:
            log.info("%s: epoch %d", title, epoch)
            continue
        checked = _validation_loss(lesson, material.val, settings)
        log.info("%s: epoch %d, validation loss %.3f", title, epoch, checked)
        if checked < best_loss:
            best_loss, best_epoch = checked, epoch
            best_weights = copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= settings.patience:
            if not cuts_left:
                break
            cuts_left, best_epoch = cuts_left - 1, epoch
            _cut_rate(optimiser)
    network.zero_grad()
    if best_weights is not None:
        network.load_state_dict(best_weights)


def make_optimiser(
    weights: Mapping[str, Tensor], old: Collection[str], settings: TrainingSettings
) -> torch.optim.Optimizer:
    """A fresh optimiser, in which the ``old`` weights have a rate of their own."""
    from timm.optim import Lookahead  # takes seconds, which a prediction should not wait for

    rate, decay = settings.rate, settings.weight_decay
    groups: list[dict[str, object]] = [
        {"params": [w for name, w in weights.items() if name not in old]},
        {
            "params": [w for name, w in weights.items() if name in old],
            "lr": rate * settings.old_rate,
        },
    ]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, rate, settings.momentum, weight_decay=decay, foreach=True)
    return Lookahead(RAdam(groups, rate, settings.momentum, decay), alpha=0.5, k=6)


def _cut_rate(optimiser: torch.optim.Optimizer) -> None:
    for group in optimiser.param_groups:
        group["lr"] /= 10


def _batches(examples: Sequence[Example], settings: TrainingSettings) -> list[list[Example]]:
    """One epoch. A small update is repeated until it fills ``min_steps`` batches."""
    count = max(len(examples), settings.min_steps * min(settings.batch, len(examples)))
    order: Tensor
    if settings.balanced:
        order = balancing_weights([e.label for e in examples]).multinomial(count, replacement=True)
    else:
        rounds = math.ceil(count / len(examples))
        order = torch.cat([torch.randperm(len(examples)) for _ in range(rounds)])[:count]
    size = min(settings.batch, len(examples))
    return [[examples[i] for i in part.tolist()] for part in order.split(size)]


@torch.no_grad()
def _validation_loss(
    lesson: Lesson, examples: Sequence[Example], settings: TrainingSettings
) -> float:
    losses = []
    with seeded("validation"), lesson.runtime.autocast():  # the same tiles in every epoch
        for start in range(0, len(examples), settings.batch):
            output, labels = lesson.read(examples[start : start + settings.batch])
            losses.append(output.losses(labels).cpu())
    if settings.balanced:
        return float(torch.cat(losses) @ balancing_weights([e.label for e in examples]))
    return float(torch.cat(losses).mean())


class RAdam(torch.optim.RAdam):
    """Torch's RAdam with decoupled decay, which on a CPU borrows Adam's fused kernel.

    A rectified step is Adam's step with another rate and epsilon. RAdam has no fused kernel of its
    own, and at one bag a step its ten passes over the weights cost as much as the network.
    """

    def __init__(
        self, groups: list[dict[str, Any]], rate: float, momentum: float, decay: float
    ) -> None:
        betas = momentum, 0.999
        super().__init__(
            groups, rate, betas, weight_decay=decay, decoupled_weight_decay=True, foreach=True
        )

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        moving = [[w for w in g["params"] if w.grad is not None] for g in self.param_groups]
        taken = {int(self.state[w].get("step", 0)) if w.is_cpu else 0 for ws in moving for w in ws}
        if len(taken) != 1 or min(taken) < _PLAIN_STEPS:
            super().step()
            return
        step = taken.pop() + 1
        for group, weights in zip(self.param_groups, moving, strict=True):
            beta1, beta2 = group["betas"]
            factor = _rectifier(step, beta2)
            means, squares, steps = (
                [self.state[w][name] for w in weights] for name in ("exp_avg", "exp_avg_sq", "step")
            )
            adam(
                *(weights, [w.grad for w in weights], means, squares, [], steps),
                fused=True,
                decoupled_weight_decay=True,
                amsgrad=False,
                maximize=False,
                beta1=beta1,
                beta2=beta2,
                lr=group["lr"] * factor,
                weight_decay=group["weight_decay"] / factor,
                eps=group["eps"] / math.sqrt(1 - beta2**step),
            )


def _rectifier(step: int, beta2: float) -> float:
    """r_t of Liu et al., 2020."""
    limit = 2 / (1 - beta2) - 1
    rho = limit - 2 * step * beta2**step / (1 - beta2**step)
    return math.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
