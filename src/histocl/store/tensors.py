"""Tensor files, named by their hash so that versions share the ones that did not change."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from histocl.atomic import replacing
from histocl.errors import HistoclError


def tensor_path(folder: Path, part: str, digest: str) -> Path:
    """Where a part with this SHA-256 lies."""
    return folder / f"{part}-{digest[:16]}.safetensors"


def write_part(folder: Path, part: str, tensors: Mapping[str, Tensor]) -> str:
    """Store a part and return its SHA-256."""
    staged = folder / f".{part}.staged"
    with replacing(staged) as temporary:
        try:
            save_file(
                {name: t.detach().cpu().contiguous() for name, t in tensors.items()}, temporary
            )
        except SafetensorError as error:
            raise HistoclError(
                f"{folder.parent}: the version could not be written ({error})."
            ) from error
        temporary.chmod(folder.stat().st_mode & 0o666)  # safetensors makes it its owner's alone
    digest = _digest(staged)
    staged.replace(tensor_path(folder, part, digest))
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
