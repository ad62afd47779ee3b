"""What a change to a model did to its scores and answers, as the terminal and the page show it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from histocl.base.errors import counted, listing
from histocl.report.wording import MODES, TITLES, amount, entry_title, fall, progression

Report = Mapping[str, Any]

_DONE = {
    None: "learned {}",
    "replace": "learned {} afresh",
    "correct": "corrected labels of {}",
    "drop": "dropped {}",
    "join": "joined two classes of {}",
    "retire": "retired a class of {}",
    "rename": "changed a name in {}",
    "rollback": "took back an earlier state of {}",
    "erase": "learned {} again without the erased patients",
    "merge": "merged models of {}",
    "switch": "learned {} from a model on another encoder",
    "threshold": "changed how {} decides",
}
_OUTCOMES = ("now wrong", "now right", "still wrong")


@dataclass(frozen=True)
class ChangedAnswer:
    """One slide. ``steps`` has its answers before and after, with any condition on the task."""

    id: str
    case: str
    task: str
    truth: str
    outcome: str
    steps: list[tuple[str, str, str]]


def headline(report: Report) -> str:
    """``Version 2 learned kidney``."""
    return f"Version {report['version']} {_DONE[report.get('action')].format(report['task'])}"


def changed_answers(report: Report) -> list[ChangedAnswer]:
    """A row for each slide and task whose class changed, those that are now wrong first."""
    by_slide: dict[tuple[str, str], list[Report]] = {}
    for change in (each for each in report["changed"] if isinstance(each["after"], str)):
        by_slide.setdefault((change["task"], change["id"]), []).append(change)
    rows = []
    for (task, name), own in by_slide.items():
        truth, prefix = own[0]["truth"], f"{task}/"
        outcome = _OUTCOMES[2]
        if any(each["before"] == truth for each in own):
            outcome = _OUTCOMES[0]
        elif any(each["after"] == truth for each in own):
            outcome = _OUTCOMES[1]
        steps = [
            (
                each["before"].removeprefix(prefix),
                each["after"].removeprefix(prefix),
                "told" if each["told"] else "not told",
            )
            for each in own
        ]
        if steps[1:] and len({step[:2] for step in steps}) == 1:
            steps = [(*steps[0][:2], "")]
        truth = truth.removeprefix(prefix)
        rows.append(ChangedAnswer(name, own[0]["case_id"], task, truth, outcome, steps))
    return sorted(rows, key=lambda row: _OUTCOMES.index(row.outcome))


def effects(report: Report) -> list[str]:
    """Sentences: which scores fell, and how many answers became right or wrong."""
    old = [entry for entry in report["scores"] if entry["kind"] == "old"]
    worse = [f"{entry_title(e, report)} ({falls})" for e in old if (falls := _falls(e))]
    sentences = []
    if worse:
        sentences.append(f"Got worse: {listing(worse)}.")
    elif old:
        sentences.append("No task that could be checked got worse.")
    if counts := Counter(row.outcome for row in changed_answers(report)):
        each = f"{counts['now right']} now right, {counts['now wrong']} now wrong"
        each += f", {counts['still wrong']} still wrong" if counts["still wrong"] else ""
        sentences.append(f"{counted(counts.total(), 'answer')} changed: {each}.")
    return sentences


def unchecked(report: Report) -> list[str]:
    """The sentence on the tasks that had no rows to be checked on, if there are any."""
    return [f"Not checked: {listing(report['unchecked'], 50)}."] if report["unchecked"] else []


def score_rows(entry: Report, score: str) -> Iterator[tuple[bool, list[str]]]:
    """Before, after and change with the task told; then not told, marked True, if that differs."""
    found = [progression(entry[m][score], score) for m in MODES[::-1] if score in entry[m]]
    if found:
        yield False, found[0]
    same_answers = all(
        progression(entry["class_il"][s], s) == progression(entry["task_il"][s], s)
        for s in entry["class_il"].keys() & entry["task_il"].keys() - {"auroc"}
    )
    if found[1:] and found[1] != found[0] and not same_answers:
        yield True, found[1]


def shown_scores(report: Report) -> list[str]:
    """The scores that any entry has, less a share routed that is whole throughout."""
    names = {name for entry in report["scores"] for mode in MODES for name in entry[mode]}
    routed = (entry["class_il"].get("routed", {}) for entry in report["scores"])
    if all(own["value"] == 1 for s in routed for k, own in s.items() if own and k != "change"):
        names.discard("routed")
    return [name for name in TITLES if name in names]


def _falls(entry: Mapping[str, Any]) -> str:
    """The guarded scores that fell, each where it fell most; else any other that got worse."""
    found: dict[str, str] = {}
    for score in (*entry["guarded"], *TITLES):
        sign = -1 if score == "mae" else 1
        own = {m: entry[m][score] for m in MODES if entry[m].get(score, {}).get("change")}
        changes = {mode: sign * steps["change"]["value"] for mode, steps in own.items()}
        wanted = score in entry["guarded"] or not found
        if wanted and changes and changes[mode := min(changes, key=changes.__getitem__)] < 0:
            before, after = (own[mode][step]["value"] for step in ("before", "after"))
            if amount(before, score) != amount(after, score):
                alike = len(set(changes.values())) == 1
                found[score] = fall(score, before, after, None if alike else mode)
                low, high = own[mode]["change"]["interval"] or (0, 0)
                found[score] += ", which may be chance" if low <= 0 <= high else ""
    return "; ".join(found.values())
