"""Leakage: patients and copied inputs that stand on two sides, across tasks and updates."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from histocl.base.errors import counted, listing
from histocl.data.problems import ALLOW_LEAKS, Problem, error, warning
from histocl.data.tables.rows import Row
from histocl.ops.intake.plans import Plan, contribution, hashes_of
from histocl.ops.intake.sources import Source
from histocl.store.ledger import Identity, PatientSet
from histocl.store.manifest import UpdateRecord, ledger_of, updates_of


def stored_hashes(update: UpdateRecord, key: str) -> set[str]:
    """The hashes of one of an update's inputs, as far as the ledger has them."""
    entry = update.rows.get(key)
    return {entry.digest, entry.content or entry.digest} if entry else set()


def learned_rows(
    source: Source,
    rows: Sequence[Row],
    updates: Sequence[UpdateRecord],
    roles: Sequence[str] = ("train", "val"),
) -> list[Row]:
    """The rows whose patient, or a copy of whose input, had one of these roles in an update."""
    met = [(u, pair) for u in updates for role in roles for pair in getattr(u, role).items()]
    patients = PatientSet(pair for _, pair in met)
    hashes = {each for update, (key, _) in met for each in stored_hashes(update, key)}
    # An export names nobody, but its very table is known by the hash of all its inputs.
    exported = {update.contribution for update in updates if update.anonymous}
    if exported and contribution(source, Plan("", rows)) in exported:
        return list(rows)
    return [
        row
        for row in rows
        if source.identity(row) in patients or (hashes and hashes & hashes_of(source, row))
    ]


def leakage(
    source: Source,
    table_name: str,
    rows: Sequence[Row],
    plans: Sequence[Plan],
    past: Sequence[UpdateRecord],
) -> list[Problem]:
    """What the ledger shows of a table's ``rows``. A task's own split is checked elsewhere."""
    identify, known = source.identity, ledger_of(past)
    tested, test_rows = PatientSet(known["test"]), [row for row in rows if row.split == "test"]
    problems = []
    if found := PatientSet(known["train"]).patients_among(map(identify, test_rows)):
        message = f"the model was trained on {counted(len(found), 'patient')} of the test rows"
        problems.append(warning(f"{table_name}: {message}: {listing(found)}.", found))
    sides = [(u.task, u.group or u.task, u.train.items(), u.val.items()) for u in past]
    for plan in plans:
        train, val = ([identify(row) for row in part] for part in (plan.train, plan.val))
        own = {row.task for row in plan.train}
        elsewhere = PatientSet(identify(row) for row in test_rows if row.task not in own)
        if found := sorted({*tested.patients_among(train), *elsewhere.patients_among(train)}):
            message = (
                f"{plan.task}: training on {counted(len(found), 'patient')} from the test rows of"
                f" another task or an earlier update, who can then no longer test this task"
            )
            problems.append(warning(f"{message}: {listing(found)}.", found))
        # The tasks of a group share their patients, and each draws from those that it has.
        group = plan.group or plan.task
        others = [s[2:] for s in sides if s[0] != plan.task and not (plan.drawn and s[1] == group)]
        problems += _across_tasks(plan.task, train, val, others)
        problems += _validated_on_learned(source, plan, updates_of(past, plan.task))
        problems += copies(source, plan)
        sides.append((plan.task, group, dict(train).items(), dict(val).items()))
    return problems


def _validated_on_learned(source: Source, plan: Plan, own: Sequence[UpdateRecord]) -> list[Problem]:
    """Given validation rows that the task was trained on would flatter its confidence."""
    if plan.drawn or not (rows := learned_rows(source, plan.val, own, ["train"])):
        return []
    found = sorted({source.identity(row)[1] for row in rows})
    message = (
        f"{plan.task}: validating on {counted(len(found), 'patient')} whom the task was trained on,"
        f" under this id or as a copy. This leak flatters confidence: {listing(found)}."
    )
    return [error(message, "Make them training rows.", found, ALLOW_LEAKS)]


def _across_tasks(
    task: str,
    train: Sequence[Identity],
    val: Sequence[Identity],
    others: Sequence[tuple[Iterable[Identity], Iterable[Identity]]],
) -> list[Problem]:
    trained, validated = (PatientSet(p for side in others for p in side[n]) for n in (0, 1))
    findings = {
        "validating on {} whom another task was trained on": trained.patients_among(
            pair for pair in val if pair not in validated
        ),
        "training on {} from the validation rows of another task": validated.patients_among(
            pair for pair in train if pair not in trained
        ),
    }
    return [
        warning(
            f"{task}: {text.format(counted(len(found), 'patient'))}. Where tasks share a network,"
            f" this can flatter early stopping: {listing(found)}.",
            found,
        )
        for text, found in findings.items()
        if found
    ]


def copies(source: Source, plan: Plan) -> list[Problem]:
    """Inputs of the same content under two ids, within an update."""
    alike: dict[str, dict[Row, str]] = defaultdict(dict)
    for side, rows in {"train": plan.train, "val": plan.val, "test": plan.test}.items():
        for row in filter(source.has, rows):
            for each in hashes_of(source, row):
                alike[each][row] = side
    split, labelled, doubled = set(), set(), set()
    for own in (own for own in alike.values() if len(own) > 1):
        group = tuple(sorted(row.id for row in own))
        if len(set(own.values())) > 1 and not source.is_blank(next(iter(own))):
            split.add(group)
        elif len({(row.label, row.outcome) for row in own}) > 1:
            labelled.add(group)
        else:
            doubled.add(group)
    found, same = [], f"{plan.task}: the same {source.noun}"
    if split:
        ids, names = _named(split)
        message = f"{same} stands on two sides of the split, a leak: {names}."
        found.append(error(message, "Keep one of each.", ids, ALLOW_LEAKS))
    if labelled:
        ids, names = _named(labelled)
        found.append(warning(f"{same} has two labels: {names}. Keep the right one.", ids))
    if doubled and source.noun == "slide":  # sets of tiles often repeat a blank one
        ids, names = _named(doubled)
        found.append(warning(f"{same} stands under two ids, and counts twice: {names}.", ids))
    return found


def _named(groups: Iterable[Sequence[str]]) -> tuple[list[str], str]:
    ordered = sorted(map(list, groups))
    shown = (" = ".join(names[:3]) for names in ordered)
    return [name for names in ordered for name in names], listing(shown, 3)
