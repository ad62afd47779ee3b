"""The one place that knows model formats 1 and 2. Their files are converted as they are read.

No file is rewritten for this, so a folder may mix formats, and a version of today's format may
share a tensor file of format 1. Tensors are therefore told by their keys.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

from histocl.data.classes import spelling_key
from histocl.data.sites import site_sums
from histocl.scoring.operating_points import OperatingPoint
from histocl.store.files import FORMAT, sha256

if TYPE_CHECKING:
    from histocl.methods.learner import Tensors
    from histocl.methods.panel.sums import ClassStatistics

Fields = dict[str, Any]

WHY_IDS_ONLY = "it began as a model of format 1, which kept no labels"
# What format 1 did where it had no setting yet.
_FORMER_SETTINGS: dict[str, Fields] = {
    "panel": {
        "triage.scaling": "fitted",
        "triage.summaries": "mean",
        "triage.site_weight": 20.0,
        "triage.tails": None,
        "specialist.usual_weight": 0.5,
    },
    "cosformer": {"strategy.teacher": "stored"},
}
_OF_TASK = ("group_stated", "target", "by_patient", "operating_point", "patients")
_OF_UPDATE = (
    *("version", "created", "seconds", "validated", "seed", "drawn", "pooled", "features"),
    *("magnitude", "source", "feature_key"),
)


def migrate_manifest(fields: Fields) -> Fields:
    """An older manifest has one list of all updates, each of which describes its task again."""
    recipe, tasks, starts = fields["recipe"], dict[str, Fields](), Counter[str]()
    thresholds: dict[str, Fields | None] = {}
    summed = defaultdict[str, set[str]](set)
    recipe["settings"] = {**_FORMER_SETTINGS.get(recipe["method"], {}), **recipe["settings"]}
    for step, old in enumerate(fields.pop("updates")):
        if (name := old["task"]) not in tasks:
            # A task's first update is the same in every version, whatever the task is called there.
            starts[start := f"{old['version']} {old['created']} {old.get('contribution')}"] += 1
            key = sha256(f"{start} {starts[start]}".encode())[:16]
            tasks[name] = {"id": key, "name": name, "labels": [], "columns": [], "updates": []}
        task, order = tasks[name], old.get("order") or sorted(old["labels"], key=spelling_key)
        task["labels"] = list(dict.fromkeys([*task["labels"], *order]))
        task["columns"] = [*(c for c in task["columns"] if c != old["columns"]), old["columns"]]
        task["renamed"] = task.get("renamed", {}) | old.get("renamed", {})
        task |= {key: old[key] for key in _OF_TASK if key in old}
        task |= {"group": old.get("group") or name, "scale": old["scale"] or task.get("scale")}
        task["updates"].append(update := _update(old, step, task["labels"]))
        _add_site_sums(update["ledger"], summed[name], bool(task.get("by_patient")))
        if point := old.get("operating_point"):
            task["operating_point"] = _point(point, old, thresholds.get(name))
        thresholds[name] = task.get("operating_point")
    return {**fields, "tasks": tasks}


def _point(point: Fields, old: Fields, before: Fields | None) -> Fields:
    """A threshold rested on the validation patients of the one update that last moved it."""
    if before and before["threshold"] == point["threshold"]:
        return {**point, "patients": before["patients"]}
    rests_on, rows = OperatingPoint(**point).rests_on, old.get("rows", {})
    cases = {
        case for key, case in old["val"].items() if key in rows and rests_on(rows[key]["label"])
    }
    return {**point, "patients": len(cases) if rows else old["validated"]}


def _update(old: Fields, step: int, labels: list[str]) -> Fields:
    ids_only, ledger = not old.get("contribution"), []
    for role in ("train", "val", "test"):
        for key, case in old[role].items():
            # Format 1 kept the .ome of a.ome.tif in the slide's id.
            entry = {
                "id": key.removesuffix(".ome") if ids_only else key,
                "case": case,
                "role": role,
            }
            if role != "test" and (row := old.get("rows", {}).get(key)):
                entry |= {**row, "label": labels.index(row["label"])}
            ledger.append(entry)
    return {
        **{key: old[key] for key in _OF_UPDATE if key in old},
        "step": step,
        "counts": [old["labels"].get(label, 0) for label in labels],
        "contribution": old.get("contribution") or "",
        "ids_only": ids_only,
        "ledger": ledger,
    }


def _add_site_sums(ledger: list[Fields], summed: set[str], by_patient: bool) -> None:
    """The ledger did not say under which site's sum a slide stood, but the rule was today's."""
    train = [entry for entry in ledger if entry["role"] == "train"]
    sums = site_sums([(e["case"], e.get("site", "")) for e in train], summed, by_patient)
    summed.update(sums)
    for entry, site in zip(train, sums, strict=True):
        if site != entry.get("site", ""):
            entry["counted_as"] = site


def migrate_report(fields: Fields) -> Fields:
    """An older report names the harmed tasks, but not their losses or the guarded scores."""
    report: Fields = fields["report"]
    if fields["format"] == FORMAT:
        return report
    losses = [
        {"task": entry["task"], "score": score, "mode": mode}
        | {step: steps[step]["value"] for step in ("before", "after")}
        for entry in report["scores"]
        for mode in ("task_il", "class_il")
        for score, steps in entry[mode].items()
        if entry["task"] in report["harmed"] and score not in ("accuracy", "auroc", "mae")
        if steps["change"] and -steps["change"]["value"] > report["max_drop"]
    ]
    return {**report, "scores": [{**e, "guarded": []} for e in report["scores"]], "losses": losses}


def migrate_tensors(
    part: str, read: Callable[[str], "Tensors"], settings: Mapping[str, Any]
) -> "Tensors":
    """The tensors of a part. Only the panel's have changed."""
    tensors = read(part)
    if part == "triage" and "slopes" not in tensors:  # so it doubts all, until it is solved again
        slopes = tensors["bias"].new_zeros(len(tensors["bias"]), len(tensors["bias"]))
        return {**(_router(tensors) if "trust" in tensors else tensors), "slopes": slopes}
    if "familiarity.limit" in tensors:
        tensors = _solved_task(tensors)
    if part.startswith("task-"):
        return _with_agreement(tensors)
    if "triage.mass" in tensors:
        return _task_sums(tensors, read(part.replace("sums", "task")), settings)
    return tensors


def _router(old: "Tensors") -> "Tensors":
    """The router's temperature was kept apart from its weights."""
    from histocl.methods.panel.calibration import Calibration

    calibration = Calibration([12.0], spread=0.5)
    calibration.load_state(old)
    return {name: float(calibration.factors()) * old[name] for name in ("weights", "bias")}


def _solved_task(old: "Tensors") -> "Tensors":
    """The limit of familiarity was a count and a sum of logarithms, and attention had no mean."""
    new = dict(old)
    count, logs = limit = new.pop("familiarity.limit")
    new["familiarity.scale"] = limit.new_tensor([(logs / count).exp() if count > 0 else 0, 1])
    specialists = (name.removesuffix("taught") for name in old if name.endswith(".taught"))
    return new | {f"{prefix}attention": limit.new_zeros(()) for prefix in specialists}


def _with_agreement(old: "Tensors") -> "Tensors":
    """A specialist whose samples were never tried is taken to need every tile."""
    attention = (name for name in old if re.fullmatch(r"specialist\d+\.attention", name))
    return {name.replace("attention", "agreement"): 0 * old[name] for name in attention} | dict(old)


def _task_sums(old: "Tensors", solved: "Tensors", settings: Mapping[str, Any]) -> "Tensors":
    """There was no histogram of distances, so one is made that gives the stored limit."""
    from histocl.methods.learner import group, nest
    from histocl.methods.panel.familiarity import USUAL_SPREAD, Mahalanobis, normal_bins

    triage, sketches = (_statistics(group(old, name)) for name in ("triage", "familiarity"))
    count, logs = solved["familiarity.limit"].tolist()
    expected = Mahalanobis.of(sketches, settings["familiarity.ridge"]).expected
    ratios = 0 * normal_bins(0.0)
    if count > 0 and expected:
        beyond = NormalDist(0, USUAL_SPREAD).inv_cdf(1 - max(settings["familiarity.flagged"], 1e-9))
        ratios = count * normal_bins(logs / count - math.log(expected) - beyond)
    return nest(triage=triage.state(), familiarity={**sketches.state(), "ratios": ratios})


def _statistics(old: "Tensors") -> "ClassStatistics":
    """The scatter was stored in float32, beside its own total weight."""
    from histocl.methods.panel.sums import ClassStatistics

    if (width := old["means"].shape[1]) * (width + 1) // 2 != len(old["scatter"]):
        raise ValueError("a scatter does not fit its means")
    sums = ClassStatistics(width)
    sums.counts, sums.means = old["counts"], old["means"]
    sums.scatter = sums.mirrored(float(sums.total / old["mass"]) * old["scatter"])
    return sums
