"""Tensor files, named by their hash so that versions share the ones that did not change."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor

from histocl.atomic import replacing
from histocl.errors import HistoclError


def tensor_path(folder: Path, part: str, digest: str) -> Path:
    """Where a part with this SHA-256 lies."""
    return folder / f"{part}-{digest[:16]}.safetensors"


def write_part(folder: Path, part: str, tensors: Mapping[str, Tensor]) -> str:
    """Store a part and return its SHA-256."""
    content = save({name: t.detach().cpu().contiguous() for name, t in tensors.items()})
    digest = hashlib.sha256(content).hexdigest()
    path = tensor_path(folder, part, digest)
    if not path.is_file() or _digest(path) != digest:
        with replacing(path) as temporary:
            temporary.write_bytes(content)
    return digest


class StoredState(Mapping[str, Mapping[str, Tensor]]):
    """A version's parts. Each is read, and checked against its hash, when it is asked for."""

    def __init__(self, folder: Path, digests: Mapping[str, str]) -> None:
        self._folder, self._digests = folder, digests

    def __getitem__(self, part: str) -> Mapping[str, Tensor]:
        path = tensor_path(self._folder, part, self._digests[part])
        if not path.is_file() or _digest(path) != self._digests[part]:
            raise HistoclError(f"{path}: the file is missing or damaged. Restore it from a backup.")
        # Copied out of the file's mapping, whose alignment could change how sums are rounded.
        return {name: tensor.clone() for name, tensor in load_file(path).items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._digests)

    def __len__(self) -> int:
        return len(self._digests)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
