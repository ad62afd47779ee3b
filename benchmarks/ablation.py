"""What each part of the panel earns: the change in validation scores when it is removed.

No test row is read. The data folder holds tcga6/, as tcga6.py, hospitals.py and outcomes.py read
it, and lesions/ with draws as lesions.py reads them. `--parts` names the studies. A rerun resumes.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from lesions import read_bag
from outcomes import KINDS
from runs import arguments, load_bags, once
from sklearn.model_selection import StratifiedGroupKFold

import histocl
from histocl.methods.panel import solving
from histocl.methods.panel.calibration import Calibration
from histocl.methods.panel.specialist import Specialist

Scores = dict[str, float]
Settings = dict[str, Any]
CLASSES = ("subtypes", "biomarkers", "lesions")
STUDIES = (*CLASSES, "numbers")
SMALL_SHARES = (0.02, 0.05)


@dataclass(frozen=True)
class Removal:
    """Values for ``settings``, and ``patches`` by their names in `histocl.methods.panel`.

    It can change only these ``studies``, and the specialists' training only if it ``retrains``.
    """

    patches: dict[str, Any] = field(default_factory=dict)
    settings: Settings = field(default_factory=dict)
    studies: tuple[str, ...] = CLASSES
    retrains: bool = False


def _nothing(*_: Any) -> None:
    pass


def _without_prior(usual: list[float], spread: float) -> Calibration:
    return Calibration(usual, np.inf)


def _unscaled(sums: Any, sites: Any, ridge: Any, _: bool, routing: bool = False) -> Any:
    return solving.discriminant(sums, sites, ridge, False, routing)


def _of_training(**settings: float) -> Removal:
    return Removal(settings={f"specialist.{k}": v for k, v in settings.items()}, retrains=True)


_of_router = partial(Removal, studies=("subtypes",))
_of_lesions = partial(Removal, studies=("lesions",))

REMOVALS = {
    "nothing": Removal(studies=STUDIES),
    "damping": Removal({"random_features._KNEE": np.inf}, studies=STUDIES),
    "peak and spread": Removal(settings={"triage.summaries": "mean"}, studies=STUDIES),
    "sets of the peak": Removal({"random_features._PEAK_TILES": 10**9}),
    "noise of a mean": Removal({"solving._Ridged.freedom": lambda _: 0.0}),
    "scale of new slides": Removal(
        {"class_task.discriminant": _unscaled, "router.discriminant": _unscaled}
    ),
    "least signal": Removal({"solving._LEAST_SIGNAL": 1e-6}),
    "sites": Removal(settings={"triage.site_weight": 0}, studies=(*CLASSES[:2], "numbers")),
    "sites' share": Removal({"value_task.SITE_SHARE": 1}, studies=("numbers",)),
    "router's discriminant": _of_router({"solving._ROUTING_DISCRIMINANT": 0}),
    "router's regression": _of_router(
        {"solving._ROUTING_REGRESSION": 0, "solving._ROUTING_DISCRIMINANT": solving.USUAL_FACTOR}
    ),
    "skipping": _of_router({"learner._OUTSIDER": 1e-30}),
    "narrowing": Removal(settings={"triage.tails": 1e6}),
    "remoteness": Removal({"task.TaskPanel.remoteness": lambda _, each: torch.ones(len(each))}),
    "calibration": Removal({"calibration.Calibration.observe": _nothing}),
    "calibration's prior": Removal({"class_task.Calibration": _without_prior}),
    "specialists": Removal({"class_task.ClassTask._train": _nothing}),
    "slide noise": _of_training(slide_noise=0),
    "tile dropout": _of_training(tile_dropout=0),
    "dropout and decay": _of_training(dropout=0, weight_decay=0),
    "focus cost": _of_training(focus_cost=0),
    "weight average": Removal({"specialist._AVERAGING": 0.0}, retrains=True),
    "training on": Removal({"specialist._FOUND": np.inf}, retrains=True),
    "detector": _of_lesions({"specialist.LEAST_TILES": np.inf}),
    "neighbours": _of_lesions({"detector._LEAST_NEIGHBOURS": 9}),
    "focal test": Removal({"specialist.find_normal": lambda *_: 0}, studies=CLASSES[:2]),
    "focal test and standing back": Removal(
        {"specialist.find_normal": lambda *_: 0, "detector._MOST_EXTRA_ERROR": 1},
        studies=CLASSES[:2],
    ),
    "rough sketch": Removal({"random_features._ROUGH_TILES": 10**9}),
}


def inner_split(rows: pd.DataFrame, groups: pd.Series, labels: pd.Series) -> pd.DataFrame:
    """A third of the groups become test rows, but none of a class that would go untaught."""
    _, held = next(
        StratifiedGroupKFold(3, shuffle=True, random_state=0).split(rows, labels, groups)
    )
    is_held = np.isin(np.arange(len(rows)), held)
    rows = rows.assign(split=np.where(is_held, "test", "train"))
    return rows[labels.isin(labels[~is_held])]


def subtypes(rows: pd.DataFrame, bags: Any, settings: Settings) -> Scores:
    model = histocl.Model()
    model.learn(rows, features=bags, settings=settings, report=False)
    found = model.evaluate(rows, features=bags)
    return {
        "not told": found["class_il"]["balanced_accuracy"],
        "told": found["task_il"]["balanced_accuracy"],
        "calibration error": np.mean([*found["calibration_error"].values()]),
    }


def outcomes(kind: str, tables: list[pd.DataFrame], bags: Any, settings: Settings) -> Scores:
    key, each, errors = KINDS[kind].key, [], []
    for rows in tables:
        model = histocl.Model()
        model.learn(rows, features=bags, target=KINDS[kind].target, settings=settings, report=False)
        found = model.evaluate(rows, features=bags)
        (own,) = found["tasks"].values()
        each.append(own.get(key) or own["task_il"][key])
        errors += [found["calibration_error"]["task_il"]] if kind == "biomarkers" else []
    return {key: np.mean(each)} | ({"calibration error": np.mean(errors)} if errors else {})


def lesions(draw: Path, settings: Settings) -> Scores:
    """Each validation bag with a lesion is scored with that cut to each of `SMALL_SHARES`."""
    rows, model, bags, truth = pd.read_csv(draw / "slides.csv"), histocl.Model(), {}, {}
    train, val = (rows[rows.split == split] for split in ("train", "val"))
    model.learn(train, features=draw / "features", settings=settings, report=False)
    for name in val.slide_id:
        features, coords, lesion = read_bag(draw / "features" / f"{name}.h5")
        for share in SMALL_SHARES if lesion.any() else [0]:
            kept = ~lesion | (lesion.cumsum() <= share * (~lesion).sum())
            key = f"{name} {100 * share:.0f}"
            bags[key], truth[key] = (features[kept], coords[: kept.sum()]), lesion.any()
    found = model.predict(bags).set_index("slide_id")
    right = pd.Series(truth) == (found.label == "tumor")
    return {
        "balanced accuracy": right.groupby(truth).mean().mean(),
        "unfamiliar": (found.status == "unfamiliar").mean(),
    }


def cases(study: str, data: Path) -> Iterator[tuple[str, Callable[[Settings], Scores]]]:
    """The study's kinds of split, each several times, with what scores some settings on it."""
    if study == "lesions":
        for table in sorted(data.glob("lesions/*/slides.csv")):
            yield "bags", partial(lesions, table.parent)
        return
    file, split = ("hospitals", "away") if study == "subtypes" else ("outcomes", "cv")
    bags, table = _tcga6(data), pd.read_csv(data / "tcga6" / f"{file}.csv")
    for fold in range(2):
        own = table[table[f"{split}_{fold}"] != "test"]
        for by, column in (("patient", "case_id"), ("hospital", "site")):
            if study == "subtypes":
                rows = inner_split(own, own[column], own.task + own.label)
                yield by, partial(subtypes, rows, bags)
                continue
            tables = []
            for organ, name in KINDS[study].questions[fold::2]:
                rows = own[own.organ == organ].dropna(subset=name).rename(columns={name: "label"})
                strata = rows.label if study == "biomarkers" else rows.organ
                tables.append(inner_split(rows.assign(task=name), rows[column], strata))
            yield by, partial(outcomes, study, tables, bags)


@cache
def _tcga6(data: Path) -> dict[str, torch.Tensor]:
    return load_bags(data / "tcga6")


def without(_: Path, removal: Removal, score: Callable, trained: dict[Any, Any]) -> Scores:
    """``trained`` keeps the specialists' weights for the removals that leave them alone."""
    train = Specialist._train

    def train_once(specialist: Specialist, examples: Any, *rest: Any) -> Any:
        if (key := tuple((e.id, e.label) for e in examples)) not in trained:
            trained[key] = train(specialist, examples, *rest)
        return copy.deepcopy(trained[key])

    with ExitStack() as stack:
        if not removal.retrains:
            stack.enter_context(patch.object(Specialist, "_train", train_once))
        for name, value in removal.patches.items():
            stack.enter_context(patch(f"histocl.methods.panel.{name}", value))
        return score(removal.settings)


def main() -> None:
    args, found = arguments(__doc__, STUDIES), []
    for study in args.parts:
        for number, (by, score) in enumerate(cases(study, args.data)):
            trained: dict[Any, Any] = {}
            for name, removal in REMOVALS.items():
                if study in removal.studies:
                    record = args.out / f"{study}-{number}-{name}.json"
                    scores = once(record, without, removal, score, trained)
                    found += [(name, f"{study}, {k}, {by}", number, v) for k, v in scores.items()]
    table = pd.DataFrame(found, columns=["removed", "score", "split", "value"])
    means = 100 * table.pivot_table("value", "removed", "score", sort=False)
    print(means.loc["nothing"].round(1).to_string())
    print((means - means.loc["nothing"])[1:].round(1).to_csv())


if __name__ == "__main__":
    main()
