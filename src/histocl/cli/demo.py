"""The demo's steps, each through the public API."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from histocl.base.errors import HistoclError
from histocl.base.progress import log, quietly, track
from histocl.base.runtime import derive_seed
from histocl.base.writing import require_empty
from histocl.cli.demo_slides import Pattern, draw_slide
from histocl.data.tables.write import write_csv
from histocl.model import Model
from histocl.slides.extract import extract

TASKS = {
    "size": {"small": Pattern(radius=3.5, groups=70), "large": Pattern(radius=9, groups=25)},
    "shape": {"oval": Pattern(radius=6, stretch=2), "spindle": Pattern(radius=5, stretch=7)},
    "layout": {
        "glands": Pattern(groups=3, members=14, ring=30),
        "nests": Pattern(groups=3, members=20, scatter=13),
    },
}
METHODS = ("panel", "cosformer", "finetune")
SPLITS = ("train",) * 7 + ("val",) * 2 + ("test",) * 5
_MARK = "SYNTHETIC.txt"


@dataclass(frozen=True)
class Retention:
    """A method's score on each task when the task was new, and after all tasks."""

    method: str
    model: Path
    test_slide: Path
    fresh: dict[str, float]
    final: dict[str, float]


def run_demo(folder: Path, encoder: str) -> list[Retention]:
    """Draw, extract, learn and evaluate, all under ``folder``."""
    _claim(folder)
    log.info("Drawing synthetic slides into %s. They are not tissue.", folder / "slides")
    table, test_slide = _draw_cohort(folder / "slides", TASKS, "")
    _draw_cohort(folder / "site-b", ["size"], "b-", faded=True)  # for the tutorial
    log.info("Extracting their features with %s.", encoder)
    with quietly():
        results = extract(folder / "slides", folder / "features", encoder=encoder)
    if failures := [result.error for result in results if result.error]:
        raise HistoclError(failures[0])
    return [_follow(method, folder / method, table, test_slide) for method in METHODS]


def _claim(folder: Path) -> None:
    """Start in an empty folder, or clear what an earlier demo made and nothing else."""
    if (folder / _MARK).is_file():
        for name in ("features", *METHODS):
            shutil.rmtree(folder / name, ignore_errors=True)
    else:
        require_empty(folder)
    folder.mkdir(parents=True, exist_ok=True)
    note = "`histocl demo` drew these slides. Running it again replaces its features and models.\n"
    (folder / _MARK).write_text(note, encoding="utf-8")


def _draw_cohort(
    folder: Path, tasks: Iterable[str], prefix: str, faded: bool = False
) -> tuple[Path, Path]:
    """Returns the table, which lies beside the folder, and one of the first task's test slides."""
    rows = [
        (f"{prefix}{label}-{number:02d}", task, label, split)
        for task in tasks
        for label in TASKS[task]
        for number, split in enumerate(SPLITS, start=1)
    ]
    for name, task, label, _ in track(rows, "Drawing"):
        draw_slide(folder / f"{name}.tiff", TASKS[task][label], derive_seed(name), faded)
    table = folder.with_suffix(".csv")
    write_csv(table, [("slide_id", "task", "label", "split"), *rows])
    return table, folder / f"{rows[len(SPLITS) - 1][0]}.tiff"


def _follow(method: str, model: Path, table: Path, test_slide: Path) -> Retention:
    fresh, final, learner = {}, {}, Model(model)
    for task in TASKS:
        log.info("%s is learning the task '%s', from that task's slides alone.", method, task)
        with quietly():
            learner.learn(table, tasks=task, method=method, report=False)
            scores = learner.evaluate(table)["tasks"]
        final = {name: found["class_il"]["balanced_accuracy"] for name, found in scores.items()}
        fresh[task] = final[task]
    return Retention(method, model, test_slide, fresh, final)
