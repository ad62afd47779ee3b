"""How a model has done in routine: a log's first answers, counted by week and by site."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from histocl.cases.log import CaseLog
from histocl.scoring.record_scores import wilson

_NEARLY_ALL = 0.9
_GROUPS = {
    "week": "date(a.created, '-6 days', 'weekday 1')",  # its Monday
    "site": "c.site COLLATE NOCASE",
    "all": "''",
}


@dataclass(frozen=True)
class Errors:
    """Of so many ``reviewed`` answers, so many were ``wrong``."""

    reviewed: int
    wrong: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval of the error rate."""
        low, high = wilson(self.wrong / self.reviewed, self.reviewed) if self.reviewed else (0, 1)
        return low, high


@dataclass(frozen=True)
class Period:
    """A week's or a site's cases. The shares are of their answers.

    ``accepted`` counts the errors of accepted answers, of which at most the share ``promised``
    should be wrong. A case that someone chose to look at is likelier to be wrong, so only the
    random sample counts there, unless nearly all were reviewed.
    """

    name: str
    cases: int
    for_review: float
    unfamiliar: float
    reviewed: Errors
    accepted: Errors
    promised: float

    @property
    def breaks_promise(self) -> bool:
        """Whether chance does not explain its errors."""
        return self.accepted.interval[0] > self.promised


def trend(log: CaseLog, task_ids: Sequence[str] = ()) -> dict[str, list[Period]]:
    """The periods by ``week``, by ``site`` and of ``all``, for these tasks or for all."""
    tasks = {"tasks": json.dumps(task_ids)}
    with log.database.reading() as db:
        return {
            name: [_period(*row) for row in db.execute(_query(group), tasks)]
            for name, group in _GROUPS.items()
        }


def _query(group: str) -> str:
    accepted = "FILTER (WHERE a.decision = 'accept')"
    sampled = "FILTER (WHERE a.decision = 'accept' AND a.sampled)"
    return f"""
        SELECT {group}, count(DISTINCT c.id), avg(a.decision = 'review'),
            avg(a.status = 'unfamiliar'), coalesce(avg(a.max_error) {accepted}, avg(a.max_error)),
            count(*) {accepted}, count(a.agrees), total(NOT a.agrees),
            count(a.agrees) {accepted}, total(NOT a.agrees) {accepted},
            count(a.agrees) {sampled}, total(NOT a.agrees) {sampled}
        FROM answers a JOIN cases c ON c.id = a.case_number
        WHERE a.first AND a.status != 'error'
            AND (:tasks = '[]' OR a.task_id IN (SELECT value FROM json_each(:tasks)))
        GROUP BY 1 ORDER BY 1
    """


def _period(
    name: str,
    cases: int,
    for_review: float,
    unfamiliar: float,
    promised: float,
    accepted: int,
    *counts: float,
) -> Period:
    every, of_accepted, sampled = (Errors(*map(int, counts[n : n + 2])) for n in (0, 2, 4))
    fair = of_accepted if of_accepted.reviewed >= _NEARLY_ALL * accepted else sampled
    return Period(name, cases, for_review, unfamiliar, every, fair, promised)
