"""Tiles that come as image files of their own, or as rows of a PatchCamelyon file."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.data.fingerprint import Fingerprint
from histocl.data.tables import patchcamelyon

CHECKED_TILES = 8
"""On so many tiles of each slide or table, an encoder in int8 is compared with float32."""


def read_tile(path: Path) -> np.ndarray:
    """``[H, W, 3]`` uint8, with anything transparent laid on white."""
    if patchcamelyon.is_tile(path):
        return patchcamelyon.read_tile(path)
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):  # converting would clip them to white
                raise HistoclError(
                    f"{path}: the image has more than 8 bits a channel. Save it as RGB."
                )
            colours = image.convert("RGBA")
    except (OSError, Image.DecompressionBombError) as error:
        raise HistoclError(f"{path}: the file cannot be read as a tile ({error}).") from error
    ground = Image.new("RGBA", colours.size, "white")
    return np.asarray(Image.alpha_composite(ground, colours).convert("RGB"))


def read_pixels(path: Path, side: int) -> Tensor:
    """A tile as the ResNet takes it: ``[side, side, 3]`` uint8."""
    image = Image.fromarray(read_tile(path)).resize((side, side), Image.Resampling.BICUBIC)
    return torch.from_numpy(np.array(image))


def pixels_fingerprint(side: int) -> Fingerprint:
    """What a model records in place of an encoder when it learns from `read_pixels`."""
    return Fingerprint(width=3 * side**2, transform=f"bicubic {side}")


def tile_exists(path: Path) -> bool:
    """Whether the tile's file does."""
    return (patchcamelyon.file_of(path) if patchcamelyon.is_tile(path) else path).is_file()


def tile_key(path: Path) -> str:
    """A hash of the content. Paths such as ``tumor/001.png`` recur across data sets."""
    content = read_tile(path).tobytes() if patchcamelyon.is_tile(path) else path.read_bytes()
    return hashlib.sha256(content).hexdigest()[:16]
