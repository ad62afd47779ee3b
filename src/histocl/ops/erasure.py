"""`forget` with ``erase``: teach again without a patient, then delete all that carries them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from histocl.base.errors import HistoclError, counted, listing
from histocl.base.progress import log
from histocl.ops.forgetting import Forgetting, Patients, drop_from_report, finding
from histocl.ops.joining import Inputs
from histocl.ops.opened import OpenModel
from histocl.ops.repair import Checks, store_change
from histocl.ops.reteaching import Reteaching
from histocl.store.ledger import Identity
from histocl.store.manifest import Manifest, UpdateRecord


def erase(model: OpenModel, cases: Sequence[str], inputs: Inputs, dry_run: bool) -> Forgetting:
    """Nothing is deleted until a version without the patients is current, so a kill loses none."""
    folder = model.folder
    with finding(folder, cases) as found:
        before, current = found.roles(found.versions), folder.require()
        carrying = sorted([*before.trained, *before.validated])
        _refuse_loss(current, found, carrying)
        work = Reteaching(model, current, found, inputs)
        needed: dict[str, list[str]] = defaultdict(list)
        for step in work.steps:
            needed[step.source.where] += [row.id for row in (*step.plan.train, *step.plan.val)]
        result = replace(
            before,
            retaught=work.tasks,
            needed={where: sorted(set(ids)) for where, ids in needed.items()},
            deleted=carrying,
        )
        _announce(result)
        for note in work.notes:
            log.warning("%s", note)
        work.require_inputs()
        if dry_run:
            return result
        if work.tasks:
            trainer = work.run(folder.next_number())
            trainer.updates = _without_test_rows(trainer.updates, found.theirs)
            version = store_change(
                model, current, trainer, "erase", ", ".join(work.tasks), Checks()
            )
            result = replace(result, version=version)
        _clear(model, found, carrying)
        after = found.roles([folder.require(number) for number in folder.numbers()])
    kept = {v.version: [k for k, c in v.kept if (k, c) in found.theirs] for v in found.versions}
    removed = {number: ids for number, ids in kept.items() if ids}
    return replace(result, removed=removed, trained=[], validated=[], untouched=after.untouched)


def _refuse_loss(current: Manifest, found: Patients, carrying: Collection[int]) -> None:
    """Refuse to delete the last copy of a task that never met them, which a rollback left aside.

    What a repair took away on the way to the current version, or what was held back, may go.
    """
    stored, line = {each.version: each for each in found.versions}, [current.version]
    while line[-1] in stored and 0 < (parent := stored[line[-1]].parent or 0) < line[-1]:
        line.append(parent)
    pruned = 0 if line[-1] in stored else line[-1]  # it hides which earlier ones led here
    staying = [v for v in found.versions if v.version not in carrying or v.version in line]
    staying += [v for v in found.versions if v.version < pruned]
    safe = {name for version in staying for u in version.updates for name in _names(u)}
    lost: dict[int, list[str]] = {}
    for version in (each for each in found.versions if not each.held_back):
        met = {u.task for u in version.updates if found.taught(u)}
        if tasks := [u.task for u in version.updates if safe.isdisjoint(_names(u))]:
            lost[version.version] = [task for task in tasks if task not in met]
    if lost := {number: tasks for number, tasks in lost.items() if tasks}:
        names = listing(dict.fromkeys(task for tasks in lost.values() for task in tasks), 50)
        raise HistoclError(
            f"Nothing was changed. The model is rolled back, and the erasure would delete the later"
            f" versions {listing(lost, 50)}, which alone hold updates of {names} that never met"
            f" {listing(found.cases)}. To keep them, `histocl.rollback()` to {max(lost)} and erase"
            " there. To give them up, `histocl.prune()` those versions first."
        )


def _names(update: UpdateRecord) -> set[object]:
    """An update is known by the first across an erasure, and by the second across a rename."""
    return {(update.task, update.contribution), (update.version, update.created, update.seconds)}


def _announce(plan: Forgetting) -> None:
    if plan.retaught:
        log.warning(
            "To erase %s, these are taught again: %s.", plan.case, listing(plan.retaught, 50)
        )
    for where, ids in plan.needed.items():
        log.warning(
            "That needs %s from %s: %s.", counted(len(ids), "input"), where, listing(ids, 3)
        )
    if plan.deleted:
        log.warning("These versions go, with their reports: %s.", listing(plan.deleted, 50))


def _clear(model: OpenModel, found: Patients, carrying: Sequence[int]) -> None:
    """The versions that link the patients to their slides go last, so a rerun still finds both."""
    folder, head = model.folder, model.folder.head()
    for case in found.cases:
        head = head.with_erased(case, found.hashes(case))
    folder.point(head)
    for version in (each for each in found.versions if each.version not in carrying):
        drop_from_report(found.theirs, version.version, folder)
        if (updates := _without_test_rows(version.updates, found.theirs)) != version.updates:
            folder.write(version.model_copy(update={"updates": updates}), {})
    folder.remove(carrying)


def _without_test_rows(
    updates: Sequence[UpdateRecord], theirs: Collection[Identity]
) -> list[UpdateRecord]:
    return [
        u.model_copy(update={"test": dict(pair for pair in u.test.items() if pair not in theirs)})
        for u in updates
    ]
