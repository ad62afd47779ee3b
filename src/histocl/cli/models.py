"""What a model is, what was done to it and what is wrong with an input, for people to read."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import histocl
from histocl.base.errors import counted, listing
from histocl.cli.terminal import say, show_table
from histocl.methods.settings import pixel_side
from histocl.report import changes, verdicts, wording

if TYPE_CHECKING:
    from histocl import Forgetting, Problem

_MOST_PARTS, _MOST_IDS = 3, 20


def show_problems(problems: Sequence["Problem"]) -> None:
    """Each problem. An error's ids are listed too, since each needs mending."""
    for problem in problems:
        say(f"{problem.severity.capitalize()}: {problem}")
        if problem.severity == "error" and any(n not in problem.message for n in problem.ids):
            say(*(f"    {name}" for name in problem.ids[:_MOST_IDS]))
            if more := len(problem.ids[_MOST_IDS:]):
                say(f"    and {more} more, which --json lists")
    errors = sum(problem.severity == "error" for problem in problems)
    say(f"{counted(errors, 'error')}, {counted(len(problems) - errors, 'warning')}.")


def show_learning(model: Path, versions: Sequence[int]) -> None:
    """What each version that was just stored has done, and where the model stands."""
    for version in versions:
        found = histocl.info(model, version=version)
        update = next(each for each in found["versions"] if each["version"] == version)
        task, report, done = found["tasks"].get(update["task"]), found["report"], ""
        if update["train"] and update["action"] in (None, "replace"):
            done = f" from {counted(update['train'], found['inputs'].removesuffix('s'))}"
            done += f", and validated on {update['val']}," if update["val"] else ""
            done += f" in {update['seconds']:.0f} s"
        say(f"{changes.headline(update)}{done}.")
        if report:
            own = verdicts.of_report(report)
            of_several = update["action"] in ("erase", "merge", "switch")
            say(*(str(each) for each in own if of_several or each.subject == update["task"]))
        if task and update["action"] in (None, "replace", "correct", "threshold"):
            if point := task["operating_point"]:
                say(f"The answer is {wording.operating_point(point)}.")
            if (report or update["action"]) and not update["held_back"]:
                say(wording.decisions(task["record"]))
        if report:
            # More cases change no other task's told answer, and there is a report every week.
            earlier = [each for each in found["updates"][:-1] if each["task"] == update["task"]]
            routine = report["independent"] and earlier and not update["action"]
            say(*report.get("notes", ()), *changes.effects(report))
            say(*([] if routine else changes.unchecked(report)))
            _show_report(report, model / "reports" / f"{version}.html")
    show_standing(model)


def show_standing(model: Path) -> None:
    """The current version and its tasks."""
    opened = histocl.Model(model)
    say(f"{model} is at version {opened.version} and knows: {listing(opened.tasks, 50)}.")


def _show_report(report: Mapping[str, Any], page: Path) -> None:
    """A table of the scores that have moved."""
    rows = []
    for entry in (each for each in report["scores"] if each["kind"] == "old"):
        title = wording.entry_title(entry, report)
        for score in entry["guarded"]:
            own = list(changes.score_rows(entry, score))
            if any(cells[2] != "none" for _, cells in own):
                for not_told, (before, after, change) in own:
                    name = "  task not told" if not_told else wording.TITLES[score]
                    rows.append([title, name, before.split(" ")[0], after.split(" ")[0], change])
                    title = ""
    if rows:
        show_table(["task", "", "before", "after", "change (95% interval)"], rows, left=2)
    if "bridge" in report:
        show_table(wording.BRIDGE_TITLES, wording.bridge_rows(report["bridge"]), left=1)
        say(wording.BRIDGE_EXPLAINED)
    say(f"The report is {page}.")


def show_info(info: Mapping[str, Any]) -> None:
    """A model's recipe, classes, history and patient data."""
    made = info["features"]
    use = "prediction and merging" if info["mergeable"] else "prediction only"
    say(
        f"Version {info['version']}: {info['method']}, preset {info['preset']}, seed {info['seed']}"
        + (f"; an export, for {use}" if info["exported"] else "")
    )
    if side := pixel_side(info["settings"]):
        say(f"Learns tiles: a ResNet-18 on their pixels, resized to {side} x {side}")
    else:
        encoder = made["encoder"] or "not recorded"
        say(f"Learns {info['inputs']}: features of width {made['width']}, encoder {encoder}")
    say(f"Hash: {info['hash']}")
    own, whole = sum(info["bytes"].values()) / 1e6, info["folder_bytes"] / 1e6
    print(f"Size: {own:.1f} MB; the whole folder, {whole:.1f} MB\n")
    say(*(str(verdicts.of_record(task, own["record"])) for task, own in info["tasks"].items()), "")
    rows = []
    for task, found in info["tasks"].items():
        labels = "\n".join([*wording.taught(found), *wording.task_notes(found)])
        scale = found["scale"] and "{tile} px at {mpp:.3g} µm/px".format(**found["scale"])
        rows.append([task, labels, scale or "not recorded", found["cases"]])
    show_table(["task", "classes (examples)", "tiles", "patients"], rows, left=3)
    _show_records(info["tasks"])
    print()
    _show_history(info)
    print("\nPatient data in the folder:")
    for line in _patient_data(info):
        say(f"- {line}")


def _show_records(tasks: Mapping[str, Any]) -> None:
    """Each task's record, its latest updates and largest sites, and its kept evaluations."""
    rows = []
    for task, found in tasks.items():
        record, parts = found["record"], dict[str, Any]()
        if record["updates"][1:]:
            parts |= {f"version {own['version']}": own for own in record["updates"][-_MOST_PARTS:]}
        if len(record["sites"]) > 1:
            parts |= {f"site {name}": own for name, own in [*record["sites"].items()][:_MOST_PARTS]}
        parts |= {wording.kept_title(own): own for own in found["evaluations"]}
        measure = wording.TITLES[wording.main_score(record)] if record["count"] else ""
        for title, own in ((f"{task}: {measure or 'none'}", record), *parts.items()):
            score = wording.record_score(own).removeprefix(f"{measure} ")
            taken = wording.acceptance(own["accepted"]) if "accepted" in own else ""
            rows.append([title if own is record else f"  {title}", score, taken, own["patients"]])
    print()
    say(
        f"{wording.RECORD_EXPLAINED} Here are its latest updates and largest sites; --json has all."
    )
    show_table(["track record", "score (95% interval)", "accepted", "patients"], rows, left=3)


def _show_history(info: Mapping[str, Any]) -> None:
    """The stored versions, and the pruned ones that led to this one."""
    line = [None, *(update["version"] for update in info["updates"])]
    changed = any(each["action"] for each in info["versions"])  # the updates then tell no order
    pruned = {u["version"]: {**u, "parent": p} for u, p in zip(info["updates"], line, strict=False)}
    stored = {each["version"]: each for each in info["versions"]}
    rows = []
    for number, each in sorted((stored if changed else pruned | stored).items()):
        state = "not stored" if number not in stored else "held back" if each["held_back"] else ""
        state = "current" if number == info["current"] else state
        sizes = each["train"], each["val"], f"{each['seconds']:.0f}"
        task = f"{each['action']} {each['task']}" if each.get("action") else each["task"]
        rows.append([number, each["parent"] or "", state, each["created"][:10], task, *sizes])
    show_table(["version", "parent", "", "date", "task", "train", "val", "seconds"], rows, left=5)
    print()
    spells = (
        [s["version"], s["from"] or "not recorded", s["until"] or "now"] for s in info["history"]
    )
    show_table(["current version", "from", "until"], spells, left=3)


def _patient_data(info: Mapping[str, Any]) -> Iterable[str]:
    held, noun = info["patient_data"], info["inputs"].removesuffix("s")
    if held["ids"]:
        yield f"the ids of {counted(held['ids'], noun)} and {counted(held['patients'], 'patient')}"
    if held["examples"]:
        owners = sorted({example["case_id"] for example in held["examples"]})
        content = "pixels" if pixel_side(info["settings"]) else "features"
        yield (
            f"the {content} of {counted(len(held['examples']), noun)} kept for replay,"
            f" {info['memory']} of them in this version. Their patients: {listing(owners)}"
        )
    else:
        yield f"no {noun} kept for replay"
    if any(found["record"]["count"] for found in info["tasks"].values()):
        whose = "as counts" if info["exported"] else "with their labels"
        yield f"track records: the answers for labelled {noun}s, {whose}"
    if any(part.startswith("sums") for part in info["bytes"]):
        yield f"running sums over each task's {noun}s, which can show whether one was used"
    yield "weights, which were fitted to patients' data and are not anonymous"
    if held["forgotten"]:
        yield f"the list of patients named to `forget`: {listing(held['forgotten'])}"
    if held["erased"]:
        yield f"hashes of the ids and inputs of {counted(held['erased'], 'erased patient')}"


def show_forgetting(result: "Forgetting") -> None:
    """What was removed, and plainly what was not."""
    if ids := sorted({name for names in result.removed.values() for name in names}):
        where = _versions(result.removed)
        say(f"{result.case}: removed {counted(len(ids), 'stored example')} from {where}.")
    else:
        say(f"{result.case}: no version stores an example of this patient.")
    if result.trained:
        say(f"Trained on them: {_versions(result.trained)}.")
        say("  Their influence stays in the weights.")
    if result.validated:
        say(f"Validated on them: {_versions(result.validated)}.")
        say("  They helped to decide when training stopped, and how confident to be.")
    if result.untouched:
        say(f"Never learned from them: {_versions(result.untouched)}.")
    _show_unknown(result)
    if result.trained or result.validated:
        say("For a model free of them, run this again with --erase.")
    say("Their ids stay in the ledger. Feature files, exports and backups were not touched.")


def show_erasure(result: "Forgetting", dry_run: bool) -> None:
    """What went, or would go."""
    if dry_run:
        lacking = sum(map(len, result.missing.values()))
        how = f"without {counted(lacking, 'input')} of others" if lacking else "with every input"
        logged = f" The log has {counted(len(result.logged), 'case')} of theirs."
        logged = logged if result.logged else ""
        say(f"{result.case} can be erased, {how}.{logged} Nothing was changed.")
        return
    if result.version:
        say(f"Version {result.version} learned {listing(result.retaught, 50)} again without them.")
    if result.deleted:
        say(f"Deleted {_versions(result.deleted)}, with the reports.")
    say(f"{result.case}: erased. No file of the model holds this id, or those of their slides.")
    if result.logged:
        say(f"Deleted {counted(len(result.logged), 'case')} from the log, with all their files.")
    if result.in_inbox:
        say(f"Their files in the inbox are yours to delete: {listing(result.in_inbox, 20)}.")
    _show_unknown(result)
    say("Feature files, exports, backups and the disk's freed blocks were not touched.")


def _show_unknown(result: "Forgetting") -> None:
    if result.unknown:
        say(
            f"Could not be checked: {listing(result.unknown, 20)}, which learned from slides whose"
            " patients the ledger does not name. They may include this patient's."
        )


def _versions(numbers: Iterable[int]) -> str:
    """``versions 1-3, 5``."""
    found = sorted(numbers)
    runs = [[n for _, n in run] for _, run in groupby(enumerate(found), lambda p: p[1] - p[0])]
    spans = (f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{'versions' if len(found) > 1 else 'version'} {', '.join(spans)}"
