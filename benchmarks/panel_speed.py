"""The panel on synthetic bags of 8,192 x 1,024, beside torchmil's ABMIL and the plain COSFormer.

Needs `pip install torchmil`, best in an environment of its own, and 7 GB of temporary disk.
"""

import logging
import tempfile
import time
from pathlib import Path

import h5py
import torch
from made_bags import write_cohort
from plain_cosformer import TASKS, TILES, WIDTH, PlainCosformer, paper_learner
from runs import read_rows
from timing import describe_machine, side_by_side
from torch import Tensor
from torchmil.models import ABMIL

import histocl
from histocl.base.runtime import Runtime

SLIDES, EPOCHS = 200, 10


def load(path: Path) -> Tensor:
    """As a user would."""
    with h5py.File(path) as file:
        return torch.from_numpy(file["features"][()])


def train_abmil(table: Path) -> None:
    """At its defaults: one bag a step, on the training rows, with no validation."""
    device = Runtime.choose().device
    rows = [row for row in read_rows(table) if row["split"] == "train"]
    network = ABMIL(in_shape=(WIDTH,)).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(EPOCHS):
        for row in (rows[number] for number in torch.randperm(len(rows))):
            bag = load(table.parent / "features" / f"{row['slide_id']}.h5").to(device)
            label = torch.tensor([row["label"] == "b"], device=device)
            optimiser.zero_grad()
            sum(network.compute_loss(label, bag[None])[1].values()).backward()
            optimiser.step()


def main() -> None:
    logging.getLogger("histocl").setLevel(logging.ERROR)
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        model, table = (
            Path(scratch, "model"),
            write_cohort(Path(scratch, "a"), SLIDES, TILES, WIDTH),
        )
        times = [time.perf_counter()]
        histocl.learn(model, table)
        times.append(time.perf_counter())
        train_abmil(table)
        ours, theirs = times[1] - times[0], time.perf_counter() - times[1]
        print(
            f"update: {ours:.0f} s; {EPOCHS} epochs of ABMIL: {theirs:.0f} s; {ours / theirs:.2f}"
        )

        others = write_cohort(Path(scratch, "b"), 20, 64, WIDTH, TASKS)
        histocl.learn(model, others, tasks=[f"t{task}" for task in range(1, TASKS)], report=False)
        files = sorted((table.parent / "features").iterdir())[:5]
        plain = PlainCosformer(paper_learner("float32"))
        rivals = {
            "panel": lambda: histocl.predict(model, files),
            "panel, opened for one file": lambda: [histocl.predict(model, f) for f in files],
            "plain": lambda: [plain.predict(load(file)) for file in files],
        }
        seconds = side_by_side(rivals, 2)
        for name, total in seconds.items():
            print(f"prediction, {name}: {total / len(files):.2f} s; {total / seconds['plain']:.2f}")


if __name__ == "__main__":
    main()
