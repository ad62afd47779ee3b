"""How many tiles are kept of real H&E tissue that is redrawn in other stains, or half under ink.

DATA has a folder of tiles for each kind of tissue, as Kather's colorectal set does. Each becomes a
JPEG slide with 16 tiles of tissue. Fat is also tried inside a wall of tumor, and so is real glass,
which stands for a lumen. The stains and the ink are simulated.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from histocl.data.fingerprint import Scale
from histocl.slides.reader import Slide
from histocl.slides.stain import STAINS
from histocl.slides.tiling import find_tiles

KINDS = "tumor", "stroma", "mucosa", "lymphocytes", "debris", "adipose"
GLASS, SIDE = 238, 224
BLUE, BROWN, ANILINE = np.array([[0.65, 0.7, 0.29], [0.27, 0.57, 0.78], [0.85, 0.51, 0.11]])
RED, YELLOW, CYAN = np.array([[0.1, 0.84, 0.54], [0.05, 0.16, 0.98], [0.87, 0.46, 0.16]])
DENSITIES = {  # in red, green and blue, of what takes the place of haematoxylin and of eosin
    "H&E": STAINS,
    "DAB in nuclei": (BROWN, 0.3 * BLUE),
    "DAB in cytoplasm": (0.6 * BLUE, BROWN),
    "counterstain alone": (0.5 * BLUE, 0.25 * BLUE),
    "blue trichrome": (RED, ANILINE),
    "green trichrome": (0.4 * RED, (0.8, 0.3, 0.5)),
    "Alcian blue": (CYAN, 0.5 * CYAN),
    "PAS": (0.7 * BLUE, (0.18, 0.97, 0.16)),
    "Sirius red": (0.5 * YELLOW, (0.13, 0.98, 0.85)),
    "Giemsa": ((0.83, 0.51, 0.2), (0.06, 0.57, 0.17)),
}
INKS = {  # the light that each lets through
    "green": (40, 150, 110),
    "blue": (30, 60, 170),
    "red": (220, 50, 50),
    "black": (115, 115, 115),
    "pale green": (120, 200, 170),
    "pale blue": (110, 150, 220),
    "pale black": (153, 153, 153),
}


def mosaic(folder: Path) -> np.ndarray:
    """``[896, 896, 3]``, from 49 tiles that are spread over the folder."""
    paths = sorted(folder.iterdir())
    chosen = (paths[number * len(paths) // 49] for number in range(49))
    tiles = np.stack([np.asarray(Image.open(path).convert("RGB"))[:128, :128] for path in chosen])
    return tiles.reshape(7, 7, 128, 128, 3).swapaxes(1, 2).reshape(896, 896, 3)


def restained(tissue: np.ndarray, densities: object) -> np.ndarray:
    amounts = -np.log((tissue / 243).clip(0.01, 1)) @ np.linalg.pinv(STAINS)
    return GLASS * np.exp(-0.7 * amounts.clip(0) @ np.array(densities))


def half_inked(tissue: np.ndarray, ink: tuple[int, int, int]) -> np.ndarray:
    left, right = np.hsplit(tissue, 2)
    return np.hstack([left, right * (np.array(ink) / 255)])


def enclosed(inside: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Within a wall of tissue that is one tile thick."""
    walled = np.pad(tissue, ((SIDE,), (SIDE,), (0,)), "wrap")
    walled[SIDE:-SIDE, SIDE:-SIDE] = inside
    return walled


def kept(tissue: np.ndarray) -> np.ndarray:
    """Booleans for the tissue's tiles, and for a border of glass that is one tile wide."""
    image = np.pad(tissue.astype(np.uint8), ((SIDE,), (SIDE,), (0,)), constant_values=GLASS)
    with tempfile.TemporaryDirectory() as scratch:
        tifffile.imwrite(path := Path(scratch, "a.tif"), image, tile=(256, 256), compression="jpeg")
        with Slide(path, 0.5) as slide:
            return find_tiles(slide, Scale(mpp=0.5, tile=SIDE)).kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    tissues, glass = [mosaic(data / kind) for kind in KINDS], mosaic(data / "background")
    print("Tiles kept of", ", ".join(KINDS))
    for name, densities in DENSITIES.items():
        found = [kept(restained(tissue, densities)) for tissue in tissues]
        own = [int(tiles[1:-1, 1:-1].sum()) for tiles in found]
        fat, lumen = (
            kept(restained(enclosed(inside, tissues[0]), densities))[2:-2, 2:-2].sum()
            for inside in (tissues[-1], glass)
        )
        print(
            f"{name}, of 16: {own}; enclosed fat {fat}; enclosed glass {lumen};"
            f" glass around {np.sum(found) - sum(own)}"
        )
    for name, ink in INKS.items():
        counts = [int(kept(half_inked(tissue, ink)).sum()) for tissue in tissues[:-1]]
        print(f"half under {name} ink, of 8: {counts}")


if __name__ == "__main__":
    main()
