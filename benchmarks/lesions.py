"""Small lesions: which bags are called tumor, by the lesion's size. A rerun resumes.

The data folder holds one folder for each draw of a task, with slides.csv and features/*.h5, whose
dataset `lesion` marks the tumor rows. A column `share` may give the sizes. Each draw is learned
with a seed of its own.
"""

import time
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
from runs import arguments, once, read_rows
from sklearn.metrics import roc_auc_score

import histocl

LONG_TILES, LONG_BAGS = 100_000, 16


def run(_: Path, data: Path, method: str, seed: int) -> dict[str, float]:
    """Learn the task, and score its test bags: as they are, without coords, and made long."""
    model, start = histocl.Model(), time.process_time()
    model.learn(data / "slides.csv", method=method, seed=seed, report=False)
    result = {"CPU seconds": time.process_time() - start}
    test = [row for row in read_rows(data / "slides.csv") if row["split"] == "test"]
    bags = {row["slide_id"]: read_bag(data / "features" / f"{row['slide_id']}.h5") for row in test}
    kinds = {row["slide_id"]: row.get("share", row["label"]) for row in test}
    found = model.predict_records({name: bag[:2] for name, bag in bags.items()})
    lesions = [bags[each.slide_id][2] for each in found]
    chances = [each.probabilities[each.task, "tumor"] for each in found]
    result["auroc"] = roc_auc_score([lesion.any() for lesion in lesions], chances)
    result["unfamiliar"] = np.mean([each.status == "unfamiliar" for each in found])
    if found[0].tile_scores is not None:
        pairs = zip(lesions, (each.tile_scores for each in found), strict=True)
        result["tiles, within a bag"] = np.mean([roc_auc_score(*p) for p in pairs if p[0].any()])
    versions = {
        "": found,
        "without coords, ": model.predict_records({name: bag[0] for name, bag in bags.items()}),
        "long, ": [
            model.predict_records({name: _long(*bags[name])})[0]
            for name in list(bags)[: LONG_BAGS * (method == "panel")]
        ],
    }
    each_of = defaultdict(list)
    for version, own in versions.items():
        for each in own:
            each_of[f"{version}{kinds[each.slide_id]} called tumor"].append(each.label == "tumor")
    for each in (each for each in found if each.finding_share):
        each_of[f"{kinds[each.slide_id]}, its stated share"].append(each.finding_share)
    return result | {name: float(np.mean(each_of[name])) for name in sorted(each_of)}


def read_bag(path: Path) -> tuple[np.ndarray, ...]:
    with h5py.File(path) as file:
        return tuple(file[name][()] for name in ("features", "coords", "lesion"))


def _long(features: np.ndarray, _: np.ndarray, lesion: np.ndarray) -> tuple[np.ndarray, ...]:
    """The bag's tiles drawn again and again, with the lesion's share as one band."""
    rows = np.random.default_rng(0).integers(len(features), size=LONG_TILES)
    rows = rows[lesion[rows].argsort(kind="stable")]
    return features[rows], 256 * np.stack(np.divmod(np.arange(LONG_TILES), 300), 1)


def main() -> None:
    args = arguments(__doc__, ["panel", "cosformer"])
    draws = sorted(path.parent for path in args.data.glob("*/slides.csv"))
    for method in args.parts:
        runs = [
            once(args.out / f"lesions-{method}-{draw.name}.json", run, draw, method, seed)
            for seed, draw in enumerate(draws)
        ]
        for key in dict.fromkeys(key for found in runs for key in found):
            each = np.array([found[key] for found in runs if key in found])
            print(f"{method}, {key}: {each.mean():.3f}, draws {each.round(3)}")


if __name__ == "__main__":
    main()
