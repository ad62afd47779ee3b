"""A model's files: ``versions/<n>.json``, ``tensors/``, ``reports/`` and ``current.json``."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from histocl.base.errors import HistoclError, listing
from histocl.store.checksums import ChangedMeanwhile, DamagedFile, read_checked, with_checksum
from histocl.store.files import DiskFiles, Files, MemoryFiles
from histocl.store.manifest import Head, Manifest
from histocl.store.tensors import TENSORS, StoredState, write_part

if TYPE_CHECKING:
    from histocl.methods.learner import State

POINTER, CARD = "current.json", "MODEL_CARD.md"
_VERSIONS, _REPORTS = "versions", "reports"
_FOLDERS = _VERSIONS, TENSORS, _REPORTS
_VERSION = re.compile(r"versions/([1-9][0-9]{0,8})\.json")
_SWEPT = re.compile(r"tensors/.*-.*\.safetensors|reports/[0-9]+\.(json|html)")


def version_name(version: int) -> str:
    """The file of a version's manifest."""
    return f"{_VERSIONS}/{version}.json"


def report_name(version: int, suffix: str) -> str:
    """The file of a version's report, if it has one."""
    return f"{_REPORTS}/{version}{suffix}"


class ModelFolder:
    """Reads and writes versions, in memory if there is no path.

    Readers take no lock; every writer works inside `writing`.
    """

    def __init__(self, path: Path | None) -> None:
        self.files: Files = MemoryFiles() if path is None else DiskFiles(path, _FOLDERS, POINTER)
        self.path, self.in_memory = self.files.path, path is None
        self._last_read: tuple[object, Manifest] | None = None

    def numbers(self) -> list[int]:
        """The stored versions, current or not."""
        found = map(_VERSION.fullmatch, self.files.names(_VERSIONS))
        return sorted(int(name[1]) for name in found if name)

    def head(self) -> Head:
        """What ``current.json`` says. It names no version until the first update is whole."""
        return read_checked(self.files, POINTER, Head) if self.files.stamp(POINTER) else Head()

    def current(self) -> Manifest | None:
        """The current version, or None where a new model may be created."""
        if (number := self.head().version) is not None:
            try:
                return self._read(number)
            except DamagedFile:
                if self.head().version == number:
                    raise
                return self.current()  # another process has moved on, and deleted it
        self._refuse_other_content()
        return None

    def require(self, version: int | None = None) -> Manifest:
        """A version of a model that must exist; by default the current one."""
        if self.files.stamp(POINTER) or self.numbers():
            if version is not None and version not in self.numbers():
                raise HistoclError(
                    f"{self.path} has no version {version}. It has: {listing(self.numbers(), 30)}."
                )
            try:
                if manifest := self.current() if version is None else self._read(version):
                    return manifest
            except DamagedFile as error:
                if version is None or version in self.numbers():
                    raise
                raise ChangedMeanwhile(self.path) from error
        raise HistoclError(f"{self.path}: there is no model here. `histocl.learn()` creates one.")

    def state(self, manifest: Manifest) -> StoredState:
        """A version's tensors."""

        def is_stored() -> bool:
            number = manifest.version
            return number in self.numbers() and self._read(number).files == manifest.files

        return StoredState(self.files, manifest.files, is_stored)

    @contextmanager
    def reading(self, versions: Iterable[int]) -> Iterator[None]:
        """Refuse what the block read, if another process deleted or rewrote one of the versions."""
        if not {*(versions := list(versions))} <= {*self.numbers()}:
            raise ChangedMeanwhile(self.path)
        names = [name for n in versions for name in (version_name(n), report_name(n, ".json"))]
        before = {name: stamp for name in names if (stamp := self.files.stamp(name))}

        def require_same() -> None:
            if any(self.files.stamp(name) != stamp for name, stamp in before.items()):
                raise ChangedMeanwhile(self.path)

        try:
            yield
        except (HistoclError, FileNotFoundError):
            require_same()
            raise
        require_same()

    def writing(self) -> AbstractContextManager[None]:
        """Be the only writer."""
        return self.files.locked()

    def next_number(self) -> int:
        """A version number that was never used here."""
        return 1 + max([self.head().last, *self.numbers()])

    def add(
        self,
        manifest: Manifest,
        state: "State",
        reports: Mapping[str, bytes],
        head: Head | None = None,
    ) -> Manifest:
        """Store a new version, and make it current unless it is held back.

        ``head`` is what ``current.json`` is to say besides.
        """
        try:
            if not self.files.stamp(POINTER):  # so that a version without it means that it was lost
                self.point()
            manifest = self.write(manifest, state)
            for suffix in sorted(reports, reverse=True):  # the page follows its checksum
                self.files.write(report_name(manifest.version, suffix), reports[suffix])
            head = (head or self.head()).with_lineages(manifest.updates)
            self.point(head, version=head.version if manifest.held_back else manifest.version)
        except OSError as error:
            with suppress(OSError, HistoclError):  # gives the space back
                if self.head().version != manifest.version:
                    self.files.delete(version_name(manifest.version))
                    self.sweep()
            raise HistoclError(
                f"{self.path}: version {manifest.version} could not be stored"
                f" ({error.strerror or error}). The versions before it are whole."
            ) from error
        return manifest

    def write(self, manifest: Manifest, parts: "State") -> Manifest:
        """Store a manifest, with these parts in place of any of their names."""
        files = {part: write_part(self.files, part, parts[part]) for part in parts}
        manifest = manifest.model_copy(update={"files": manifest.files | files})
        self.files.write(version_name(manifest.version), with_checksum(manifest))
        return manifest

    def point(self, head: Head | None = None, **changes: object) -> None:
        """Change ``current.json``, starting from ``head`` or else from what it says now."""
        head = self.with_lineages(head or self.head())
        last = max([head.last, *self.numbers()])
        self.files.write(POINTER, with_checksum(head.model_copy(update={"last": last, **changes})))

    def with_lineages(self, head: Head) -> Head:
        """The head with the lineages of the stored versions, which formats 1 and 2 did not keep."""
        for number in [] if head.lineages else self.numbers():
            with suppress(DamagedFile):
                head = head.with_lineages(self._read(number).updates)
        return head

    def remove(self, versions: Iterable[int]) -> None:
        """Delete versions, and whatever only they needed. It works on a full disk."""
        head = self.with_lineages(self.head())
        # Their numbers stay used, and their lineages known.
        head = head.model_copy(update={"last": max([head.last, *self.numbers()])})
        if head != self.head():
            with suppress(OSError):
                self.point(head)
        for number in versions:
            self.files.delete(version_name(number))
        self.sweep()
        if (head.last, head.lineages) != (self.head().last, self.head().lineages):
            self.point(head)

    def sweep(self) -> None:
        """Delete the tensor files and reports of no version. A damaged manifest stops it."""
        needed = set(self.names_of(self.numbers()))
        for name in self.names():
            if _SWEPT.fullmatch(name) and name not in needed:
                self.files.delete(name)

    def names(self) -> list[str]:
        """All that lies in the folder and in its own subfolders, but for the lock."""
        found = (name for folder in ("", *_FOLDERS) for name in self.files.names(folder))
        return [name for name in found if name not in (*_FOLDERS, ".lock")]

    def names_of(self, versions: Iterable[int]) -> list[str]:
        """The files that these versions need or may have, each manifest after its own."""
        names: list[str] = []
        for number in versions:
            names += self.state(self._read(number)).names().values()
            names += report_name(number, ".html"), report_name(number, ".json")
            names.append(version_name(number))
        return list(dict.fromkeys(names))

    def size(self) -> int:
        """Bytes of the whole folder."""
        return sum(stamp[0] for stamp in map(self.files.stamp, self.names()) if stamp)

    def _read(self, version: int) -> Manifest:
        """The same object as last time, if the file is the same."""
        name = version_name(version)
        key = name, self.files.stamp(name)
        if not self._last_read or self._last_read[0] != key:
            manifest = read_checked(self.files, name, Manifest)
            if manifest.version != version:
                raise DamagedFile(self.path / name)
            self._last_read = key, manifest
        return self._last_read[1]

    def _refuse_other_content(self) -> None:
        if self.numbers() and not self.files.stamp(POINTER):
            raise HistoclError(
                f"{self.path / POINTER}: the file is missing. Name the current version with"
                f" `histocl.rollback()`: {listing(self.numbers(), 30)}."
            )
        others = (n for n in self.files.names() if n not in (POINTER, *_FOLDERS) and n[0] != ".")
        if self.files.stamp("") or any(others):
            raise HistoclError(f"{self.path}: this exists and is not a model. Name a new folder.")
