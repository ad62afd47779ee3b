"""Tensors and updates, in files that are named by their hash, so that versions share them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from histocl.store.files import ChangedMeanwhile, DamagedFile, Digest, Files, sha256
from histocl.store.manifest import Manifest
from histocl.store.migration import migrate_tensors
from histocl.store.task import UpdateRecord

if TYPE_CHECKING:
    from histocl.methods.learner import Tensors

TENSORS, UPDATES = "tensors", "updates"


def tensor_name(files: Files, part: str, digest: str) -> str:
    """The file of a part with this SHA-256. A task that got another number keeps its file."""
    ending = f"-{digest[:16]}.safetensors"
    if files.stamp(name := f"{TENSORS}/{part}{ending}"):
        return name
    return next((other for other in files.names(TENSORS) if other.endswith(ending)), name)


def write_part(files: Files, part: str, tensors: "Tensors") -> str:
    """Store a part and return its SHA-256."""
    from safetensors.torch import save

    content = save({name: t.detach().cpu().contiguous() for name, t in tensors.items()})
    files.write_once(tensor_name(files, part, digest := sha256(content)), content)
    return digest


class StoredState(Mapping[str, "Tensors"]):
    """A version's parts. Each is read, and checked against its hash, when it is asked for.

    ``is_stored`` says whether the version is still there, with these parts.
    """

    def __init__(self, files: Files, manifest: Manifest, is_stored: Callable[[], bool]) -> None:
        self._files, self._manifest, self._is_stored = files, manifest, is_stored

    def name(self, part: str) -> str:
        """A part's file."""
        return tensor_name(self._files, part, self._manifest.files[part])

    def content(self, part: str) -> bytes:
        """That file's bytes, checked."""
        try:
            return self._files.read_hashed(self.name(part), self._manifest.files[part])
        except DamagedFile as error:
            if self._is_stored():
                raise
            raise ChangedMeanwhile(self._files.path) from error

    def __getitem__(self, part: str) -> "Tensors":
        from safetensors.torch import load

        def read(name: str) -> "Tensors":
            # Copied out of the file's bytes, whose alignment could change how sums are rounded.
            return {key: tensor.clone() for key, tensor in load(self.content(name)).items()}

        return migrate_tensors(part, read, self._manifest.recipe.settings)

    def __iter__(self) -> Iterator[str]:
        return iter(self._manifest.files)

    def __len__(self) -> int:
        return len(self._manifest.files)


@dataclass(frozen=True)
class _Link:
    previous: Digest | None
    update: UpdateRecord


_LINK = TypeAdapter(_Link)


class UpdateFiles:
    """Each update's file names the task's previous one, so a version needs only the last hash.

    A file is read once, however many versions hold it.
    """

    def __init__(self, files: Files) -> None:
        self._files, self._links = files, dict[str, _Link]()

    def read(self, last: str) -> tuple[UpdateRecord, ...]:
        """A task's updates, the first first."""
        return tuple(self._links[digest].update for digest in self._chain(last))[::-1]

    def write(self, updates: Iterable[UpdateRecord]) -> str:
        """Store a task's updates, and return the hash of the last."""
        digest = ""
        for update in updates:
            link = _LINK.dump_python(
                _Link(digest or None, update), mode="json", exclude_defaults=True
            )
            digest = sha256(content := json.dumps(link).encode())
            self._files.write_once(_update_name(digest), content)
        return digest

    def names(self, last: str) -> Iterator[str]:
        """The files of a task's updates, the last first."""
        return map(_update_name, self._chain(last))

    def forget(self) -> None:
        """Drop what has been read, so that the files are checked again."""
        self._links.clear()

    def _chain(self, digest: str | None) -> Iterator[str]:
        while digest:
            if digest not in self._links:
                with self._files.parsing(name := _update_name(digest)):
                    link = _LINK.validate_python(json.loads(self._files.read_hashed(name, digest)))
                    if not all(
                        0 <= (e.label or 0) < len(link.update.counts) for e in link.update.ledger
                    ):
                        raise ValueError("no such label")
                self._links[digest] = link
            yield digest
            digest = self._links[digest].previous


def _update_name(digest: str) -> str:
    return f"{UPDATES}/{digest[:16]}.json"
