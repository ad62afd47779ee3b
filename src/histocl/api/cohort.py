"""A table joined to its inputs: the step that `learn` and `evaluate` share."""

from collections.abc import Sequence
from pathlib import Path

from histocl.api.agreement import Agreement
from histocl.api.encoding import DEFAULT_TILE_ENCODER, model_encoder
from histocl.api.paths import PathLike
from histocl.api.sources import FeatureFiles, Source, TileFiles
from histocl.data.columns import Columns
from histocl.data.tables import Row, check_task_rows, read_table
from histocl.errors import HistoclError, UsageError, counted, listing
from histocl.progress import log
from histocl.runtime import Runtime
from histocl.slides.encoders import Encoder
from histocl.store.manifest import Manifest


class Cohort:
    """A table and the `Source` of its bags, fit for the ``model`` that will see them."""

    def __init__(
        self,
        table: PathLike,
        columns: Columns | None,
        features: PathLike | None,
        encoder: str | None,
        model: Manifest | None,
        runtime: Runtime,
    ) -> None:
        self.table = found = read_table(Path(table), columns or Columns())
        self.agreement = Agreement(model)
        self.inputs = "tiles" if found.of_tiles else "slides"
        if model and model.recipe.inputs != self.inputs:
            raise HistoclError(
                f"{found.name} lists {self.inputs}, but the model learned {model.recipe.inputs}."
                " Slides are listed in a column slide_id, and tiles in a column path."
            )
        self.source: Source
        if not found.of_tiles:
            if encoder:
                raise UsageError("--encoder is for tiles. Slides go through `histocl extract`.")
            folder = found.folder / "features" if features is None else Path(features)
            self.source = FeatureFiles(folder, self.agreement)
            return
        if features is not None:
            raise UsageError(
                f"--features is for slides, but {found.name} lists tiles. If its rows are slides,"
                " name their column with --id-column."
            )

        def load() -> Encoder:
            if model:
                return model_encoder(model, encoder, runtime)
            return Encoder(encoder or DEFAULT_TILE_ENCODER, runtime)

        self.source = TileFiles(found.folder, self.agreement, load)

    def usable(
        self, rows: Sequence[Row], task: str, splits: Sequence[str], skip_missing: bool
    ) -> list[Row]:
        """A task's rows of the given splits. Those without a label, split or file stop the work."""
        check_task_rows(rows, self.table.name)
        wanted = [row for row in rows if row.split in (*splits, None, "")]
        tests = {
            "no split": lambda row: row.split != "",
            "no label": lambda row: row.label != "",
            f"no file under {self.source.folder}": self.source.has,
        }
        for lack, passes in tests.items():
            failed = {row.id: None for row in wanted if not passes(row)}
            if not failed:
                continue
            what = f"{counted(len(failed), self.source.noun)} with {lack}: {listing(failed)}"
            if not skip_missing:
                raise HistoclError(
                    f"{self.table.name}: {task} has {what}. Mend this, or pass --skip-missing."
                )
            log.warning("%s: leaving out %s.", task, what)
            wanted = [row for row in wanted if row.id not in failed]
        return wanted
