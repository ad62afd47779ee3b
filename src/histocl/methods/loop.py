"""The training loop: Lookahead RAdam or SGD, stopped early on the validation loss."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.base.progress import log, track
from histocl.base.runtime import seeded
from histocl.data.examples import Example, Update, balancing_weights
from histocl.methods.settings import TrainingSettings
from histocl.methods.strategies.base import Lesson, Strategy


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
    betas = settings.momentum, 0.999
    radam = torch.optim.RAdam(
        groups, rate, betas, weight_decay=decay, decoupled_weight_decay=True, foreach=True
    )
    return Lookahead(radam, alpha=0.5, k=6)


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
