"""Results for people to read, on standard output."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from histocl.errors import counted, listing
from histocl.settings import pixel_side

if TYPE_CHECKING:
    from histocl import Extraction
    from histocl.api.evaluation import Evaluation
    from histocl.demo.story import Retention
    from histocl.learners.scoring import Scores

_MODES = ("class_il", "task_il")
_ADVICE = """
Which to pick. A model keeps its encoder for good, so choose a pathology one for real work.
  with a GPU                uni2-h or virchow2; midnight needs no sign-up and allows commercial use
  on a CPU                  phikon; to try things out, resnet18
  as in COSFormer's paper   uni; plip if text should score the memory
Any other timm or transformers model works by hub name or folder. Offline, pass NAME=FOLDER.
Licences are second-hand: read the model card. A gated model needs `hf auth login`."""


def show_extraction(results: Sequence["Extraction"], out: Path) -> None:
    """How many slides were extracted, and which failed."""
    count = Counter(result.status for result in results)
    tiles = sum(result.tiles or 0 for result in results if result.status == "ok")
    print(f"Extracted {counted(count['ok'], 'slide')} ({counted(tiles, 'tile')}) into {out}.")
    if count["skipped"]:
        print(f"Already there: {counted(count['skipped'], 'slide')}.")
    if count["error"]:
        print(f"Failed: {counted(count['error'], 'slide')}.")
    for result in results:
        if result.error:
            print(f"  {result.error}".encode(errors="backslashreplace").decode())
    print(f"See {out / 'status.csv'}, and check the pictures in {out / 'masks'}.")


def show_encoders(encoders: Sequence[dict[str, Any]]) -> None:
    """The catalogue, and advice."""
    rows = [
        [e["name"], e["note"], "gated" if e["gated"] else "open", e["licence"], str(e["width"])]
        for e in encoders
    ]
    _table(["name", "kind", "access", "licence", "width"], rows, left=4)
    print(_ADVICE)


def show_learning(info: dict[str, Any], versions: Sequence[int], model: Path) -> None:
    """The updates that were just stored."""
    if versions:
        _updates(update for update in info["updates"] if update["version"] in versions)
    print(f"{model} is at version {info['version']} and knows: {listing(info['tasks'], 50)}.")


def show_evaluation(evaluation: "Evaluation") -> None:
    """Each task's scores and their mean, in percent."""

    def cells(untold: "Scores", told: "Scores") -> list[str]:
        figures = [x for s in (untold, told) for x in (s["accuracy"], s["balanced_accuracy"])]
        return [
            *map(_percent, figures),
            "undefined" if told["auroc"] is None else f"{told['auroc']:.3f}",
        ]

    rows = [
        [task, str(found["count"]), *cells(found["class_il"], found["task_il"])]
        for task, found in evaluation["tasks"].items()
    ]
    rows.append(["mean", "", *cells(evaluation["class_il"], evaluation["task_il"])])
    header = ["not told:\naccuracy", "\nbalanced", "told:\naccuracy", "\nbalanced", "\nAUROC"]
    _table(["task", "rows", *header], rows)
    error, flagged = evaluation["calibration_error"], evaluation["unfamiliar"]
    print(f"Calibration error: {error['class_il']:.3f} not told, {error['task_il']:.3f} told.")
    if flagged["class_il"] is not None:
        print("Unfamiliar: {} not told, {} told.".format(*map(_percent, flagged.values())))


def show_info(info: dict[str, Any]) -> None:
    """A model's recipe, classes and history."""
    made = info["features"]
    print(
        f"Version {info['version']}: {info['method']}, preset {info['preset']}, seed {info['seed']}"
    )
    encoder, kept = made["encoder"] or "not recorded", counted(info["memory"], "example")
    if side := pixel_side(info["settings"]):
        print(f"Learns tiles: a ResNet-18 on their pixels, resized to {side} x {side}")
    else:
        print(f"Learns {info['inputs']}: features of width {made['width']}, encoder {encoder}")
    print(f"Size: {sum(info['bytes'].values()) / 1e6:.1f} MB, with {kept} kept for replay\n")
    rows = []
    for task, found in info["tasks"].items():
        labels = "\n".join(f"{label} ({size})" for label, size in found["labels"].items())
        scale = found["scale"] and "{tile} px at {mpp:.3g} µm/px".format(**found["scale"])
        rows.append([task, labels, scale or "not recorded", str(found["cases"])])
    _table(["task", "classes (examples)", "tiles", "patients"], rows, left=3)
    print()
    _updates(info["updates"])


def show_demo(results: Sequence["Retention"], folder: Path) -> None:
    """Each task's score when it was new and at the end, method by method."""
    print("\nBalanced accuracy on synthetic test slides, with the task not told:\n")
    header = [
        f"{r.method}:\njust learned" if first else "\nat the end"
        for r in results
        for first in (True, False)
    ]
    rows = [
        [task, *(_percent(scores[task]) for r in results for scores in (r.fresh, r.final))]
        for task in results[0].final
    ]
    _table(["task", *header], rows)
    model, slide = (shlex.quote(str(path)) for path in (results[0].model, results[0].test_slide))
    print(f"\nThe slides in {folder} are drawings, so these scores say nothing about real tissue.")
    print(f"Try:  histocl predict {model} {slide}")


def show_benchmark(results: dict[str, Any], out: Path) -> None:
    """Each scenario's main score, method by method."""
    score = results["score"]
    for scenario in results["scenarios"]:
        print(f"{scenario['name']}: {score.replace('_', ' ')}")
        rows = [
            [name, *(_percent(found["figures"][f"{mode}_{score}"]["mean"]) for mode in _MODES)]
            for name, found in scenario["methods"].items()
        ]
        _table(["method", "not told", "told"], rows)
        print()
    if results["failed"]:
        print(f"Failed: {counted(len(results['failed']), 'run')}. The report gives the causes.")
    print(f"The report is {out / 'report.html'}.")


def _updates(updates: Iterable[dict[str, Any]]) -> None:
    rows = [
        [
            str(u["version"]),
            u["created"][:10],
            u["task"],
            str(u["train"]),
            str(u["val"]),
            f"{u['seconds']:.0f}",
        ]
        for u in updates
    ]
    _table(["version", "date", "task", "train", "val", "seconds"], rows, left=3)


def _percent(share: float | None) -> str:
    return "undefined" if share is None else f"{share:.1%}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first ``left`` columns are text and the others numbers. No cell is read as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, title in enumerate(header):
        table.add_column(title, justify="left" if place < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table)
