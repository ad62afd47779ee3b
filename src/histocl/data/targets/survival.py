"""Time to an event, with censoring. The answer is a risk: the logarithm of a hazard ratio."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from histocl.base.errors import UsageError, counted, listing
from histocl.data.problems import Problem, error, warning
from histocl.data.tables.rows import Row, Unreadable, number_reader, tidy_value
from histocl.data.tables.table import Table
from histocl.data.targets.base import Spread, ValueTarget, missing_codes, with_outcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENOUGH_EVENTS = 10
_LEAST_GAPS, _UNEVEN_GAPS = 3, 0.25
_PAIRS_AT_ONCE = 2**22
# A flag answers its column's question. The other words say what happened, in either column.
FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "no", "n"), False),
}
_HAPPENED = {
    **dict.fromkeys(("dead", "deceased", "died", "death", "event", "uncensored"), True),
    **dict.fromkeys(("progressed", "progression", "recurred", "relapsed"), True),
    "recurred/progressed": True,
    **dict.fromkeys(("alive", "living", "censored", "noevent"), False),
    **dict.fromkeys(("diseasefree", "progressionfree"), False),
}
_CODE_AND_WORDS = re.compile(r"(\d+)[\s:=.,()-]+([^\W\d_].*?)\)?")
_IN_TITLE = re.compile(
    r"(?P<negated>\b(?:un|no|not|non) ?)?(?:"
    r"(?P<none>censor|\bcens\b|cnsr|alive|living|surviv(?:ed|or|ing)|free$)"
    r"|event|dea(?:d\b|th)|\bdied|deceased|mortality|recurr|relaps|progress|observed)"
)
_COLOURS = {"low": "#2166ac", "middle": "#777777", "high": "#b2182b"}


class Survival(ValueTarget):
    """The outcome is (time, 1 for an event or 0 for none). A higher risk means an earlier event."""

    name, guarded, outcome_names = "survival", ("c_index",), ("time", "event")
    columns = ("time", "event", "censored")
    noun, chance, baseline_per_update = "risk", 0.5, True

    def read(
        self, rows: Sequence[Row], table: Table, task: str, known: Sequence[str]
    ) -> tuple[list[Row], list[Problem]]:
        given = table.columns
        if not given.time or bool(given.event) == bool(given.censored):
            raise UsageError(
                f"{task}: survival needs `Columns(time=)`, and either `Columns(event=)`, where 1 is"
                " an event, or `Columns(censored=)`, where 1 is none."
            )
        title, field = (given.event, "event") if given.event else (given.censored, "censored")
        time = table.column(given.time, "`Columns(time=)`")
        status = table.column(title or "", f"`Columns({field}=)`")
        number = number_reader(row.cells[time] for row in rows)
        written = {tidy_value(row.cells[status]) for row in rows}
        happened, statuses = status_reader(written, bool(given.event)), dict[str, bool]()

        def outcome(row: Row) -> tuple[float, float] | None:
            when = number(row.cells[time]) if tidy_value(row.cells[time]) else None
            if when is not None and when < 0:
                raise Unreadable("a negative time", "Mend it, or empty the cell.", row.cells[time])
            if not (what := tidy_value(row.cells[status])):
                return None
            statuses[row.id] = event = happened(what)
            return None if when is None else (when, float(event))

        found, problems = with_outcomes(rows, task, outcome)
        if any(cell.casefold() in FLAGS for cell in written):
            problems += _other_kind(title or "", bool(given.event), task)
        problems += _one_sided_gaps(found, statuses, task)
        problems += missing_codes(found, {row.id: row.cells[time] for row in rows}, task)
        if at_once := [row.id for row in found if row.outcome and not row.outcome[0]]:
            message = f"{task} has {counted(len(at_once), 'row')} with a time of 0, which counts"
            problems.append(
                warning(f"{message} as the earliest: {listing(at_once, 3)}.", at_once, "low")
            )
        return found, problems

    def strata(self, rows: Sequence[Row]) -> list[str]:
        return ["an event" if row.outcome[1] else "no event" for row in rows]

    def doubts(self, train: Sequence[Row], task: str, first: bool) -> list[Problem]:
        events = len({row.case for row in train if row.outcome[1]})
        if not events:
            message = f"{task}: no training row has an event, so the rows say nothing about risk."
            return [error(message, "Check the column, or teach them with later cases.", [])]
        message = f"{task}: only {counted(events, 'patient')} had an event, too few to rely on."
        return [warning(message, harm="high")] if first and events < _ENOUGH_EVENTS else []

    def working_response(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One Newton step of a Cox model from zero, with H the Nelson-Aalen cumulative hazard.

        The response is (event - H) / H and the weight H. Whoever left before any event weighs 0.
        """
        times, events = outcomes.T
        _, level, sizes = np.unique(times, return_inverse=True, return_counts=True)
        at_risk = sizes[::-1].cumsum()[::-1]
        hazard = (np.bincount(level, events) / at_risk).cumsum()[level]
        return (events - hazard) / np.where(hazard > 0, hazard, 1), hazard

    def loss(self, values: np.ndarray, outcomes: np.ndarray) -> float:
        """Cox's negative log partial likelihood, with Breslow's rule for ties."""
        times, events = outcomes.T
        order = np.argsort(-times, kind="stable")
        totals = np.logaddexp.accumulate(values[order])
        last = np.searchsorted(-times[order], -times, side="right") - 1
        return float(events @ (totals[last] - values))

    def scores(
        self, values: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Harrell's C: of the pairs in which one is known to have had the event first, the share
        in which that one has the higher risk. Equal risks count half."""
        times, events = outcomes[:, 0], outcomes[:, 1] > 0
        right, pairs = np.zeros((2, len(weights)))
        firsts, step = np.flatnonzero(events), max(1, _PAIRS_AT_ONCE // len(times))
        for own in np.split(firsts, range(step, len(firsts), step)):
            later = (times[:, None] > times[own]) | (
                (times[:, None] == times[own]) & ~events[:, None]
            )
            credit = (1 + np.sign(values[own] - values[:, None])) / 2
            right += (weights @ (later * credit) * weights[:, own]).sum(1)
            pairs += (weights @ later * weights[:, own]).sum(1)
        return {"c_index": right / np.where(pairs > 0, pairs, np.nan)}

    def counts(self, outcomes: np.ndarray, weights: np.ndarray) -> dict[str, int]:
        return {"events": round(float(outcomes[:, 1] @ weights))}

    def details(self, values: np.ndarray, outcomes: np.ndarray, spread: Spread) -> dict[str, Any]:
        groups = risk_groups(values, spread)
        return {
            "events": int(outcomes[:, 1].sum()),
            "median_time": float(np.median(outcomes[:, 0])),
            "longest_time": float(outcomes[:, 0].max()),
            "thresholds": thresholds(spread),
            "risk_groups": {
                name: {"count": int(own.sum()), "events": int(outcomes[own, 1].sum())}
                for name, own in groups.items()
            },
        }

    def draw(
        self, figure: "Figure", values: np.ndarray, outcomes: np.ndarray, spread: Spread, unit: str
    ) -> None:
        _draw_curves(figure, risk_groups(values, spread), outcomes, unit)


def _other_kind(title: str, of_events: bool, task: str) -> list[Problem]:
    """An error if the title of a column of flags says the opposite of what the user did."""
    if one_is_event(title) in (None, of_events):
        return []
    stated, meant, field = (
        ("an event", "none", "censored") if of_events else ("no event", "one", "event")
    )
    message = (
        f"{task}: 1 in the column {title} would count as {stated}, but its title says that 1 is"
        f" {meant}. Every risk would be inverted."
    )
    remedy = f"Name it with `Columns({field}=)`, or retitle the column if its title misleads."
    return [error(message, remedy, [title])]


def _one_sided_gaps(rows: Sequence[Row], statuses: Mapping[str, bool], task: str) -> list[Problem]:
    """An error if whether a row is complete depends on its status, which ``statuses`` has by id."""
    sides = {side: [row for row in rows if statuses.get(row.id) is side] for side in (False, True)}
    # A time of 0 is what some exports write for none.
    gaps = {side: [r.id for r in own if not any(r.outcome[:1])] for side, own in sides.items()}
    shares = {side: len(gaps[side]) / max(1, len(own)) for side, own in sides.items()}
    for side, ids in gaps.items():
        enough = len(ids) >= _LEAST_GAPS or (shares[side] == 1 and len(ids) > 1)
        if enough and sides[not side] and shares[side] - shares[not side] >= _UNEVEN_GAPS:
            message = (
                f"{task}: {len(ids)} of the {len(sides[side])} rows {'with' if side else 'without'}"
                f" an event have no time, or a time of 0: {listing(ids, 3)}. The other rows alone"
                " would give a false picture of survival."
            )
            remedy = (
                "Make one column that has the time to the event, or else to the last follow-up."
                " Delete the rows that have neither."
            )
            return [error(message, remedy, ids)]
    blank = [row.id for row in rows if row.id not in statuses]
    if sides[True] and not sides[False] and len(blank) >= max(2, _UNEVEN_GAPS * len(rows)):
        message = (
            f"{task}: every known status is an event, and {counted(len(blank), 'row')} have none:"
            f" {listing(blank, 3)}. The model would learn from the events alone."
        )
        remedy = "Write out the status of those without an event, or delete the rows if unknown."
        return [error(message, remedy, blank)]
    return []


def status_reader(column: Iterable[str], of_events: bool) -> Callable[[str], bool]:
    """A reader for the cells of a column of events, or else of censoring. True is an event.

    Of cBioPortal's ``1:DEAD WITH TUMOR`` the code counts, unless all the column's words are known.
    """
    all_known = all(_parts(cell)[1] in _HAPPENED for cell in column if cell)

    def read(cell: str) -> bool:
        code, word = _parts(cell)
        if word in FLAGS and FLAGS.get(code, FLAGS[word]) == FLAGS[word]:
            return FLAGS[word] == of_events
        if word in _HAPPENED and (all_known or not code):
            return _HAPPENED[word]
        if code in FLAGS and word not in FLAGS:
            if not of_events:
                remedy = "Name the column with `Columns(event=)`, or write bare 1 and 0."
                raise Unreadable("a code and words, where 1 usually is an event", remedy, cell)
            if _HAPPENED.get(word, FLAGS[code]) == FLAGS[code]:
                return FLAGS[code]
        remedy = "Use 1 and 0, yes and no, dead and alive, or event and censored."
        raise Unreadable("a status that is neither an event nor none", remedy, cell)

    return read


def one_is_event(title: str) -> bool | None:
    """What a column's title says of a 1, if anything. Its last telling word counts."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", title).casefold()
    if legend := re.search(r"\b1 ?[=:] ?([a-z -]+)", words):
        words = legend[1]
    elif re.search(r"\bor\b|/", words):  # such as dead or alive
        return None
    found = list(_IN_TITLE.finditer(words.replace("-", " ").strip()))
    return bool(found[-1]["none"]) == bool(found[-1]["negated"]) if found else None


def _parts(cell: str) -> tuple[str, str]:
    """The code, if there is one, and the words run together."""
    found = _CODE_AND_WORDS.fullmatch(cell)
    code, words = found.groups() if found else ("", cell)
    return code, words if words.startswith("-") else re.sub(r"[\s_-]", "", words.casefold())


def time_unit(title: str) -> str:
    """``days`` for the column ``os_days``. A table has no other way to state the unit."""
    found = re.search(r"(day|week|month|year)", title.casefold())
    return f"{found[1]}s" if found else f"the unit of the column {title}"


def thresholds(spread: Spread) -> list[float]:
    """The risks that cut the training rows in three, if their risks are normally distributed.

    The rows themselves are gone, but their mean and spread follow from the running sums.
    """
    return [spread[0] + spread[1] * NormalDist().inv_cdf(share) for share in (1 / 3, 2 / 3)]


def risk_groups(risks: np.ndarray, spread: Spread) -> dict[str, np.ndarray]:
    """``[B]`` booleans for each of low, middle and high."""
    levels = np.digitize(risks, thresholds(spread))
    return {name: levels == level for level, name in enumerate(_COLOURS)}


def curve(outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times of ``[B, 2]`` outcomes, and the share that survives each."""
    from scipy.stats import CensoredData, ecdf

    found = ecdf(CensoredData.right_censored(outcomes[:, 0], outcomes[:, 1] == 0)).sf
    return found.quantiles, found.probabilities


def _draw_curves(
    figure: "Figure", groups: Mapping[str, np.ndarray], outcomes: np.ndarray, unit: str
) -> None:
    """A curve for each group, with a tick where a patient was censored, above their numbers."""
    figure.set_size_inches(6.4, 4.6)
    axes, table = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    for name, own in groups.items():
        if own.any():
            times, survival = curve(outcomes[own])
            events = int(outcomes[own, 1].sum())
            colour, label = _COLOURS[name], f"{name} risk ({counted(events, 'event')})"
            axes.step([0, *times], [1, *survival], where="post", color=colour, label=label)
            left = outcomes[own & (outcomes[:, 1] == 0), 0]
            axes.plot(left, survival[np.searchsorted(times, left)], "|", color=colour, ms=5)
    axes.set(ylim=(0, 1.03), ylabel="share without the event")
    axes.legend(loc="lower left", frameon=False)
    marks = [tick for tick in axes.get_xticks() if 0 <= tick <= outcomes[:, 0].max()]
    for place, (name, own) in enumerate(groups.items()):
        for mark in marks:
            count = int((outcomes[own, 0] >= mark).sum())
            table.text(mark, place, count, ha="center", va="center", color=_COLOURS[name])
    table.set_yticks(range(len(groups)), list(groups))
    table.set(
        ylim=(len(groups) - 0.5, -0.5), xlabel=f"time, in {unit}", xticks=marks, frame_on=False
    )
    table.set_title("Patients at risk", loc="left", size=9)
    table.tick_params(length=0)
