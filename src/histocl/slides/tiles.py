"""Tiles that come as image files of their own."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image

from histocl.errors import HistoclError


def read_tile(path: Path) -> np.ndarray:
    """``[H, W, 3]`` uint8, with anything transparent laid on white."""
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


def tile_key(path: Path) -> str:
    """A hash of the file. Paths such as ``tumor/001.png`` recur from one data set to the next."""
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
