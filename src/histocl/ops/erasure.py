"""`forget` with ``erase``: teach again without a patient, then delete all that carries them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from histocl.base.errors import HistoclError, counted, listing
from histocl.base.progress import log
from histocl.ops.eval_sets import named_tables
from histocl.ops.forgetting import Forgetting, Patients, drop_from_report, finding
from histocl.ops.opened import OpenModel
from histocl.ops.options import Checks, EraseOptions
from histocl.ops.repair import store_change
from histocl.ops.reteaching import Reteaching
from histocl.store.manifest import Manifest
from histocl.store.task import Task, UpdateRecord, in_order


def erase(model: OpenModel, cases: Sequence[str], options: EraseOptions) -> Forgetting:
    """Nothing is deleted until a version without the patients is current, so a kill loses none."""
    folder = model.folder
    with finding(folder, cases) as found:
        before, current = found.roles(found.versions), folder.require()
        carrying = sorted([*before.trained, *before.validated])
        _refuse_loss(current, found, carrying)
        work = Reteaching(model, current, found, options)
        needed = defaultdict[str, set[str]](set)
        for step in work.steps:
            needed[step.source.where].update(row.id for row in step.plan.rows)
        for edit in work.edits:
            for (key, _), source in edit.inputs.items():
                needed[source.where].add(key)
        places = {where: sorted(ids) for where, ids in needed.items()}
        result = replace(
            before, retaught=work.names, needed=places, missing=work.skipped, deleted=carrying
        )
        _announce(result, work.notes + work.costs)
        work.require_inputs()
        if options.dry_run:
            return result
        if work.names:
            trainer = work.run(folder.next_number())
            trainer.know(map(found.without_test_rows, trainer.tasks.values()))
            names = ", ".join(work.names)
            checks = Checks(options.check_on, erased=[case for _, case in found.theirs])
            version = store_change(model, current, trainer, "erase", names, checks, work.costs)
            result = replace(result, version=version)
        elif named_tables(options.check_on):
            log.warning("No task is taught again, so `check_on=` has nothing to compare.")
        _clear(model, found, carrying)
        after = found.roles([folder.require(number) for number in folder.numbers()])
    removed = {v.version: ids for v in found.versions if (ids := found.kept_in(v))}
    untouched = [] if before.inherited else after.untouched
    return replace(result, removed=removed, trained=[], validated=[], untouched=untouched)


def _refuse_loss(current: Manifest, found: Patients, carrying: Collection[int]) -> None:
    """Refuse to delete the last copy of a task that never met them, which a rollback left aside.

    What a repair took away on the way to the current version, or what was held back, may go.
    """

    def keys(task: Task, update: UpdateRecord) -> set[object]:
        return {(key, update.contribution or update.version) for key in (task.id, task.name)}

    stored, line = {each.version: each for each in found.versions}, [current.version]
    while line[-1] in stored and 0 < (parent := stored[line[-1]].parent or 0) < line[-1]:
        line.append(parent)
    pruned = 0 if line[-1] in stored else line[-1]  # it hides which earlier ones led here
    staying = (v for n, v in stored.items() if n not in carrying or n in line or n < pruned)
    safe = {key for v in staying for pair in in_order(v.tasks.values()) for key in keys(*pair)}
    lost = defaultdict(list)
    for version in (each for each in found.versions if not each.held_back):
        for task in version.tasks.values():
            alone = any(safe.isdisjoint(keys(task, update)) for update in task.updates)
            if alone and not any(map(found.taught, task.updates)):
                lost[version.version].append(task.name)
    if lost:
        names = listing(dict.fromkeys(name for names in lost.values() for name in names), 50)
        raise HistoclError(
            f"Nothing was changed. The model is rolled back, and the erasure would delete the later"
            f" versions {listing(lost, 50)}, which alone hold updates of {names} that never met"
            f" {listing(found.cases)}. To keep them, `histocl.rollback()` to {max(lost)} and erase"
            " there. To give them up, `histocl.prune()` those versions first."
        )


def _announce(plan: Forgetting, notes: Sequence[str]) -> None:
    if names := listing(plan.retaught, 50):
        log.warning("To erase %s, these are taught again: %s.", plan.case, names)
    for where, ids in plan.needed.items():
        log.warning(
            "That needs %s from %s: %s.", counted(len(ids), "input"), where, listing(ids, 3)
        )
    if plan.deleted:
        log.warning("These versions go, with their reports: %s.", listing(plan.deleted, 50))
    if names := listing(plan.inherited, 20):
        log.warning(
            "%s learned from the answers of a model on another encoder, which had learned from %s."
            " That influence stays. To be rid of it, erase them in that model and switch again, or"
            " teach the task afresh from labelled slides.",
            names,
            plan.case,
        )
    for note in dict.fromkeys(notes):
        log.warning("%s", note)


def _clear(model: OpenModel, found: Patients, carrying: Sequence[int]) -> None:
    """The versions that link the patients to their slides go last, so a rerun still finds both."""
    folder, head = model.folder, model.folder.head()
    for case in found.cases:
        head = head.with_erased(case, found.hashes(case))
    folder.point(head)
    for version in (each for each in found.versions if each.version not in carrying):
        drop_from_report(found.theirs, version.version, folder)
        tasks = {name: found.without_test_rows(task) for name, task in version.tasks.items()}
        if tasks != version.tasks:
            folder.write(replace(version, tasks=tasks), {})
    folder.remove(carrying)
