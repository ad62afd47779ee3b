"""Mending some of a teacher's answers, by how its slides lie among other features."""

from collections.abc import Sequence

import torch
from torch import Tensor

from histocl.data.examples import Example
from histocl.methods.panel.random_features import RandomFeatures

_RIDGES = (0.1, 0.3, 1.0, 3.0)  # times a slide's mean square length
_FACTORS = torch.logspace(-1, 2, 31, dtype=torch.float64)
_ROUNDS = 3  # with more, the labels drift to clusters that are not the classes
_MOST_SLIDES = 3000  # the cost is cubic, and with so many the teacher's errors average out


def relabelled(examples: Sequence[Example], taught: Tensor, features: RandomFeatures) -> Tensor:
    """``[B]`` classes, from the teacher's ``[B, C]`` probabilities and each slide's neighbours.

    Each round adds the logits that the other slides give it to the teacher's own, so a certain
    label never changes.
    """
    if len(examples) > _MOST_SLIDES:
        return taught.argmax(1)
    units = torch.stack([features.summarise(example.load()).units for example in examples])
    views = (units - units.mean(0)).double().unflatten(1, (features.views, -1))
    rows = (views / views.square().sum(2).mean(0).sqrt().clamp(min=1e-12)[:, None]).flatten(1)
    products, mended = rows @ rows.T / features.views + 1, taught
    for _ in range(_ROUNDS):
        mended = (taught.log() + _left_out(products, mended)).softmax(1)
    return mended.argmax(1)


def _left_out(products: Tensor, shares: Tensor) -> Tensor:
    """``[B, C]`` leave-one-out logits of a ridge regression on ``shares``, with balanced classes.

    ``products`` ``[B, B]`` is the slides' Gram matrix. The ridge and the scale are those that fit
    best.
    """
    weights = (shares / shares.sum(0).clamp(min=1e-9)).sum(1)
    roots = (weights / weights.mean()).sqrt()[:, None]
    values, vectors = torch.linalg.eigh(roots * products * roots.T)
    targets, candidates = shares - 1 / shares.shape[1], []
    for ridge in _RIDGES:
        inverse = vectors / (values + ridge) @ vectors.T
        left_out = targets - inverse @ (roots * targets) / inverse.diagonal()[:, None] / roots
        candidates.append((_FACTORS[:, None, None] * left_out).log_softmax(2))
    logits = torch.cat(candidates)
    return logits[((logits * shares).sum(2) @ weights).argmax()]
