"""How features were made, as far as their file says. Width alone does not identify them."""

import math

from histocl.data.encoder_names import identify, leaves_out_tool
from histocl.errors import UsageError
from histocl.settings import Record

MOST_TILES = 5_000_000
IN_SRGB = ", from the ICC profile to sRGB"  # ends a fingerprint's transform
_SCALE_TOLERANCE = 0.05
_LEAST_MPP, _MOST_MPP = 0.05, 50


def is_plausible(mpp: float) -> bool:
    """Whether a scanner could make pixels of so many micrometres."""
    return _LEAST_MPP <= mpp <= _MOST_MPP


def check_mpp(mpp: float | None, option: str) -> None:
    """Refuse a pixel size that a user gave, if no scanner makes it."""
    if mpp is not None and not is_plausible(mpp):
        raise UsageError(
            f"{option} is {mpp}. Give µm per pixel, from {_LEAST_MPP} to {_MOST_MPP}; 20x is 0.5."
        )


class Scale(Record):
    """The size of a pixel in micrometres, and the side of a tile in pixels."""

    mpp: float
    tile: int

    def __str__(self) -> str:
        return f"{self.tile}-pixel tiles at {self.mpp:.3g} µm/px"

    def matches(self, other: "Scale") -> bool:
        """Whether tiles of the two scales show the same amount of tissue in the same detail."""
        return self.tile == other.tile and math.isclose(
            self.mpp, other.mpp, rel_tol=_SCALE_TOLERANCE
        )


class Fingerprint(Record):
    """An encoder. None marks what a file does not record.

    ``revision`` is a hash of its checkpoint's parameters. If a library splits them as it loads,
    a hash of the parts follows after a space, and either identifies the weights. ``buffers`` is a
    hash of its other stored numbers, such as batch-norm statistics, and is empty if it has none or
    the file is older than this field.
    """

    width: int
    encoder: str | None = None
    revision: str | None = None
    pooling: str | None = None
    transform: str | None = None
    buffers: str = ""

    @property
    def icc(self) -> bool:
        """Whether the slides' ICC profiles were applied."""
        return (self.transform or "").endswith(IN_SRGB)

    def has_weights(self, revision: str | None) -> bool:
        """Whether that ``revision`` and this one's share a hash."""
        return not set((self.revision or "").split()).isdisjoint((revision or "").split())

    def conflict(self, other: "Fingerprint") -> tuple[str, str] | None:
        """The first difference that both sides record, as (ours, theirs) in words."""
        mine, others = self._comparable(), other._comparable()
        if self.width != other.width:
            one_name = mine["encoder"] and mine["encoder"] == others["encoder"]
            hint = f" ({other.encoder} with other pooling or layers)" if one_name else ""
            return f"width {self.width}", f"width {other.width}{hint}"
        # The same weights under another name, such as a folder's, are the same encoder.
        fields = ["buffers", "pooling", "transform"]
        if not self.has_weights(other.revision):
            names = self.encoder, other.encoder
            same_name = leaves_out_tool(*names) or leaves_out_tool(*names[::-1])
            fields = ["revision", *fields] if same_name else ["encoder", "revision", *fields]
        for field in fields:
            ours, theirs = mine[field], others[field]
            if ours and theirs and ours.casefold() != theirs.casefold():
                ours, theirs = getattr(self, field) or ours, getattr(other, field) or theirs
                return f"{field} {ours}", f"{field} {theirs}"
        return None

    def completed(self, other: "Fingerprint") -> "Fingerprint":
        """This fingerprint, with its gaps filled from one that does not conflict with it."""
        ours = self.model_dump(exclude_defaults=True)
        if other.revision and not self.revision and other.encoder:
            ours.pop("encoder", None)  # another tool's name for it could not be loaded
        if leaves_out_tool(self.encoder, other.encoder):
            del ours["encoder"]
        if self.revision in (other.revision or "").split():
            del ours["revision"]
        return other.model_copy(update=ours)

    def _comparable(self) -> dict[str, str | None]:
        name, pooling = identify(self.encoder) if self.encoder else (None, None)
        return {**self.model_dump(), "encoder": name, "pooling": self.pooling or pooling}
