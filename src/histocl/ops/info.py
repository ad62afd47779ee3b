"""`info`: what a model is, what it has learned and what it holds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from histocl.base.progress import log
from histocl.data.classes import CLASS
from histocl.ops.reports import read_report
from histocl.store.checksums import DamagedFile
from histocl.store.folder import ModelFolder
from histocl.store.manifest import Manifest, UpdateRecord, updates_of


def info(folder: ModelFolder, version: int | None = None) -> dict[str, Any]:
    """Keys that say nothing of a model of plain class tasks are there only where they apply."""
    manifest, head, stored = folder.require(version), folder.head(), []
    for number in folder.numbers():
        try:
            stored.append(folder.require(number))
        except DamagedFile as error:
            log.warning("%s", error)
    buffers = manifest.recipe.features.buffers
    return {
        "format": manifest.format,
        "version": manifest.version,
        "current": head.version,
        "exported": manifest.exported,
        **_those_set(mergeable=manifest.mergeable),
        **manifest.recipe.model_dump(exclude=None if buffers else {"features": {"buffers"}}),
        "tasks": task_facts(manifest),
        "updates": [_update(update) for update in manifest.updates],
        "versions": [_version(each) for each in stored],
        "report": read_report(folder, manifest.version),
        "memory": len(manifest.kept),
        "patient_data": {
            **_patient_data(stored),
            "forgotten": head.forgotten,
            **_those_set(erased=len(head.erased)),
        },
        "bytes": folder.state(manifest).sizes(),
        "folder_bytes": folder.size(),
        "libraries": manifest.libraries,
    }


def task_facts(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """Each task's labels with their training examples, its patients, and how it is answered."""
    classes, scales, found = manifest.classes(), manifest.scales(), {}
    for number, task in enumerate(classes.tasks):
        updates = updates_of(manifest.updates, task)
        labels, last = sum((Counter(u.labels) for u in updates), Counter[str]()), updates[-1]
        of_values, grouped = last.target != CLASS, classes.grouped_with(number)[1:]
        found[task] = {
            "labels": {} if of_values else dict(labels),
            "cases": last.patients,
            "scale": scales[task].model_dump() if task in scales else None,
            **_those_set(
                target=of_values and last.target,
                examples=of_values and labels.total(),
                group=grouped and classes.group_of[number],
                by_patient=last.by_patient,
                operating_point=last.operating_point and last.operating_point.model_dump(),
                encoder_assumed=task in manifest.assumed_encoder(),
            ),
        }
    return found


def _those_set(**facts: object) -> dict[str, Any]:
    return {name: fact for name, fact in facts.items() if fact}


def _update(update: UpdateRecord) -> dict[str, Any]:
    shown = update.model_dump(include={"version", "created", "task", "labels", "seconds"})
    return {**shown, "train": sum(update.labels.values()), "val": update.validated}


def _version(manifest: Manifest) -> dict[str, Any]:
    found = _update(manifest.updates[-1])
    if change := manifest.change:
        taught = [_update(u) for u in manifest.updates if u.version == manifest.version]
        found = {
            "version": manifest.version,
            **change.model_dump(),
            "labels": taught[0]["labels"] if len(taught) == 1 else {},
            **{key: sum(each[key] for each in taught) for key in ("seconds", "train", "val")},
        }
    return {**found, "parent": manifest.parent, "held_back": manifest.held_back}


def _patient_data(versions: Sequence[Manifest]) -> dict[str, Any]:
    named = {pair for each in versions for role in each.ledger().values() for pair in role}
    stored = defaultdict(list)
    for each in versions:
        for pair in each.kept:
            stored[pair].append(each.version)
    return {
        "ids": len({key for key, _ in named}),
        "patients": len({case for _, case in named}),
        "examples": [
            {"id": key, "case_id": case, "versions": numbers}
            for (key, case), numbers in sorted(stored.items())
        ],
    }
