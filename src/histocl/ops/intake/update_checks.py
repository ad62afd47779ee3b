"""What can be wrong with an update, given its task's earlier ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from histocl.base.errors import counted, listing
from histocl.data.classes import CLASS, Classes, spelling_key
from histocl.data.problems import ALLOW_LOSS, SKIP_LEARNED, Problem, error, warning
from histocl.data.tables.rows import Row
from histocl.ops.intake.leakage import stored_hashes
from histocl.ops.intake.plans import Plan, contribution, digest_of, hashes_of
from histocl.ops.intake.sources import Source
from histocl.scoring.operating_points import OperatingPoint
from histocl.store.ledger import LedgerRow, as_read_today
from histocl.store.manifest import MOST_CLASSES, MOST_UPDATES, UpdateRecord

_ENOUGH_PATIENTS = 5
_MOST_DISCARDED = 0.1


def unlearned(
    rows: list[Row], task: str, source: Source, own: Sequence[UpdateRecord]
) -> tuple[list[Row], list[Problem]]:
    """The rows that are news to a task with these updates. A changed label is no resumed run."""
    learned = {as_read_today(key) for update in own for key in update.train}
    keys = {row: source.identity(row)[0] for row in rows} if learned else {}
    originals = {h: key for u in own for key in u.train for h in stored_hashes(u, key)}
    for row in [row for row, key in keys.items() if key not in learned and row.split != "val"]:
        if same := hashes_of(source, row) & originals.keys():
            keys[row] = as_read_today(originals[min(same)])
    if not (again := [row for row, key in keys.items() if key in learned]):
        return rows, []
    names = [r.id if source.identity(r)[0] == keys[r] else f"{r.id} = {keys[r]}" for r in again]
    message = f"{task}: the model has already learned {counted(len(again), source.noun)}"
    ids = [row.id for row in again]
    problems = [error(f"{message}: {listing(names)}.", "Remove those rows.", ids, SKIP_LEARNED)]
    ledger = {key: entry for update in own for key, entry in update.rows.items()}
    changed = {
        row.id: f"{row.id} ({_answer(ledger[key])} to {_answer(row)})"
        for row, key in keys.items()
        if key in ledger and spelling_key(_answer(ledger[key])) != spelling_key(_answer(row))
    }
    if changed:
        message = f"{task}: {counted(len(changed), 'label')} changed since the model learned them"
        remedy = "To correct the task, teach all its rows afresh with `replace=True`."
        problems.insert(0, error(f"{message}: {listing(changed.values())}.", remedy, changed))
    known = [row for row, key in keys.items() if key in ledger]
    stored = {key: stored_hashes(update, key) for update in own for key in update.rows}
    if other := [row.id for row in known if hashes_of(source, row).isdisjoint(stored[keys[row]])]:
        message = f"{task}: {counted(len(other), source.noun)} had other features when learned"
        remedy = "New slides need new ids, and `replace=True` teaches the task afresh."
        problems.append(warning(f"{message}: {listing(other)}. {remedy}", other))
    if not all(key in ledger for key in keys.values() if key in learned):
        message = f"{task}: a model of format 1 kept no labels, so a changed one would not be seen."
        problems.append(warning(message))
    # Rows that were set aside with them are not news either.
    validated = {as_read_today(key) for update in own for key in update.val}
    new = (row for row in rows if keys[row] not in learned)
    return [row for row in new if row.split == "val" or keys[row] not in validated], problems


def _answer(row: Row | LedgerRow) -> str:
    return " and ".join(f"{number:.12g}" for number in row.outcome) or row.label


def thin_classes(plan: Plan, rows: Sequence[Row], before: Classes) -> list[Problem]:
    """Classes with too few rows to learn or to validate."""
    task, classes = plan.task, plan.after(before)
    patients = defaultdict(set)
    for row in plan.train:
        patients[row.label].add(row.case)
    new = (label for label in patients if before.find(task, label) is None)
    alone = len(classes.labels(task)) == 1 and plan.target == CLASS
    findings = {
        "no training row has {}, so it is not learned.": {
            row.label for row in rows if row.label and classes.find(task, row.label) is None
        },
        f"fewer than {_ENOUGH_PATIENTS} patients teach {{}}, which is too few to rely on.": {
            label for label in new if len(patients[label]) < _ENOUGH_PATIENTS
        },
        "no validation row has {}, so stopping and confidence cannot take it into account.": (
            patients.keys() - {row.label for row in plan.val} if plan.target == CLASS else set()
        ),
        "the task has one class so far, {}.": set(patients) if alone else set(),
    }
    return [
        warning(f"{task}: {text.format(listing(sorted(labels)))}", sorted(labels))
        for text, labels in findings.items()
        if labels
    ]


def split_patients(plan: Plan, rows: Sequence[Row], own: Sequence[UpdateRecord]) -> list[Problem]:
    """Where a patient's slides make one case: patients whose slides disagree, or no patients."""
    if not plan.by_patient:
        return []
    if all(row.case == row.id for row in rows):
        message = f"{plan.task} is taught by patient, but the table names no patients."
        return [error(message, "Add a column case_id, or name one with `Columns(case=)`.", [])]
    learned = [
        Row(key, case, entry.label, outcome=entry.outcome)
        for update in own
        for key, case in update.train.items()
        if (entry := update.rows.get(key))
    ]
    back = sorted({row.case for row in learned} & {row.case for row in plan.train})
    message = (
        f"{plan.task} has learned {counted(len(back), 'patient')} of these before, whose new slides"
        f" now count as a second case: {listing(back)}. `replace=True` would join them."
    )
    return disagreeing([*learned, *rows], plan.task) or ([warning(message, back)] if back else [])


def former_labels(plan: Plan, before: Classes, own: Sequence[UpdateRecord]) -> list[Problem]:
    """Labels that the model knows under a new name, and would learn as further classes."""
    now = {spelling_key(old): new for update in own for old, new in update.renamed.items()}
    new = {row.label for row in plan.train if before.find(plan.task, row.label) is None}
    return [
        error(
            f"{plan.task}: the label '{label}' was renamed to '{now[spelling_key(label)]}'.",
            "Use the new name in the table, or rename the class back.",
            [label],
        )
        for label in sorted(new)
        if spelling_key(label) in now
    ]


def disagreeing(rows: Iterable[Row], task: str) -> list[Problem]:
    """Patients with more than one answer, in a task that is taught by patient."""
    answers = defaultdict(set)
    for row in (row for row in rows if row.label):
        answers[row.case].add(_answer(row))
    found = {case: " and ".join(sorted(each)) for case, each in answers.items() if len(each) > 1}
    message = (
        f"{task} is taught by patient, but the slides of {counted(len(found), 'patient')} disagree:"
        f" {listing(f'{case} ({labels})' for case, labels in found.items())}."
    )
    return [error(message, "Give all of a patient's slides one label.", found)] if found else []


def discarded(plan: Plan, source: Source, replaced: Sequence[UpdateRecord]) -> list[Problem]:
    """What a task had learned in the ``replaced`` updates, and would lose with this one."""
    rows = [row for row in (*plan.train, *plan.val, *plan.test) if row.label]
    ids = {source.identity(row)[0] for row in rows}
    digests = {digest_of(source, row) for row in (*plan.train, *plan.val)}
    sizes, lost, names = Counter[str](), Counter[str](), []
    for update in replaced:
        sizes.update(update.labels)
        if update.anonymous and contribution(source, plan) != update.contribution:
            lost.update(update.labels)  # nothing shows that an export's slides are here
        for key in update.train:
            entry = update.rows.get(key)
            if as_read_today(key) not in ids and not (entry and entry.digest in digests):
                lost[entry.label if entry else ""] += 1
                names.append(key)
    if not lost:
        return []
    message = (
        f"{plan.task}: `replace=True` discards {lost.total()} of the"
        f" {counted(sizes.total(), source.noun)} that the task has learned, which are not among"
        f" these rows: {listing(names) or 'those of merged exports'}."
    )
    most_of_a_class = any(2 * lost[label] > size for label, size in sizes.items())
    if lost.total() <= _MOST_DISCARDED * sizes.total() and not most_of_a_class:
        return [warning(message, names)]
    remedy = "Give all of the task's rows, or leave out `replace=True` to add these to them."
    return [error(message, remedy, names, ALLOW_LOSS)]


def over_limits(past: Sequence[UpdateRecord], plans: Sequence[Plan]) -> list[Problem]:
    """More classes or updates than a model can store."""
    taught = [(update.task, update.labels) for update in past]
    classes = {(task, spelling_key(label)) for task, labels in taught for label in labels}
    classes |= {(plan.task, spelling_key(row.label)) for plan in plans for row in plan.train}
    counts = {
        "classes": (len(classes), MOST_CLASSES, "Check the label's column, or join classes."),
        "updates": (len(past) + len(plans), MOST_UPDATES, "Teach a task afresh, or a new model."),
    }
    return [
        error(f"The model would have {count:,} {what}, and the limit is {most:,}.", remedy, [])
        for what, (count, most, remedy) in counts.items()
        if count > most and plans
    ]


def contributed(plan: Plan, source: Source, own: Sequence[UpdateRecord]) -> list[Problem]:
    """The same inputs as an update that came by a merge, and so has no ids to compare."""
    if contribution(source, plan) not in {u.contribution for u in own if u.anonymous}:
        return []
    message = f"{plan.task}: the model has these very {source.noun}s already, through a merge."
    return [error(message, "Teach only new ones.", [])]


def fitting_point(
    point: OperatingPoint, task: str, classes: Classes, asked: bool
) -> tuple[OperatingPoint | None, list[Problem]]:
    """The operating point in the model's spelling, if the task has two classes and it names one."""
    labels, number = classes.labels(task), classes.find(task, point.positive)
    if len(labels) == 2 and number is not None:
        return point.model_copy(update={"positive": classes.pairs[number][1]}), []
    message = (
        f"{task}: an operating point needs two classes, one of them '{point.positive}', but the"
        f" task has: {listing(labels)}."
    )
    if asked:
        return None, [error(message, "Name one with `positive=`, or leave the point out.", [])]
    remedy = "Teach the new class as a task of its own, since this one would lose its threshold."
    return None, [error(message, remedy, [], ALLOW_LOSS)]


def unsupported_point(plan: Plan) -> list[Problem]:
    """An operating point without a threshold, for which too few patients validate the update."""
    point = plan.operating_point
    if point is None or point.threshold is not None:
        return []
    positive = [spelling_key(row.label) == spelling_key(point.positive) for row in plan.val]
    count = point.patients_behind([row.case for row in plan.val], positive)
    if count >= point.patients_needed:
        return []
    whose = f"{'with' if point.measure == 'sensitivity' else 'without'} '{point.positive}'"
    message = (
        f"{plan.task}: a {point.measure} of {100 * point.wanted:g}% needs at least"
        f" {counted(point.patients_needed, 'patient')} {whose} in the validation rows, and there"
        f" {'is' if count == 1 else 'are'} {count}."
    )
    lower = f", or ask for {math.floor(100 * count / (count + 1)) / 100:g} at most" if count else ""
    return [error(message, f"Mark more of them as val in a column split{lower}.", [])]
