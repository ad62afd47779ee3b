"""`histocl extract` beside a plain loop, LazySlide and TIAToolbox: whole commands on one slide.

Slides must be at 0.5 µm/px. Finished runs are recorded in OUT, and a rerun resumes.
"""

import argparse
import itertools
import sys
from pathlib import Path

import h5py
import numpy as np
import torch
from extraction_rivals import DEVICE, MPP
from runs import once
from timing import command, describe_machine
from torch.nn import functional as F

from histocl.base.runtime import Runtime
from histocl.slides.encoders.encoder import Encoder

RIVALS = Path(__file__).with_name("extraction_rivals.py")
BATCHES, WORKERS = ((4, 32), (0, 2)) if DEVICE == "cpu" else ((64, 256), (4, 8, 16))


def ours(scratch: Path, args: argparse.Namespace, precision: str) -> dict[str, float]:
    """Leaves the features and the corners in OUT."""
    options = "--encoder", args.encoder, "--mpp", str(MPP), "--precision", precision
    cost = command(
        [sys.executable, "-m", "histocl", "extract", args.slide, "--out", scratch, *options]
    )
    with h5py.File(next(scratch.glob("*.h5"))) as file:
        np.save(args.out / f"histocl, {precision}.npy", file["features"])
        np.save(args.out / "corners.npy", file["coords"])
    return cost


def rival(
    _: Path, args: argparse.Namespace, python: str, title: str, options: list[str]
) -> dict[str, float]:
    """Leaves the features in OUT."""
    paths = args.slide, args.out / "corners.npy", args.out / f"{title}.npy"
    return command([python, RIVALS, title.split(",")[0], args.encoder, *paths, *options])


def on_trial(args: argparse.Namespace) -> argparse.Namespace:
    """The same arguments for the small slide."""
    (args.out / "trials").mkdir(exist_ok=True)
    return argparse.Namespace(slide=args.trial, out=args.out / "trials", encoder=args.encoder)


def best_settings(args: argparse.Namespace, peer: str, tuned: list[str]) -> list[str]:
    """The batch size and loader processes with which a peer is fastest on the trial slide."""
    trial, seconds = on_trial(args), {}
    for batch, workers in itertools.product(BATCHES, WORKERS):
        title = f"{peer}, batches of {batch}, {workers} workers"
        options = (*tuned, f"--batch={batch}", f"--workers={workers}")
        run = rival, trial, getattr(args, peer), title, options
        seconds[options] = once(trial.out / f"{title}.json", *run)["seconds"]
        print(f"trial of {title}: {seconds[options]:.1f} s")
    return list(min(seconds, key=seconds.__getitem__))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("trial", type=Path, help="a small slide, for start-up and peers' settings")
    parser.add_argument("out", type=Path)
    parser.add_argument("--encoder", choices=["resnet18", "dinov2-small"], default="resnet18")
    for peer in ("lazyslide", "tiatoolbox"):
        parser.add_argument(f"--{peer}", metavar="PYTHON", help="the Python that has this peer")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    kinds = list(describe_machine())
    tuned = ["--tuned", *["--bfloat16"] * ("bfloat16" in kinds)]
    if DEVICE == "cpu" and args.encoder != "resnet18":
        Encoder(args.encoder, Runtime.choose("cpu", "int8"))  # which is prepared only once
        kinds.append("int8")
    runs: dict[str, tuple] = {f"histocl, {kind}": (ours, kind) for kind in kinds}
    runs["plain"] = rival, sys.executable, "plain", []
    for peer in ("lazyslide", "tiatoolbox"):
        if python := getattr(args, peer):
            for name, options in ("defaults", []), ("tuned", best_settings(args, peer, tuned)):
                runs[f"{peer}, {name}"] = rival, python, f"{peer}, {name}", options
    for title, (run, *values) in runs.items():
        small, large = (
            once(each.out / f"{title}.json", run, each, *values)
            | {"tiles": len(np.load(each.out / f"{title}.npy"))}
            for each in (on_trial(args), args)
        )
        further = (large["tiles"] - small["tiles"]) / (large["seconds"] - small["seconds"])
        print(
            f"{title}: {large['tiles']} tiles, {large['tiles'] / large['seconds']:.1f} a second, or"
            f" {further:.1f} without start-up, {large['gigabytes']:.1f} GB"
        )
    for kind in kinds:
        both = (np.load(args.out / f"{title}.npy") for title in (f"histocl, {kind}", "plain"))
        cosines = F.cosine_similarity(*map(torch.from_numpy, both))
        print(f"{kind} to plain: mean cosine {cosines.mean():.5f}, least {cosines.min():.5f}")


if __name__ == "__main__":
    main()
