"""Patients who cross between training and test rows, from one task or update to another."""

from collections.abc import Collection, Iterable, Sequence

from histocl.api.cohort import Cohort
from histocl.api.planning import Plan
from histocl.data.problems import Problem, warning
from histocl.errors import counted, listing
from histocl.store.ledger import Identity, Roll
from histocl.store.manifest import Manifest


def crossings(
    cohort: Cohort, plans: Sequence[Plan], model: Manifest | None, forgotten: Collection[str]
) -> list[Problem]:
    """Warnings from the ledger. A leak within one task of one table is not repeated here."""
    identify, known = cohort.source.identity, model.ledger() if model else {}
    trained, tested = (Roll(known.get(role, [])) for role in ("train", "test"))
    test_rows = [row for row in cohort.table.rows if row.split == "test"]
    problems = optimism(trained, map(identify, test_rows), cohort.table.name)
    for plan in plans:
        coming = [identify(row) for row in plan.train]
        own = {row.task for row in plan.train}
        elsewhere = Roll(identify(row) for row in test_rows if row.task not in own)
        found = sorted({*tested.patients_among(coming), *elsewhere.patients_among(coming)})
        if found:
            message = (
                f"{plan.task}: training on {counted(len(found), 'patient')} from the test rows of"
                f" another task or an earlier update, whose scores will be optimistic"
            )
            problems.append(warning(f"{message}: {listing(found)}.", found))
        if back := Roll(("", c) for c in forgotten).patients_among(
            map(identify, plan.train + plan.val)
        ):
            message = (
                f"{plan.task}: the model was told to forget {listing(back)}, who is here again."
            )
            problems.append(warning(message, back))
    return problems


def optimism(trained: Roll, scored: Iterable[Identity], where: str) -> list[Problem]:
    """A warning if the model was trained on patients who are to be scored."""
    found = trained.patients_among(scored)
    message = (
        f"{where}: the model was trained on {counted(len(found), 'patient')} of the test rows, so"
        f" scores on them are optimistic: {listing(found)}."
    )
    return [warning(message, found)] if found else []
