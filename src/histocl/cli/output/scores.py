"""Evaluations and updates' reports, for people to read."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import histocl
from histocl.cli.output.tables import percent, show_table
from histocl.errors import counted, listing
from histocl.report.wording import MODE_TITLES, entry_title, figure, progression


def show_learning(model: Path, versions: Sequence[int]) -> None:
    """The report of each update that was just stored, and where the model stands."""
    for version in versions:
        found = histocl.info(model, version=version)
        update = found["updates"][-1]
        print(
            f"Version {version}: {update['task']}, {update['train']} trained and {update['val']}"
            f" validated, in {update['seconds']:.0f} s."
        )
        if found["report"]:
            _show_report(found["report"], model / "reports" / f"{version}.html")
    found = histocl.info(model)
    print(f"{model} is at version {found['version']} and knows: {listing(found['tasks'], 50)}.")


def _show_report(report: Mapping[str, Any], page: Path) -> None:
    rows = []
    for entry in report["scores"]:
        first = [
            entry_title(entry, report),
            f"{entry['count']} {entry['rows']}",
        ]
        for mode, title in MODE_TITLES.items():
            steps = entry[mode]["balanced_accuracy"]
            before = figure(steps["before"]["value"]) if steps["before"] else ""
            rows.append([*first, title, before, *progression(steps, "")[1:]])
            first = ["", ""]
    if rows:
        print("Balanced accuracy in percent, with 95% intervals over patients:")
        show_table(["task", "rows", "", "before", "after", "change"], rows, left=3)
    if report["unchecked"]:
        print(f"Not checked: {listing(report['unchecked'], 50)}.")
    if changed := list(dict.fromkeys(change["id"] for change in report["changed"])):
        print(f"The answer changed for {counted(len(changed), 'row')}: {listing(changed, 3)}.")
    print(f"The report is {page}.\n" if rows else "")


def show_evaluation(evaluation: Mapping[str, Any]) -> None:
    """Each task's scores and their mean, then each class's."""

    def cells(level: Mapping[str, Any]) -> list[str]:
        shares = [level[mode][s] for mode in MODE_TITLES for s in ("accuracy", "balanced_accuracy")]
        return [*map(percent, shares), figure(level["task_il"]["auroc"], score="auroc")]

    def pairs(level: Mapping[str, Any], label: str) -> list[object]:
        found = [level[mode]["classes"][label] for mode in MODE_TITLES]
        both = (" / ".join(figure(c[k]) for k in ("sensitivity", "specificity")) for c in found)
        return [found[0]["count"], *both]

    tasks = evaluation["tasks"]
    rows = [[task, found["count"], *cells(found)] for task, found in tasks.items()]
    header = ["not told:\naccuracy", "\nbalanced", "told:\naccuracy", "\nbalanced", "\nAUROC"]
    show_table(["task", "rows", *header], [*rows, ["mean", "", *cells(evaluation)]])
    error, flagged = evaluation["calibration_error"], evaluation["unfamiliar"]
    print(f"Calibration error: {error['class_il']:.3f} not told, {error['task_il']:.3f} told.")
    if flagged["class_il"] is not None:
        print("Unfamiliar: {} not told, {} told.".format(*map(percent, flagged.values())))
    print("\nSensitivity / specificity in percent, by row and by patient:")
    rows = [
        [f"{task}/{label}", *pairs(found, label), *pairs(found["by_patient"], label)]
        for task, found in tasks.items()
        for label in found["task_il"]["classes"]
    ]
    show_table(["class", "rows", *MODE_TITLES.values(), "patients", *MODE_TITLES.values()], rows)
