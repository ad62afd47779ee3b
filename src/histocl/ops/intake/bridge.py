"""Bridge slides, which have features of two encoders: their patients, groups and known labels."""

from collections import defaultdict
from dataclasses import replace

import pandas as pd

from histocl.base.errors import HistoclError, UsageError, counted, listing
from histocl.base.progress import log, track
from histocl.data.classes import NO_CLASS, Classes, spelling_key
from histocl.data.problems import raise_or_warn
from histocl.data.tables.read import TableLike
from histocl.data.tables.rows import Row
from histocl.data.tables.sheet import Columns, column_key
from histocl.data.tables.table import Table, scan_table
from histocl.ops.intake.compatibility import FeatureCompatibility, remembered_key
from histocl.ops.intake.labels import LabelReader, answer_column
from histocl.ops.intake.plans import known_rows, row_of
from histocl.ops.intake.sources import FeatureFiles
from histocl.ops.opened import OpenModel
from histocl.ops.options import SwitchOptions, TableOptions
from histocl.store.manifest import Manifest
from histocl.store.task import Met, Task


class Bridge:
    """The slides that have both ``old`` and ``new`` features, for one version of a model.

    ``named`` has the slides that the ledger or the table gives to each task. ``withdrawn`` has the
    hashes of erased patients' new features.
    """

    def __init__(self, model: OpenModel, manifest: Manifest, options: SwitchOptions) -> None:
        self._model, self._manifest = model, manifest
        in_use = manifest.titles_in_use
        key = remembered_key(manifest, manifest.tasks)
        self.old = FeatureFiles(options.old, FeatureCompatibility(manifest), key, in_use)
        self.new = FeatureFiles(options.new, FeatureCompatibility(None), options.new_key, in_use)
        self._rows = {row.id: row for row in self._both()}
        self._labelled: dict[str, dict[str, Row]] = defaultdict(dict)
        self.named: dict[str, set[str]] = defaultdict(set)
        self.withdrawn: set[str] = set()
        self._routed: dict[str, set[str]] = defaultdict(set)
        self._from_ledgers()
        if options.table is not None:
            self._from_table(options.table)
        self._leave_out_forgotten()
        if tests := sum(row.split == "test" for row in self._rows.values()):
            log.info("Not learned, as they are test rows: %s.", counted(tests, "slide"))
        self._route()

    def rows(self, task: Task) -> list[Row]:
        """Those of the task's group. Where its label is not known, a row's is empty.

        A test row keeps all of its patient's slides from being learned.
        """
        tested = {spelling_key(row.case) for row in self._rows.values() if row.split == "test"}
        found = []
        mates = (own.name for own in self._manifest.tasks.values() if own.group == task.group)
        group = self._routed[task.group].union(*(self.named[name] for name in mates))
        for row in (row for row in self._rows.values() if row.id in group):
            known = self._labelled[task.name].get(row.id)
            if known and not known.label:  # of a retired class
                continue
            split = "test" if spelling_key(row.case) in tested else "train"
            label, outcome = (known.label, known.outcome) if known else ("", ())
            found.append(replace(row, task=task.name, label=label, outcome=outcome, split=split))
        return found

    def _both(self) -> list[Row]:
        old, new = ({*source.strays([])} for source in (self.old, self.new))
        if absent := [source.where for source in (self.old, self.new) if not source.exists]:
            raise HistoclError(f"{absent[0]}: there is no such folder.")
        if not old & new:
            raise HistoclError(
                "No slide has both encoders' features. The old ones are of"
                f" {listing(sorted(old), 3) or 'none'}, and the new ones of"
                f" {listing(sorted(new), 3) or 'none'}. Give a slide the same id in both."
            )
        if alone := sorted(old ^ new):
            lacking = counted(len(alone), "slide")
            log.warning(
                "Left out %s with one encoder's features alone: %s.", lacking, listing(alone)
            )
        ids = pd.DataFrame({"slide_id": sorted(old & new)})
        rows = scan_table(ids, Columns(), labelled=False).rows  # it finds the patients in barcodes
        for row, bag in zip(rows, self.old.summaries(rows), strict=True):
            self.old.compatibility.admit_encoder(f"The old features of {row.id}", bag.fingerprint)
        return rows

    def _from_ledgers(self) -> None:
        """A slide is known by its features, since hospitals may number theirs alike.

        A test row has none in the ledger. It stays a test row, unless a task has learned it.
        """
        for entry in Met.of(self._manifest.tasks.values(), "test").entries:
            if row := self._rows.get(entry.id):
                self._rows[row.id] = replace(row, case=entry.case, split="test")
        owners = {each: row for row in self._rows.values() for each in self.old.hashes(row)}
        for task in self._manifest.tasks.values():
            for entry in task.entries("train", "val"):
                if row := next((owners[each] for each in entry.hashes if each in owners), None):
                    self._rows[row.id] = replace(row, case=entry.case, site=entry.site, split=None)
                    self.named[task.name].add(row.id)
                    if not entry.inferred:
                        self._labelled[task.name][row.id] = row_of(entry, task)

    def _from_table(self, given: TableLike) -> None:
        tasks, classes = self._manifest.tasks, self._manifest.classes
        table = scan_table(given, Columns(), labelled=False)
        raise_or_warn(table.problems)
        if absent := sorted({row.id for row in table.rows} - self._rows.keys()):
            lacking = counted(len(absent), "slide")
            log.warning(
                "%s: left out %s without both features: %s.", table.name, lacking, listing(absent)
            )
        for row in (row for row in table.rows if row.id in self._rows):
            own = self._rows[row.id]
            case = own.case if row.case == row.id else row.case
            split = row.split or own.split
            self._rows[row.id] = replace(own, case=case, site=row.site or own.site, split=split)
            if row.task:
                self.named[classes.tasks[classes.require_task(row.task)]].add(row.id)
        answers = {answer_column(columns) for task in tasks.values() for columns in task.columns}
        if not {"label", *answers}.isdisjoint(map(column_key, table.header)):
            self._read_labels(given, table)

    def _read_labels(self, given: TableLike, table: Table) -> None:
        tasks = self._manifest.tasks
        try:
            read = LabelReader(TableOptions(given), tasks).read_to_score([])
        except UsageError as fault:
            message = f"{table.name} does not say which task its labels are of. Add a column task."
            raise HistoclError(message) from fault
        for name, found in read.items():
            raise_or_warn(problem for problem in found.problems if problem not in table.problems)
            rows = [row for row in found.rows if row.label and row.id in self._rows]
            if strange := {r.label for r in rows} - {
                r.label for r in known_rows(rows, tasks[name])
            }:
                raise HistoclError(
                    f"{table.name}: {name} has no class {listing(sorted(strange))}. Empty those"
                    " cells, and teach new classes after the switch."
                )
            self._labelled[name] |= {row.id: row for row in rows}
            self.named[name].update(row.id for row in rows)

    def _leave_out_forgotten(self) -> None:
        head = self._model.folder.head()
        for row in [*self._rows.values()]:
            if head.has_forgotten(row.case) or head.has_erased_input(*self.old.hashes(row)):
                log.warning("Left out %s, whose patient the model was told to forget.", row.id)
                self.withdrawn |= self.new.hashes(row) if head.erased else set()
                del self._rows[row.id]

    def _route(self) -> None:
        """The old model picks the group of each other slide, unless it finds it unfamiliar."""
        predictor, strange = self._model.predictor(self._manifest), []
        named = set().union(*self.named.values())
        others = (r for r in self._rows.values() if r.id not in named and r.split != "test")
        rows = [replace(row, label="any") for row in others]
        examples = self.old.examples(rows, "", Classes((("", "any"),)))
        for name, example in track(list(examples.items()), "Sorting the bridge slides"):
            (answer,) = predictor.learner.read([example.load()])(None)
            if answer.choice == NO_CLASS or (answer.strangeness or 0) > 1:
                strange.append(name)
            else:
                classes = predictor.classes
                self._routed[classes.group_of[classes.task_of[answer.choice]]].add(name)
        if strange:
            log.warning(
                "Left out %s that the old model finds unfamiliar: %s. A table can name their task.",
                counted(len(strange), "slide"),
                listing(strange),
            )
