"""Adding to a case log, and reading its cases.

A case's file is in place before its row is committed, and a row goes only after its files.
"""

import json
import os
import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from itertools import count
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from histocl.base.errors import HistoclError
from histocl.base.writing import PRIVATE_FOLDER
from histocl.cases.database import Database
from histocl.cases.records import Case, LoggedAnswer, Review, Said, safe_name, search_key
from histocl.data.classes import spelling_key
from histocl.store.files import sha256
from histocl.store.manifest import now

FEATURES, SLIDES, INCOMING = "features", "slides", "incoming"
_MOVED = "moved"

Judge = Callable[[LoggedAnswer], bool | None]
"""Whether a review bears out an answer of its own task; None if that cannot be said."""


class NoSuchCase(HistoclError):
    """It never was, or it has been erased."""

    def __init__(self, number: int) -> None:
        super().__init__(f"There is no case {number}.")


class InUse(HistoclError):
    """A server is running on the log."""


class Conflict(HistoclError):
    """The request contradicts what the log holds."""


@dataclass(frozen=True)
class History:
    """A case with all its answers and reviews, the oldest first."""

    case: Case
    answers: list[LoggedAnswer]
    reviews: list[Review]

    @property
    def latest(self) -> list[LoggedAnswer]:
        """Each task's last answer."""
        return [answer for answer in self.answers if answer.latest]

    def covers(self, review: Review, other: Said) -> bool:
        """Whether a review replaces another, or judges an answer.

        A label of another group says that the slide is not of this one, unless both were asked.
        """
        told = {answer.task_id for answer in self.answers if answer.told}
        if review.task_id == other.task_id:
            return True
        return review.task_group != other.task_group and not {review.task_id, other.task_id} <= told


class CaseLog:
    """The log in a ``folder``. If told to ``create`` it, that must be new or empty."""

    def __init__(self, folder: Path, create: bool = False) -> None:
        self.folder, self.database = folder, Database(folder, create)
        for name in (FEATURES, SLIDES, INCOMING):
            (folder / name).mkdir(PRIVATE_FOLDER, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def features_of(self, case: Case) -> Path:
        """The file of an answered case."""
        return self.folder / FEATURES / case.features

    def slide_of(self, case: Case) -> Path | None:
        """Where its scan was put, if it came as one. A path in the inbox is absolute."""
        return self.folder / case.slide if case.slide else None

    @contextmanager
    def incoming(self) -> Iterator[Path]:
        """A folder for a file on its way into the log."""
        with tempfile.TemporaryDirectory(dir=self.folder / INCOMING) as folder:
            yield Path(folder)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep other servers out, and delete what a killed one left of unacknowledged cases."""
        try:
            lock = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise InUse(f"{self.folder}: another server is using this case log.") from error
        with lock:
            with self.database.writing() as db:
                self._delete_strays(db)
            shutil.rmtree(self.folder / INCOMING)
            (self.folder / INCOMING).mkdir(PRIVATE_FOLDER)
            yield

    def history(self, number: int) -> History:
        """Raises `NoSuchCase`."""
        with self.database.reading() as db:
            return _history(db, number)

    def page(self, state: str | None, offset: int, limit: int) -> tuple[int, list[History]]:
        """How many cases are in this ``state``, or in any; and some of them, the newest first."""
        source = "FROM cases WHERE :state IS NULL OR state = :state"
        values = {"state": state, "offset": offset, "limit": limit}
        with self.database.reading() as db:
            (total,) = db.execute(f"SELECT count(*) {source}", values).fetchone()
            query = f"SELECT id {source} ORDER BY id DESC LIMIT :limit OFFSET :offset"
            return total, [_history(db, row[0]) for row in db.execute(query, values).fetchall()]

    def cases(self) -> list[Case]:
        """All of them."""
        with self.database.reading() as db:
            return _select(db, Case, "cases")

    def standing_reviews(self) -> list[Review]:
        """Of all cases."""
        with self.database.reading() as db:
            return _select(db, Review, "reviews WHERE stands")

    def same_as(self, case: Case) -> Case | None:
        """The logged case that has this one's file, or its features."""
        with self.database.reading() as db:
            return _same_as(db, case)

    def add(self, case: Case, file: Path | None, answers: Sequence[LoggedAnswer] = ()) -> int:
        """Log a case, or add to the one that has the same input. Returns its id.

        ``file`` lies in `incoming`, and is moved into the log: the features of a case that comes
        with ``answers``, and otherwise its scan.
        """
        if file:
            _sync(file)
        with self.database.writing() as db:
            if known := _same_as(db, case):
                case = _restated(known, case)
            else:
                case = replace(case, name=_free_name(db, safe_name(case.slide_id)), created=now())
                case = replace(case, id=_insert(db, "cases", _columns(case)))
            if answers and file and not (case.features and self.features_of(case).is_file()):
                case = replace(case, features=self._move_in(file, FEATURES, case).name)
            elif file and not answers and not (case.slide and (self.folder / case.slide).is_file()):
                case = replace(case, slide=self._move_in(file, SLIDES, case).as_posix(), stamp="")
            self._store(db, case, answers)
        return case.id

    def finish(self, case: Case, features: Path | None, answers: Sequence[LoggedAnswer]) -> None:
        """Store what became of a queued ``case``. Raises `NoSuchCase`."""
        if features:
            _sync(features)
        with self.database.writing() as db:
            stored = _history(db, case.id).case  # which may have been given a patient meanwhile
            kept = {key: getattr(stored, key) for key in ("name", "patient", "site", "slide")}
            case = replace(case, **kept, stamp=stored.stamp)
            if features:
                case = replace(case, features=self._move_in(features, FEATURES, case).name)
            self._store(db, case, answers)

    def next_queued(self) -> Case | None:
        """The case to work on, whose try is counted. One that was cut short waits for the rest."""
        with self.database.writing() as db:
            found = _select(db, Case, "cases WHERE state = 'queued'", order="tries, id LIMIT 1")
            if found:
                db.execute("UPDATE cases SET tries = tries + 1 WHERE id = ?", [found[0].id])
        return replace(found[0], tries=found[0].tries + 1) if found else None

    def review(self, review: Review, judge: Judge) -> None:
        """Add a review to its case."""
        with self.database.writing() as db:
            found = _history(db, review.case_number)
            if found.case.state != "answered":
                raise Conflict(f"Case {found.case.id} has no answer yet, so it cannot be reviewed.")
            for old in (each for each in found.reviews if found.covers(review, each)):
                if review.label is None and old.task_id != review.task_id:
                    continue  # it does not say that the slide is of this task
                db.execute("UPDATE reviews SET stands = 0 WHERE id = ?", [old.id])
                db.execute(
                    "UPDATE answers SET review = NULL, agrees = NULL"
                    " WHERE case_number = ? AND review = ?",
                    [found.case.id, old.id],
                )
            number = _insert(db, "reviews", vars(replace(review, created=now())))
            for answer in _history(db, found.case.id).answers:
                if answer.review or not found.covers(review, answer):
                    continue
                right = answer.task_id == review.task_id and judge(answer)
                values = number, None if review.label is None else right, answer.id
                db.execute("UPDATE answers SET review = ?, agrees = ? WHERE id = ?", values)

    def note_learned(self, reviews: Collection[Review], version: int) -> None:
        """Note that this version has the reviews' labels."""
        with self.database.writing() as db:
            values = ((version, review.id) for review in reviews)
            db.executemany("UPDATE reviews SET learned_in = ? WHERE id = ?", values)

    def once_learned(self, task_id: str) -> set[int]:
        """The cases of which a review for this task has been learned."""
        query = "SELECT case_number FROM reviews WHERE task_id = ? AND learned_in"
        with self.database.reading() as db:
            return {number for (number,) in db.execute(query, [task_id])}

    def rename(self, case: Case, taken: Collection[str]) -> Case:
        """Give an answered case a name that is not among those ``taken``, nor in the log."""
        with self.database.writing() as db:
            name, old = _free_name(db, case.name, taken), self.features_of(case)
            case = replace(case, name=name, features=name + old.suffix)
            shutil.copy(old, self.features_of(case))
            _sync(self.features_of(case))
            values = name, name.casefold(), case.features, case.id
            db.execute("UPDATE cases SET name = ?, name_key = ?, features = ? WHERE id = ?", values)
        old.unlink()
        return case

    def erase(self, cases: Collection[Case]) -> None:
        """Delete cases with their answers, reviews and files. A scan in the inbox stays."""
        with self.database.writing() as db:
            for number in (case.id for case in cases):
                for case in _select(db, Case, "cases WHERE id = ?", number):
                    self._delete(db, case)
                    db.execute("INSERT OR IGNORE INTO inbox VALUES (?)", [_erased(case.input_hash)])
        with suppress(InUse), self.alone():
            pass  # a running server has cleared away what an earlier one left
        self.database.scrub()

    def has_erased(self, input_hash: str) -> bool:
        """Whether the file of this hash was an erased patient's."""
        with self.database.reading() as db:
            found = db.execute("SELECT 1 FROM inbox WHERE key = ?", [_erased(input_hash)])
            return found.fetchone() is not None

    def retry_failed(self, most_tries: int, stamp: str | None = None) -> None:
        """Queue the failed scans again, or the one of this ``stamp``, unless tried so often."""
        with self.database.writing() as db:
            db.execute(
                "UPDATE cases SET state = 'queued', error = '', tries = 0 WHERE state = 'failed'"
                " AND slide != '' AND copied_from = '' AND tries <= ?"
                " AND stamp = coalesce(?, stamp)",
                [most_tries, stamp],
            )

    def drop_failed(self, slide: Path) -> None:
        """Delete the unanswered cases of a scan in the inbox, which has changed since."""
        with self.database.writing() as db:
            for case in _select(db, Case, "cases WHERE slide = ? AND features = ''", str(slide)):
                self._delete(db, case)

    def _store(self, db: sqlite3.Connection, case: Case, answers: Sequence[LoggedAnswer]) -> None:
        case = replace(case, state="answered", error="") if answers else case
        columns = _columns(case)
        names = ", ".join(f"{name} = :{name}" for name in columns)
        db.execute(f"UPDATE cases SET {names} WHERE id = :id", columns)
        found = _history(db, case.id)
        given = {(a.task_id, a.model_hash, a.version, a.told) for a in found.latest}
        if all((a.task_id, a.model_hash, a.version, a.told) in given for a in answers):
            return
        tasks, told = {a.task_id for a in answers}, all(a.told for a in answers)
        for old in (a for a in found.latest if a.task_id in tasks or not (told or a.told)):
            db.execute("UPDATE answers SET latest = 0 WHERE id = ?", [old.id])
        found = replace(found, answers=[*found.answers, *answers])
        for answer in answers:
            reviews = [r.id for r in found.reviews if r.stands and found.covers(r, answer)]
            again = any(a.id and a.task_id == answer.task_id for a in found.answers)
            more = {"case_number": case.id, "created": now(), "fields": json.dumps(answer.fields)}
            more |= {"review": max(reviews, default=None), "first": not (again or reviews)}
            _insert(db, "answers", vars(answer) | more)

    def _move_in(self, file: Path, folder: str, case: Case) -> Path:
        """Returns the file's place within the log. A note stays until the case is committed."""
        place = Path(folder, case.name + file.suffix.lower())
        (file.parent / _MOVED).write_text(place.as_posix(), encoding="utf-8")
        file.replace(self.folder / place)
        if os.name == "posix":
            _sync(self.folder / folder)
        return place

    def _delete_strays(self, db: sqlite3.Connection) -> None:
        for note in self.folder.glob(f"{INCOMING}/*/{_MOVED}"):
            place = Path(note.read_text(encoding="utf-8"))
            files = place.name, place.as_posix()
            owners = _select(db, Case, "cases WHERE features = ? OR slide = ?", *files)
            if place.parent.name in (FEATURES, SLIDES) and not owners:
                (self.folder / place.parent.name / place.name).unlink(missing_ok=True)

    def _delete(self, db: sqlite3.Connection, case: Case) -> None:
        if case.features:
            self.features_of(case).unlink(missing_ok=True)
        if case.slide and not case.stamp:
            (self.folder / case.slide).unlink(missing_ok=True)
        db.execute("DELETE FROM cases WHERE id = ?", [case.id])


def new_draw() -> float:
    """A case's random number."""
    return secrets.SystemRandom().random()


def _erased(input_hash: str) -> str:
    return sha256(f"erased {input_hash}".encode())


def _restated(known: Case, case: Case) -> Case:
    """A logged case that has come again. It gains a patient or a site, and a failed one a try."""
    for role in ("patient", "site"):
        old, new = getattr(known, role), getattr(case, role)
        if old and new and spelling_key(old) != spelling_key(new):
            raise Conflict(
                f"This input is case {known.id} already, whose {role} is '{old}', not '{new}'."
                " Check the file."
            )
        known = replace(known, **{role: old or new})
    if case.copied_from:
        known = replace(known, copied_from=case.copied_from)
    elif case.slide and (known.stamp or not known.slide):
        known = replace(known, slide=case.slide, stamp=case.stamp)
    if known.state == "failed" or (known.state == "queued" and case.asked):
        known = replace(known, state="queued", error="", tries=0, asked=case.asked)
    return known


def _same_as(db: sqlite3.Connection, case: Case) -> Case | None:
    where = "cases WHERE input_hash = ? OR content = ?"
    return next(iter(_select(db, Case, where, case.input_hash, case.content or None)), None)


def _free_name(db: sqlite3.Connection, name: str, taken: Collection[str] = ()) -> str:
    def is_free(each: str) -> bool:
        known = db.execute("SELECT 1 FROM cases WHERE name_key = ?", [each.casefold()])
        if known.fetchone() or each in taken:
            return False
        between = f"{SLIDES}/{each}.", f"{SLIDES}/{each}/"  # a renamed case's scan keeps its name
        scans = db.execute("SELECT slide FROM cases WHERE slide BETWEEN ? AND ?", between)
        return all(Path(slide).stem != each for (slide,) in scans.fetchall())

    (last,) = db.execute("SELECT coalesce(max(id), 0) FROM cases").fetchone()
    others = (f"{name} ({number})" for number in count(last + 1))
    return name if is_free(name) else next(filter(is_free, others))


def _columns(case: Case) -> dict[str, Any]:
    search = search_key(f"{case.slide_id}\n{case.patient}")
    return vars(case) | {"name_key": case.name.casefold(), "search": search}


def _insert(db: sqlite3.Connection, table: str, row: dict[str, Any]) -> int:
    names = [name for name in row if name != "id"]
    query = f"INSERT INTO {table} ({', '.join(names)}) VALUES (:{', :'.join(names)})"
    return int(db.execute(query, row).lastrowid or 0)


def _select(
    db: sqlite3.Connection, kind: type, source: str, *values: object, order: str = "id"
) -> list[Any]:
    names = ", ".join(field.name for field in fields(kind))
    rows = db.execute(f"SELECT {names} FROM {source} ORDER BY {order}", values)
    return [kind(**row) for row in rows]


def _history(db: sqlite3.Connection, number: int) -> History:
    if not (cases := _select(db, Case, "cases WHERE id = ?", number)):
        raise NoSuchCase(number)
    answers = _select(db, LoggedAnswer, "answers WHERE case_number = ?", number)
    return History(
        cases[0],
        [replace(answer, fields=json.loads(answer.fields)) for answer in answers],
        _select(db, Review, "reviews WHERE case_number = ?", number),
    )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
