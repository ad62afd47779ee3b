"""Where a table's rows find their inputs: feature files, or tile images."""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial, reduce
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from torch import Tensor

from histocl.base.errors import HistoclError, listing
from histocl.base.progress import track
from histocl.data.classes import Classes
from histocl.data.examples import Example
from histocl.data.features import Features
from histocl.data.features.bags import read_bag
from histocl.data.features.coords import TileCoords, read_coords
from histocl.data.features.index import BagIndex
from histocl.data.features.origins import HeldBag, Origin
from histocl.data.features.summary import Summary, magnitude_problems, summarise
from histocl.data.fingerprint import Fingerprint
from histocl.data.problems import Problem, error
from histocl.data.tables.rows import Row
from histocl.ops.intake.compatibility import FeatureCompatibility
from histocl.slides.tiles import (
    CHECKED_TILES,
    pixels_fingerprint,
    read_pixels,
    read_tile,
    tile_exists,
    tile_key,
)
from histocl.store.files import sha256

if TYPE_CHECKING:
    from histocl.slides.encoders.encoder import Encoder

_CACHE_BYTES = 2**30
_BLANK_SPREAD = 3  # levels of 255

Loader = Callable[[], Tensor]
RowLoader = Callable[[Callable[[int], slice]], Tensor]


@contextmanager
def _noting(problems: list[Problem], ids: Sequence[str], remedy: str = "") -> Iterator[None]:
    try:
        yield
    except HistoclError as fault:
        problems.append(error(str(fault), remedy, ids))


def _shown(row: Row, file: str) -> str:
    """A file's name, which may be as plain as features.npy, so that it names the slide."""
    return file if row.id in file else f"{row.id}/{file}"


def hash_of_inputs(digests: Iterable[str]) -> str:
    """One hash of some inputs' own, in any order."""
    return sha256(" ".join(sorted(digests)).encode())[:24]


class Source(ABC):
    """The inputs behind a table. ``noun`` is ``slide`` or ``tile``.

    ``path`` is their folder or file, and None if they are in memory. ``where`` is for messages.
    ``key`` names the features where a file holds several arrays.
    """

    noun: str
    key: str | None = None

    def __init__(self, path: Path | None, compatibility: FeatureCompatibility) -> None:
        self.path, self.compatibility = path, compatibility
        self.where = "the given features" if path is None else str(path)
        self.exists = path is None or os.path.exists(path)  # noqa: PTH110 (never raises)
        self.folder = path or Path()  # where tiles' paths start
        self._cache = _Cache()

    @abstractmethod
    def has(self, row: Row) -> bool:
        """Whether the row's file exists."""

    def identity(self, row: Row) -> tuple[str, str]:
        """(id, case) as a model records them."""
        return row.id, row.case

    def stamp(self, row: Row) -> str:
        """Text that changes when the row's file does."""
        return self.identity(row)[0]

    def digest(self, row: Row) -> str:
        """A short hash of the row's input, which its copies share."""
        return self.identity(row)[0]

    def holds(self, row: Row, digest: str) -> bool:
        """Whether the row's input is there, and is the one that had this `digest`."""
        return self.has(row) and self.digest(row) == digest

    def content(self, row: Row) -> str:
        """A hash that a copy in another order of tiles, or in float16, shares too; or empty."""
        return ""

    def hashes(self, row: Row) -> set[str]:
        """Those of the row's input. Its copies share at least one of them."""
        return {self.digest(row), self.content(row)} - {""}

    def contribution(self, rows: Iterable[Row]) -> str:
        """A hash of the rows' inputs together. It names none of them, so an export may keep it."""
        return hash_of_inputs(map(self.digest, rows))

    def is_blank(self, row: Row) -> bool:
        """Whether the input shows nothing, so that its copies need not be of one patient."""
        return False

    def magnitude(self, rows: Iterable[Row]) -> float | None:
        """The median over the rows' bags of the median norm of a tile. None if there is no bag."""
        return None

    def summaries(self, rows: Iterable[Row]) -> list[Summary]:
        """What is known of each row's bag. Tiles have none."""
        return []

    def fingerprint(self, rows: Iterable[Row]) -> Fingerprint | None:
        """How these rows' inputs were made, as far as they say themselves."""
        return self.compatibility.fingerprint

    def make_room(self) -> None:
        """Empty a full cache, so that the next update's inputs take the last one's place."""
        self._cache.clear_if_full()

    def strays(self, rows: Iterable[Row]) -> list[str]:
        """The ids of the files that none of the rows names."""
        return []

    @abstractmethod
    def inspect(self, rows: Sequence[Row], task: str) -> list[Problem]:
        """Read every row's file once, and say which are unfit. A problem's ``ids`` are rows'."""

    def examples(self, rows: Sequence[Row], task: str, classes: Classes) -> dict[str, Example]:
        """Rows whose classes are known, as examples by the rows' ids."""
        examples = {}
        for row, load in zip(rows, self._loaders(rows, task), strict=True):
            label = classes.find(task, row.label)
            assert label is not None
            plain = Example(*self.identity(row), label, load, site=row.site, outcome=row.outcome)
            examples[row.id] = replace(
                plain,
                load_rows=self._row_loader(row),
                find_coords=partial(self._coords, row),
                recorded=not row.picked,
                inferred=row.inferred,
            )
        return examples

    def _row_loader(self, row: Row) -> RowLoader | None:
        return None

    def _coords(self, row: Row) -> TileCoords | None:
        return None

    @abstractmethod
    def _loaders(self, rows: Sequence[Row], task: str) -> list[Loader]: ...


class FeatureFiles(Source):
    """Bags at any depth under a folder, in one table or in memory, read when they are needed.

    A table's columns that are ``in_use`` are no features.
    """

    noun = "slide"

    def __init__(
        self,
        features: Features,
        compatibility: FeatureCompatibility,
        key: str | None = None,
        in_use: Collection[str] = (),
    ) -> None:
        self._index, self.key, self._in_use = BagIndex(features, key, in_use), key, in_use
        super().__init__(self._index.path, compatibility)
        self.where += self._index.note if self.exists else ""
        self._summaries: dict[str, Summary] = {}

    def has(self, row: Row) -> bool:
        return row.id in self._index.slides

    def stamp(self, row: Row) -> str:
        if isinstance(origin := self._index.origin(row.id), HeldBag):
            return f"{row.id} {self.digest(row)}"
        found = origin.stat()
        return f"{row.id} {found.st_size} {found.st_mtime_ns}"

    def digest(self, row: Row) -> str:
        with suppress(HistoclError):  # `inspect` says what is wrong
            return self._summary(row).digest
        return f"unread {row.id}"

    def content(self, row: Row) -> str:
        with suppress(HistoclError):
            return self._summary(row).content
        return ""

    def magnitude(self, rows: Iterable[Row]) -> float | None:
        norms = [self._summary(row).median_norm for row in rows]
        return median(norms) if norms else None

    def summaries(self, rows: Iterable[Row]) -> list[Summary]:
        return [self._summary(row) for row in rows]

    def fingerprint(self, rows: Iterable[Row]) -> Fingerprint | None:
        found = dict.fromkeys(self._summary(row).fingerprint for row in rows)
        return reduce(Fingerprint.completed, found) if found else None

    def strays(self, rows: Iterable[Row]) -> list[str]:
        return sorted(self._index.slides - {row.id for row in rows})

    def inspect(self, rows: Sequence[Row], task: str) -> list[Problem]:
        alike, faults = defaultdict(list), defaultdict(list)
        for row in track(rows, f"{task}: checking"):
            try:
                summary = self._summary(row)
                name = self._index.origin(row.id).name
                alike[summary.fingerprint, summary.scale].append((row.id, _shown(row, name)))
            except HistoclError as fault:
                name, _, cause = str(fault).partition(": ")
                faults[cause].append((row.id, _shown(row, name)))
        problems = []
        for cause, files in faults.items():  # a fault of the layout is told once
            ids, names = zip(*files, strict=True)
            problems.append(error(f"{listing(names, 3)}: {cause}", "", ids))
        fit: dict[str, Summary] = {}
        # The commonest kind first, so that the odd files get the blame.
        for (fingerprint, scale), files in sorted(alike.items(), key=lambda kind: -len(kind[1])):
            ids, names = zip(*files, strict=True)
            with _noting(problems, ids, self._other_columns()):
                self.compatibility.admit_encoder(listing(names, 3), fingerprint)
                self.compatibility.admit_scale(listing(names, 3), scale, task)
                fit.update((name, self._summaries[name]) for name in ids)
        return problems + magnitude_problems(fit, task)

    def _other_columns(self) -> str:
        """Why a table's features may differ from the model's."""
        if not self._index.is_table:
            return ""
        used = f", such as {listing(sorted(self._in_use))}," if self._in_use else ""
        return (
            f"Every task of a model needs the same columns of features. A task's own columns{used}"
            " are never among them, so leave all answers out of a new model's features."
        )

    def _summary(self, row: Row) -> Summary:
        if row.id not in self._summaries:
            bag = read_bag(origin := self._index.origin(row.id), key=self.key)
            self._cache.offer(origin, bag.features)  # a small cohort is then read only once
            self._summaries[row.id] = summarise(bag)
        return self._summaries[row.id]

    def _read(self, origin: Origin, rows: Callable[[int], slice] | None = None) -> Tensor:
        return read_bag(origin, rows, self.key).features

    def _loaders(self, rows: Sequence[Row], task: str) -> list[Loader]:
        return [partial(self._cache.load, self._index.origin(row.id), self._read) for row in rows]

    def _coords(self, row: Row) -> TileCoords | None:
        return read_coords(self._index.origins(row.id), self._summary(row).tiles, self.key)

    def _row_loader(self, row: Row) -> RowLoader:
        origin = self._index.origin(row.id)

        def load(rows: Callable[[int], slice]) -> Tensor:
            bag = self._cache.held(origin)
            return self._read(origin, rows) if bag is None else bag[rows(len(bag))]

        return load


class _Cache:
    """Keeps the first inputs that fit. Under epochs, evicting the oldest would never hit."""

    def __init__(self) -> None:
        self._inputs: dict[Origin, Tensor] = {}
        self._used, self._full = 0, False

    def load(self, path: Origin, read: Callable[[Any], Tensor]) -> Tensor:
        if path in self._inputs:
            return self._inputs[path]
        found = read(path)
        self.offer(path, found)
        return found

    def held(self, path: Origin) -> Tensor | None:
        return self._inputs.get(path)

    def offer(self, path: Origin, found: Tensor) -> None:
        if path in self._inputs:
            return
        if self._used + found.nbytes <= _CACHE_BYTES:
            self._inputs[path] = found
            self._used += found.nbytes
        else:
            self._full = True

    def clear_if_full(self) -> None:
        if self._full:
            self._inputs, self._used, self._full = {}, 0, False


class TileFiles(Source):
    """Images whose paths start from a folder."""

    noun = "tile"

    def __init__(self, folder: Path, compatibility: FeatureCompatibility) -> None:
        super().__init__(folder, compatibility)
        self._keys: dict[str, str] = {}

    def has(self, row: Row) -> bool:
        return tile_exists(self.folder / row.id)

    def identity(self, row: Row) -> tuple[str, str]:
        if row.id not in self._keys:
            try:
                self._keys[row.id] = tile_key(self.folder / row.id)
            except (OSError, HistoclError):  # `has` and `inspect` say what is wrong
                return row.id, row.case
        key = self._keys[row.id]
        return key, key if row.case == row.id else row.case

    def is_blank(self, row: Row) -> bool:
        with suppress(HistoclError):  # `inspect` says what is wrong
            return bool(read_tile(self.folder / row.id).std((0, 1)).max() < _BLANK_SPREAD)
        return False

    def inspect(self, rows: Sequence[Row], task: str) -> list[Problem]:
        problems: list[Problem] = []
        for row in track(rows, f"{task}: checking"):
            with _noting(problems, [row.id]):
                read_tile(self.folder / row.id)
        return problems


class TilePixels(TileFiles):
    """Tiles for a network that learns from pixels, read when they are needed."""

    def __init__(self, folder: Path, compatibility: FeatureCompatibility, side: int) -> None:
        super().__init__(folder, compatibility)
        compatibility.admit_encoder("the tiles", pixels_fingerprint(side))
        self._read = partial(read_pixels, side=side)

    def _loaders(self, rows: Sequence[Row], task: str) -> list[Loader]:
        return [partial(self._cache.load, self.folder / row.id, self._read) for row in rows]


class EmbeddedTiles(TileFiles):
    """Tiles that each become a bag of one, through a frozen encoder."""

    def __init__(
        self, folder: Path, compatibility: FeatureCompatibility, load: Callable[[], "Encoder"]
    ) -> None:
        super().__init__(folder, compatibility)
        self._load_encoder = load
        self._bags: dict[str, Tensor] = {}

    @cached_property
    def _encoder(self) -> "Encoder":
        encoder = self._load_encoder()
        self.compatibility.admit_encoder(f"{encoder.fingerprint.encoder}", encoder.fingerprint)
        return encoder

    def inspect(self, rows: Sequence[Row], task: str) -> list[Problem]:
        problems = super().inspect(rows, task)
        if not problems:
            _ = self._encoder  # a fault in the encoder, too, should come before any training
        return problems

    def _loaders(self, rows: Sequence[Row], task: str) -> list[Loader]:
        new, size = [row.id for row in rows if row.id not in self._bags], self._encoder.batch
        some = new[:: max(1, len(new) // CHECKED_TILES)]
        self._encoder.check((read_tile(self.folder / name) for name in some), task)
        for start in track(range(0, len(new), size), f"{task}: embedding tiles"):
            names = new[start : start + size]
            bags = self._encoder.embed([read_tile(self.folder / name) for name in names])[:, None]
            self._bags.update(zip(names, bags, strict=True))
        return [self._bags[row.id].detach for row in rows]
