"""How well a classifier's inputs fall into groups: the silhouette score, and a t-SNE map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score

from histocl.data.classes import Classes
from histocl.data.examples import Example
from histocl.methods.learner import Answer

_SCORED, _DRAWN = 2000, 500


def describe_features(
    tests: Sequence[Sequence[Example]],
    answers: Sequence[Sequence[Answer]],
    classes: Classes,
    with_map: bool,
) -> dict[str, Any]:
    """An outcome's ``silhouette``, ``groups`` and ``points``: by task, else by class."""
    by_task = len(classes.tasks) > 1
    groups = classes.tasks if by_task else [label for _, label in classes.pairs]
    found: dict[str, Any] = {"silhouette": None, "groups": groups, "points": []}
    rows = [a.features.numpy() for part in answers for a in part if a.features is not None]
    labels = [example.label for test in tests for example in test]
    order = np.random.default_rng(0).permutation(len(rows))[:_SCORED]
    owners = np.array([classes.task_of[label] if by_task else label for label in labels])[order]
    features = np.array(rows)[order]
    if not 1 < len(set(owners)) < len(owners) or not np.ptp(features, axis=0).any():
        return found
    found["silhouette"] = float(silhouette_score(features, owners))
    if with_map:
        features, owners = features[:_DRAWN], owners[:_DRAWN]
        places = TSNE(perplexity=min(30, len(features) / 3), random_state=0).fit_transform(features)
        found["points"] = list(zip(*places.astype(float).round(2).T, owners, strict=True))
    return found
