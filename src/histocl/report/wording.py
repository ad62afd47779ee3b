"""Figures and sentences as the terminal, the pages and the model card all show them."""

from collections.abc import Mapping, Sequence
from typing import Any

from histocl.base.errors import counted, listing

MODE_TITLES = {"class_il": "not told", "task_il": "told"}
MODES = tuple(MODE_TITLES)
SCORE_TITLES = {"balanced_accuracy": "balanced accuracy", "accuracy": "accuracy", "auroc": "AUROC"}
VALUE_TITLES = {
    "c_index": "C-index",
    "pearson": "Pearson's r",
    "r2": "R²",
    "mae": "mean absolute error",
    "routed": "share routed",
}
TITLES = {
    "kappa": "quadratic kappa",
    **SCORE_TITLES,
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    **VALUE_TITLES,
}
MODES_EXPLAINED = (
    "“Told” means that the model was told which task a slide belongs to.",
    "“Not told” means that it also had to find that out.",
)
SUMS_REVEAL = (
    "The export holds no slide's or patient's id, and no slide's features, but it is not anonymous."
    " Its running sums include each class's mean and how its slides vary. Someone who holds a"
    " slide's features can test whether that slide was used, and two exports of one model give away"
    " the slides that were learned between them. Share it only with those who may know that."
)
RECORD_EXPLAINED = (
    "The track record is how a task, when told, answered labelled slides of patients that it had"
    " not learned."
)
LEAST_PATIENTS = 10
"""The scores of fewer are not shown where a reader would take them for the model's."""
_TOO_FEW = "too few patients to score"
_FRACTIONS = ("auroc", "kappa", "c_index", "pearson", "r2", "average_precision")


def figure(
    value: float | None, interval: Sequence[float] | None = None, score: str = "", sign: str = ""
) -> str:
    """``81.2 (74.0 to 88.1)`` in percent, or as a fraction for some scores; a change is signed."""
    if value is None:
        return "undefined"
    if sign and not any((value, *(interval or ()))):
        return "none"
    factor, form = (
        (1, ".3f") if score in _FRACTIONS else (1, ".4g") if score == "mae" else (100, ".1f")
    )
    texts = [f"{factor * x:{sign}z{form}}" for x in (value, *(interval or ()))]
    return "{} ({} to {})".format(*texts) if interval else texts[0]


def in_percent(score: str) -> bool:
    """Whether `figure` shows this score times 100."""
    return score not in (*_FRACTIONS, "mae")


def main_score(scores: Mapping[str, Any]) -> str:
    """The name of the score that leads among these."""
    return next(name for name in TITLES if name in scores)


def amount(value: float | None, score: str) -> str:
    """``81.2%``, or ``0.623``."""
    return figure(value, None, score) + ("%" if value is not None and in_percent(score) else "")


def progression(steps: Mapping[str, Any], score: str) -> list[str]:
    """A report's before, after and change of one score; empty where there was no before."""
    return [
        figure(found["value"], found["interval"], score, "+" if step == "change" else "")
        if (found := steps[step])
        else ("undefined" if step == "after" else "")
        for step in ("before", "after", "change")
    ]


def entry_title(entry: Mapping[str, Any], report: Mapping[str, Any] | None = None) -> str:
    """An entry's task and what about it is new; and its table, if the ``report`` has several."""
    title = entry["task"] if entry["kind"] == "old" else f"{entry['task']} ({entry['kind']})"
    tables = {
        e["table"] for e in (report["scores"] if report else []) if e["task"] == entry["task"]
    }
    return f"{title}, {entry['table']}" if len(tables) > 1 else title


def fall(score: str, before: float, after: float, mode: str | None = None) -> str:
    """``balanced accuracy fell from 88.0% to 26.0% with the task told``."""
    verb = "fell" if after < before else "rose"
    how = f" with the task {MODE_TITLES[mode]}" if mode and score not in VALUE_TITLES else ""
    return f"{TITLES[score]} {verb} from {amount(before, score)} to {amount(after, score)}{how}"


def held_back(report: Mapping[str, Any], with_ids: bool = True) -> str:
    """Sentences on the labels that contradict the model, and on each harmed task's first loss."""
    sentences = []
    if clauses := report.get("contradictions"):
        sentences.append(
            f"The labels of {report['task']} contradict what it has learned: {'; '.join(clauses)}."
        )
        if with_ids and (worst := [row["id"] for row in report["disagreeing"]]):
            sentences.append(f"Check them, beginning with {', '.join(worst[:5])}.")
    first = {loss["task"]: loss for loss in reversed(report["losses"])}
    for task in (task for task in report["harmed"] if task in first):
        lost = fall(*(first[task][key] for key in ("score", "before", "after", "mode")))
        sentences.append(f"For {task}, {lost}.")
    if first:
        limit = report["max_drop"]
        rule = "large and beyond doubt" if limit is None else f"more than the limit of {limit:g}"
        sentences.append(f"That loss is {rule}.")
    return " ".join(sentences)


def record_score(found: Mapping[str, Any]) -> str:
    """``balanced accuracy 81.2 (74.0 to 88.1)``, of a record or a kept evaluation."""
    if found["patients"] < LEAST_PATIENTS:
        return _TOO_FEW
    score = main_score(found)
    title = "one class, sensitivity" if len(found.get("classes", "..")) == 1 else TITLES[score]
    events = f", {counted(found['events'], 'event')}" if "events" in found else ""
    return f"{title} {figure(found[score], found['intervals'][score], score)}{events}"


def record_rows(record: Mapping[str, Any], named: bool = True) -> list[tuple[str, int | str, str]]:
    """A title, the patients and the score: of a record, its classes, its updates and its sites.

    Updates and sites with too few patients share a line. Sites are numbered unless ``named``.
    """
    rows: list[tuple[str, int | str, str]] = [("all", record["patients"], record_score(record))]
    for label, own in (
        record.get("classes", {}).items() if record["patients"] >= LEAST_PATIENTS else ()
    ):
        found = f"sensitivity {figure(own['sensitivity'], own['interval'])}"
        enough = own["patients"] >= LEAST_PATIENTS
        rows.append((f"class {label}", own["patients"], found if enough else _TOO_FEW))
    updates = [(f"version {u['version']}, {u['created'][:10]}", u) for u in record["updates"]]
    sites = [
        (f"site {name if named else n}", own)
        for n, (name, own) in enumerate(record["sites"].items(), 1)
    ]
    for noun, parts in (("update", updates), ("site", sites)):
        small = [own for _, own in parts if own["patients"] < LEAST_PATIENTS]
        if parts[1:]:
            rows += [
                (t, own["patients"], record_score(own)) for t, own in parts if own not in small
            ]
        if parts[1:] and small:
            patients = sum(own["patients"] for own in small)
            rows.append(
                (counted(len(small), f"small {noun}"), patients, "too few in each to score")
            )
    return rows


def without_list(message: str, ids: Sequence[str]) -> str:
    """A problem's message without the few ids that it names, for a page that folds them all."""
    for most in (3, 5):
        message = message.replace(f": {listing(ids, most)}.", ".")
    return message


def acceptance(found: Mapping[str, Any]) -> str:
    """``61.0% (3.1% wrong)``."""
    if found["error"] is None:
        return "none"
    return f"{figure(found['share'])}% ({figure(found['error'])}% wrong)"


BRIDGE_TITLES = ("task", "bridge slides", "with a true label", "agreement")
BRIDGE_EXPLAINED = (
    "Agreement is between the two models, on slides that neither had learned: the share of the old"
    " model's answers that the new one repeats, or the correlation of their values."
)


def bridge_rows(tasks: Mapping[str, Any]) -> list[list[str]]:
    """For each task and class of a switch of encoder, the cells under `BRIDGE_TITLES`."""
    rows = []
    for task, found in tasks.items():
        parts = {task: found} | {f"{task}/{c}": own for c, own in found["classes"].items()}
        for name, own in parts.items():
            agreement = amount(own["agreement"], "accuracy" if found["classes"] else "pearson")
            rows.append([name, str(own["slides"]), str(own["labelled"]), agreement])
    return rows


def kept_title(found: Mapping[str, Any]) -> str:
    """``evaluation Leeds, 2026-03-01, 2 updates ago``."""
    since = "" if found["same_threshold"] else ", at another threshold"
    if found["updates_since"]:
        since = f", {counted(found['updates_since'], 'update')} ago"
    return f"evaluation {found['name']}, {found['created'][:10]}{since}"


def decisions(record: Mapping[str, Any]) -> str:
    """A sentence on which answers a track record lets its task accept."""
    found, limit = record["accepted"], f"{100 * record['accepted']['max_error']:g}%"
    if not record["count"]:
        return "Without a track record, every answer is for review."
    if found["margin"] is not None:
        coverage = f"{100 - 100 * found['max_error']:g}%"
        return (
            f"Of familiar slides, {coverage} get a number within {found['margin']:g} of the truth."
        )
    if "c_index" in record:
        return "A risk is neither right nor wrong, so every answer is for review."
    if found["error"] is None:
        return f"Its record does not show an error under {limit}, so every answer is for review."
    return f"For an error under {limit}, it accepts {figure(found['share'])}% of its answers."


def taught(facts: Mapping[str, Any]) -> list[str]:
    """A task's classes, or its target, with the number of training examples."""
    sizes = facts["labels"] or {facts["target"]: facts["examples"]}
    return [f"{label} ({size})" for label, size in sizes.items()]


def task_notes(facts: Mapping[str, Any]) -> list[str]:
    """What else `info` says of a task."""
    notes = (
        facts["group"] and f"in the group {facts['group']}",
        facts["order"] and f"in the order {' < '.join(facts['order'])}",
        facts["normal"] and f"the class {facts['normal']} is the lack of a finding",
        facts["retired"] and f"no longer answers {listing(facts['retired'], 10)}",
        facts["by_patient"] and "taught by patient",
        facts["operating_point"] and operating_point(facts["operating_point"]),
        facts["encoder_assumed"] and "its encoder is assumed, not checked",
    )
    return [note for note in notes if note]


def operating_point(point: Mapping[str, Any]) -> str:
    """``mutant from probability 0.214, for sensitivity 90%``."""
    wish = f"{point['measure']} {100 * point['wanted']:g}%" if point["wanted"] else ""
    if point["threshold"] is None:
        return f"no threshold yet for {wish}"
    parts = [f"{point['positive']} from probability {point['threshold']:.3g}"]
    return ", ".join(
        [*parts, *([f"for {wish}"] if wish else []), *(["pinned"] if point["pinned"] else [])]
    )
