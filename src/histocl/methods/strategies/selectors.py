"""Choosing the examples that a memory keeps: by herding, or as COSFormer does."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.base.progress import log, track
from histocl.data.examples import Example, Update
from histocl.methods.networks.text import class_vector
from histocl.methods.settings import MemorySettings


def herd(features: Tensor, count: int) -> list[int]:
    """``count`` rows of ``[B, F]`` features; each brings their mean nearest to that of all."""
    mean, total = features.mean(0), torch.zeros(features.shape[1])
    chosen: list[int] = []
    for size in range(1, min(count, len(features)) + 1):
        distances = ((total + features) / size - mean).norm(dim=1)
        distances[chosen] = torch.inf
        chosen.append(int(distances.argmin()))
        total += features[chosen[-1]]
    return chosen


def representatives(update: Update, settings: MemorySettings) -> list[Example]:
    """A few diverse and typical bags of each class in the update."""
    clusters = settings.clusters or -(-settings.size // len(update.classes))
    if not settings.text_tower:
        log.info("No text tower is paired with these features: memory is chosen by class means.")
    chosen = []
    for label in update.labels:
        bags = [example for example in update.train if example.label == label]
        means = torch.stack([bag.load().mean(0) for bag in track(bags, "Clustering")])
        if settings.text_tower:
            target = class_vector(settings.text_tower, *update.classes.pairs[label])
        else:
            target = means.mean(0)
        scores = [importance(bag.load(), target) for bag in track(bags, "Scoring")]
        chosen += [bags[i] for i in best_of_each_cluster(means, scores, clusters)]
    return chosen


def importance(bag: Tensor, target: Tensor) -> float:
    """Eq. 12: the highest cosine between a tile of ``[N, D]`` and the class's ``[D]`` vector."""
    return (bag @ F.normalize(target, dim=0) / bag.norm(dim=1).clamp(min=1e-12)).max().item()


def best_of_each_cluster(means: Tensor, scores: Sequence[float], clusters: int) -> list[int]:
    """Eq. 13: k-means on the bags' ``[B, D]`` means; the index of each cluster's top score."""
    from sklearn.cluster import KMeans  # slow to import, and prediction needs none

    clusters = min(clusters, len(means.unique(dim=0)))
    seed = int(torch.randint(2**31, ()))
    groups = KMeans(clusters, n_init=10, random_state=seed).fit_predict(means.numpy())
    return [int(np.where(groups == g, scores, -np.inf).argmax()) for g in np.unique(groups)]
