"""A model's past updates, found again in a table, for methods that retrain on everything."""

from collections.abc import Iterator

from histocl.base.errors import HistoclError, counted, listing
from histocl.data.classes import Classes
from histocl.data.problems import settle
from histocl.ops.intake.labels import LabelReader
from histocl.ops.intake.plans import Plan
from histocl.ops.intake.sources import Source
from histocl.store.manifest import Head, Manifest


def earlier_plans(
    reader: LabelReader, source: Source, model: Manifest, head: Head
) -> Iterator[tuple[Plan, Classes]]:
    """Each update without the forgotten patients, and the classes known after it."""
    tasks = reader.read_as_learned(model.classes().tasks)
    for record, classes in zip(model.updates, model.history(), strict=True):
        rows = {
            source.identity(row)[0]: row
            for row in (tasks[record.task].rows if record.task in tasks else [])
            if source.has(row) and classes.find(record.task, row.label) is not None
        }
        parts = [
            [key for key, case in part.items() if not head.has_forgotten(case)]
            for part in (record.train, record.val)
        ]
        if absent := [key for part in parts for key in part if key not in rows]:
            raise HistoclError(
                f"{reader.table.name}: {model.recipe.method} training needs all earlier data again,"
                f" but for {counted(len(absent), source.noun)} of {record.task} the row or the file"
                f" is missing: {listing(absent)}. List old and new rows in one table; pass"
                " `skip_learned=True` if they share a task."
            )
        train, val = ([rows[key] for key in part] for part in parts)
        settle(source.inspect([*train, *val], record.task))
        yield Plan(record.task, train, val, by_patient=record.by_patient), classes
