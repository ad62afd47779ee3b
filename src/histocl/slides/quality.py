"""What a user should know of how a slide was read."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from histocl.base.errors import counted
from histocl.base.progress import log
from histocl.data.fingerprint import same_mpp
from histocl.slides.reader import Slide
from histocl.slides.tiling import Tiling
from histocl.slides.tissue import TISSUE_RULE

_MUCH_LEFT_OUT, _MUCH_BLURRED = 0.2, 0.1  # shares of the tiles
_NEAR_MICRONS, _FAR = 1, 4  # the farther step, as a multiple of the nearer
_LEAST_SHARE = 0.135  # a perfectly smooth image has 1/16, and sharp tissue 0.2 to 0.5
_LEAST_CONTRAST = 4  # levels of 255; a flatter tile shows only noise
_LINES = 16


@dataclass(frozen=True)
class Quality:
    """Counts of tiles, and the scan's µm per pixel as used and as stated.

    ``blurred`` tiles are among the ``tiles``; ``damaged``, ``left_out`` and ``unread`` ones are
    not. None stands for a count that an older feature file lacks.
    """

    tiles: int
    damaged: int
    slide_mpp: float
    stated_mpp: float | None
    tissue_rule: int
    blurred: int | None = None
    left_out: int | None = None
    unread: int = 0

    @classmethod
    def of(cls, slide: Slide, tiling: Tiling, blurred: np.ndarray, unread: int) -> "Quality":
        """``blurred`` has a boolean for each tile that was embedded."""
        return cls(
            len(blurred),
            int(tiling.kept.sum()) - len(blurred) - unread,
            slide.mpp,
            slide.stated_mpp,
            TISSUE_RULE,
            int(blurred.sum()),
            int(tiling.left_out.sum()),
            unread,
        )

    def counted(self) -> str:
        """``9 tiles``, or ``9 of 200 tiles``."""
        if not self.unread:
            return counted(self.tiles, "tile")
        return f"{self.tiles:,} of {self.tiles + self.damaged + self.unread:,} tiles"

    def warn(self, name: str, with_mask: bool = True) -> None:
        """Log its `doubts`."""
        for doubt in self.doubts(with_mask):
            log.warning("%s: %s", name, doubt)

    def doubts(self, with_mask: bool = False) -> Iterator[str]:
        """Whatever may make the bag misleading, for a user who may have its mask picture."""
        if self.damaged:
            yield f"left out {counted(self.damaged, 'damaged tile')}."
        kept = self.tiles + self.unread
        if self.left_out and self.left_out >= _MUCH_LEFT_OUT * (kept + self.left_out):
            shown = " They are outlined in red in the mask picture." if with_mask else ""
            yield (
                f"left out {counted(self.left_out, 'tile')} that are not glass, as ink or dirt, and"
                f" kept {kept}.{shown}"
            )
        if self.blurred and self.blurred >= _MUCH_BLURRED * self.tiles:
            shown = ", and tinted blue in the mask picture" if with_mask else ""
            yield (
                f"{self.blurred} of its {self.tiles} tiles are blurred. They are kept{shown}."
                " Consider scanning it again."
            )
        if self.stated_mpp and not same_mpp(self.stated_mpp, self.slide_mpp):
            yield f"your {self.slide_mpp:.3g} µm/px replaced the file's {self.stated_mpp:.3g}."


def is_blurred(tile: np.ndarray, mpp: float) -> bool:
    """Whether ``[S, S, 3]`` uint8 has lost its fine detail.

    The measure is the mean squared change over 1 µm as a share of that over 4 µm, along a few rows
    and columns of the green channel. Being a share, it does not depend on the stain's strength.
    """
    near = max(1, round(_NEAR_MICRONS / mpp))
    green, every = tile[..., 1], max(1, len(tile) // _LINES)
    if len(green) < 4 * _FAR * near:
        return False
    lines = np.concatenate([green[::every], green.T[::every]], dtype=np.float32)
    fine, coarse = (np.square(lines[:, n:] - lines[:, :-n]).mean() for n in (near, _FAR * near))
    return bool(coarse > _LEAST_CONTRAST**2 and fine < _LEAST_SHARE * coarse)
