"""Tiles for each CPU second: histocl's reader beside loops over OpenSlide, tiffslide and fastslide.

All read the same tiles of 224 pixels at 0.5 µm/px, in the same order, and take turns. histocl's
time includes its decoder's process. A peer that is not installed is named and left out.
"""

import argparse
import importlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import torch
from PIL import Image
from torch.nn import functional as F

from histocl.base.runtime import Runtime
from histocl.data.fingerprint import Scale
from histocl.slides.embedding import reading_order
from histocl.slides.encoders.encoder import Encoder
from histocl.slides.reader import Slide
from histocl.slides.tiling import find_tiles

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
    torch.set_num_threads(1)
    with Slide(args.slide, args.slide_mpp) as slide:
        tiling = find_tiles(slide, SCALE)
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
