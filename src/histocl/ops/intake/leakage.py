"""Leakage: patients and copied inputs that stand on two sides, across tasks and updates."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from histocl.base.errors import counted, listing
from histocl.data.problems import ALLOW_LEAKS, Problem, error, warning
from histocl.data.tables.rows import Row
from histocl.ops.intake.plans import Plan
from histocl.ops.intake.sources import Source
from histocl.store.task import Entry, Met, Role, Task, Tasks


def learned_rows(
    source: Source,
    rows: Sequence[Row],
    tasks: Collection[Task],
    roles: Sequence[Role] = ("train", "val", "inherited"),
) -> set[Row]:
    """The rows whose patient, or a copy of whose input, had one of these roles in a task."""
    # An export names nobody, but its very table is known by the hash of all its inputs.
    exported = {u.contribution for task in tasks for u in task.updates if u.anonymous}
    if exported and source.contribution(rows) in exported:
        return set(rows)
    met = Met.of(tasks, *roles)
    return {r for r in rows if source.identity(r) in met or met.hashes & source.hashes(r)}


def leakage(
    source: Source, table_name: str, rows: Sequence[Row], plans: Sequence[Plan], past: Tasks
) -> Iterator[Problem]:
    """What the ledgers show of a table's ``rows``. A task's own split is checked elsewhere."""
    tests = [row for row in rows if row.split == "test"]
    if found := Met.of(past.values(), "train").patients_among(map(source.identity, tests)):
        message = f"the model was trained on {counted(len(found), 'patient')} of the test rows"
        yield warning(f"{table_name}: {message}: {listing(found)}.", found, "high")
    tested, tasks = Met.of(past.values(), "test").entries, dict(past)
    for plan in plans:
        name, own = plan.task.name, {row.task for row in plan.train}
        elsewhere = (Entry(*source.identity(r), "test") for r in tests if r.task not in own)
        if found := Met([*tested, *elsewhere]).patients_among(map(source.identity, plan.train)):
            message = (
                f"{name}: training on {counted(len(found), 'patient')} from the test rows of"
                f" another task or an earlier update, who can then no longer test this task"
            )
            yield warning(f"{message}: {listing(found)}.", found)
        yield from _across_tasks(source, plan, tasks.values())
        if not plan.drawn and (leaked := learned_rows(source, plan.val, [plan.task], ["train"])):
            found = sorted({source.identity(row)[1] for row in leaked})
            message = (
                f"{name}: validating on {counted(len(found), 'patient')} whom the task was trained"
                f" on, under this id or as a copy. This leak flatters confidence: {listing(found)}."
            )
            yield error(message, "Make them training rows.", found, ALLOW_LEAKS)
        yield from _copies(source, plan)
        tasks[name] = plan.recorded(source)


def _across_tasks(source: Source, plan: Plan, tasks: Iterable[Task]) -> Iterator[Problem]:
    # The tasks of a group share their patients, and each draws from those that it has.
    own = plan.task
    others = [t for t in tasks if t.name != own.name and not (plan.drawn and t.group == own.group)]
    trained, validated = Met.of(others, "train"), Met.of(others, "val")
    findings = {
        "validating on {} whom another task was trained on": trained.patients_among(
            pair for pair in map(source.identity, plan.val) if pair not in validated
        ),
        "training on {} from the validation rows of another task": validated.patients_among(
            pair for pair in map(source.identity, plan.train) if pair not in trained
        ),
    }
    for text, found in findings.items():
        if found:
            yield warning(
                f"{own.name}: {text.format(counted(len(found), 'patient'))}. Where tasks share a"
                f" network, this can flatter early stopping: {listing(found)}.",
                found,
            )


def _copies(source: Source, plan: Plan) -> list[Problem]:
    """Inputs of the same content under two ids, within an update."""
    alike: dict[str, dict[Row, str]] = defaultdict(dict)
    for side, rows in {"train": plan.train, "val": plan.val, "test": plan.test}.items():
        for row in filter(source.has, rows):
            for each in source.hashes(row):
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
    found, same = [], f"{plan.task.name}: the same {source.noun}"
    if split:
        ids, names = _named(split)
        message = f"{same} stands on two sides of the split, a leak: {names}."
        found.append(error(message, "Keep one of each.", ids, ALLOW_LEAKS))
    if labelled:
        ids, names = _named(labelled)
        found.append(warning(f"{same} has two labels: {names}. Keep the right one.", ids, "high"))
    if doubled and source.noun == "slide":  # sets of tiles often repeat a blank one
        ids, names = _named(doubled)
        found.append(warning(f"{same} stands under two ids, and counts twice: {names}.", ids))
    return found


def _named(groups: Iterable[Sequence[str]]) -> tuple[list[str], str]:
    ordered = sorted(map(list, groups))
    shown = (" = ".join(names[:3]) for names in ordered)
    return [name for names in ordered for name in names], listing(shown, 3)
