"""File types by extension, and the ids that file names stand for."""

from collections.abc import Collection
from pathlib import Path

FEATURE_SUFFIXES = (".h5", ".hdf5", ".pt", ".pth", ".npy")
SLIDE_SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".dcm"),
    *(".avs", ".btf", ".tif", ".tiff"),
)
PLAIN_SUFFIXES = (".png", ".jpg", ".jpeg")
IMAGE_SUFFIXES = (*PLAIN_SUFFIXES, ".bmp", ".tif", ".tiff")


def slide_id(name: str) -> str:
    """A file name without its extension. Only known ones go: TCGA's names have a dot inside."""
    stem, dot, suffix = name.rpartition(".")
    known = dot + suffix.lower() in FEATURE_SUFFIXES + SLIDE_SUFFIXES + IMAGE_SUFFIXES
    return stem if stem and known else name


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Files of these types at any depth, sorted. Hidden files and folders are passed over."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
