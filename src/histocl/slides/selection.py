"""The slides and feature files that a user means by files, folders and a list."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from histocl.base.errors import HistoclError, UsageError
from histocl.data.features import Features
from histocl.data.features.index import held_bags
from histocl.data.features.origins import (
    PICKLE_SUFFIXES,
    HeldBag,
    group_by_slide,
    is_feature_file,
    lacks_features,
)
from histocl.data.fingerprint import check_mpp
from histocl.data.paths import (
    FEATURE_SUFFIXES,
    PLAIN_SUFFIXES,
    SLIDE_SUFFIXES,
    PathLike,
    gather,
    slide_id,
)
from histocl.data.problems import error, raise_or_warn
from histocl.data.tables.read import TABLE_SUFFIXES, Header, TableLike, scan_sheet
from histocl.data.tables.rows import parse_number, tidy_id, tidy_value
from histocl.slides.discovery import SlideFile, as_slides, looks_like_scan, without_companions

_NAMES = ("wsi", "path", "filename", "slide_id")


@dataclass(frozen=True)
class Input:
    """One slide: its image, its feature files, both, a bag in memory, or none if not found."""

    id: str
    slide: SlideFile | None = None
    features: tuple[Path, ...] = ()
    mpp: float | None = None
    held: HeldBag | None = None

    def files(self) -> tuple[Path, ...]:
        """All that stand for it."""
        return (*(self.slide.files if self.slide else ()), *self.features)

    def absolute(self) -> "Input":
        """With paths that hold in any working folder."""
        slide = self.slide and self.slide.absolute()
        return replace(self, slide=slide, features=tuple(map(Path.absolute, self.features)))


def select(
    given: PathLike | Iterable[PathLike],
    slide_list: TableLike | None,
    slide_mpp: float | None,
    with_features: bool,
) -> list[Input]:
    """The inputs, or those of them that the list names. The list's scale outranks ``slide_mpp``."""
    check_mpp(slide_mpp, "`slide_mpp=`")

    named = FEATURE_SUFFIXES if with_features else ()

    def sift(files: Sequence[Path]) -> list[Path]:
        return without_companions(
            [p for p in files if p.suffix.lower() not in named or is_feature_file(p)]
        )

    paths = gather(given, named + SLIDE_SUFFIXES + PLAIN_SUFFIXES, sift, looks_like_scan)
    bags = dict.fromkeys(filter(is_feature_file, paths) if with_features else ())
    if tables := [p for p in paths if p.suffix.lower() in TABLE_SUFFIXES and p not in bags]:
        raise UsageError(
            f"{tables[0]}: pass a list of slides as `slide_list=`, beside the slides' folder."
        )
    if pickles := [path for path in paths if path.suffix.lower() in PICKLE_SUFFIXES]:
        raise UsageError(f"{pickles[0]}: a pickle is never run. Save it as .h5, .pt or .npz.")
    inputs = _pair(as_slides(p for p in paths if p not in bags), group_by_slide(bags))
    place = {path: number for number, path in enumerate(paths)}
    inputs.sort(key=lambda found: min(place.get(path, len(paths)) for path in found.files()))
    return _narrowed(inputs, slide_list, slide_mpp)


def select_held(
    given: Features,
    slide_list: TableLike | None,
    slide_mpp: float | None,
    key: str | None,
    in_use: Collection[str] = (),
) -> list[Input]:
    """As `select`, for bags in memory or in one table, less its columns that are ``in_use``."""
    check_mpp(slide_mpp, "`slide_mpp=`")
    inputs = [Input(name, held=bag) for name, bag in held_bags(given, key, in_use).items()]
    return _narrowed(inputs, slide_list, slide_mpp)


def _narrowed(
    inputs: list[Input], slide_list: TableLike | None, slide_mpp: float | None
) -> list[Input]:
    if slide_list is not None:
        inputs = _listed(inputs, read_slide_list(slide_list))
    return [_with_scale(found, found.mpp or slide_mpp) for found in inputs]


def _pair(slides: Sequence[SlideFile], features: dict[str, list[Path]]) -> list[Input]:
    """Features spare their slide from being embedded.

    A plain image of the same name may be another tool's thumbnail, so a scan goes before it.
    """
    images = defaultdict(list)
    for slide in sorted(slides, key=lambda slide: slide.path.suffix.lower() in PLAIN_SUFFIXES):
        images[slide.id].append(slide)
    inputs = []
    for name, files in features.items():
        if not (name in images and all(map(lacks_features, files))):
            inputs.append(Input(name, next(iter(images.pop(name, [])), None), tuple(files)))
    return inputs + [Input(slide.id, slide) for each in images.values() for slide in each]


def _listed(inputs: Sequence[Input], listed: dict[str, float | None]) -> list[Input]:
    """A row names a slide by its id or its file. Folders and an extension tell twins apart."""
    named = defaultdict(list)
    for found in inputs:
        for name in {found.id, *(slide_id(path.name) for path in found.files())}:
            named[name.casefold()].append(found)
    chosen: dict[Input, float | None] = {}
    for text, mpp in listed.items():
        name, parts = slide_id(PurePosixPath(text).name), PurePosixPath(text).parts[::-1]
        fits = {found: _fit(found, parts) for found in named[name.casefold()]} or {Input(name): 0}
        for found in (found for found, fit in fits.items() if fit == max(fits.values())):
            if chosen.setdefault(found, mpp) != mpp:
                raise UsageError(f"The list names {found.id} twice, with two scales. Keep one.")
    return [replace(found, mpp=mpp) for found, mpp in chosen.items()]


def _fit(found: Input, parts: Sequence[str]) -> int:
    """How many parts of a listed path, counted from its end, one of the input's files shares."""
    ends = (zip(path.absolute().parts[::-1], parts, strict=False) for path in found.files())
    return max((sum(ours == theirs for ours, theirs in end) for end in ends), default=0)


def _with_scale(found: Input, mpp: float | None) -> Input:
    return replace(found, mpp=mpp, slide=found.slide and replace(found.slide, mpp=mpp))


def read_slide_list(table: TableLike) -> dict[str, float | None]:
    """Each slide's name or path, with forward slashes, and its scale."""
    sheet = scan_sheet(table, Header(_NAMES, 1, "Add the header."))
    names = sheet.first_column(_NAMES) or []
    scales = sheet.column("mpp") or sheet.column("slide_mpp") or [""] * len(names)
    listed: dict[str, float | None] = {}
    faults = defaultdict(list)
    for (line, _), name, text in zip(sheet.lines, map(tidy_id, names), scales, strict=True):
        try:
            mpp = _mpp(tidy_value(text))
        except UsageError as fault:
            faults[str(fault)].append(line)
            continue
        if not name:
            faults["the row names no slide. Name one, or delete the row."].append(line)
        elif listed.setdefault(name, mpp) != mpp:
            faults[f"{name} is listed again with another mpp. Keep one."].append(line)
    errors = [error(f"{sheet.at(lines)}: {fault}", "", lines) for fault, lines in faults.items()]
    raise_or_warn(sheet.problems + errors)
    if not listed:
        raise HistoclError(f"{sheet.name}: the list names no slide.")
    return listed


def _mpp(text: str) -> float | None:
    if text.casefold() in ("", "none"):
        return None
    if (mpp := parse_number(text)) is None:
        raise UsageError(f"mpp is '{text}'. Give a bare number, as 0.25.")
    check_mpp(mpp, "mpp")
    return mpp
