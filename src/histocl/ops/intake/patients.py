"""Which of `predict`'s inputs belong to which patient."""

from collections import defaultdict
from collections.abc import Sequence

from histocl.base.errors import HistoclError, counted, listing
from histocl.data.problems import Problem, error, warning
from histocl.data.tables.read import TableLike, read_sheet
from histocl.data.tables.sheet import Columns
from histocl.data.tables.table import scan_table
from histocl.slides.selection import Input

_IDS = ("slide_id", "filename")


def by_patient(
    inputs: Sequence[Input], table: TableLike, case_column: str | None
) -> tuple[dict[str, list[Input]], list[Problem]]:
    """Each patient's inputs, in the table's order. The table picks among the inputs."""
    sheet = read_sheet(table, _IDS, 1, "It needs the columns slide_id and case_id.")
    column = next(name for name in _IDS if sheet.column(name) is not None)
    found = scan_table(table, Columns(id=column, case=case_column), labelled=False)
    if all(row.case == row.id for row in found.rows):
        raise HistoclError(
            f"{found.name} names no patients. Add a column case_id, or pass `case_column=`."
        )
    owners, named = defaultdict(set), defaultdict(list)
    for row in found.rows:
        owners[row.id].add(row.case)
    for each in inputs:
        named[each.id].append(each)
    patients = defaultdict(list)
    for name, cases in owners.items():
        for each in named.get(name, []):
            patients[min(cases)].append(each)
    if not patients:
        raise HistoclError(f"{found.name} names none of the inputs: {listing(named, 3)}.")
    problems = [problem for problem in found.problems if problem.severity == "error"]
    if doubtful := [n for n, cases in owners.items() if len(cases) > 1 or named.get(n, [])[1:]]:
        message = f"{found.name}: two patients or two inputs share the id {listing(doubtful)}."
        problems.append(error(message, "Keep one of each.", doubtful))
    if absent := [name for name in owners if name not in named]:
        message = (
            f"{found.name}: {counted(len(absent), 'slide')} not among the inputs, and left out"
        )
        problems.append(warning(f"{message}: {listing(absent)}.", absent))
    if unlisted := [name for name in named if name not in owners]:
        message = f"{found.name} does not name {counted(len(unlisted), 'input')}, left out"
        problems.append(warning(f"{message}: {listing(unlisted)}.", unlisted))
    return dict(patients), problems
