"""A table joined to its inputs: the step that `learn` and `evaluate` share."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from histocl.base.errors import HistoclError, UsageError, counted, listing
from histocl.base.runtime import Runtime
from histocl.data.features import Features
from histocl.data.problems import SKIP_MISSING, Problem, error, warning
from histocl.data.tables.row_checks import task_problems, with_near_misses
from histocl.data.tables.rows import Row
from histocl.data.tables.sheet import titles_in_use
from histocl.data.tables.table import Table
from histocl.methods.settings import pixel_side
from histocl.ops.intake.compatibility import FeatureCompatibility
from histocl.ops.intake.encoding import DEFAULT_TILE_ENCODER, model_encoder, refuse_encoder
from histocl.ops.intake.sources import EmbeddedTiles, FeatureFiles, Source, TilePixels
from histocl.store.manifest import Manifest

if TYPE_CHECKING:
    from histocl.slides.encoders.encoder import Encoder

_NO_FOLDER = "Name the folder of feature files with `features=`; `histocl.extract()` makes them."

EncoderLoader = Callable[[Manifest | None, str | None, Runtime], "Encoder"]


def load_encoder(model: Manifest | None, name: str | None, runtime: Runtime) -> "Encoder":
    """The model's own encoder, or for a new model of tiles the named one."""
    from histocl.slides.encoders.encoder import Encoder

    if model:
        return model_encoder(model, name, runtime)
    return Encoder(name or DEFAULT_TILE_ENCODER, runtime)


class Cohort:
    """A table and the `Source` of its inputs, fit for the ``model`` that will see them.

    ``side`` is that of the tiles of a new model that will learn from pixels. ``compatibility`` is
    another cohort's, whose inputs these must match. ``key`` picks one of a feature file's arrays.
    ``in_use`` has the titles of the columns that any task reads, which are never features.
    """

    def __init__(
        self,
        table: Table,
        features: Features | None,
        encoder: str | None,
        model: Manifest | None,
        runtime: Runtime,
        side: int | None = None,
        compatibility: FeatureCompatibility | None = None,
        key: str | None = None,
        load: EncoderLoader = load_encoder,
        in_use: Collection[str] = (),
    ) -> None:
        self.table, self.key = table, key
        learned = (update.columns for update in model.updates) if model else ()
        self.in_use = titles_in_use(table.columns, *learned).union(in_use)
        self.compatibility = shared = compatibility or FeatureCompatibility(model)
        self._features, self._features_given = features, features is not None
        self._again = lambda other, place: Cohort(
            other, place, encoder, model, runtime, side, shared, key, load, self.in_use
        )
        self.inputs = "tiles" if table.of_tiles else "slides"
        if model and model.recipe.inputs != self.inputs:
            raise HistoclError(
                f"{table.name} lists {self.inputs}, but the model learned {model.recipe.inputs}."
                " Slides are listed in a column slide_id, and tiles in a column path."
            )
        self.source: Source
        if not table.of_tiles:
            if encoder:
                raise UsageError("`encoder=` is for tiles. Slides go through `histocl.extract()`.")
            self._features = table.folder / "features" if features is None else features
            self.source = FeatureFiles(self._features, shared, key, self.in_use)
        elif features is not None or key:
            raise UsageError(
                f"`features=` and `feature_key=` are for slides, but {table.name} lists tiles. If"
                " its rows are slides, name their column with `Columns(id=)`."
            )
        elif pixels := pixel_side(model.recipe.settings) if model else side:
            refuse_encoder(encoder)
            self.source = TilePixels(table.folder, shared, pixels)
        else:
            self.source = EmbeddedTiles(table.folder, shared, lambda: load(model, encoder, runtime))

    def beside(self, table: Table) -> "Cohort":
        """Another table for the same model. Its features lie beside it, or among these."""
        if table.of_tiles != self.table.of_tiles:
            raise HistoclError(f"{table.name} does not list {self.inputs}, as the update does.")
        places = [None] if table.of_tiles else [None, self._features]
        found: list[Cohort] = [self._again(table, place) for place in places]
        found = found[::-1] if self._features_given else found  # the first wins a tie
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
            names = with_near_misses(failed, source.strays(self.table.rows) * (lack == no_file))
            only_test = all(row.split == "test" for row in rows if row.id in failed)
            noun = f"test {source.noun}" if only_test else source.noun
            message = f"{task} has {counted(len(failed), noun)} with {lack}"
            if lack == "no label":  # not every question is answered for every slide
                message += f", left out of this task: {listing(names, 3)}."
                problems.append(warning(message, failed))
            elif lack == no_file and not source.exists:
                problems.append(error(f"{source.where}: there is no such folder.", _NO_FOLDER, []))
            else:
                problems.append(
                    error(f"{message}: {listing(names)}.", "Mend this.", failed, SKIP_MISSING)
                )
        return wanted, problems
