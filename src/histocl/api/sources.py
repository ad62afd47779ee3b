"""Where a table's rows find their bags: feature files, or tile images through an encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

from torch import Tensor

from histocl.api.agreement import Agreement
from histocl.data.bags import group_by_slide, pick_file, read_bag
from histocl.data.classes import Classes
from histocl.data.examples import Example
from histocl.data.names import FEATURE_SUFFIXES, files_under
from histocl.data.tables import Row
from histocl.errors import HistoclError, counted
from histocl.progress import track
from histocl.slides.encoders import Encoder
from histocl.slides.tiles import read_tile, tile_key

_CACHE_BYTES = 2**30
_FAULTS_SHOWN = 5

Loader = Callable[[], Tensor]


class Source(ABC):
    """The inputs behind a table. ``noun`` is ``slide`` or ``tile``."""

    noun: str

    def __init__(self, folder: Path, agreement: Agreement) -> None:
        self.folder, self.agreement = folder, agreement

    @abstractmethod
    def has(self, row: Row) -> bool:
        """Whether the row's file exists."""

    def identity(self, row: Row) -> tuple[str, str]:
        """(id, case) as a model records them."""
        return row.id, row.case

    def inspect(self, rows: Sequence[Row], task: str) -> None:
        """Read every row's file once, and refuse the lot if any is unfit."""
        faults = []
        for row in track(rows, f"{task}: checking"):
            try:
                self._inspect(row, task)
            except HistoclError as error:
                faults.append(str(error))
        if len(faults) > 1:
            faults = [f"{task}: {counted(len(faults), 'file')} cannot be used.", *faults]
        if faults:
            raise HistoclError("\n  ".join(faults[: 1 + _FAULTS_SHOWN]))

    def examples(self, rows: Sequence[Row], task: str, classes: Classes) -> list[Example]:
        """Rows whose classes are known, as examples. Sorted, so the table's order plays no part."""
        rows = sorted(rows, key=self.identity)
        examples = []
        for row, load in zip(rows, self._loaders(rows, task), strict=True):
            label = classes.find(task, row.label)
            assert label is not None
            examples.append(Example(*self.identity(row), label, load))
        return examples

    @abstractmethod
    def _inspect(self, row: Row, task: str) -> None: ...

    @abstractmethod
    def _loaders(self, rows: Sequence[Row], task: str) -> list[Loader]: ...


class FeatureFiles(Source):
    """Bags at any depth under a folder, read when they are needed."""

    noun = "slide"

    def __init__(self, folder: Path, agreement: Agreement) -> None:
        super().__init__(folder, agreement)
        if not folder.is_dir():
            raise HistoclError(
                f"{folder}: there is no such folder. Name the folder of feature files with"
                " --features; `histocl extract` makes them from slides."
            )
        self._files = group_by_slide(files_under(folder, FEATURE_SUFFIXES))

    def has(self, row: Row) -> bool:
        return row.id in self._files

    def _inspect(self, row: Row, task: str) -> None:
        path = pick_file(self._files[row.id])
        bag = read_bag(path)
        self.agreement.admit_encoder(path.name, bag.fingerprint)
        self.agreement.admit_scale(path.name, bag.scale, task)

    def _loaders(self, rows: Sequence[Row], task: str) -> list[Loader]:
        cache = _BagCache()
        return [partial(cache.load, pick_file(self._files[row.id])) for row in rows]


class _BagCache:
    """Keeps the first bags that fit. Under epochs, evicting the oldest would never hit."""

    def __init__(self) -> None:
        self._bags: dict[Path, Tensor] = {}
        self._room = _CACHE_BYTES

    def load(self, path: Path) -> Tensor:
        if path in self._bags:
            return self._bags[path]
        features = read_bag(path).features
        if features.nbytes <= self._room:
            self._bags[path] = features
            self._room -= features.nbytes
        return features


class TileFiles(Source):
    """Images whose paths start from a folder. Each becomes a bag of one."""

    noun = "tile"

    def __init__(self, folder: Path, agreement: Agreement, load: Callable[[], Encoder]) -> None:
        super().__init__(folder, agreement)
        self._load_encoder = load
        self._keys: dict[str, str] = {}

    @cached_property
    def _encoder(self) -> Encoder:
        encoder = self._load_encoder()
        self.agreement.admit_encoder(f"{encoder.fingerprint.encoder}", encoder.fingerprint)
        return encoder

    def has(self, row: Row) -> bool:
        return (self.folder / row.id).is_file()

    def identity(self, row: Row) -> tuple[str, str]:
        if row.id not in self._keys:
            self._keys[row.id] = tile_key(self.folder / row.id)
        key = self._keys[row.id]
        return key, key if row.case == row.id else row.case

    def inspect(self, rows: Sequence[Row], task: str) -> None:
        super().inspect(rows, task)
        _ = self._encoder  # a fault in the encoder, too, should come before any training

    def _inspect(self, row: Row, task: str) -> None:
        read_tile(self.folder / row.id)

    def _loaders(self, rows: Sequence[Row], task: str) -> list[Loader]:
        loaders: list[Loader] = []
        size = self._encoder.batch
        for start in track(range(0, len(rows), size), f"{task}: embedding tiles"):
            tiles = [read_tile(self.folder / row.id) for row in rows[start : start + size]]
            loaders += [bag.detach for bag in self._encoder.embed(tiles)[:, None]]
        return loaders
