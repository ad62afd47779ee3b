"""Taking up the files that are copied into a folder, once they are whole. None is changed."""

import hashlib
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from histocl.base.errors import HistoclError, printable
from histocl.base.progress import log
from histocl.cases.records import Case
from histocl.data.paths import PLAIN_SUFFIXES, SLIDE_SUFFIXES, is_store, walk
from histocl.serve.options import MOST_TRIES
from histocl.serve.service import FAULTS, Service
from histocl.serve.uploads import FEATURE_FILES, hash_of
from histocl.slides.discovery import SlideFile, as_slides, looks_like_scan, without_companions

STILL_SECONDS = 10.0
"""For how long a file must not have changed."""

_LEAST_PAUSE, _PAUSES_PER_LOOK = 1.0, 20
_DICOM = (".dcm", "")
_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".crdownload")

Files = Sequence[Path]


class Inbox:
    """The log remembers each input by a hash of its files' names, sizes and times."""

    def __init__(self, service: Service, folder: Path) -> None:
        self._service, self._log, self._folder = service, service.log, folder.absolute()
        with self._log.database.reading() as db:
            self._taken = {key for (key,) in db.execute("SELECT key FROM inbox")}
        self._present = set(self._taken)
        self._since: dict[str, float] = {}
        self._said: set[object] = set()

    def run(self, stop: threading.Event) -> None:
        """Until ``stop`` is set. A large folder is looked at less often."""
        while not stop.is_set():
            start = time.thread_time()
            try:
                self.look()
            except Exception as error:  # noqa: BLE001 (a full disk must not end the thread)
                self._say_once(str(error), f"The inbox waits: {error}")
            stop.wait(min(60, max(_LEAST_PAUSE, _PAUSES_PER_LOOK * (time.thread_time() - start))))

    def look(self) -> None:
        """Take up each input that is new, and has been still since an earlier look."""
        files, blocked = walk(self._folder, (), lambda path: path.is_file() or is_store(path))
        for path in blocked:
            self._say_once(path, f"{path}: the inbox cannot look into this.")
        earlier, self._since = self._since, {}
        inputs = {key: own for own in _inputs(files) if (key := _stamp(own))}
        for key in (inputs.keys() - self._present) & self._taken:  # a share that has come back
            self._log.retry_failed(MOST_TRIES, key)
            self._service.queued.set()
        self._present = set(inputs)
        for key, own in inputs.items():
            if key not in self._taken:
                self._since[key] = earlier.get(key, time.monotonic())
                still = key in earlier and time.monotonic() - earlier[key] >= STILL_SECONDS
                if still and not any(map(_is_being_written, own)):
                    self._take(own, key)

    def _take(self, files: Files, key: str) -> None:
        try:
            if files[0].suffix.lower() in FEATURE_FILES:
                self._take_features(files[0])
            else:
                self._take_scans(files)
        except OSError as error:  # it is tried at every look
            self._say_once(key, f"{files[0]} cannot be taken up yet ({error.strerror}).")
            return
        except FAULTS:
            raise
        except HistoclError as error:
            log.error("%s", error)
        with self._log.database.writing() as db:
            db.execute("INSERT OR IGNORE INTO inbox VALUES (?)", [key])
        self._taken.add(key)

    def _take_features(self, path: Path) -> None:
        case = replace(self._case(path.name, [path]), copied_from=str(path))
        self._log.drop_failed(path)
        try:
            with path.open("rb") as data:
                self._service.submit(data, path.name, copied_from=str(path))
        except FAULTS:
            raise
        except HistoclError as error:  # nobody waits for this message, so the worklist shows it
            if not self._log.same_as(case):
                self._log.add(replace(case, state="failed", error=str(error)), None)
            raise

    def _take_scans(self, files: Files) -> None:
        main = files if files[0].suffix.lower() in _DICOM else files[:1]
        known = SLIDE_SUFFIXES + PLAIN_SUFFIXES
        main = [
            p for p in main if p.is_file() and (p.suffix.lower() in known or looks_like_scan(p))
        ]
        if not main:
            log.warning("%s is no slide or feature file that a server reads.", files[0])
        for scan in as_slides(main):
            case = self._case(scan.path.name, _parts(scan))
            if (same := self._log.same_as(case)) is None or same.state == "failed":
                for path in scan.files:
                    self._log.drop_failed(path)
            self._service.queue(replace(case, slide_id=printable(scan.id)), None)

    def _case(self, name: str, files: Files) -> Case:
        case, stamp = self._service.new_case(printable(name)), _stamp(files)
        if printable(str(files[0])) != str(files[0]):
            raise HistoclError(f"{printable(str(files[0]))}: the name is not Unicode. Rename it.")
        if self._log.has_erased(input_hash := hash_of(files)):
            raise HistoclError(f"{files[0]} is an erased patient's, and is not read. Delete it.")
        return replace(case, input_hash=input_hash, slide=str(files[0]), stamp=stamp)

    def _say_once(self, key: object, message: str) -> None:
        if key not in self._said:
            self._said.add(key)
            log.warning("%s", message)


def scan_of(case: Case, service: Service) -> SlideFile | None:
    """A case's scan, if it is still there as it was."""
    path = service.log.slide_of(case)
    if path is None or path.suffix.lower() in FEATURE_FILES or not path.is_file():
        return None
    (scan,) = as_slides([path]) if case.stamp else [SlideFile(case.name, (path,))]
    if case.stamp and case.stamp != _stamp(_parts(scan)):
        return None
    return replace(scan, mpp=service.options.slide_mpp)


def _inputs(files: Files) -> Iterator[Files]:
    """Files that must all be whole before any is read, by their names alone. The main one is first.

    These are a folder's DICOM files, or a file with those that belong to it.
    """
    mirax = {path.with_suffix("") for path in files if path.suffix.lower() == ".mrxs"}
    folders = defaultdict(list)
    for path in files:
        in_mirax = path.parent in mirax or path.suffix.lower() == ".dat"
        if not (in_mirax or path.suffix.lower() in _UNFINISHED):
            folders[path.parent].append(path)
    for own in folders.values():
        if dicom := [path for path in own if path.suffix.lower() in _DICOM]:
            yield dicom
        for path in without_companions([p for p in own if p.suffix.lower() not in _DICOM]):
            yield _parts(SlideFile("", (path,)))


def _parts(scan: SlideFile) -> list[Path]:
    """A scan's files, with the folder of a MIRAX slide and the pictures of a Hamamatsu one."""
    path, suffix = scan.path, scan.path.suffix.lower()
    if suffix == ".mrxs":
        return [path, *sorted(filter(Path.is_file, path.with_suffix("").glob("*")))]
    if suffix in (".vms", ".vmu"):
        beside = (p for p in path.parent.iterdir() if p != path and p.name.startswith(path.stem))
        return [path, *sorted(filter(Path.is_file, beside))]
    return list(scan.files)


def _stamp(files: Files) -> str:
    """Empty if one of them has gone."""
    digest = hashlib.sha256()
    try:
        for path in files:
            found = path.stat()
            digest.update(b"%b %d %d\n" % (os.fsencode(path), found.st_size, found.st_mtime_ns))
    except OSError:
        return ""
    return digest.hexdigest()[:32]


def _is_being_written(path: Path) -> bool:
    """A copy may stall for minutes. Linux gives no read lease on a file that is open for writing.

    It tells only the file's owner, and only of this machine's processes.
    """
    if sys.platform != "linux":
        return False
    import fcntl

    with suppress(OSError), path.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal would end the process
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return _is_local(path)
    return False


def _is_local(path: Path) -> bool:
    """NFS and SMB refuse leases on files that nobody writes, too."""
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    device = f"{os.major(path.stat().st_dev)}:{os.minor(path.stat().st_dev)}"
    kinds = (line.partition(" - ")[2] for line in mounts if line.split()[2] == device)
    return not any(kind.startswith(("nfs", "cifs", "smb")) for kind in kinds)
