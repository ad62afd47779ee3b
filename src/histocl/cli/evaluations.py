"""An evaluation, for people to read."""

from collections.abc import Mapping
from typing import Any

from histocl.cli.terminal import percent, say, show_table
from histocl.report import wording
from histocl.report.wording import MODE_TITLES, figure

Figures = Mapping[str, Any]


def show_evaluation(evaluation: Figures) -> None:
    """The tasks of classes, then each task of values, then each split by a column."""
    say(*wording.evaluation_summary(evaluation))
    tasks = evaluation["tasks"]
    if classed := {task: found for task, found in tasks.items() if "task_il" in found}:
        print()
        _show_tasks(evaluation, classed)
        _show_classes(classed, "row")
        patients = {task: found["by_patient"] for task, found in classed.items()}
        if any(own["count"] < classed[task]["count"] for task, own in patients.items()):
            _show_classes(patients, "patient")
        _show_predictive_values(classed)
    for task, found in tasks.items():
        if task not in classed:
            _show_values(task, found)
    _show_accepted(tasks)
    for task, found in tasks.items():
        for column, groups in found.get("by", {}).items():
            _show_groups(task, column, groups)


def _show_tasks(evaluation: Figures, tasks: Figures) -> None:
    def cells(level: Figures) -> list[str]:
        shares = [level[mode][s] for mode in MODE_TITLES for s in ("accuracy", "balanced_accuracy")]
        return [*map(percent, shares), figure(level["task_il"]["auroc"], score="auroc")]

    rows = [[task, found["count"], *cells(found)] for task, found in tasks.items()]
    header = ["not told:\naccuracy", "\nbalanced", "told:\naccuracy", "\nbalanced", "\nAUROC"]
    show_table(["task", "rows", *header], [*rows, ["mean", "", *cells(evaluation)]])
    say(*wording.MODES_EXPLAINED)
    error, flagged = evaluation["calibration_error"], evaluation["unfamiliar"]
    say(f"Calibration error: {error['class_il']:.3f} not told, {error['task_il']:.3f} told.")
    if flagged["class_il"] is not None:
        say("Unfamiliar: {} not told, {} told.".format(*map(percent, flagged.values())))


def _show_classes(levels: Figures, unit: str) -> None:
    def pairs(level: Figures, label: str) -> list[object]:
        found = [level[mode]["classes"][label] for mode in MODE_TITLES]
        both = ("/".join(figure(c[k]) for k in ("sensitivity", "specificity")) for c in found)
        return [found[0]["count"], *both]

    print(f"\nSensitivity/specificity in percent, by {unit}:")
    rows = [
        [f"{task}/{label}", *pairs(level, label)]
        for task, level in levels.items()
        for label in level["task_il"]["classes"]
    ]
    show_table(["class", f"{unit}s", *MODE_TITLES.values()], rows)


def _show_predictive_values(tasks: Figures) -> None:
    keys = "ppv", "npv", "average_precision"
    rows = [
        [f"{task}/{label}", *(figure(own[key], score=key) for key in keys)]
        for task, found in tasks.items()
        for label, own in found["task_il"]["classes"].items()
        if "ppv" in own
    ]
    if rows:
        print("\nPredictive values in percent, with the task told:")
        show_table(["class", "PPV", "NPV", "average precision"], rows)
    for task, found in tasks.items():
        if "operating_point" in found:
            say(f"{task}: the answer is {wording.operating_point(found['operating_point'])}.")


def _show_accepted(tasks: Figures) -> None:
    print("\nAccepted answers, by the true class:")
    show_table(["", *MODE_TITLES.values()], wording.accepted_rows(tasks), left=3)


def _show_values(task: str, found: Figures) -> None:
    print()
    say(f"{task}, with 95% intervals over patients:")
    levels = found, found["by_patient"]
    rows = [
        [title, *(_with_interval(level, score) for level in levels)]
        for score, title in wording.VALUE_TITLES.items()
        if score in found
    ]
    show_table(["", f"{found['count']} rows", f"{levels[1]['count']} patients"], rows)
    if groups := found["by_patient"].get("risk_groups"):
        each = (f"{name} {own['events']} of {own['count']}" for name, own in groups.items())
        say(f"Patients with an event, by risk: {', '.join(each)}.")


def _show_groups(task: str, column: str, groups: Figures) -> None:
    def scores(level: Figures) -> dict[str, str]:
        if "task_il" not in level:
            return {wording.TITLES[s := wording.main_score(level)]: _with_interval(level, s)}
        return {t: _with_interval(level[m], "balanced_accuracy") for m, t in MODE_TITLES.items()}

    print()
    first = next(iter(groups.values()))
    what = ": balanced accuracy in percent" if "task_il" in first else ""
    say(f"{task} by {column}{what}, with 95% intervals over patients.")
    rows = [
        [
            f"{value} (small)" if own["small"] else value,
            own["count"],
            own["patients"],
            *scores(own).values(),
        ]
        for value, own in sorted(groups.items(), key=lambda pair: -pair[1]["count"])
    ]
    show_table([column, "rows", "patients", *scores(first)], rows)


def _with_interval(card: Figures, score: str) -> str:
    return figure(card[score], card["intervals"][score], score)
