"""The figures for TCGA-6 that `histocl bench` does not give, as means over three patient folds.

A rerun resumes. The part `bfloat16` is slow on a CPU that emulates it; `--parts` can leave it out.
The data folder holds features/ and slides.csv (slide_id, case_id, task, label, site, fold_0..2).
"""

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from runs import arguments, load_bags, once
from sklearn.metrics import roc_auc_score

import histocl

ORDER = ["lung", "breast", "kidney", "esophagus", "testis", "cervix"]
METHODS = ["panel", "cosformer"]
MODES = ("class_il", "task_il")
PIECES: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "breast": lambda rows: (rows.site >= "AR").astype(int) + (rows.site >= "E"),
    "kidney": lambda rows: rows.label.str.contains("chromophobe"),
}
BRIEF = {"specialist.rounds": 1}  # where only the strangeness is measured


class Fold:
    """The runs on one split of a table. Each takes a scratch folder first."""

    def __init__(self, table: Path, split: str, bags: dict[str, Any], out: Path) -> None:
        self.rows = pd.read_csv(table).rename(columns={split: "split"})
        self.bags, self.models = bags, out / split

    def in_turn(self, _: Path, method: str, precision: str = "auto") -> dict[str, Any]:
        """Learn the tasks one after another, and keep the model."""
        shutil.rmtree(folder := self.models / f"{method}-{precision}", ignore_errors=True)
        model, start = histocl.Model(folder, precision=precision), time.process_time()
        model.learn(self.rows, features=self.bags, tasks=ORDER, method=method, report=False)
        seconds = time.process_time() - start
        return {**self.score(model), "seconds": seconds, "bytes": model.info()["bytes"]}

    def score(self, model: histocl.Model) -> dict[str, Any]:
        """On the test rows."""
        return dict(model.evaluate(self.rows, features=self.bags))

    def in_pieces(self, _: Path, task: str) -> float:
        """A task's AUROC when it is learned in pieces."""
        model, rows = histocl.Model(), self.rows[self.rows.task == task]
        for _piece, own in rows.groupby(PIECES[task](rows)):
            model.learn(own, features=self.bags, report=False)
        return model.evaluate(rows, features=self.bags)["task_il"]["auroc"]

    def untaught(self, scratch: Path, organ: str) -> list[float]:
        """The AUROC of strangeness for an organ that was left out, and the share of it flagged."""
        others = [task for task in ORDER if task != organ]
        histocl.Model(self.models / "panel-auto").export(scratch / "others", tasks=others)
        test = self.rows[self.rows.split == "test"]
        strangeness = self._strangeness(histocl.Model(scratch / "others"), test)
        new = (test.task == organ).to_numpy()
        return [roc_auc_score(new, strangeness), (strangeness[new] > 1).mean()]

    def small_updates(self, _: Path, updates: int) -> list[float]:
        """After 120 lung slides in so many updates, the shares flagged of other organs and lung."""
        lung = self.rows[(self.rows.task == "lung") & (self.rows.split == "train")]
        slides = lung.drop_duplicates("case_id").sample(120, random_state=0)
        model, size = histocl.Model(), len(slides) // updates
        for start in range(0, len(slides), size):
            rows = slides[start : start + size].drop(columns="site")
            model.learn(rows, features=self.bags, settings=BRIEF, report=False)
        test = self.rows[self.rows.split == "test"]
        flagged, own = self._strangeness(model, test) > 1, (test.task == "lung").to_numpy()
        return [flagged[~own].mean(), flagged[own].mean()]

    def _strangeness(self, model: histocl.Model, rows: pd.DataFrame) -> np.ndarray:
        found = model.predict_records({name: self.bags[name] for name in rows.slide_id})
        by_id = {prediction.slide_id: prediction.strangeness for prediction in found}
        return rows.slide_id.map(by_id).to_numpy()


def show(name: str, runs: list[dict[str, Any]]) -> None:
    """One method's balanced accuracy, calibration, time and size."""
    print(f"{name}: {np.mean([run['seconds'] for run in runs]):.0f} CPU seconds")
    for mode in MODES:
        folds = np.array([100 * run[mode]["balanced_accuracy"] for run in runs])
        each = [np.mean([r["tasks"][t][mode]["balanced_accuracy"] for r in runs]) for t in ORDER]
        print(
            f"  {mode}: {folds.mean():.1f}, folds {folds.round(1)}, tasks {np.round(each, 3)},"
            f" accuracy {np.mean([100 * run[mode]['accuracy'] for run in runs]):.1f},"
            f" AUROC {np.mean([run[mode]['auroc'] for run in runs]):.3f},"
            f" calibration error {np.mean([run['calibration_error'][mode] for run in runs]):.3f},"
            f" unfamiliar {np.mean([run['unfamiliar'][mode] or 0 for run in runs]):.3f}"
        )
    show_accepted(runs)
    sizes = runs[0]["bytes"]
    needed = sum(n for part, n in sizes.items() if not part.startswith(("sums", "strategy")))
    print(f"  {sum(sizes.values()) / 1e6:.1f} MB, of which prediction reads {needed / 1e6:.1f}")


def show_accepted(runs: list[dict[str, Any]]) -> None:
    """The share accepted and its error, over all folds' rows: for each true class, and in all."""
    rows = [
        (
            mode,
            f"{task}/{label}",
            own["task_il"]["classes"][label]["count"],
            each["count"],
            each["count"] * (each["error"] or 0),
        )
        for run in runs
        for task, own in run["tasks"].items()
        for mode, found in (("not told", own["accepted"]["not_told"]), ("told", own["accepted"]))
        for label, each in found["classes"].items()
    ]
    counts = pd.DataFrame(rows, columns=["mode", "class", "rows", "accepted", "wrong"])
    sums = pd.concat([counts, counts.assign(**{"class": "all"})]).groupby(["class", "mode"]).sum()
    shares = {"accepted": sums.accepted / sums.rows, "wrong": sums.wrong / sums.accepted}
    print(pd.DataFrame(shares).unstack().mul(100).round(1).to_string())


def main() -> None:
    args = arguments(__doc__, [*METHODS, "bfloat16", "pieces", "untaught", "small-updates"])
    bags = load_bags(args.data)
    folds = [Fold(args.data / "slides.csv", f"fold_{n}", bags, args.out) for n in range(3)]

    def runs(name: str, run: Callable[..., Any], *values: Any) -> list[Any]:
        return [
            once(args.out / f"{name}-{number}.json", partial(run, fold), *values)
            for number, fold in enumerate(folds)
        ]

    for part in args.parts:
        if part in METHODS:
            show(part, runs(part, Fold.in_turn, part))
        elif part == "bfloat16":
            for method in METHODS:
                show(f"{method} in {part}", runs(f"{method}-{part}", Fold.in_turn, method, part))
        elif part == "pieces":
            whole = runs("panel", Fold.in_turn, "panel")
            for task in PIECES:
                pieces = np.mean(runs(f"pieces-{task}", Fold.in_pieces, task))
                at_once = np.mean([run["tasks"][task]["task_il"]["auroc"] for run in whole])
                print(f"{task}, AUROC in pieces {pieces:.3f}, at once {at_once:.3f}")
        elif part == "untaught":
            runs("panel", Fold.in_turn, "panel")
            each = [np.mean(runs(f"without-{t}", Fold.untaught, t), 0) for t in ORDER]
            for name, found in zip([*ORDER, "mean"], [*each, np.mean(each, 0)], strict=True):
                print(f"{name} untaught, AUROC and share flagged: {found.round(3)}")
        else:
            for updates in (1, 6):
                found = np.mean(runs(f"lung-in-{updates}", Fold.small_updates, updates), 0)
                print(f"{updates} updates, flagged of other organs and of lung: {found.round(3)}")


if __name__ == "__main__":
    main()
