"""The demo: synthetic slides that look a little like tissue, and each step through the API."""

import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from histocl.base.errors import HistoclError
from histocl.base.progress import log, quietly, track
from histocl.base.runtime import derive_seed
from histocl.base.writing import replacing, require_empty
from histocl.cli.terminal import say, show_table
from histocl.data.tables.write import write_csv
from histocl.model import Model
from histocl.slides.extract import extract

MPP = 0.5
_TILE, _TILES = 224, 3
_GLASS = (244, 244, 244)
_EOSIN = np.array([232, 170, 200])
_HAEMATOXYLIN = np.array([90, 50, 140])
METHODS = ("panel", "cosformer", "finetune")
SPLITS = ("train",) * 7 + ("val",) * 2 + ("test",) * 5
_MARK = "SYNTHETIC.txt"


@dataclass(frozen=True)
class Pattern:
    """How nuclei look and lie: a radius in pixels, length over width, and their grouping."""

    radius: float = 5
    stretch: float = 1.2
    groups: int = 40
    members: int = 1
    ring: float = 0
    scatter: float = 0


TASKS = {
    "size": {"small": Pattern(radius=3.5, groups=70), "large": Pattern(radius=9, groups=25)},
    "shape": {"oval": Pattern(radius=6, stretch=2), "spindle": Pattern(radius=5, stretch=7)},
    "layout": {
        "glands": Pattern(groups=3, members=14, ring=30),
        "nests": Pattern(groups=3, members=20, scatter=13),
    },
}


def draw_slide(path: Path, pattern: Pattern, seed: int, faded: bool = False) -> None:
    """Write a tiled TIFF: a square of tissue in a margin of glass. ``faded`` stains are paler."""
    rng = np.random.default_rng(seed)
    side = _TILES * _TILE
    ground, ink = (tuple((c + rng.normal(0, 7, 3)).astype(int)) for c in (_EOSIN, _HAEMATOXYLIN))
    tissue = Image.new("RGB", (side, side), ground)
    pen = ImageDraw.Draw(tissue)
    size = pattern.radius * rng.uniform(0.88, 1.12)
    groups = int(pattern.groups * _TILES**2 * rng.uniform(0.8, 1.2))
    for centre in rng.uniform(0, side, (groups, 2)):
        if pattern.ring:
            pen.circle(tuple(centre), pattern.ring - size, _GLASS)
        for member in range(pattern.members):
            turn = 2 * np.pi * member / pattern.members
            place = centre + pattern.ring * np.array([np.cos(turn), np.sin(turn)])
            place += rng.normal(0, 1, 2) * pattern.scatter
            pen.polygon(_nucleus(place, size * rng.uniform(0.8, 1.2), pattern.stretch, rng), ink)
    tissue = Image.blend(tissue, Image.new("RGB", tissue.size, _GLASS), 0.4 * faded)
    slide = Image.new("RGB", (side + 2 * _TILE,) * 2, _GLASS)
    slide.paste(tissue.filter(ImageFilter.GaussianBlur(0.8)), (_TILE, _TILE))
    with replacing(path) as temporary:
        tifffile.imwrite(
            temporary,
            np.asarray(slide),
            photometric="rgb",
            tile=(256, 256),
            compression="zlib",
            resolution=(1e4 / MPP, 1e4 / MPP),
            resolutionunit="centimeter",
            description="Synthetic: drawn by histocl.",
            metadata=None,
        )


def _nucleus(
    centre: np.ndarray, radius: float, stretch: float, rng: np.random.Generator
) -> list[float]:
    """The corners of an ellipse at a random angle, as x, y, x, y..."""
    turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    outline = radius * (np.cos(turns) * stretch**0.5 + 1j * np.sin(turns) / stretch**0.5)
    points = outline * np.exp(1j * rng.uniform(0, np.pi)) + complex(*centre)
    return np.stack([points.real, points.imag], 1).ravel().tolist()


def run_demo(folder: Path, encoder: str) -> None:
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
    scores = [column for method in METHODS for column in _follow(method, folder / method, table)]
    print("\nBalanced accuracy on synthetic test slides, whose task the model must find:\n")
    header = [title for name in METHODS for title in (f"{name}:\njust learned", "\nat the end")]
    show_table(["task", *header], ([task, *(f"{s[task]:.1%}" for s in scores)] for task in TASKS))
    say("", f"The slides in {folder} are drawings, so these scores say nothing about real tissue.")
    print("Try: ", shlex.join(["histocl", "predict", str(folder / METHODS[0]), str(test_slide)]))
    _draw_arrivals(folder / "inbox")
    places = [word for name in ("cases", "inbox") for word in (f"--{name}", str(folder / name))]
    print("To review new slides in a browser, and learn from that, run:")
    print(" ", shlex.join(["histocl", "serve", str(folder / METHODS[0]), *places]))


def _draw_arrivals(folder: Path) -> None:
    """Two unlabelled slides of each class, one of them faded."""
    patterns = [pattern for labels in TASKS.values() for pattern in labels.values()]
    for number, (faded, pattern) in enumerate(product((False, True), patterns), start=1):
        name = f"new-{number:02d}"
        draw_slide(folder / f"{name}.tiff", pattern, derive_seed(name), faded)


def _claim(folder: Path) -> None:
    """Start in an empty folder, or clear what an earlier demo made and nothing else."""
    if (folder / _MARK).is_file():
        for name in ("features", "cases", *METHODS):
            shutil.rmtree(folder / name, ignore_errors=True)
    else:
        require_empty(folder)
    folder.mkdir(parents=True, exist_ok=True)
    note = "`histocl demo` drew these slides. Running it again replaces all that it made.\n"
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


def _follow(method: str, model: Path, table: Path) -> list[dict[str, float]]:
    """A method's score on each task when the task was new, and after all tasks."""
    fresh, final, learner = {}, {}, Model(model)
    for task in TASKS:
        log.info("%s is learning the task '%s', from that task's slides alone.", method, task)
        with quietly():
            learner.learn(table, tasks=task, method=method, report=False)
            scores = learner.evaluate(table)["tasks"]
        final = {name: found["class_il"]["balanced_accuracy"] for name, found in scores.items()}
        fresh[task] = final[task]
    return [fresh, final]
