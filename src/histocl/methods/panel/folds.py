"""The folds of patients in which an update is cross-fitted.

They are not of whole sites: where sites go with labels, a model without a quarter of them is far
weaker than the one that it stands for.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from histocl.base.runtime import derive_seed
from histocl.data.classes import spelling_key
from histocl.data.examples import Example

FOLDS = 4
NO_FOLD = -1


def draw_folds(examples: Sequence[Example], seed: int) -> Tensor:
    """``[B]`` folds. The largest first, each patient goes where their classes are scarcest.

    A class cannot be left out whole, so if one fold has all of it, its patients get `NO_FOLD`.
    """
    patients, labels = defaultdict(list), [example.label for example in examples]
    for row, example in enumerate(examples):
        patients[spelling_key(example.case)].append(row)
    sizes, held = Counter(labels), [Counter[int]() for _ in range(FOLDS)]
    folds = torch.empty(len(examples), dtype=torch.long)
    for case in sorted(patients, key=lambda case: (-len(patients[case]), derive_seed(seed, case))):
        brings = Counter(labels[row] for row in patients[case])
        crowding = [
            (sum(n * own[label] / sizes[label] ** 2 for label, n in brings.items()), own.total())
            for own in held
        ]
        folds[patients[case]] = fold = crowding.index(min(crowding))
        held[fold] += brings
    whole = {label for own in held for label, count in own.items() if count == sizes[label]}
    for rows in patients.values():
        if not whole.isdisjoint(labels[row] for row in rows):
            folds[rows] = NO_FOLD
    return folds
