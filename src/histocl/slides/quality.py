"""What a user should know of how a slide was read."""

import math
from dataclasses import dataclass

import numpy as np

from histocl.errors import counted
from histocl.progress import log
from histocl.slides.reader import Slide
from histocl.slides.tiling import Tiling
from histocl.slides.tissue import TISSUE_RULE

_MUCH_LEFT_OUT, _MUCH_BLURRED = 0.2, 0.1  # shares of the tiles


@dataclass(frozen=True)
class Quality:
    """Counts of tiles, and the scan's µm per pixel as used and as stated.

    ``blurred`` tiles are among the ``tiles``; ``damaged`` and ``left_out`` ones are not. None
    stands for a count that an older feature file lacks.
    """

    tiles: int
    damaged: int
    slide_mpp: float
    stated_mpp: float | None
    tissue_rule: int
    blurred: int | None = None
    left_out: int | None = None

    @classmethod
    def of(cls, slide: Slide, tiling: Tiling, blurred: np.ndarray) -> "Quality":
        """``blurred`` has a boolean for each tile that was embedded."""
        return cls(
            len(blurred),
            int(tiling.kept.sum()) - len(blurred),
            slide.mpp,
            slide.stated_mpp,
            TISSUE_RULE,
            int(blurred.sum()),
            int(tiling.left_out.sum()),
        )

    def warn(self, name: str) -> None:
        """Log whatever may make the bag misleading."""
        if self.damaged:
            log.warning("%s: left out %s.", name, counted(self.damaged, "damaged tile"))
        if self.left_out and self.left_out >= _MUCH_LEFT_OUT * (self.tiles + self.left_out):
            log.warning(
                "%s: left out %s that are not glass, as ink or dirt, and kept %d. They are outlined"
                " in red in the mask picture.",
                *(name, counted(self.left_out, "tile"), self.tiles),
            )
        if self.blurred and self.blurred >= _MUCH_BLURRED * self.tiles:
            log.warning(
                "%s: %d of its %d tiles are blurred. They are kept, and tinted blue in the mask"
                " picture. Consider scanning it again.",
                *(name, self.blurred, self.tiles),
            )
        if self.stated_mpp and not math.isclose(self.stated_mpp, self.slide_mpp, rel_tol=0.05):
            log.warning(
                "%s: your %.3g µm/px replaced the file's %.3g.",
                *(name, self.slide_mpp, self.stated_mpp),
            )
