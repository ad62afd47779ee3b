"""Synthetic feature files for the speed benchmarks: noise, with a faint sign of task and class."""

from pathlib import Path

import h5py
import numpy as np
from runs import write_rows

_PIECE = 50_000


def write_bag(path: Path, tiles: int, width: int, task: int = 0, label: int = 0) -> Path:
    """Every tile shows the task, and one in fifty the class. Memory does not grow with the bag."""
    random = np.random.default_rng(list(path.name.encode()))
    organ, finding = np.random.default_rng(task).standard_normal((2, width), np.float32)
    with h5py.File(path, "w") as file:
        features = file.create_dataset("features", (tiles, width), "f4")
        for start in range(0, tiles, _PIECE):
            piece = random.random((min(_PIECE, tiles - start), width), np.float32) + organ / 8
            piece[random.random(len(piece)) < 0.02 * label] += finding / 8
            features[start : start + _PIECE] = piece
    return path


def write_cohort(folder: Path, slides: int, tiles: int, width: int, tasks: int = 1) -> Path:
    """``slides`` for each task, a fifth of them to validate and none to test. Returns the table."""
    (folder / "features").mkdir(parents=True)
    rows = []
    for task, number in np.ndindex(tasks, slides):
        name, label = f"task{task}slide{number}", number % 2
        write_bag(folder / "features" / f"{name}.h5", tiles, width, task, label)
        split = "val" if number % 10 >= 8 else "train"
        row = {"slide_id": name, "case_id": f"p{task}n{number}", "task": f"t{task}"}
        rows.append({**row, "label": "ab"[label], "split": split})
    return write_rows(folder / "slides.csv", rows)
