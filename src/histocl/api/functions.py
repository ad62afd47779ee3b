"""The functions that take a model's folder. Each opens a `Model`, and calls one of its methods."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histocl.discovery.paths import PathLike, as_several
from histocl.errors import UsageError
from histocl.model.model import Model
from histocl.signatures import on_folder
from histocl.store.folder import ModelFolder

if TYPE_CHECKING:
    from histocl.tables.problems import Problem
    from histocl.tables.read import TableLike


def _open(model: PathLike, *, device: str = "auto", precision: str = "auto") -> Model:
    return Model(Path(model), device=device, precision=precision)


learn = on_folder(_open, Model.learn)
predict = on_folder(_open, Model.predict_records)
evaluate = on_folder(_open, Model.evaluate)
info = on_folder(_open, Model.info)
rollback = on_folder(_open, Model.rollback)
drop = on_folder(_open, Model.drop)
rename = on_folder(_open, Model.rename)
forget = on_folder(_open, Model.forget)
export = on_folder(_open, Model.export)
prune = on_folder(_open, Model.prune)
verify = on_folder(_open, Model.verify)


def check(table: "TableLike", *, model: PathLike | None = None, **options: Any) -> list["Problem"]:
    """Every problem of a table and its files, also against a ``model``. See `Model.check`."""
    if model is not None:
        ModelFolder(Path(model)).require()
    return Model(model, device="cpu").check(table, **options)


def merge(out: PathLike, models: Sequence[Model | PathLike], **options: Any) -> Model:
    """Make the folder ``out`` a model that knows all these models' tasks. See `Model.merge`."""
    if not (given := as_several(models)):
        raise UsageError("Name two models or more to merge.")
    first = given[0] if isinstance(given[0], Model) else Model(given[0])
    return first.merge(*given[1:], out=Path(out), **options)
