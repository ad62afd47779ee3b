"""The arguments of `Model`'s longer methods, whose docstrings describe them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from histocl.data.features import Features
    from histocl.data.paths import PathLike
    from histocl.data.tables.read import TableLike
    from histocl.data.tables.sheet import Columns

    CheckTables = TableLike | Sequence[TableLike | tuple[str, TableLike]]
    Names = str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """Where a table's rows find their inputs."""

    features: Features | None = None
    feature_key: str | None = None
    encoder: str | None = None


@dataclass(frozen=True)
class TableOptions(InputOptions):
    """A table, and how it is read."""

    table: TableLike
    _: KW_ONLY
    tasks: Names = None
    columns: Columns | None = None
    splits: TableLike | None = None
    slide_table: TableLike | None = None
    skip_missing: bool = False
    allow_leaks: bool = False
    allow_shift: bool = False


@dataclass(frozen=True, kw_only=True)
class LearnOptions(TableOptions):
    """Of `learn` and `check`."""

    target: str | None = None
    order: str | Sequence[object] | None = None
    normal: str | None = None
    group: str | None = None
    by_patient: bool = False
    replace: bool = False
    correct: bool = False
    positive: str | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    max_error: float | None = None
    method: str | None = None
    preset: str | None = None
    seed: int | None = None
    settings: Mapping[str, Any] | None = None
    skip_learned: bool = False
    allow_loss: bool = False
    renewed_consent: Names = None
    check_on: CheckTables | None = None
    max_drop: float | None = None
    report: bool = True


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(TableOptions):
    """Of `evaluate`."""

    by: Names = None
    predictive_values: bool = False
    out: PathLike | None = None
    report: PathLike | None = None
    keep: str | None = None
    version: int | None = None


@dataclass(frozen=True)
class EmbedOptions:
    """Inputs without labels, and how they are read."""

    inputs: Features | Iterable[PathLike]
    _: KW_ONLY
    patients: TableLike | None = None
    case_column: str | None = None
    feature_key: str | None = None
    mpp: float | None = None
    slide_mpp: float | None = None
    slide_list: TableLike | None = None
    regions: PathLike | None = None
    allow_shift: bool = False
    encoder: str | None = None
    version: int | None = None
    max_tiles: int | None = None


@dataclass(frozen=True, kw_only=True)
class PredictOptions(EmbedOptions):
    """Of `predict` and `predict_records`."""

    task: Names = None
    heatmaps: PathLike | None = None
    deep_zoom: bool = True
    early_stop: bool | None = None
    workers: int | None = None
    scheduler: str | None = None


@dataclass(frozen=True)
class ThresholdOptions:
    """Of `threshold`."""

    task: str
    _: KW_ONLY
    positive: str | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    probability: float | None = None
    pin: bool = False
    remove: bool = False
    max_error: float | None = None
    check_on: CheckTables | None = None
    features: Features | None = None


@dataclass(frozen=True)
class Checks:
    """The tables on which a repair's report scores the model, and their features.

    It leaves out the patients who are being ``erased``.
    """

    check_on: CheckTables | None = None
    features: Features | None = None
    erased: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class EraseOptions(InputOptions):
    """Of `forget` with ``erase``."""

    skip_missing: bool = False
    dry_run: bool = False
    cases: PathLike | None = None
    check_on: CheckTables | None = None


@dataclass(frozen=True)
class SwitchOptions:
    """Of `switch_encoder`."""

    out: PathLike | None = None
    _: KW_ONLY
    old: Features
    new: Features
    table: TableLike | None = None
    new_key: str | None = None
    leave_behind: Names = None
