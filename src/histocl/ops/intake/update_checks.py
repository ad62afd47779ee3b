"""What can be wrong with an update, by itself or given its task's earlier ones."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from histocl.base.errors import counted, listing
from histocl.data.classes import CLASS, spelling_key
from histocl.data.problems import ALLOW_LOSS, SKIP_LEARNED, Problem, error, warning
from histocl.data.tables.rows import Row
from histocl.data.targets.base import Target
from histocl.ops.intake.plans import Plan, known_rows
from histocl.ops.intake.sources import Source
from histocl.store.manifest import MOST_CLASSES, MOST_UPDATES
from histocl.store.migration import WHY_IDS_ONLY
from histocl.store.task import Entry, Met, Task

_ENOUGH_PATIENTS = 5
_MOST_DISCARDED = 0.1
_LEAST_GAIN = 0.4  # of the way from chance to a perfect score
_LEAST_ERRORS = 3.4  # standard errors above chance: twelve patients in two pure sites just pass
_MOSTLY = 0.75


def unlearned(
    rows: list[Row], task: Task, source: Source, sets_aside: bool
) -> tuple[list[Row], list[Problem]]:
    """The rows that are new to a task. A changed label is no resumed run.

    Unless the method ``sets_aside`` rows, it learns those that an older release set aside.
    """
    learned, name = Met.of([task], "train"), task.name
    originals = {each: entry.id for entry in learned.entries for each in entry.hashes}
    keys = {row: source.identity(row)[0] for row in rows}
    for row in [row for row, key in keys.items() if key not in learned.ids and row.split != "val"]:
        if same := source.hashes(row) & originals.keys():
            keys[row] = originals[min(same)]
    if not (again := [row for row in rows if keys[row] in learned.ids]):
        return rows, []
    names = [r.id if source.identity(r)[0] == keys[r] else f"{r.id} = {keys[r]}" for r in again]
    message = f"{name}: the model has already learned {counted(len(again), source.noun)}"
    ids = [row.id for row in again]
    problems = [error(f"{message}: {listing(names)}.", "Remove those rows.", ids, SKIP_LEARNED)]
    ledger = {entry.id: entry for entry in task.entries("train", "val") if entry.digest}
    changed, other = {}, []
    for row, entry in ((row, ledger[key]) for row, key in keys.items() if key in ledger):
        if differs(task, entry, row):
            was = _answer(task.label_of(entry), entry.outcome) or "a retired class"
            changed[row.id] = f"{row.id} ({was} to {_answer(row.label, row.outcome)})"
        if source.hashes(row).isdisjoint(entry.hashes):
            other.append(row.id)
    if changed:
        message = f"{name}: {counted(len(changed), 'label')} changed since the model learned them"
        remedy = (
            "`correct=True` takes the new labels, and needs only these slides' features."
            " `replace=True` teaches the task afresh from all its rows."
        )
        problems.insert(0, error(f"{message}: {listing(changed.values())}.", remedy, changed))
    if other:
        message = f"{name}: {counted(len(other), source.noun)} had other features when learned"
        remedy = "New slides need new ids, and `replace=True` teaches the task afresh."
        problems.append(warning(f"{message}: {listing(other)}. {remedy}", other))
    if not all(keys[row] in ledger for row in again):
        problems.append(warning(f"{name}: {WHY_IDS_ONLY}, so a changed one would not be seen."))
    validated = Met.of([task], "val").ids  # rows that were set aside with them are not new either
    if not sets_aside:
        validated -= {
            e.id for update in task.updates if update.drawn for e in update.entries("val")
        }
    new = (row for row in rows if keys[row] not in learned.ids)
    return [row for row in new if row.split == "val" or keys[row] not in validated], problems


def differs(task: Task, entry: Entry, row: Row) -> bool:
    """Whether a row gives another answer than the task has learned for it."""
    if entry.label is None:
        return spelling_key(row.label) not in map(spelling_key, task.retired)
    was, now = _answer(task.label_of(entry), entry.outcome), _answer(row.label, row.outcome)
    return spelling_key(was) != spelling_key(now)


def idle_validation(rows: Sequence[Row], task: Task, source: Source) -> list[Problem]:
    """New validation rows, in a table that has nothing new to train on."""
    known = Met.of([task], "val").ids
    if not (ids := [row.id for row in rows if source.identity(row)[0] not in known]):
        return []
    message = (
        f"{task.name} has no new training rows, so it leaves out"
        f" {counted(len(ids), 'new validation row')}: {listing(ids)}. List them again with the next"
        " update."
    )
    return [warning(message, ids)]


def _answer(label: str, outcome: Sequence[float]) -> str:
    return " and ".join(f"{number:.12g}" for number in outcome) or label


def doubtful_labels(plan: Plan, rows: Sequence[Row], sets_aside: bool) -> list[Problem]:
    """Classes with too few rows to learn or to validate, and labels that are no more."""
    task, patients = plan.task, defaultdict(set)
    for row in plan.train:
        patients[row.label].add(row.case)
    new, of_classes = (
        sorted(patients.keys() & task.labels - task.sizes().keys()),
        task.target == CLASS,
    )
    findings = {
        "no training row has {}, so it is not learned.": (
            {row.label for row in rows if row.label} - {r.label for r in known_rows(rows, task)}
        ),
        f"fewer than {_ENOUGH_PATIENTS} patients teach {{}}, which is too few to rely on.": {
            label for label in new if len(patients[label]) < _ENOUGH_PATIENTS
        },
        "no validation row has {}, so stopping and confidence cannot take it into account.": (
            patients.keys() - {row.label for row in plan.val}
            if of_classes and sets_aside
            else set()
        ),
        "the task has one class so far, {}.": (
            set(patients) if of_classes and len(task.labels) == 1 else set()
        ),
    }
    problems = [
        warning(f"{task.name}: {text.format(listing(sorted(labels)))}", sorted(labels))
        for text, labels in findings.items()
        if labels
    ]
    return problems + former_labels(task, new)


def former_labels(task: Task, labels: Iterable[str]) -> list[Problem]:
    """Those of the labels that would bring a renamed, joined or retired class back."""
    fates = {spelling_key(old): f"was renamed to '{now}'" for old, now in task.renamed.items()}
    fates |= dict.fromkeys(map(spelling_key, task.retired), "was retired")
    remedy = f"Give these rows one of today's labels: {listing(task.sizes(), 20)}."
    return [
        error(f"{task.name}: the label '{label}' {fates[spelling_key(label)]}.", remedy, [label])
        for label in labels
        if spelling_key(label) in fates
        and spelling_key(label) not in map(spelling_key, task.sizes())
    ]


def split_patients(plan: Plan, rows: Sequence[Row]) -> list[Problem]:
    """Where a patient's slides make one case: patients whose slides disagree, or no patients."""
    if not (task := plan.task).by_patient:
        return []
    if all(row.case == row.id for row in rows):
        message = f"{task.name} is taught by patient, but the table names no patients."
        return [error(message, "Add a column case_id, or name one with `Columns(case=)`.", [])]
    learned = _learned(task)
    back = sorted({row.case for row in learned} & {row.case for row in plan.train})
    message = (
        f"{task.name} has learned {counted(len(back), 'patient')} of these before, whose new slides"
        f" now count as a second case: {listing(back)}. `replace=True` would join them."
    )
    return disagreeing([*learned, *rows], task.name) or ([warning(message, back)] if back else [])


def _learned(task: Task) -> list[Row]:
    entries = task.entries("train")
    return [Row(e.id, e.case, task.label_of(e), site=e.site, outcome=e.outcome) for e in entries]


def disagreeing(rows: Iterable[Row], task: str) -> list[Problem]:
    """Patients with more than one answer, in a task that is taught by patient."""
    answers = defaultdict(set)
    for row in (row for row in rows if row.label):
        answers[row.case].add(_answer(row.label, row.outcome))
    found = {case: " and ".join(sorted(each)) for case, each in answers.items() if len(each) > 1}
    message = (
        f"{task} is taught by patient, but the slides of {counted(len(found), 'patient')} disagree:"
        f" {listing(f'{case} ({labels})' for case, labels in found.items())}."
    )
    return [error(message, "Give all of a patient's slides one label.", found)] if found else []


def discarded(plan: Plan, source: Source, replaced: Task) -> list[Problem]:
    """What the ``replaced`` task had learned, and would lose with this update."""
    ids = {source.identity(row)[0] for row in (*plan.rows, *plan.test) if row.label}
    digests, own = set(map(source.digest, plan.rows)), source.contribution(plan.rows)
    gone = [e for e in replaced.entries("train") if e.id not in ids and e.digest not in digests]
    # Nothing shows that an export's slides are among these rows, unless they are all of them.
    exported = (u for u in replaced.updates if u.anonymous and u.contribution != own)
    lost = Counter(map(replaced.label_of, gone)) + Counter(replaced.sizes(exported))
    if not lost:
        return []
    names, sizes = [entry.id for entry in gone], Counter(replaced.sizes())
    message = (
        f"{replaced.name}: `replace=True` discards {lost.total()} of the"
        f" {counted(sizes.total(), source.noun)} that the task has learned, which are not among"
        f" these rows: {listing(names) or 'those of merged exports'}."
    )
    most_of_a_class = any(2 * lost[label] > size for label, size in sizes.items())
    if lost.total() <= _MOST_DISCARDED * sizes.total() and not most_of_a_class:
        return [warning(message, names)]
    remedy = "Give all of the task's rows, or leave out `replace=True` to add these to them."
    return [error(message, remedy, names, ALLOW_LOSS)]


def over_limits(tasks: Collection[Task]) -> list[Problem]:
    """More classes or updates than a model can store, once these tasks have had one more."""
    classes, updates = sum(len(t.labels) for t in tasks), 1 + sum(len(t.updates) for t in tasks)
    counts = {
        "classes": (classes, MOST_CLASSES, "Check the label's column, or join classes."),
        "updates": (updates, MOST_UPDATES, "Teach a task afresh, or a new model."),
    }
    return [
        error(f"The model would have {count:,} {what}, and the limit is {most:,}.", remedy, [])
        for what, (count, most, remedy) in counts.items()
        if count > most
    ]


def contributed(plan: Plan, source: Source) -> list[Problem]:
    """The same inputs as an update that came by a merge, and so has no ids to compare."""
    if source.contribution(plan.rows) not in {
        u.contribution for u in plan.task.updates if u.anonymous
    }:
        return []
    message = f"{plan.task.name}: the model has these very {source.noun}s already, through a merge."
    return [error(message, "Teach only new ones.", [])]


def new_confounding(rows: Sequence[Row], task: Task, target: Target) -> list[Problem]:
    """`site_confounding`, unless the task's earlier rows had it too, so that it has been said."""
    if not (found := site_confounding(rows, target.strata(rows), task.name)):
        return []
    old = [row for row in _learned(task) if row.site and row.label]
    return [] if old and site_confounding(old, target.strata(old), task.name) else found


def site_confounding(rows: Sequence[Row], strata: Sequence[str], task: str) -> list[Problem]:
    """A warning if the site alone predicts the rows' ``strata``, such as their classes."""
    patients = {(r.case, r.site, stratum) for r, stratum in zip(rows, strata, strict=True)}
    sites: dict[str, Counter[str]] = defaultdict(Counter)
    for _, site, stratum in sorted(patients):
        if site:
            sites[site][stratum] += 1
    sizes = sum(sites.values(), Counter[str]())
    if len(sites) < 2 or len(sizes) < 2:
        return []
    score, chance = guess_from_site(sites, sizes), 1 / len(sizes)
    spread = (chance * (1 - chance) * sum(1 / size for size in sizes.values())) ** 0.5 / len(sizes)
    if score - chance < max(_LEAST_GAIN * (1 - chance), _LEAST_ERRORS * spread):
        return []
    largest = sorted(sites, key=lambda site: -sites[site].total())
    holders = {
        label: [s for s in largest if sites[s][label] >= _MOSTLY * sites[s].total()]
        for label in sorted(sizes)
    }
    facts = "".join(
        f" Mostly {label}: "
        + listing((f"{s} ({sites[s][label]} of {sites[s].total()})" for s in own), 3)
        + "."
        for label, own in holders.items()
        if own
    )
    message = (
        f"{task}: site and label go together across {counted(len(sites), 'site')}. A guess from the"
        f" site alone would score {score:.0%} balanced accuracy, where chance is {chance:.0%}."
        f"{facts} The model may learn a site's stain or scanner in place of the tissue. Add"
        " patients of the other classes from these sites, and test on a site that was not taught."
    )
    return [warning(message, largest, "high")]


def guess_from_site(sites: dict[str, Counter[str]], sizes: Counter[str]) -> float:
    """The balanced accuracy of naming the class most typical of a patient's site.

    Each patient is left out of their own guess, or else every small site would look telling.
    """
    right = dict.fromkeys(sizes, 0.0)
    for counts in sites.values():
        for label, count in counts.items():
            shares = {
                c: (counts[c] - (c == label)) / max(1, n - (c == label)) for c, n in sizes.items()
            }
            best = [c for c, share in shares.items() if share == max(shares.values())]
            right[label] += count * (label in best) / len(best)
    return sum(right[label] / size for label, size in sizes.items()) / len(sizes)
