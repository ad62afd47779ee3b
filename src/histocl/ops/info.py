"""`info`: what a model is, has learned and holds; as values, as text, and as an export's card."""

from collections import defaultdict
from itertools import islice
from typing import Any

from histocl.base.errors import HistoclError, counted, listing
from histocl.base.progress import log
from histocl.data.classes import CLASS, spelling_key
from histocl.ops.opened import OpenModel
from histocl.scoring.record import informative, patients_in
from histocl.scoring.record_scores import accepted, record_scores
from histocl.slides.encoders.catalogue import ENCODERS, split_name
from histocl.store.files import DamagedFile, sha256
from histocl.store.folder import CARD, ModelFolder
from histocl.store.manifest import MOST_UPDATES, Head, Manifest, Report
from histocl.store.task import Identity, Task, UpdateRecord, in_order

Facts = dict[str, Any]


def info(folder: ModelFolder, version: int | None = None) -> Facts:
    """It reads one version at a time, and each update's ledger once."""
    manifest, head, versions = folder.require(version), folder.head(), []
    named, kept, seen = set[Identity](), defaultdict(list), set[tuple[str, int, str]]()
    for number in folder.numbers():
        try:
            stored = folder.read(number)
        except DamagedFile as error:
            if number in folder.numbers():  # or else another process has just deleted it
                log.warning("%s", error)
            continue
        versions.append(_version(stored))
        for task in stored.tasks.values():
            for update in task.updates:
                if (key := (task.id, update.version, update.contribution)) not in seen:
                    seen.add(key)
                    named.update(entry.identity for entry in update.ledger)
        for pair in stored.kept:
            kept[pair].append(number)
    state = folder.state(manifest)
    return {
        "format": manifest.format,
        "version": manifest.version,
        "hash": manifest.hash,
        "current": head.version,
        "exported": manifest.exported,
        "mergeable": manifest.mergeable,
        **manifest.recipe.model_dump(),
        "tasks": {
            name: own | _evidence(manifest.tasks[name]) for name, own in _tasks(manifest).items()
        },
        "updates": [_update(*pair) for pair in in_order(manifest.tasks.values())],
        "versions": versions,
        "history": _history(head),
        "report": folder.report(manifest.version),
        "memory": len(manifest.kept),
        "patient_data": {
            "ids": len({key for key, _ in named}),
            "patients": len({case for _, case in named}),
            "examples": [
                {"id": k, "case_id": c, "versions": v} for (k, c), v in sorted(kept.items())
            ],
            "forgotten": head.forgotten,
            "erased": len(head.erased),
        },
        "bytes": {part: folder.size([state.name(part)]) for part in state},
        "folder_bytes": folder.size(folder.names()),
        "libraries": manifest.libraries,
    }


def _tasks(manifest: Manifest) -> dict[str, Facts]:
    groups = [task.group for task in manifest.tasks.values()]
    return {
        name: {
            "target": task.kind,
            "order": list(task.order),
            "normal": task.normal,
            "retired": list(task.retired),
            "labels": task.sizes() if task.target == CLASS else {},
            "examples": sum(task.sizes().values()),
            "cases": task.patients,
            "scale": task.scale and task.scale.model_dump(),
            "group": task.group if groups.count(task.group) > 1 else None,
            "by_patient": task.by_patient,
            "operating_point": task.operating_point and task.operating_point.model_dump(),
            "max_error": task.max_error,
            "encoder_assumed": manifest.assumes_encoder(task),
        }
        for name, task in manifest.tasks.items()
    }


def _evidence(task: Task) -> Facts:
    kept = [
        {
            "name": each.name,
            "created": each.created,
            "updates_since": len(task.updates) - each.updates,
            "same_threshold": each.threshold == task.threshold,
            **each.scores,
        }
        for each in task.evaluations
    ]
    return {"record": record_facts(task), "evaluations": kept}


def record_facts(task: Task, latest: int = MOST_UPDATES) -> Facts:
    """Its track record's scores at today's threshold: in all, by ``latest`` update, and by site."""
    rule, sites, names = task.rule, defaultdict(list), dict[str, str]()
    classes = task.classes
    rows, updates = iter(rule.answers[len(task.validation) :]), []
    for age, update in enumerate(task.updates, -len(task.updates)):
        if (own := informative(islice(rows, len(update.record)))) and -age <= latest:
            place = {"version": update.version, "created": update.created}
            updates.append(place | record_scores(own, classes))
    every = informative(rule.answers)
    for row in (row for row in every if row.site):
        sites[names.setdefault(spelling_key(row.site), row.site)].append(row)
    largest = sorted(sites, key=lambda site: (-patients_in(sites[site]), site))
    return record_scores(every, classes) | {
        "accepted": accepted(rule),
        "updates": updates,
        "sites": {site: record_scores(sites[site], classes) for site in largest},
    }


def _history(head: Head) -> list[Facts]:
    """When each version was current. A head without a history gives no time."""
    spells = head.history or [(head.version or 0, None)]
    ends = [*(since for _, since in spells[1:]), None]
    return [
        {"version": v, "from": since, "until": end}
        for (v, since), end in zip(spells, ends, strict=True)
    ]


def _update(task: Task, update: UpdateRecord) -> Facts:
    return {
        "version": update.version,
        "created": update.created,
        "task": task.name,
        "labels": task.sizes([update]),
        "seconds": update.seconds,
        "train": sum(update.counts),
        "val": update.validated,
    }


def _version(manifest: Manifest) -> Facts:
    """What was taught in this very version, or else what was changed."""
    tasks, number = manifest.tasks.values(), manifest.version
    found = _update(
        *max(((task, task.updates[-1]) for task in tasks), key=lambda pair: pair[1].step)
    )
    if manifest.change:
        taught = [_update(task, u) for task in tasks for u in task.updates if u.version == number]
        found = {key: sum(each[key] for each in taught) for key in ("seconds", "train", "val")}
        found |= {
            **manifest.change.model_dump(),
            "labels": taught[0]["labels"] if len(taught) == 1 else {},
        }
    place = {"version": number, "parent": manifest.parent, "held_back": manifest.held_back}
    return {"action": None, **found, **place}


def write_card(
    model: OpenModel,
    manifest: Manifest,
    report: Report | None = None,
    original: Manifest | None = None,
) -> str:
    """Write the card of an export's version, and give its hash.

    The ``original`` has the track records whole, and its ``report`` the scores on test rows.
    """
    from histocl.report.pages import model_card

    known = split_name(manifest.recipe.features.encoder or "")[0]
    facts = {**info(model.folder, manifest.version), "report": report}
    for name, task in original.tasks.items() if original else ():
        facts["tasks"][name] |= _evidence(task)
    card = model_card(facts, known and ENCODERS[known].licence, model.predictor(manifest).learner)
    model.folder.files.write(CARD, card)
    return sha256(card)


def as_text(folder: ModelFolder) -> str:
    """``<Model 'lab', version 2, panel: lung (2 classes), purity (number)>``."""
    title, tasks = _title_and_tasks(folder)
    kinds = (
        f"{name} ({counted(len(own['labels']), 'class') if own['labels'] else own['target']})"
        for name, own in tasks.items()
    )
    return f"<{title}: {listing(kinds, 10)}>" if tasks else f"<{title}>"


def as_html(folder: ModelFolder) -> str:
    """The same, with a table of the tasks."""
    from histocl.report.pages import render

    title, tasks = _title_and_tasks(folder)
    return render("model.html", title=title, tasks=tasks)


def _title_and_tasks(folder: ModelFolder) -> tuple[str, dict[str, Facts]]:
    name = "Model in memory" if folder.in_memory else f"Model {str(folder.path)!r}"
    try:
        manifest = folder.current()
    except (HistoclError, OSError) as error:  # looking at an object must never fail
        return f"{name}, which cannot be opened: {error}", {}
    if manifest is None:
        return f"{name}, untrained", {}
    title = f"{name}, version {manifest.version}, {manifest.recipe.method}"
    return f"{title}, an export" if manifest.exported else title, _tasks(manifest)
