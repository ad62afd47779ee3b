"""Small synthetic cohorts, as examples in memory and as files."""

import csv
import hashlib
import io
from dataclasses import replace
from functools import cache
from itertools import product

import h5py
import numpy as np
import torch
from PIL import Image

from histocl.base.runtime import Runtime, derive_seed
from histocl.data.classes import Classes
from histocl.data.examples import Example, Update
from histocl.methods.catalogue import build_learner, resolve_settings
from histocl.scoring.answers import Predictor

WIDTH = 16
CPU = Runtime.choose("cpu", "float32")
TASKS = {
    "lung": ["adenocarcinoma", "squamous cell carcinoma"],
    "kidney": ["chromophobe", "clear cell", "papillary"],
    "cervix": ["adenocarcinoma", "squamous cell carcinoma"],
}
_SMALL_NETWORK = {
    "network.width": 32,
    "network.feedforward": 32,
    "training.rate": 1e-2,
    "training.epochs": 2,
    "training.min_steps": 5,
}
TINY_RESNET = {
    "network.side": 33,
    "network.pretrained": None,
    "training.rate": 1e-2,
    "training.epochs": 1,
    "training.min_steps": 1,
}
_SMALL_PANEL = {"triage.width": 128, "specialist.width": 16, "specialist.rounds": 1}


def small(method):
    """Settings under which a method learns these cohorts in a moment."""
    others = {"panel": _SMALL_PANEL, "linear": {}, "ranpac": {"ranpac.width": 32}}
    return dict(others.get(method, _SMALL_NETWORK))


def learner(method, runtime=CPU, width=WIDTH, **changes):
    """An untrained learner. In ``changes``, two underscores stand for a dot."""
    longer = {"specialist.rounds": 4} if method == "panel" else {}
    changes = small(method) | longer | {name.replace("__", "."): v for name, v in changes.items()}
    return build_learner(method, resolve_settings(method, "default", changes), width, 0, runtime)


def normal(*shape, key):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(derive_seed(key)))


def bag(task, label, name, spread=0.3):
    """Tiles about a centre that the task and the class set, shifted a little for each slide."""
    centre = 0.7 * normal(WIDTH, key=task) + 0.7 * normal(WIDTH, key=(task, label))
    tiles = 3 + derive_seed(name) % 10
    return centre + spread * normal(WIDTH, key=name) + 0.5 * normal(tiles, WIDTH, key=(name, 1))


def examples(classes, task, part, count, labels=None, spread=0.3):
    found = []
    for label in labels or TASKS[task]:
        for number in range(count):
            name = f"{task}-{label}-{part}-{number}"
            load = bag(task, label, name, spread).detach
            found.append(Example(name, name, classes.find(task, label), load))
    return found


def updates(order=tuple(TASKS), count=12, spread=0.3):
    classes, found = Classes(), []
    for task in order:
        classes = classes.extended(task, TASKS[task])
        parts = (("train", count), ("val", max(4, count // 4)))
        found.append(Update(classes, *(examples(classes, task, *p, spread=spread) for p in parts)))
    return found


def taught(method, order=tuple(TASKS), **changes):
    """A learner that has learned the tasks, and the classes that it knows."""
    model, steps = learner(method, **changes), updates(order)
    for number, update in enumerate(steps):
        model.learn(replace(update, earlier=steps[:number] if method == "joint" else ()))
    return model, update.classes


def predictions(model, classes, task, count=15, spread=0.3):
    """(not told, told) on unseen slides of a task."""
    test = {each.id: each for each in examples(classes, task, "test", count, spread=spread)}
    return tuple(Predictor(model, classes).ask(test, "").values())


def scores(found):
    each = found.scores("class", np.ones((1, len(found.ids))))
    return {name: float(value) for name, (value,) in each.items()}


def ask_many(model, items, task=None):
    """A learner's answers, without tile scores."""
    return model.read(items)(task)


def ask(model, item, task=None):
    """A learner's answer, with tile scores."""
    return model.read([item], tiles=True)(task)[0]


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_bag(path, features, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("features", data=features).attrs.update(attributes)


@cache
def _bag_file(task, label, name):
    write_bag(file := io.BytesIO(), bag(task, label, name))
    return file.getvalue()


class Cohort:
    """``slides.csv`` and ``features/`` in a folder: 8 train, 3 val and 4 test slides a class."""

    def __init__(self, folder, tasks=TASKS):
        self.folder, self.features, self.rows = folder, folder / "features", []
        self.features.mkdir(parents=True)
        for task, labels in tasks.items():
            for place, label in enumerate(labels):
                for number, split in enumerate(["train"] * 8 + ["val"] * 3 + ["test"] * 4):
                    name = f"{task}-{place}-{number:02d}"
                    self.file(name).write_bytes(_bag_file(task, label, name))
                    row = {"slide_id": name, "case_id": f"p-{name}", "task": task}
                    self.rows.append({**row, "label": label, "split": split})
        self.table = self.write(self.rows, "slides.csv")

    def file(self, name):
        return self.features / f"{name}.h5"

    def write(self, rows, name="other.csv", without=()):
        kept = [{k: v for k, v in row.items() if k not in without} for row in rows]
        return write_table(self.folder / name, kept)

    def of(self, task):
        return [dict(row) for row in self.rows if row["task"] == task]


def tile(label, key):
    """Noise about a colour that the label sets: ``[40, 40, 3]`` uint8."""
    colour = 140 + 60 * normal(3, key=label).sign() + 20 * normal(3, key=(label, 1))
    return (colour + 15 * normal(40, 40, 3, key=(label, key))).clamp(0, 255).byte().numpy()


def write_tiles(folder, labels=("tumor", "normal"), train=10, test=3):
    """``folder/<split>/<label>/<number>.png``, with other pixels in every folder."""
    for split, count in {"train": train, "test": test}.items():
        for label, number in product(labels, range(count)):
            path = folder / split / label / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(tile(label, (folder.name, split, number))).save(path)
    return folder


def write_patchcamelyon(folder):
    """Eight tiles a split, normal and tumor by turns."""
    folder.mkdir()
    for split in ("train", "valid", "test"):
        stem = folder / f"camelyonpatch_level_2_split_{split}"
        with h5py.File(f"{stem}_x.h5", "w") as x, h5py.File(f"{stem}_y.h5", "w") as y:
            x["x"] = [tile(("normal", "tumor")[n % 2], (split, n)) for n in range(8)]
            y["y"] = (torch.arange(8) % 2).view(8, 1, 1, 1).byte()
        rows = [{"": n, "coord_y": 0, "wsi": f"{split}-slide-{n}"} for n in range(8)]
        write_table(folder / f"{stem.name}_meta.csv", rows)
    return folder


def snapshot(folder):
    """Every file under a folder, by the hash of its bytes."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): hashlib.sha256(path.read_bytes()).digest() for path in files}
