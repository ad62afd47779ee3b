"""A table joined to its inputs: the step that `learn` and `evaluate` share."""

from collections.abc import Sequence
from pathlib import Path

from histocl.api.agreement import Agreement
from histocl.api.encoding import DEFAULT_TILE_ENCODER, model_encoder, refuse_encoder
from histocl.api.paths import PathLike
from histocl.api.sources import EmbeddedTiles, FeatureFiles, Source, TilePixels
from histocl.data.rows import Row
from histocl.data.tables import Table, check_task_rows
from histocl.errors import HistoclError, UsageError, counted, listing
from histocl.progress import log
from histocl.runtime import Runtime
from histocl.settings import pixel_side
from histocl.slides.encoders import Encoder
from histocl.store.manifest import Manifest


class Cohort:
    """A table and the `Source` of its inputs, fit for the ``model`` that will see them.

    ``side`` is that of the tiles of a new model that will learn from pixels.
    """

    def __init__(
        self,
        table: Table,
        features: PathLike | None,
        encoder: str | None,
        model: Manifest | None,
        runtime: Runtime,
        side: int | None = None,
    ) -> None:
        self.table = found = table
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
        if side := pixel_side(model.recipe.settings) if model else side:
            refuse_encoder(encoder)
            self.source = TilePixels(found.folder, self.agreement, side)
            return

        def load() -> Encoder:
            if model:
                return model_encoder(model, encoder, runtime)
            return Encoder(encoder or DEFAULT_TILE_ENCODER, runtime)

        self.source = EmbeddedTiles(found.folder, self.agreement, load)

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
