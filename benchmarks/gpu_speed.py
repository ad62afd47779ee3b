"""A GPU beside the same machine's CPU, in each precision: the times, and how far answers differ."""

import argparse
import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import h5py
import numpy as np
import timm
import torch
from cosformer_speed import LABEL, our_logits, stepper
from made_bags import write_cohort
from plain_cosformer import TILES, WIDTH, paper_learner
from safetensors.torch import save_file
from timing import describe_machine, side_by_side
from torch.nn import functional as F

import histocl
from histocl.base.runtime import Runtime
from histocl.methods.loop import make_optimiser
from histocl.slides.encoders.encoder import Encoder

Result = TypeVar("Result")

EXACT = {"device": "cpu", "precision": "float32"}


def hardware(*on_gpu: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The CPU as it comes, then the GPU in each precision."""
    for device, precision in [("cpu", "auto"), *(("cuda", precision) for precision in on_gpu)]:
        yield f"{device}, {precision}", {"device": device, "precision": precision}


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    """Seconds, and what the work gave."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def random_vit(folder: Path) -> str:
    """A ViT-L/16, which is UNI's size, with random weights."""
    network = timm.create_model("vit_large_patch16_224", num_classes=0)
    config = {"architecture": "vit_large_patch16_224", "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps({**config, "num_classes": 0}))
    save_file(network.state_dict(), folder / "model.safetensors")
    return str(folder)


def extraction(scratch: Path, large: str, small: str) -> None:
    """The encoder alone, then `extract` with its loading. The CPU gets the small slide."""
    vit = random_vit(scratch)
    for title, options in hardware("float32", "float16", "bfloat16"):
        encoder = Encoder(vit, Runtime.choose(**options))
        tiles = list(np.zeros((4 * encoder.batch, 224, 224, 3), np.uint8))
        (alone,) = side_by_side({"": partial(encoder.embed, tiles)}, 3).values()
        slide, out = small if options["device"] == "cpu" else large, scratch / title
        seconds, (done,) = timed(partial(histocl.extract, slide, out, encoder=vit, **options))
        print(
            f"{title}: the encoder {len(tiles) / alone:.0f} tiles/s; extract {done.tiles} tiles in"
            f" {seconds:.1f} s, {done.tiles / seconds:.0f} tiles/s"
        )


def features(scratch: Path, slide: str, encoder: str) -> None:
    """The least cosine of a tile's features to those from the CPU in float32."""
    exact = None
    for title, options in [("exact", EXACT), *hardware("float32", "float16", "bfloat16")]:
        (done,) = histocl.extract(slide, scratch / title, encoder=encoder, **options)
        with h5py.File(done.path) as file:
            found = torch.from_numpy(file["features"][()]).double()
        exact = found if exact is None else exact
        print(f"{title}: {len(found)} tiles, {F.cosine_similarity(found, exact).min():.6f}")


def cosformer(_: Path) -> None:
    """At the paper's size, on a synthetic bag that starts in the CPU's memory."""
    bag = torch.randn(TILES, WIDTH)
    for title, options in hardware("float32", "bfloat16"):
        learner = paper_learner(options["precision"], options["device"])
        weights = dict(learner.network.named_parameters())
        targets = torch.tensor(learner.network.head.vocabulary.phrases[LABEL])
        step = stepper(
            partial(our_logits, learner),
            targets.to(learner.runtime.device),
            make_optimiser(weights, (), learner.settings.training),
        )
        lengths = iter(range(TILES, 0, -1))  # no two slides have the same
        works = {"step": step, "prediction": lambda bag, read=learner.read: read([bag])(None)}
        turns = {name: lambda w=work, n=lengths: w(bag[: next(n)]) for name, work in works.items()}
        seconds = side_by_side(turns, 9)
        print(f"{title}: " + ", ".join(f"{name} {1e3 * s:.1f} ms" for name, s in seconds.items()))


def learning(scratch: Path, data: str, method: str = "panel", *tasks: str) -> None:
    """Learn TCGA-6's first fold, or synthetic ``long`` bags. Then ask the model on the CPU too."""
    if data == "long":
        table, columns = write_cohort(scratch / "bags", 60, TILES, WIDTH), histocl.Columns()
        table.write_text(table.read_text().replace(",train", ",test", 10))
    else:
        table, columns = Path(data, "slides.csv"), histocl.Columns(split="fold_0")
    given = {"columns": columns, "tasks": tasks or None}
    torch.optim.AdamW([torch.ones(1, device="cuda")])  # starts CUDA, and imports much
    for title, options in hardware("float32", "bfloat16"):
        model = histocl.Model(scratch / title, **options)
        learned, _ = timed(partial(model.learn, table, method=method, report=False, **given))
        asked, ours = timed(partial(model.evaluate, table, **given))
        other = {"device": "cuda"} if options["device"] == "cpu" else EXACT
        theirs = histocl.Model(model.path, **other).evaluate(table, **given)
        numbers = ours.rows.select_dtypes(float) - theirs.rows.select_dtypes(float)
        words = [found.rows.select_dtypes(exclude=float).astype(str) for found in (ours, theirs)]
        print(
            f"{title}: learn {learned:.1f} s, evaluate {asked:.1f} s, accuracy"
            f" {ours['class_il']['accuracy']:.4f}; on the other device"
            f" {(words[0] != words[1]).any(axis=1).sum()} of {len(numbers)} rows change, and"
            f" {numbers.abs().max().max():.1e} is the largest step of a number"
        )


def main() -> None:
    parts = {part.__name__: part for part in (extraction, features, cosformer, learning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("arguments", nargs="*", help="those of the part's function")
    wanted = parser.parse_args()
    logging.getLogger("histocl").setLevel(logging.ERROR)
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        parts[wanted.part](Path(scratch), *wanted.arguments)


if __name__ == "__main__":
    main()
