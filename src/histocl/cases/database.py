"""The folder of a case log, and transactions on its SQLite file."""

import os
import queue
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from histocl.base.errors import HistoclError
from histocl.base.writing import PRIVATE_FILE, PRIVATE_FOLDER, require_empty

FILE = "cases.sqlite"
_FORMAT = 1
_WAIT_SECONDS = 60


class LogFault(HistoclError):
    """The log cannot be read or written, through no fault of the input."""


def is_case_log(path: object) -> bool:
    """Whether this names the folder of one."""
    return isinstance(path, str | os.PathLike) and os.path.isfile(Path(path, FILE))  # noqa: PTH113 (never raises)


class Database:
    """Any thread may use it, and other processes may use the same file."""

    def __init__(self, folder: Path, create: bool) -> None:
        self._path, self._idle = folder / FILE, queue.SimpleQueue[sqlite3.Connection]()
        if not is_case_log(folder):
            if not create:
                raise HistoclError(
                    f"{folder}: there is no case log here. `histocl serve` makes it."
                )
            require_empty(folder)
            folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            self._path.touch(PRIVATE_FILE)
        with self._connection() as db:
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                raise HistoclError(f"{folder}: a newer histocl wrote this log. Upgrade histocl.")
            if not found:
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript((files("histocl.cases") / "schema.sql").read_text("utf-8"))

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """All queries in the block see the same state."""
        with self._connection() as db, db:
            db.execute("BEGIN")
            yield db

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All the block's changes are on the disk when it ends, or none."""
        with self._connection() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def scrub(self) -> None:
        """Leave no copy of a deleted row in the file or in its journal."""
        with self._connection() as db:
            db.execute("VACUUM")
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise LogFault(f"{self._path}: another program is reading it. Erase again.")

    def close(self) -> None:
        """Close the idle connections. A later use opens another."""
        while not self._idle.empty():
            self._idle.get().close()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            try:
                db = self._idle.get_nowait()
            except queue.Empty:
                db = self._connect()
            try:
                yield db
            finally:
                self._idle.put(db)
        except sqlite3.DatabaseError as error:
            raise LogFault(f"{self._path}: the case log cannot be used ({error}).") from error

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            self._path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        db.row_factory = sqlite3.Row
        for pragma in ("foreign_keys = ON", "synchronous = FULL", "secure_delete = ON"):
            db.execute(f"PRAGMA {pragma}")
        return db
