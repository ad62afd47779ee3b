"""The panel at hospitals that it has never seen, and hospitals that learn apart and merge.

A rerun resumes. The data folder holds features/ and hospitals.csv (slide_id, case_id, task, label,
site, away_0..2), whose splits each hold a third of the hospitals out as test rows.
"""

from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from runs import arguments, load_bags, once
from tcga6 import MODES, ORDER, Fold, show
from timing import side_by_side

import histocl


def two_groups(fold: Fold, number: int, scratch: Path) -> dict[str, list[float]]:
    """Balanced accuracy on the fold's test hospitals, of models that the two other groups teach."""
    first, second = (
        fold.rows[fold.rows[f"away_{(number + step) % 3}"] == "test"].drop(columns="split")
        for step in (1, 2)
    )
    models = {"first": histocl.Model(scratch / "first"), "second": histocl.Model()}
    learn = partial(histocl.Model.learn, features=fold.bags, tasks=ORDER, report=False)
    for (name, model), rows in zip(models.items(), (first, second), strict=True):
        learn(model, rows)
        model.export(scratch / f"{name}-export", mergeable=True)
    models["merged"] = histocl.merge(scratch / "merged", sorted(scratch.glob("*-export")))
    models["in turn"] = histocl.Model(models["first"].save(scratch / "in-turn"))
    learn(models["in turn"], second)
    scores = {name: fold.score(model) for name, model in models.items()}
    return {name: [100 * s[m]["balanced_accuracy"] for m in MODES] for name, s in scores.items()}


def many_contributions(fold: Fold, scratch: Path) -> dict[str, dict[str, float]]:
    """Lung in 30 parts of its patients, of which 3 or all are merged; and all, with no bound.

    Gives each merged model's balanced accuracy at the test hospitals, and its seconds for a bag of
    10,000 tiles.
    """
    lung, exports = fold.rows[fold.rows.task == "lung"], []
    train = lung[lung.split != "test"].drop(columns="split").sort_values("label")
    for part, rows in train.groupby(train.case_id.factorize()[0] % 30):
        (model := histocl.Model()).learn(rows, features=fold.bags, report=False)
        exports.append(model.export(scratch / f"part-{part}", mergeable=True).parent)
    models = {str(n): histocl.merge(scratch / str(n), exports[:n]) for n in (3, 30)}
    with patch("histocl.methods.panel.class_task._MOST_ALIKE", 30):
        models["30, unbounded"] = histocl.merge(scratch / "all", exports)
    bag = {"long": torch.cat([*fold.bags.values()])[:10_000].clone()}
    seconds = side_by_side({name: partial(model.predict, bag) for name, model in models.items()})
    return {
        name: {
            "seconds": seconds[name],
            "score": model.evaluate(lung, features=fold.bags)["task_il"]["balanced_accuracy"],
        }
        for name, model in models.items()
    }


def main() -> None:
    args = arguments(__doc__, ["away", "merge", "contributions"])
    bags = load_bags(args.data)
    folds = [Fold(args.data / "hospitals.csv", f"away_{n}", bags, args.out) for n in range(3)]
    if "away" in args.parts:
        runs = [once(args.out / f"away-{n}.json", f.in_turn, "panel") for n, f in enumerate(folds)]
        show("unseen hospitals", runs)
    if "merge" in args.parts:
        runs = [
            once(args.out / f"merge-{n}.json", partial(two_groups, fold, n))
            for n, fold in enumerate(folds)
        ]
        for run in runs:
            run["better part"] = np.maximum(run["first"], run["second"])
        for name in runs[0]:
            each = np.array([run[name] for run in runs])
            print(f"{name}, not told and told: {each.mean(0).round(1)}, {each.round(1).tolist()}")
    if "contributions" in args.parts:
        costs = once(args.out / "contributions.json", partial(many_contributions, folds[0]))
        for count, each in costs.items():
            print(f"{count} merged: {each['score']:.1%}, {each['seconds']:.3f} s a prediction")


if __name__ == "__main__":
    main()
