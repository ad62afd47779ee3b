"""`rollback`, `prune` and `verify`: looking after a model's versions."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.base.progress import log
from histocl.store.files import DamagedFile, sha256
from histocl.store.folder import CARD, POINTER, ModelFolder, report_names, version_name
from histocl.store.manifest import Head


def rollback(folder: ModelFolder, version: int) -> None:
    """Make any stored version current."""
    version = folder.require(version).version
    with folder.files.locked():
        for part in (state := folder.state(folder.require(version))):
            state.content(part)  # refuses a damaged file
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
    with folder.files.locked():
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
    folder.forget_what_was_read()
    found, covered, head = Verification(), {POINTER}, Head()

    @cache
    def is_whole(name: str, digest: str) -> bool:
        covered.add(name)
        return bool(folder.files.stamp(name)) and sha256(folder.files.read(name)) == digest

    with suppress(DamagedFile):
        head = folder.head()
    if head.version is None:
        found[folder.path / POINTER] = []
    elif head.version not in folder.numbers():
        found[folder.path / version_name(head.version)] = [head.version]
    if head.card and folder.files.stamp(CARD) and not is_whole(CARD, head.card):
        found[folder.path / CARD] = []
    for number in folder.numbers():
        (report, page), hashes, damaged = report_names(number), {}, []
        covered.update([version_name(number), report])
        try:
            state = folder.state(manifest := folder.require(number))
            hashes = {state.name(part): digest for part, digest in manifest.files.items()}
            covered.update(set(folder.names_of([number])) - {page})
        except DamagedFile as error:
            damaged.append(error.path)
        try:
            if folder.files.stamp(report):
                with folder.files.record(report) as fields:
                    if fields.get("page") and folder.files.stamp(page):
                        hashes[page] = fields["page"]
        except DamagedFile as error:
            damaged.append(error.path)
        damaged += [folder.path / name for name in hashes if not is_whole(name, hashes[name])]
        for path in damaged:
            found.setdefault(path, []).append(number)
    found.unchecked = [folder.path / name for name in folder.names() if name not in covered]
    return found
