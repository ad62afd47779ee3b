"""Tensor files, named by their hash so that versions share the ones that did not change."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from histocl.store.checksums import ChangedMeanwhile, DamagedFile, sha256
from histocl.store.files import Files

if TYPE_CHECKING:
    from torch import Tensor

TENSORS = "tensors"


def tensor_name(files: Files, part: str, digest: str) -> str:
    """The file of a part with this SHA-256. A task that got another number keeps its file."""
    ending = f"-{digest[:16]}.safetensors"
    name = f"{TENSORS}/{part}{ending}"
    return (
        name
        if files.stamp(name)
        else next((other for other in files.names(TENSORS) if other.endswith(ending)), name)
    )


def write_part(files: Files, part: str, tensors: Mapping[str, "Tensor"]) -> str:
    """Store a part and return its SHA-256."""
    from safetensors.torch import save

    content = save({name: t.detach().cpu().contiguous() for name, t in tensors.items()})
    digest = sha256(content)
    name = tensor_name(files, part, digest)
    if not files.stamp(name) or files.read(name) != content:
        files.write(name, content)
    return digest


class StoredState(Mapping[str, Mapping[str, "Tensor"]]):
    """A version's parts. Each is read, and checked against its hash, when it is asked for.

    ``is_stored`` says whether the version is still there, with these parts.
    """

    def __init__(
        self, files: Files, digests: Mapping[str, str], is_stored: Callable[[], bool]
    ) -> None:
        self._files, self._digests, self._is_stored = files, digests, is_stored

    def names(self) -> dict[str, str]:
        """Each part's file."""
        return {part: tensor_name(self._files, part, self._digests[part]) for part in self}

    def damaged(self, whole: set[str] | None = None) -> list[Path]:
        """The files that fail their hashes. ``whole`` gathers the hashes that passed."""
        whole, found = set() if whole is None else whole, []
        for part, name in self.names().items():
            try:
                if (key := name + self._digests[part]) not in whole:
                    self.content(part)
                    whole.add(key)
            except DamagedFile as error:
                found.append(error.path)
        return list(dict.fromkeys(found))

    def sizes(self) -> dict[str, int]:
        """Bytes of each part that is present."""
        stamps = {part: self._files.stamp(name) for part, name in self.names().items()}
        return {part: stamp[0] for part, stamp in stamps.items() if stamp}

    def content(self, part: str) -> bytes:
        """A part's file, checked."""
        name = tensor_name(self._files, part, self._digests[part])
        with suppress(FileNotFoundError):
            content = self._files.read(name)
            if sha256(content) == self._digests[part]:
                return content
        if not self._is_stored():
            raise ChangedMeanwhile(self._files.path)
        raise DamagedFile(self._files.path / name)

    def __contains__(self, part: object) -> bool:
        return part in self._digests

    def __getitem__(self, part: str) -> Mapping[str, "Tensor"]:
        from safetensors.torch import load

        # Copied out of the file's bytes, whose alignment could change how sums are rounded.
        return {name: tensor.clone() for name, tensor in load(self.content(part)).items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._digests)

    def __len__(self) -> int:
        return len(self._digests)
