"""How a bag was made, as far as its file says: its encoder, its scale and its tissue."""

import math
import re
from collections.abc import Iterable
from typing import Self

from histocl.base.errors import UsageError
from histocl.base.records import Record

_STAMP_HASHES = re.compile(r"(-[0-9a-f]{8})+$")  # of the weights' revision, and of STAMP's code

# Names that give other features from tool to tool. TRIDENT loads CHIEF's weights as ctranspath.
# LazySlide projects CONCH's and MUSK's output, and STAMP runs MUSK at several scales.
_BY_TOOL = {
    "ctranspath": {
        "trident": "chief-ctranspath",
        "stamp": "original-ctranspath",
        "lazyslide": "original-ctranspath",
    },
    "conch": {"stamp": "conch-v1", "lazyslide": "projected-conch"},
    "musk": {"trident": "plain-musk", "stamp": "multiscale-musk", "lazyslide": "projected-musk"},
}

# Our name, then the others', in lower case with hyphens.
_NAMES = {
    "uni": ("uni-v1", "mahmood-uni"),
    "uni2-h": ("uni-v2", "uni2", "mahmood-uni2"),
    "virchow": ("virchow-full",),
    "virchow2": ("virchow2-cls",),
    "h-optimus-0": ("hoptimus0",),
    "h-optimus-1": ("hoptimus1",),
    "h0-mini": ("h0mini",),
    "prov-gigapath": ("gigapath",),
    "midnight": ("midnight12k",),
    "phikon": (),
    "phikon-v2": ("phikonv2",),
    "hibou-b": (),
    "hibou-l": (),
    "plip": (),
    "chief-ctranspath": (),
    "conch-v1": ("mahmood-conch",),
    "conch-v15": ("conch1-5", "mahmood-conch1-5"),
}
_OURS = {name: ours for ours, others in _NAMES.items() for name in (ours, *others)}
_POOLING = {"virchow-full": "class-and-mean", "virchow2-cls": "class-token"}
_STAMP_POOLING = {"virchow": "class-token", "virchow2": "class-token"}
MOST_TILES = 5_000_000
IN_SRGB = ", from the ICC profile to sRGB"  # ends a fingerprint's transform
_SCALE_TOLERANCE = 0.05
_LEAST_MPP, _MOST_MPP = 0.05, 50


def with_tool(recorded: str, tool: str) -> str:
    """Such as ``conch (STAMP)``, where the name alone does not tell which features are meant."""
    return (
        f"{recorded} ({tool})" if tool.lower() in _BY_TOOL.get(recorded.lower(), ()) else recorded
    )


def leaves_out_tool(bare: str | None, full: str | None) -> bool:
    """Whether ``bare`` is ``full`` without its tool, as models of histocl 0.2 recorded it."""
    name = (bare or "").casefold()
    return name in _BY_TOOL and (full or "").casefold().startswith(f"{name} (")


def identify(recorded: str) -> tuple[str, str | None]:
    """One name for the weights, whichever tool recorded them; and the pooling, if the name tells.

    ``uni=FOLDER`` is ``uni``. A name that is not known here only loses its case.
    """
    spelt = recorded.casefold().partition("=")[0].replace("_", "-")
    name = _STAMP_HASHES.sub("", spelt)
    bare, _, tool = name.removesuffix(")").partition(" (")
    if meant := _BY_TOOL.get(bare, {}).get("stamp" if name != spelt else tool):
        return meant, None
    if name not in _OURS:
        return recorded.casefold().partition("=")[0], None
    return _OURS[name], _POOLING.get(name) or (_STAMP_POOLING.get(name) if name != spelt else None)


def is_plausible(mpp: float) -> bool:
    """Whether a scanner could make pixels of so many micrometres."""
    return _LEAST_MPP <= mpp <= _MOST_MPP


def same_mpp(one: float, other: float) -> bool:
    """Whether two pixel sizes count as one."""
    return math.isclose(one, other, rel_tol=_SCALE_TOLERANCE)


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
        return self.tile == other.tile and same_mpp(self.mpp, other.mpp)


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


class TissueChoice(Record):
    """Every way in which some bags' tissue was chosen. Both are empty if no bag says.

    ``rules`` are the numbers of the rules that found the tissue. ``outlined`` says whether only the
    tissue inside outlines was read.
    """

    rules: tuple[int, ...] = ()
    outlined: tuple[bool, ...] = ()

    @classmethod
    def of_bag(cls, rule: int, outlined: bool) -> Self:
        """That of one bag."""
        return cls(rules=(rule,), outlined=(outlined,))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """That of all the parts' bags together."""
        distinct = set(parts)
        return cls(
            rules=tuple(sorted({rule for part in distinct for rule in part.rules})),
            outlined=tuple(sorted({way for part in distinct for way in part.outlined})),
        )

    def conflict(self, other: Self) -> tuple[str, str] | None:
        """How the ``other`` bags differ from all of these, and the remedy, in words."""
        if not (self.rules and other.rules):
            return None
        if not set(other.outlined) <= set(self.outlined):
            if True in self.outlined:
                return "from the whole slide, not from within outlines", "Read it with `regions=`"
            return "from within outlines, not from the whole slide", "Read it without `regions=`"
        if strange := set(other.rules) - set(self.rules):
            newer = max(strange) > max(self.rules)
            return (
                f"by rule {max(strange)} for finding tissue, not by rule {max(self.rules)}",
                "Extract the task's slides again and teach it afresh"
                if newer
                else "Extract it again",
            )
        return None
