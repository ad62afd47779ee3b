"""New versions and their reports, for people to read."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import histocl
from histocl.base.errors import counted, listing
from histocl.cli.output.tables import say, show_table
from histocl.report import wording


def show_learning(model: Path, versions: Sequence[int]) -> None:
    """The report of each version that was just stored, and where the model stands."""
    for version in versions:
        found = histocl.info(model, version=version)
        update = next(each for each in found["versions"] if each["version"] == version)
        if found["report"]:
            say(*wording.report_summary(found["report"]))
        if update["train"] and update.get("action") != "merge":
            say(
                f"Version {version}: {update['task']}, {update['train']} trained and"
                f" {update['val']} validated, in {update['seconds']:.0f} s."
            )
            if point := found["tasks"].get(update["task"], {}).get("operating_point"):
                say(f"The answer is {wording.operating_point(point)}.")
        if found["report"]:
            _show_report(found["report"], model / "reports" / f"{version}.html")
    show_standing(model)


def show_standing(model: Path) -> None:
    """The current version and its tasks."""
    opened = histocl.Model(model)
    say(f"{model} is at version {opened.version} and knows: {listing(opened.tasks, 50)}.")


def _cells(steps: Mapping[str, Any], score: str) -> list[str]:
    before = wording.figure(steps["before"]["value"], None, score) if steps["before"] else ""
    return [before, *wording.progression(steps, score)[1:]]


def _show_report(report: Mapping[str, Any], page: Path) -> None:
    rows = []
    for entry in report["scores"]:
        first = [wording.entry_title(entry, report), f"{entry['count']} {entry['rows']}"]
        for mode, title in wording.MODE_TITLES.items():
            score = wording.main_score(entry[mode])
            name = wording.TITLES[score] if "target" in entry else title
            rows.append([*first, name, *_cells(entry[mode][score], score)])
            first = ["", ""]
        for score in (s for s in entry["guarded"][1:] if s in entry["task_il"]):
            rows.append([*first, wording.TITLES[score], *_cells(entry["task_il"][score], score)])
    if rows:
        plain = not any("target" in entry for entry in report["scores"])
        what = "Balanced accuracy in percent" if plain else "Each task's main score"
        say(f"{what}, with 95% intervals over patients:")
        show_table(["task", "rows", "", "before", "after", "change"], rows, left=3)
        say(*wording.MODES_EXPLAINED)
    if changed := list(dict.fromkeys(change["id"] for change in report["changed"])):
        say(f"The answer changed for {counted(len(changed), 'row')}: {listing(changed, 3)}.")
    if rows:
        say(f"The report is {page}.")
    print()
