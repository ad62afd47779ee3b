"""A table joined to its inputs."""

import copy
from collections.abc import Collection, Sequence

from histocl.base.errors import HistoclError, UsageError, counted, listing
from histocl.data.features import Features
from histocl.data.problems import SKIP_MISSING, Problem, error, warning
from histocl.data.tables.row_checks import task_problems, with_near_misses
from histocl.data.tables.rows import Row
from histocl.data.tables.sheet import titles_in_use
from histocl.data.tables.table import Table
from histocl.methods.settings import pixel_side
from histocl.ops.intake.compatibility import NO_ENCODER, FeatureCompatibility, remembered_key
from histocl.ops.intake.sources import EmbeddedTiles, FeatureFiles, Source, TilePixels
from histocl.ops.opened import OpenModel
from histocl.ops.options import InputOptions
from histocl.store.manifest import Manifest

_NO_FOLDER = "Name the folder of feature files with `features=`; `histocl.extract()` makes them."


class Cohort:
    """A table and the `Source` of its inputs, fit for the version of a model that will see them.

    A file's array is by default the one that the ``tasks`` learned from. ``side`` is that of the
    tiles of a new model that will learn from pixels. ``in_use`` has the titles of the columns that
    any task reads, which are never features.
    """

    def __init__(
        self,
        table: Table,
        options: InputOptions,
        model: OpenModel,
        manifest: Manifest | None,
        tasks: Collection[str] = (),
        side: int | None = None,
    ) -> None:
        self.model, self._options, self._manifest = model, options, manifest
        self._key = options.feature_key or remembered_key(manifest, tasks)
        self._side = pixel_side(manifest.recipe.settings) if manifest else side
        self.compatibility = FeatureCompatibility(manifest)
        self.in_use = manifest.titles_in_use if manifest else frozenset()
        self._join(table, options.features)

    def beside(self, table: Table) -> "Cohort":
        """Another table for the same model. Its features lie beside it, or among these."""
        if table.of_tiles != self.table.of_tiles:
            raise HistoclError(
                f"{table.name} does not list {self.source.noun}s, as the update does."
            )
        places = [None] if table.of_tiles else [None, self._features]
        found = [copy.copy(self) for _ in places]
        for cohort, place in zip(found, places, strict=True):
            cohort._join(table, place)
        found = found if self._options.features is None else found[::-1]  # the first wins a tie
        return max(found, key=lambda cohort: sum(map(cohort.source.has, table.rows)))

    def complete(
        self, rows: Sequence[Row], task: str, splits: Sequence[str]
    ) -> tuple[list[Row], list[Problem]]:
        """Those of a task's rows of the given splits that have a label, a split and a file."""
        source, problems = self.source, task_problems(rows, task)
        wanted = [row for row in rows if row.split in (*splits, None, "")]
        no_file = f"no file under {source.where}" if source.path else "no bag among the features"
        tests = {
            "no label": lambda row: row.label != "",
            "no split": lambda row: row.split != "",
            no_file: source.has,
        }
        for lack, passes in tests.items():
            if not (failed := {row.id: None for row in wanted if not passes(row)}):
                continue
            wanted = [row for row in wanted if row.id not in failed]
            names = with_near_misses(
                failed, source.strays(self.table.rows) if lack == no_file else []
            )
            only_test = all(row.split == "test" for row in rows if row.id in failed)
            noun = f"test {source.noun}" if only_test else source.noun
            message = f"{task} has {counted(len(failed), noun)} with {lack}"
            if lack == "no label":  # not every question is answered for every slide
                message += f", left out of this task: {listing(names, 3)}."
                problems.append(warning(message, failed))
            elif lack == no_file and not source.exists:
                problems.append(error(f"{source.where}: there is no such folder.", _NO_FOLDER, []))
            else:
                message += f": {listing(names)}."
                problems.append(error(message, "Mend this.", failed, SKIP_MISSING))
        return wanted, problems

    def _join(self, table: Table, features: Features | None) -> None:
        manifest, encoder, shared = self._manifest, self._options.encoder, self.compatibility
        self.table, self.in_use = table, self.in_use | titles_in_use(table.columns)
        inputs = "tiles" if table.of_tiles else "slides"
        if manifest and manifest.recipe.inputs != inputs:
            raise HistoclError(
                f"{table.name} lists {inputs}, but the model learned {manifest.recipe.inputs}."
                " Slides are listed in a column slide_id, and tiles in a column path."
            )
        self.source: Source
        if not table.of_tiles:
            if encoder:
                raise UsageError("`encoder=` is for tiles. Slides go through `histocl.extract()`.")
            self._features = table.folder / "features" if features is None else features
            self.source = FeatureFiles(self._features, shared, self._key, self.in_use)
        elif features is not None or self._key:
            raise UsageError(
                f"`features=` and `feature_key=` are for slides, but {table.name} lists tiles. If"
                " its rows are slides, name their column with `Columns(id=)`."
            )
        elif self._side:
            if encoder:
                raise HistoclError(NO_ENCODER)
            self.source = TilePixels(table.folder, shared, self._side)
        else:
            self.source = EmbeddedTiles(
                table.folder, shared, lambda: self.model.encoder(manifest, encoder)
            )
