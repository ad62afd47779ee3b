"""A case log's latest answers, filtered and sorted for the worklist."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from histocl.cases.log import CaseLog
from histocl.cases.records import search_key

ROWS_AT_ONCE = 200
_STATUS = "coalesce(a.status, iif(c.state = 'failed', 'error', c.state))"
_SHOWN = {
    "all": "1",
    "queue": "a.priority IS NOT NULL AND a.review IS NULL",
    "unreviewed": "a.review IS NULL",
    "reviewed": "a.review IS NOT NULL",
}
_SORTED = {
    "slide": "c.search",
    "received": "c.id",
    "site": "nullif(c.site, '') COLLATE NOCASE",
    "task": "a.task COLLATE NOCASE",
    "answer": "coalesce(a.label, a.value) COLLATE NOCASE",
    "confidence": "a.probability",
    "status": _STATUS,
    "decision": "a.decision",
    "review": "(SELECT label FROM reviews WHERE id = a.review) COLLATE NOCASE",
}


class Choices(BaseModel, extra="forbid"):
    """The fields of the worklist's form. ``answer`` is a task, or a task and a label."""

    show: Literal["all", "queue", "unreviewed", "reviewed"] = "all"
    slide: str = ""
    answer: list[str] = Field(default_factory=list, max_length=2)
    least: float | None = None
    most: float | None = None
    status: str = ""
    sort: str = Field("", pattern=rf"^(({'|'.join(_SORTED)}) (a|de)scending)?$")
    offset: int = Field(0, ge=0, le=10**9)

    @field_validator("slide")
    @classmethod
    def _as_searched(cls, text: str) -> str:
        return search_key(text.strip())


@dataclass(frozen=True)
class Listing:
    """Some of the ``found`` rows, and the ``total`` that the log has."""

    rows: list[dict[str, Any]]
    found: int
    total: int


def listed(log: CaseLog, choices: Choices) -> Listing:
    """A row for each latest answer, and for each case that has none."""
    values = choices.model_dump() | dict(zip(("task", "label"), choices.answer, strict=False))
    tests = {
        "slide": "instr(c.search, :slide)",
        "task": "a.task = :task",
        "label": "a.label = :label",
        "least": "100 * a.probability >= :least",
        "most": "100 * a.probability <= :most",
        "status": f"{_STATUS} = :status",
    }
    wanted = [test for name, test in tests.items() if values.get(name) not in (None, "")]
    source = "cases c LEFT JOIN answers a ON a.case_number = c.id AND a.latest"
    where = " AND ".join([_SHOWN[choices.show], *wanted])
    order = "a.priority, c.id" if choices.show == "queue" else "c.id DESC"
    if choices.sort:
        column, direction = choices.sort.split()
        order = f"{_SORTED[column]} {direction.removesuffix('ending')} NULLS LAST, {order}"
    with log.database.reading() as db:
        counts = f"SELECT count(*), count(*) FILTER (WHERE {where}) FROM {source}"
        total, found = db.execute(counts, values).fetchone()
        rows = db.execute(
            f"""
            WITH page AS MATERIALIZED (
                SELECT c.id AS case_number, a.id AS answer FROM {source} WHERE {where}
                ORDER BY {order}, a.id LIMIT {ROWS_AT_ONCE} OFFSET :offset
            )
            SELECT c.id, c.slide_id, c.patient, c.site, c.created, c.state, c.error, c.notes,
                a.task_id, a.task, a.task_group, a.fields,
                r.task AS review_task, r.label AS review_label, r.reviewer
            FROM page JOIN cases c ON c.id = page.case_number
                LEFT JOIN answers a ON a.id = page.answer LEFT JOIN reviews r ON r.id = a.review
            ORDER BY {order}, a.id
            """,
            values,
        )
        parsed = [{**row, "fields": json.loads(row["fields"] or "null")} for row in rows]
    return Listing(parsed, found, total)


def answers_given(log: CaseLog) -> dict[str, list[str]]:
    """Each task that has answered, with the labels that it has given."""
    found: dict[str, list[str]] = {}
    with log.database.reading() as db:
        for task, label in db.execute("SELECT DISTINCT task, label FROM answers ORDER BY 1, 2"):
            found.setdefault(task, []).extend([] if label is None else [label])
    return found


def cases_in(log: CaseLog, state: str) -> int:
    """How many are in this state."""
    with log.database.reading() as db:
        return int(db.execute("SELECT count(*) FROM cases WHERE state = ?", [state]).fetchone()[0])
