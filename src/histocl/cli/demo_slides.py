"""Synthetic slides: nuclei drawn on a pink ground. They only look a little like tissue."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from histocl.base.writing import replacing

MPP = 0.5
_TILE, _TILES = 224, 3
_GLASS = (244, 244, 244)
_EOSIN = np.array([232, 170, 200])
_HAEMATOXYLIN = np.array([90, 50, 140])


@dataclass(frozen=True)
class Pattern:
    """How nuclei look and lie: a radius in pixels, length over width, and their grouping."""

    radius: float = 5
    stretch: float = 1.2
    groups: int = 40
    members: int = 1
    ring: float = 0
    scatter: float = 0


def draw_slide(path: Path, pattern: Pattern, seed: int, faded: bool = False) -> None:
    """Write a tiled TIFF: a square of tissue in a margin of glass. ``faded`` stains are paler."""
    rng = np.random.default_rng(seed)
    side = _TILES * _TILE
    ground, ink = (tuple((c + rng.normal(0, 7, 3)).astype(int)) for c in (_EOSIN, _HAEMATOXYLIN))
    tissue = Image.new("RGB", (side, side), ground)
    pen = ImageDraw.Draw(tissue)
    size = pattern.radius * rng.uniform(0.88, 1.12)
    groups = int(pattern.groups * _TILES**2 * rng.uniform(0.8, 1.2))
    for centre in rng.uniform(0, side, (groups, 2)):
        if pattern.ring:
            pen.circle(tuple(centre), pattern.ring - size, _GLASS)
        for member in range(pattern.members):
            turn = 2 * np.pi * member / pattern.members
            place = centre + pattern.ring * np.array([np.cos(turn), np.sin(turn)])
            place += rng.normal(0, 1, 2) * pattern.scatter
            pen.polygon(_nucleus(place, size * rng.uniform(0.8, 1.2), pattern.stretch, rng), ink)
    tissue = Image.blend(tissue, Image.new("RGB", tissue.size, _GLASS), 0.4 * faded)
    slide = Image.new("RGB", (side + 2 * _TILE,) * 2, _GLASS)
    slide.paste(tissue.filter(ImageFilter.GaussianBlur(0.8)), (_TILE, _TILE))
    with replacing(path) as temporary:
        tifffile.imwrite(
            temporary,
            np.asarray(slide),
            photometric="rgb",
            tile=(256, 256),
            compression="zlib",
            resolution=(1e4 / MPP, 1e4 / MPP),
            resolutionunit="centimeter",
            description="Synthetic: drawn by histocl.",
            metadata=None,
        )


def _nucleus(
    centre: np.ndarray, radius: float, stretch: float, rng: np.random.Generator
) -> list[float]:
    """The corners of an ellipse at a random angle, as x, y, x, y..."""
    turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    outline = radius * (np.cos(turns) * stretch**0.5 + 1j * np.sin(turns) / stretch**0.5)
    points = outline * np.exp(1j * rng.uniform(0, np.pi)) + complex(*centre)
    return np.stack([points.real, points.imag], 1).ravel().tolist()
