"""What `learn` and `check` are given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from histocl.data.features import Features
    from histocl.data.tables.read import TableLike
    from histocl.data.tables.sheet import Columns

    CheckTables = TableLike | Sequence[TableLike | tuple[str, TableLike]]
    Names = str | Sequence[str] | None


@dataclass(frozen=True)
class LearnOptions:
    """`Model.learn` describes each."""

    table: TableLike
    _: KW_ONLY
    features: Features | None = None
    tasks: Names = None
    target: str | None = None
    group: str | None = None
    by_patient: bool = False
    replace: bool = False
    positive: str | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    method: str | None = None
    preset: str | None = None
    seed: int | None = None
    settings: Mapping[str, Any] | None = None
    columns: Columns | None = None
    splits: TableLike | None = None
    slide_table: TableLike | None = None
    feature_key: str | None = None
    encoder: str | None = None
    skip_missing: bool = False
    skip_learned: bool = False
    allow_leaks: bool = False
    allow_loss: bool = False
    allow_shift: bool = False
    renewed_consent: Names = None
    check_on: CheckTables | None = None
    max_drop: float | None = None
    report: bool = True
