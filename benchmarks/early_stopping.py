"""Stopping early on made slides of 10,000 tiles: how often it errs, and how much sooner it ends.

The data folder holds Kather's colorectal tiles and their tiles.csv. A made slide is a mosaic with
one of them in each place of the grid. So its features are known once each of those tiles has been
embedded, and only the part `time` needs to write and read such slides. A rerun resumes.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from mosaics import write_mosaic
from PIL import Image
from runs import arguments, once
from scipy.ndimage import gaussian_filter

import histocl
from histocl.data.features.coords import TileCoords
from histocl.ops.answering import Answerer
from histocl.ops.intake.reader import ReadInput
from histocl.ops.opened import OpenModel
from histocl.ops.options import PredictOptions
from histocl.slides.quality import Quality
from histocl.slides.sampling import sample
from histocl.slides.selection import Input

TILE, TRAINED, TESTED = 224, 36, 114  # grids with ovals of about 1,000 and 10,000 tiles
BENIGN = ("stroma", "mucosa", "debris")
# For each task, each label's tissue and its share of a training slide. No label says "normal".
TASKS = {
    "subtypes": {"a": ("tumor", 0.2, 0.7), "b": ("complex stroma", 0.2, 0.7)},
    "large lesions": {"a": ("tumor", 0.2, 0.5), "b": ("tumor", 0, 0)},
    "small lesions": {"a": ("tumor", 0.005, 0.03), "b": ("tumor", 0, 0)},
    "two small lesions": {"a": ("tumor", 0.005, 0.03), "b": ("lymphocytes", 0.005, 0.03)},
}


class Pool:
    """The tiles, with their features as a slide gives them. A third of the training tiles are kept.

    So the ``part`` of a tile is ``train``, ``known patients`` or ``new patients``.
    """

    def __init__(self, data: Path, out: Path) -> None:
        tiles = pd.read_csv(data / "tiles.csv").query("label not in ('adipose', 'background')")
        kept = np.where(np.arange(len(tiles)) % 3, "train", "known patients")
        tiles = tiles.assign(part=np.where(tiles.split == "test", "new patients", kept))
        self.cells = [Image.open(data / path).resize((TILE, TILE)) for path in tiles.path]
        self.cells.append(Image.new("RGB", (TILE, TILE), (243, 243, 243)))
        across, self.file = int(len(tiles) ** 0.5) + 1, out / "pool/pool.h5"
        if not self.file.exists():
            picks = np.arange(across**2).reshape(across, -1).clip(max=len(tiles))
            write_mosaic(out / "pool.tiff", self.cells, picks, TILE)
            histocl.extract(out / "pool.tiff", self.file.parent, encoder="resnet18")
        with h5py.File(self.file) as file:
            numbers = file["coords"][()] // TILE @ (1, across)
            self.features = torch.zeros(across**2, 512)
            self.features[numbers] = torch.from_numpy(file["features"][()])
        self.tiles = tiles.reset_index(drop=True).loc[numbers[numbers < len(tiles)]]

    def slide(self, seed: int, across: int, part: str, kind: str, share: float) -> np.ndarray:
        """A grid of tiles' numbers, -1 for glass. Tissues lie in patches, and favour a patient."""
        chance, own = np.random.default_rng(seed), self.tiles[self.tiles.part == part]
        y, x = np.mgrid[-1 : 1 : across * 1j, -1 : 1 : across * 1j]
        inside, picks = np.hypot(x, y) < 1, np.full((across, across), -1)
        *fields, last = gaussian_filter(chance.normal(size=(4, *x.shape)), (0, *[across / 12] * 2))
        kinds = np.array(BENIGN, object)[np.argmax(fields, 0)]
        kinds[last > np.quantile(last[inside], 1 - share)] = kind
        weights = dict(zip(own.case_id.unique(), chance.gamma(0.5, size=10), strict=False))
        for name, rows in own.groupby("label"):
            odds, places = rows.case_id.map(weights), inside & (kinds == name)
            picks[places] = chance.choice(rows.index, places.sum(), p=odds / odds.sum())
        return picks

    def slides(self, task: str, count: int, part: str) -> Iterator[tuple[str, np.ndarray]]:
        """Labels and grids. Test lesions are small, from 0.1% to 3% of the tissue."""
        chance = np.random.default_rng(len(part))
        for number in range(count):
            kind, least, most = TASKS[task][label := "ab"[number % 2]]
            share = chance.uniform(least, most)
            if most and task != "subtypes" and part != "train":
                share = np.exp(chance.uniform(*np.log([0.001, 0.03])))
            across = TRAINED if part == "train" else TESTED
            yield label, self.slide(chance.integers(2**32), across, part, kind, share)


def taught(pool: Pool, task: str, out: Path) -> Path:
    """A model of 120 made slides."""
    model, features = histocl.Model(out / task), out / "features"
    if not model.version:
        features.mkdir(exist_ok=True)
        rows = []
        for number, (label, picks) in enumerate(pool.slides(task, 120, "train")):
            with h5py.File(pool.file) as real, h5py.File(features / f"{number}.h5", "w") as file:
                file["features"] = pool.features[picks[picks >= 0]]
                file["coords"] = np.argwhere(picks >= 0)[:, ::-1] * TILE
                for name in file:
                    file[name].attrs.update(real[name].attrs)
            rows.append({"slide_id": str(number), "label": label})
        model.learn(pd.DataFrame(rows), features=features, tasks=task, report=False)
        shutil.rmtree(features)
    return out / task


class MadeReader:
    """Stands in for an `InputReader`, with the features that it would get from a made slide."""

    def __init__(self, pool: Pool, picks: np.ndarray) -> None:
        self._features, self._picks = pool.features, picks

    def misfit(self, *_: object) -> None:
        """There is none."""

    @contextmanager
    def reading(self, _: Input) -> Iterator[object]:
        """As `InputReader.reading`."""
        yield self._read

    def _read(self, most: int | None) -> ReadInput:
        chosen = sample(tissue := self._picks >= 0, most)
        coords = TileCoords(np.argwhere(tissue)[chosen, ::-1] * TILE, TILE)
        quality = Quality(int(chosen.sum()), 0, 0.5, 0.5, 0, unread=int((~chosen).sum()))
        bag = self._features[self._picks[tissue][chosen]]
        return ReadInput(bag, coords, unread=quality.unread, quality=quality)


def compare(_: Path, pool: Pool, task: str, part: str, out: Path) -> list[dict]:
    """Each slide's answer by default, and from every tile."""
    model, rows = OpenModel(taught(pool, task, out)), []
    early, whole = (
        Answerer(model, model.folder.require(), PredictOptions([], early_stop=stop), False)
        for stop in (None, False)
    )
    for label, picks in pool.slides(task, 300 if task == "subtypes" else 60, part):
        early.reader = whole.reader = MadeReader(pool, picks)
        (first,) = early.answer("", [Input("")]).predictions
        (last,) = whole.answer("", [Input("")]).predictions if first.unread_tiles else [first]
        same = all(getattr(first, n) == getattr(last, n) for n in ("label", "status", "decision"))
        rows.append(
            {"read": 1 - first.unread_tiles / (picks >= 0).sum(), "same": same}
            | {"same label": first.label == last.label, "right": last.label == label}
            | {"accepted": last.decision == "accept", "unfamiliar": last.status != "ok"}
        )
    return rows


def timed(scratch: Path, pool: Pool, out: Path) -> dict[str, list]:
    """Seconds and tiles for ten slides by default, and for the first with every tile."""
    model, found = histocl.Model(taught(pool, "subtypes", out)), {"early": [], "whole": []}
    for number, (_, picks) in enumerate(pool.slides("subtypes", 10, "known patients")):
        write_mosaic(slide := scratch / "made.tiff", pool.cells, picks, TILE)
        model.predict(slide, max_tiles=1)  # loads the encoder
        for name, stop in [("early", None), ("whole", False)][: 1 if number else 2]:
            start, row = time.perf_counter(), model.predict(slide, early_stop=stop).iloc[0]
            read = (picks >= 0).sum() - row.get("unread_tiles", 0)
            found[name].append([round(time.perf_counter() - start, 1), int(read), row.label])
    return found


def main() -> None:
    args = arguments(__doc__, ["subtypes", "lesions", "time"])
    args.out.mkdir(parents=True, exist_ok=True)
    pool = Pool(args.data, args.out)
    for task in (task for task in TASKS if task.split()[-1] in args.parts):
        for part in ("known patients", "new patients"):
            rows = once(args.out / f"{task}, {part}.json", compare, pool, task, part, args.out)
            print(f"{task}, {part}: {pd.DataFrame(rows).mean().round(4).to_dict()}", flush=True)
    if "time" in args.parts:
        print("seconds, tiles and label:", once(args.out / "time.json", timed, pool, args.out))


if __name__ == "__main__":
    main()
