"""Heatmaps on made slides: whether they find a known tumor, and what the deep zoom costs.

The data folder holds Kather's colorectal tiles as <split>/<class>/*.jpg. A made slide is a mosaic
of them: an oval of benign tissue, with or without a disc of tumor. Training and test slides come
from different patients. A rerun resumes.
"""

import json
import resource
import subprocess
import sys
from itertools import product
from pathlib import Path

import h5py
import numpy as np
from mosaics import MPP, write_mosaic
from PIL import Image
from runs import arguments, once, write_rows

import histocl

CELL, TILE = 128, 224
BENIGN = ("stroma", "mucosa", "debris")
TEST = [(7168, 0.05), (5376, 0.1), (4608, 0.15), (4608, 0)] * 3  # size, and share of tumor


def make_slide(path: Path, tiles: Path, size: int, share: float, seed: int) -> None:
    """A pyramidal TIFF whose tissue is ``share`` tumor. Where that lies goes to a .npy."""
    rng, across = np.random.default_rng(seed), size // CELL
    benign, tumor = (
        [
            Image.open(p).crop((0, 0, CELL, CELL))
            for c in kinds
            for p in sorted(tiles.glob(f"{c}/*"))
        ]
        for kinds in (BENIGN, ["tumor"])
    )
    y, x = np.mgrid[-1 : 1 : across * 1j, -1 : 1 : across * 1j]
    centre = rng.uniform(-0.2, 0.2, 2)
    is_tumor = (x - centre[0]) ** 2 + (y - centre[1]) ** 2 < share * 0.9 * 0.7
    picks = np.where(np.hypot(x / 0.9, y / 0.7) < 1, rng.integers(len(benign), size=x.shape), -1)
    picks[is_tumor] = len(benign) + rng.integers(len(tumor), size=is_tumor.sum())
    cells = [*benign, *tumor, Image.new("RGB", (CELL, CELL), (243, 243, 243))]
    write_mosaic(path, cells, picks, stored=256)
    np.save(path.parent.parent / f"{path.stem}-tumor.npy", is_tumor)


def cohort(data: Path, out: Path) -> None:
    """24 training slides, half with 10% to 40% tumor; 9 test slides with tumor, and 3 without."""
    plan = [("train", 4096, share) for big in np.linspace(0.1, 0.4, 12) for share in (big, 0)]
    plan += [("test", *each) for each in TEST]
    for seed, (split, size, share) in enumerate(plan):
        path = out / "slides" / f"{split}-{seed:02}.tiff"
        if not (out / f"{path.stem}-tumor.npy").exists():
            # The test slides of the plain seeds served to choose how tiles are blended.
            make_slide(path, data / split, size, share, seed + 100 * (split == "test"))
    histocl.extract(out / "slides", out / "features", encoder="resnet18", mpp=MPP, tile=TILE)


def learn(model: Path, out: Path, slides: int, seed: int) -> histocl.Model:
    """A model of the first training slides, in which those with tumor have the even numbers."""
    rows = [
        {"slide_id": f"train-{n:02}", "label": "normal" if n % 2 else "tumor", "split": "train"}
        for n in range(slides)
    ]
    learner, table = histocl.Model(model / "model"), write_rows(model / "table.csv", rows)
    learner.learn(table, features=out / "features", tasks="colon", seed=seed)
    return learner


def find_tumors(scratch: Path, out: Path, slides: int, seed: int) -> list[dict]:
    """For each test slide, what the overlay's measurement of tumor marks."""
    files, results = sorted(out.glob("features/test-*.h5")), []
    model = learn(scratch, out, slides, seed)
    found = model.predict_records(files, heatmaps=scratch / "maps")
    for prediction, (_, share) in zip(found, TEST, strict=True):
        name = prediction.slide_id
        tiles = json.loads((scratch / "maps" / f"{name}.geojson").read_bytes())["features"]
        scores = np.array([tile["properties"]["measurements"]["colon/tumor"] for tile in tiles])
        corners = np.array([tile["geometry"]["coordinates"][0][0] for tile in tiles])
        x, y = ((corners + TILE // 2) // CELL).T
        inside = np.load(out / f"{name}-tumor.npy")[y, x]  # the tile's centre
        hits = int(inside[np.argsort(-scores)[:20]].sum())
        bright = float((scores[~inside] >= 0.5).mean())
        results.append({"share": share, "called": prediction.label, "hits": hits, "bright": bright})
    return results


def cost(scratch: Path, data: Path, out: Path, size: int) -> dict[str, float]:
    """`predict` on a large slide, with features that are drawn from a small one's."""
    make_slide(slide := scratch / "slides" / "large.tiff", data / "test", size, 0.1, 0)
    learn(scratch, out, 8, 0)
    corners = np.argwhere(np.ones((size // TILE,) * 2)) * TILE
    corners = corners[np.hypot(*(((corners + TILE / 2) / size * 2 - 1) / (0.9, 0.7)).T) < 1]
    with (
        h5py.File(out / "features/test-24.h5") as real,
        h5py.File(slide.with_suffix(".h5"), "w") as file,
    ):
        rows = np.random.default_rng(0).integers(len(real["features"]), size=len(corners))
        file.update(features=real["features"][()][rows], coords=corners)
    result = {"tiles": len(corners), "slide MB": slide.stat().st_size / 1e6}
    predict = [sys.executable, "-m", "histocl", "predict", scratch / "model", slide.parent]
    maps = ["--heatmaps", scratch / "maps"]
    for name, more in {"none": [], "flat": [*maps, "--no-deep-zoom"], "deep": maps}.items():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*predict, *more], capture_output=True, check=True)
        result[f"{name} CPU s"] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        result[f"{name} MB"] = sum(p.stat().st_size for p in scratch.glob("maps/**/*.*")) / 1e6
    return result


def main() -> None:
    args = arguments(__doc__, ["tumors", "cost"])
    cohort(args.data, args.out)
    for slides in (24, 8) if "tumors" in args.parts else ():
        runs = [
            once(args.out / f"tumors-{slides}-{seed}.json", find_tumors, args.out, slides, seed)
            for seed in range(3)
        ]
        for share, called in product(sorted({share for _, share in TEST}), ("tumor", "normal")):
            if own := [
                r for run in runs for r in run if (r["share"], r["called"]) == (share, called)
            ]:
                print(
                    f"{slides} slides learned, {share:.0%} tumor, called {called}: top 20 in the"
                    f" tumor {[r['hits'] for r in own]}, other tiles at 0.5 or more"
                    f" {np.mean([r['bright'] for r in own]):.1%}"
                )
    for size in (40_960, 102_400) if "cost" in args.parts else ():
        found = once(args.out / f"cost-{size}.json", cost, args.data, args.out, size)
        print(f"{size} pixels:", ", ".join(f"{name} {value:.0f}" for name, value in found.items()))


if __name__ == "__main__":
    main()
