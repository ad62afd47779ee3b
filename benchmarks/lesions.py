"""Small lesions: the AUROC of bags and of tile scores, over three seeds. A rerun resumes.

The data folder holds slides.csv and features/*.h5, whose dataset `lesion` marks the tumor rows.
"""

import time
from pathlib import Path

import h5py
import numpy as np
from runs import arguments, once, read_rows
from sklearn.metrics import roc_auc_score

import histocl


def run(scratch: Path, data: Path, method: str, seed: int) -> dict[str, float]:
    """Learn the task, and score its test bags."""
    start = time.monotonic()
    histocl.learn(scratch, data / "slides.csv", method=method, seed=seed)
    seconds = time.monotonic() - start
    scores = histocl.evaluate(scratch, data / "slides.csv")
    result = {
        **scores["task_il"],
        "unfamiliar": scores["unfamiliar"]["task_il"] or 0.0,
        "seconds": seconds,
    }
    test = [row["slide_id"] for row in read_rows(data / "slides.csv") if row["split"] == "test"]
    files = [data / "features" / f"{name}.h5" for name in test]
    tiles = [prediction.tile_scores for prediction in histocl.predict(scratch, files)]
    if tiles[0] is not None:
        lesions = [_lesion(file) for file in files]
        within = [
            roc_auc_score(*pair) for pair in zip(lesions, tiles, strict=True) if pair[0].any()
        ]
        result["tiles, within a bag"] = np.mean(within)
        result["tiles, pooled"] = roc_auc_score(np.concatenate(lesions), np.concatenate(tiles))
    return result


def _lesion(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["lesion"][()]


def main() -> None:
    args = arguments(__doc__, ["panel", "cosformer"])
    for method in args.parts:
        runs = [
            once(args.out / f"lesions-{method}-{s}.json", run, args.data, method, s)
            for s in range(3)
        ]
        for key in runs[0]:
            seeds = np.array([found[key] for found in runs])
            print(f"{method}, {key}: {seeds.mean():.3f}, seeds {seeds.round(3)}")


if __name__ == "__main__":
    main()
