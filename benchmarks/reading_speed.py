"""Tiles for each CPU second: histocl's reader beside loops over OpenSlide, tiffslide and fastslide.

All read the same tiles of 224 pixels at 0.5 µm/px, in the same order, and take turns. histocl's
time includes its decoder's process. A peer that is not installed is named and left out.
Then a whole `extract` runs beside a plain loop, with a tiny encoder that stands in for a GPU.
"""

import argparse
import importlib
import itertools
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import torch
from extraction_rivals import TRANSFORM
from PIL import Image
from torch.nn import functional as F
from transformers import ViTConfig, ViTModel

import histocl
from histocl.base.runtime import Runtime
from histocl.data.fingerprint import Scale
from histocl.slides.embedding import reading_order
from histocl.slides.encoders.encoder import Encoder
from histocl.slides.reader import Slide
from histocl.slides.tiling import Tiling, find_tiles

SCALE, BATCH = Scale(mpp=0.5, tile=224), 8

Reader = Callable[[Path, list[list[int]], int], Iterator[np.ndarray]]
"""From a slide, the tiles' corners and their side in level-0 pixels, to the resized tiles."""


def ours(path: Path, corners: list[list[int]], side: int) -> Iterator[np.ndarray]:
    with Slide(path, SCALE.mpp) as slide:
        for start in range(0, len(corners), BATCH):
            yield from slide.tiles(corners[start : start + BATCH], side, SCALE.tile)


def peer(name: str, path: Path, corners: list[list[int]], side: int) -> Iterator[np.ndarray]:
    """The loop that users write: read a region of level 0, and resize it with Pillow."""
    library = importlib.import_module(name)
    opened = library.FastSlide.from_file_path if name == "fastslide" else library.open_slide
    with opened(str(path)) as slide:
        for corner in corners:
            region = slide.read_region(tuple(corner), 0, (side, side))
            image = Image.fromarray(region.numpy()) if name == "fastslide" else region
            size = SCALE.tile, SCALE.tile
            yield np.asarray(image.convert("RGB").resize(size, Image.Resampling.BICUBIC))


def plain_loop(encoder: Path, out: Path, *work: Any) -> None:
    """OpenSlide and the same network in batches of 32. It is spared tissue detection."""
    network, tiles, found = ViTModel.from_pretrained(encoder), peer("openslide", *work), []
    with torch.inference_mode():
        while batch := list(map(TRANSFORM, map(np.array, islice(tiles, 32)))):
            found.append(network(torch.stack(batch)).last_hidden_state[:, 0].clone())
    np.save(out / "plain.npy", torch.cat(found))


def whole_extraction(path: Path, mpp: float | None, tiling: Tiling, rounds: int) -> None:
    """Print the tiles a second by the clock, and the tiles a CPU second."""
    with tempfile.TemporaryDirectory() as scratch:
        out, corners, folders = Path(scratch), tiling.coords().tolist(), itertools.count()
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
        ViTModel(ViTConfig(patch_size=56, num_hidden_layers=1, **sizes)).save_pretrained(out)
        rivals = {
            "extract": lambda: histocl.extract(
                path, out / str(next(folders)), encoder=scratch, slide_mpp=mpp, device="cpu"
            ),
            "plain loop": partial(plain_loop, out, out, path, corners, tiling.side),
        }
        seconds = defaultdict(list)
        for name in list(rivals) * (1 + rounds):
            start = np.array([time.perf_counter(), cpu_seconds()])
            rivals[name]()
            seconds[name].append([time.perf_counter(), cpu_seconds()] - start)
    rates = {name: len(corners) / np.median(own[1:], 0) for name, own in seconds.items()}
    for name, rate in rates.items():
        print(f"{name}, by clock and CPU: {rate.round()}, {(rate / rates['plain loop']).round(2)}")


def cpu_seconds() -> float:
    """Of this process and its children."""
    children = (sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() + sum(children)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path, help="a scan whose level 0 is the one to read")
    parser.add_argument("--slide-mpp", type=float)
    parser.add_argument("--tiles", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with Slide(args.slide, args.slide_mpp) as slide:
        tiling = find_tiles(slide, SCALE)
    whole_extraction(args.slide, args.slide_mpp, tiling, args.rounds)
    torch.set_num_threads(1)
    coords = tiling.coords()
    order = np.concatenate([run for band in reading_order(coords, tiling.side, 1) for run in band])
    work = args.slide, coords[order[: args.tiles]].tolist(), tiling.side
    readers: dict[str, Reader] = {"histocl": ours}
    for name in ("openslide", "tiffslide", "fastslide"):
        try:
            importlib.import_module(name)
            readers[name] = partial(peer, name)
        except ImportError:
            print(f"{name} is not installed")
    rates: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(args.rounds):
        for name, read in readers.items():
            start = cpu_seconds()
            rates[name].append(sum(1 for _ in read(*work)) / (cpu_seconds() - start))
    encoder, few = Encoder("resnet18", Runtime.choose("cpu", "float32")), work[1][:64]
    features = {n: encoder.embed(list(read(work[0], few, work[2]))) for n, read in readers.items()}
    for name, found in rates.items():
        times = median(a / b for a, b in zip(found, rates["openslide"], strict=True))
        cosine = F.cosine_similarity(features[name], features["openslide"]).mean()
        print(
            f"{name}: {median(found):.0f} tiles a CPU second, {times:.2f} times OpenSlide; mean"
            f" cosine of ResNet-18 features to OpenSlide's {cosine:.5f}"
        )


if __name__ == "__main__":
    main()
