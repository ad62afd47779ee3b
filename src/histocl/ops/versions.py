"""`rollback`, `prune` and `verify`: looking after a model's versions."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.base.progress import log
from histocl.store.checksums import DamagedFile, read_checked, sha256
from histocl.store.folder import CARD, POINTER, ModelFolder, report_name, version_name
from histocl.store.manifest import Head, StoredReport


def rollback(folder: ModelFolder, version: int) -> None:
    """Make any stored version current."""
    version = folder.require(version).version
    with folder.writing():
        if damaged := folder.state(folder.require(version)).damaged():
            raise DamagedFile(damaged[0])
        head = None
        with suppress(DamagedFile):
            head = folder.head() if folder.files.stamp(POINTER) else None
        if head is None:
            log.warning(
                "current.json was lost or damaged, and its list of erased patients with it. A"
                " backup of that one file, from after the last erasure, would bring the list back."
            )
        folder.point(head or Head(), version=version)


def prune(folder: ModelFolder, versions: Iterable[int], keep: int | None) -> list[int]:
    """Returns the versions that were deleted."""
    chosen = sorted(set(map(int, versions)))
    if bool(chosen) == (keep is not None) or (keep or 0) < 0:
        raise UsageError("Either name the versions to delete, or pass `keep=` with 0 or more.")
    folder.require()
    with folder.writing():
        current, numbers = folder.require().version, folder.numbers()
        if keep is not None:
            chosen = sorted(set(numbers[::-1][keep:]) - {current})
        if current in chosen:
            raise HistoclError(f"Version {current} is current. Roll back to another one first.")
        used = range(1, folder.next_number())  # a killed call may have deleted some of them
        if absent := [number for number in chosen if number not in used]:
            folder.require(absent[0])
        chosen = [number for number in chosen if number in numbers]
        try:
            for number in set(numbers) - set(chosen):
                folder.require(number)
        except DamagedFile as error:
            raise HistoclError(f"{error} Or prune that version first, by its number.") from error
        folder.remove(chosen)
    return chosen


class Verification(dict[Path, list[int]]):
    """Each damaged file, with the versions that need it. ``unchecked`` files have no checksum."""

    unchecked: list[Path]


def verify(folder: ModelFolder) -> Verification:
    """Check every file that a checksum covers."""
    if not folder.numbers():
        folder.require()
    with folder.reading(folder.numbers()):
        found = damaged_files(folder)
    log.info("Checked the versions %s.", listing(folder.numbers(), 30))
    return found


def damaged_files(folder: ModelFolder) -> Verification:
    """`verify`, for a folder that no other process is changing."""
    found, checked, whole = Verification(), {POINTER}, set[str]()
    try:
        head = folder.head()
    except DamagedFile:
        head = Head()
    if head.version is None:
        found[folder.path / POINTER] = []
    elif head.version not in folder.numbers():
        found[folder.path / version_name(head.version)] = [head.version]
    found.update((path, []) for path in _changed(folder, CARD, head.card, checked))
    for number in folder.numbers():
        checked.add(version_name(number))
        try:
            state = folder.state(folder.require(number))
            checked.update(state.names().values())
            paths = state.damaged(whole)
        except DamagedFile as error:
            paths = [error.path]
        for path in [*paths, *_damaged_reports(folder, number, checked)]:
            found.setdefault(path, []).append(number)
    found.unchecked = [folder.path / name for name in folder.names() if name not in checked]
    return found


def _damaged_reports(folder: ModelFolder, version: int, checked: set[str]) -> Iterator[Path]:
    if folder.files.stamp(name := report_name(version, ".json")):
        checked.add(name)
        try:
            page = read_checked(folder.files, name, StoredReport).page
        except DamagedFile as error:
            yield error.path
        else:
            yield from _changed(folder, report_name(version, ".html"), page, checked)


def _changed(folder: ModelFolder, name: str, digest: str | None, checked: set[str]) -> list[Path]:
    """The file, if it is there and is not what its hash says. No version needs it."""
    if not (digest and folder.files.stamp(name)):
        return []
    checked.add(name)
    return [] if sha256(folder.files.read(name)) == digest else [folder.path / name]
