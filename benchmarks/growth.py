"""How time and memory grow with tiles, slides, tasks and updates, on synthetic bags.

Finished runs are recorded in OUT, and a rerun resumes. Needs 28 GB of temporary disk.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from made_bags import write_bag, write_cohort
from runs import cost, once
from timing import describe_machine

import histocl

HISTOCL = [sys.executable, "-m", "histocl"]
METHODS = {
    "panel": ["--method", "panel"],
    "cosformer": ["--method", "cosformer", "--set", "training.epochs=2"],
    "paper": [
        *("--method", "cosformer", "--preset", "paper"),
        *("--set", "training.epochs=1", "--set", "network.text_encoder=none"),
    ],
}
SMALL_PANEL = {"triage.width": 32, "specialist.width": 4, "specialist.rounds": 1}
# Each part's methods, and its cohorts as (slides a task, tiles a bag, width, tasks).
LEARNING = {
    "tiles": (["panel", "cosformer"], [(20, 10_000, 256, 1), (20, 100_000, 256, 1)]),
    "slides": (["panel", "cosformer"], [(300, 64, 256, 1), (3000, 64, 256, 1)]),
    "tasks": (["panel", "cosformer"], [(20, 16, 256, 5), (20, 16, 256, 50)]),
    "streaming": (["panel"], [(60, 25_000, 512, 1), (540, 25_000, 512, 1)]),
}
# Each method's width, and the bags that it predicts.
PREDICTION = {
    "panel": (512, [10_000, 100_000, 1_000_000]),
    "paper": (1024, [10_000, 100_000, 400_000]),
}


def learn(scratch: Path, method: str, *cohort: int) -> dict[str, float]:
    """The cost of learning a cohort. Reports are left out: each one scores all earlier tasks."""
    table = write_cohort(scratch / "data", *cohort)
    return cost([*HISTOCL, "learn", scratch / "model", table, "--no-report", *METHODS[method]])


def predict(scratch: Path, method: str, tiles: int, width: int) -> dict[str, float]:
    """The cost of predicting one bag."""
    learn(scratch, method, 10, 16, width, 2)
    bag = write_bag(scratch / "long.h5", tiles, width)
    return cost([*HISTOCL, "predict", scratch / "model", bag])


def info_after_updates(scratch: Path, weeks: int) -> dict[str, float]:
    """The cost of `info` after updates of 200 slides. The panel is small, so the ledgers count."""
    model, chance = histocl.Model(scratch / "model"), np.random.default_rng(0)
    for week in range(weeks):
        bags = {f"{week}-{n}": chance.normal(n % 2, 1, (4, 16)).astype("f4") for n in range(200)}
        table = pd.DataFrame({"slide_id": list(bags), "label": ["a", "b"] * 100})
        model.learn(table, features=bags, settings=SMALL_PANEL, report=False)
    megabytes = model.info()["folder_bytes"] / 1e6
    return {**cost([*HISTOCL, "info", scratch / "model"]), "folder": megabytes}


def update_one_task(scratch: Path, tasks: int) -> dict[str, float]:
    """The cost of teaching more slides to one of a panel's tasks."""
    rows = pd.read_csv(write_cohort(scratch / "data", 20, 16, 256, tasks))
    later = (rows.task == "t0") & (rows.index >= 10)
    histocl.learn(scratch / "model", rows[~later], features=scratch / "data/features", report=False)
    rows[later].to_csv(table := scratch / "data/later.csv", index=False)
    return cost([*HISTOCL, "learn", scratch / "model", table, "--no-report"])


def predict_to_csv(scratch: Path, slides: int) -> dict[str, float]:
    """The cost of answering many bags of 20,000 tiles, with no heatmaps."""
    learn(scratch, "panel", 10, 16, 16, 2)
    (scratch / "many").mkdir()
    bag = write_bag(scratch / "long.h5", 20_000, 16)
    for number in range(slides):
        (scratch / f"many/{number}.h5").hardlink_to(bag)
    return cost([*HISTOCL, "predict", scratch / "model", scratch / "many"])


def main() -> None:
    parts: dict[str, list[tuple]] = {
        part: [(learn, method, *cohort) for method in methods for cohort in cohorts]
        for part, (methods, cohorts) in LEARNING.items()
    }
    parts |= {
        "prediction": [
            (predict, m, n, width) for m, (width, bags) in PREDICTION.items() for n in bags
        ],
        "updates": [(info_after_updates, 10), (info_after_updates, 100)],
        "one-task": [(update_one_task, 6), (update_one_task, 60)],
        "csv": [(predict_to_csv, 100), (predict_to_csv, 1000)],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    describe_machine()
    for work, *values in (run for part in args.parts for run in parts[part]):
        title = " ".join(map(str, [work.__name__, *values]))
        took = once(args.out / f"{title}.json", work, *values)
        folder = f"; the folder has {took['folder']:.1f} MB" if "folder" in took else ""
        print(f"{title}: {took['cpu']:.1f} CPU seconds, {took['gigabytes']:.2f} GB{folder}")


if __name__ == "__main__":
    main()
