"""The panel at hospitals that it has never seen, and hospitals that learn apart and merge.

A rerun resumes. The data folder holds features/ and hospitals.csv (slide_id, case_id, task, label,
site, away_0..2), whose splits each hold a third of the hospitals out as test rows.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from runs import arguments, cost, load_bags, once
from tcga6 import BRIEF, MODES, ORDER, Fold, show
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
    """The cost of merging 3, 10 and 30 parts of the lung patients, and of 10,000 tiles then."""
    lung, exports, found = fold.rows[fold.rows.task == "lung"].drop(columns="split"), [], {}
    for part, rows in lung.groupby(lung.case_id.factorize()[0] % 30):
        model = histocl.Model()
        model.learn(rows, features=fold.bags, settings=BRIEF, report=False)
        model.export(scratch / f"part-{part}", mergeable=True)
        exports.append(scratch / f"part-{part}")
    merge, bag = [sys.executable, "-m", "histocl", "merge"], torch.cat([*fold.bags.values()])
    for count in map(str, (3, 10, 30)):
        found[count] = cost([*merge, scratch / count, *exports[: int(count)]])
    asks = {n: partial(histocl.Model(scratch / n).predict, {"a": bag[:10_000]}) for n in found}
    return {n: found[n] | {"predict": seconds} for n, seconds in side_by_side(asks).items()}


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
            print(
                f"{count} merged: {each['cpu']:.1f} CPU seconds, {each['gigabytes']:.2f} GB; a"
                f" prediction takes {each['predict']:.3f} s"
            )


if __name__ == "__main__":
    main()
