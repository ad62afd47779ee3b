"""A model's files, in a folder or in memory, and the hashes by which they are checked."""

import hashlib
import json
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import StringConstraints

from histocl.base.errors import HistoclError
from histocl.base.writing import PARTIAL, PRIVATE_FILE, PRIVATE_FOLDER, replacing

FORMAT = 3
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
_MOST_BYTES = {".json": 2**29, ".safetensors": 2**33}
_MOST_OTHER_BYTES = 2**28
_UNFIT = FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, RecursionError


class DamagedFile(HistoclError):
    """A file of a model that is missing, or is not what its hash says."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: the file is missing or damaged. Restore it from a backup.")
        self.path = path


class ChangedMeanwhile(HistoclError):
    """What a reader needed was deleted or rewritten on purpose, so no backup should restore it."""

    def __init__(self, model: Path) -> None:
        super().__init__(
            f"{model}: another process has just erased a patient or deleted a version. Nothing is"
            " damaged: try again."
        )


def sha256(content: bytes) -> str:
    """In hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def _checksum(fields: dict[str, Any]) -> str:
    return sha256(json.dumps(fields, sort_keys=True).encode())


class Files(ABC):
    """Files by names such as ``versions/1.json``. ``path`` is where messages say they are."""

    path: Path

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """What lies directly in a folder, with the folder's name before it."""

    @abstractmethod
    def stamp(self, name: str) -> tuple[int, ...] | None:
        """A file's size, then numbers that change when it does; None if there is no such file."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Raises `FileNotFoundError` if there is no such file."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Readers see all of it or none of it."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """The file need not exist."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer."""
        yield

    def write_record(self, name: str, fields: dict[str, Any]) -> None:
        """Write JSON that carries today's format number and its own checksum."""
        fields = {**fields, "format": FORMAT}
        self.write(name, json.dumps({**fields, "sha256": _checksum(fields)}, indent=1).encode())

    @contextmanager
    def record(self, name: str) -> Iterator[dict[str, Any]]:
        """The fields that `write_record` wrote. If the block finds them unfit, that is damage."""
        with self.parsing(name):
            fields = json.loads(self.read(name))
            if fields["format"] > FORMAT:
                raise HistoclError(
                    f"{self.path / name}: the model has format {fields['format']}, and this histocl"
                    f" reads up to {FORMAT}. Upgrade histocl."
                )
            if fields.pop("sha256") != _checksum(fields):
                raise DamagedFile(self.path / name)
            yield fields

    def write_once(self, name: str, content: bytes) -> None:
        """Write a file that is named by its hash, unless it is there and whole."""
        if not self.stamp(name) or self.read(name) != content:
            self.write(name, content)

    def read_hashed(self, name: str, digest: str) -> bytes:
        """A file that must have this SHA-256."""
        with self.parsing(name):
            if sha256(content := self.read(name)) != digest:
                raise DamagedFile(self.path / name)
            return content

    @contextmanager
    def parsing(self, name: str) -> Iterator[None]:
        """Inside the block, a missing file or content of the wrong shape is that file's damage."""
        try:
            yield
        except _UNFIT as error:
            raise DamagedFile(self.path / name) from error


class MemoryFiles(Files):
    """Nothing reaches the disk."""

    def __init__(self) -> None:
        self.path = Path("the model in memory")
        self._files: dict[str, bytes] = {}

    def names(self, folder: str = "") -> list[str]:
        return sorted(name for name in self._files if name.rpartition("/")[0] == folder)

    def stamp(self, name: str) -> tuple[int, ...] | None:
        content = self._files.get(name)
        return None if content is None else (len(content), hash(content))

    def read(self, name: str) -> bytes:
        if name not in self._files:
            raise FileNotFoundError(name)
        return self._files[name]

    def write(self, name: str, content: bytes) -> None:
        self._files[name] = content

    def delete(self, name: str) -> None:
        self._files.pop(name, None)


class DiskFiles(Files):
    """Follows no link out of the folder, and reads only plain files of a bounded size.

    Others get no access to what it creates, unless they may read the file named ``like``.
    """

    def __init__(self, path: Path, folders: tuple[str, ...], like: str) -> None:
        self.path, self._folders, self._like = path, folders, like
        self._root = path.absolute()  # a notebook may change its directory

    def names(self, folder: str = "") -> list[str]:
        place = self._inside(folder)
        found = place.iterdir() if place.is_dir() else ()
        return sorted(path.relative_to(self._root).as_posix() for path in found)

    def stamp(self, name: str) -> tuple[int, ...] | None:
        with suppress(FileNotFoundError):  # a writer may be at work
            if (path := self._inside(name)).is_file():
                found = path.stat()
                return found.st_size, found.st_mtime_ns, found.st_ino
        return None

    def read(self, name: str) -> bytes:
        if not (stamp := self.stamp(name)):
            raise FileNotFoundError(name)
        if stamp[0] > (most := _MOST_BYTES.get(Path(name).suffix, _MOST_OTHER_BYTES)):
            raise HistoclError(
                f"{self.path / name}: the file is over {most >> 20:,} MB, which no model's is."
                " Restore it from a backup."
            )
        return (self._root / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        path, like = self._inside(name), self._inside(self._like)
        shared = like.exists() and like.stat().st_mode & stat.S_IROTH
        path.parent.mkdir(0o777 if shared else PRIVATE_FOLDER, exist_ok=True)
        with replacing(path, tidy=False) as temporary:  # `locked` tidies
            temporary.touch(0o666 if shared else PRIVATE_FILE)
            temporary.write_bytes(content)

    def delete(self, name: str) -> None:
        self._inside(name.rpartition("/")[0])
        self._root.joinpath(name).unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock ends with its process, however that ends."""
        from filelock import FileLock, Timeout

        self._root.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        if not any(self._root.iterdir()):  # the user may have made it
            with suppress(PermissionError):
                self._root.chmod(stat.S_IMODE(self._root.stat().st_mode) & ~stat.S_IRWXO)
        if (path := self._inside(".lock")).is_symlink() or (path.exists() and not path.is_file()):
            raise HistoclError(f"{self.path / path.name}: this is no plain file. Delete it.")
        if not path.exists():
            path.touch(PRIVATE_FILE)
        lock = FileLock(path, timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise HistoclError(
                f"{self.path}: another process is updating this model. Try again when it is done."
            ) from error
        try:
            for folder in ("", *self._folders):
                for leftover in self._inside(folder).glob(f".*{PARTIAL}"):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    def _inside(self, name: str) -> Path:
        path = self._root / name
        linked = name and (path.is_symlink() or ("/" in name and path.parent.is_symlink()))
        if linked and not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self._root)):
            raise HistoclError(
                f"{self.path / name}: a link leads out of the model's folder, and histocl follows"
                " none. Copy the folder with the links' contents, as `cp -rL` does."
            )
        return path
