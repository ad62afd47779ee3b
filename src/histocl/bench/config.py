"""A benchmark's TOML file, as checked records."""

import tomllib
from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from histocl.base.errors import HistoclError, listing
from histocl.base.records import Record
from histocl.data.tables.sheet import Columns
from histocl.methods.settings import Count


def _flat(table: Any) -> Any:
    """TOML reads ``a.b = 1`` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for name, value in table.items():
        inner = isinstance(value, dict)
        flat |= {f"{name}.{key}": v for key, v in value.items()} if inner else {name: value}
    return flat


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Listed = BeforeValidator(_listed)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Filled = Field(min_length=1)
Names = Annotated[list[str], Listed, Filled]
Settings = Annotated[dict[str, Any], BeforeValidator(_flat)]
Grid = Annotated[dict[str, Annotated[list[Any], Filled]], BeforeValidator(_flat)]


class Stains(Record):
    """The options of `histocl stain`."""

    macenko: bool = False
    shift: bool = True
    printed_fading: bool = False


class Data(Record):
    """One data set, read as `learn` reads it. In ``labels``, ``*`` stands for every other label."""

    table: str
    name: str | None = None
    features: str | None = None
    feature_key: str | None = None
    slide_table: str | None = None
    columns: dict[str, str] = {}
    tasks: Names | None = None
    target: Annotated[str | None, AnyCase] = None
    order: str | list[str | int] | None = None
    normal: Annotated[str, BeforeValidator(str)] | None = None
    group: str | None = None
    by_patient: bool = False
    positive: Annotated[str, BeforeValidator(str)] | None = None
    labels: dict[str, str] = {}
    equal_classes: bool = False
    per_class: Count | None = None
    stains: Stains | None = None
    skip_missing: bool = False
    allow_leaks: bool = False

    @model_validator(mode="after")
    def _columns_exist(self) -> Self:
        known = [field.name for field in fields(Columns) if field.name != "split"]
        if strange := sorted(self.columns.keys() - set(known)):
            raise ValueError(f"columns has '{strange[0]}', but takes only {listing(known, 20)}")
        return self


class Folds(Record):
    """Folds that test each row once, with whole patients or whole sites held out, or both."""

    count: Annotated[int, Field(ge=2, le=100)] = 5
    by: Annotated[list[Annotated[Literal["patient", "site"], AnyCase]], Listed, Filled] = [
        "patient"
    ]


@dataclass(frozen=True)
class Split:
    """Where the test rows come from: a column or a file, or else a fold of those drawn ``by``.

    With neither, it is the column ``split``, which need not exist.
    """

    name: str
    given: str | None = None
    by: str | None = None
    fold: int = 0


class Scenario(Record):
    """How the data is cut into updates, and what else is particular to that."""

    name: str | None = None
    kind: Annotated[Literal["task", "class", "domain", "data"], AnyCase]
    groups: Annotated[list[Names], Filled] | None = None
    count: Count | None = None
    column: str | None = None
    order: Annotated[Literal["forward", "reversed", "shuffled"], AnyCase] = "forward"
    volume: dict[str, Count] = {}
    told: bool = False
    online: bool = False
    part: Count | None = None
    methods: Names | None = None
    settings: Settings = {}

    @property
    def title(self) -> str:
        """Its name, or one made of its options."""
        order = "" if self.order == "forward" else f", {self.order}"
        return self.name or f"{self.kind}-incremental{order}{', online' if self.online else ''}"

    @model_validator(mode="after")
    def _options_fit_the_kind(self) -> Self:
        if self.groups and (self.count or self.kind == "data"):
            raise ValueError("groups go neither with count nor with kind = 'data'")
        if self.column and self.kind != "domain":
            raise ValueError("only kind = 'domain' takes a column")
        return self


class EachTask(Scenario):
    """Stands in where a config has no scenario. It never divides a task's classes."""


class Variant(Record):
    """A row of the tables: a method with its own settings, and a grid of them to search."""

    method: str | None = None
    preset: Annotated[str | None, AnyCase] = None
    encoder: str | None = None
    settings: Settings = {}
    grid: Grid = {}


class Config(Record):
    """The whole file."""

    title: str = "Benchmark"
    data: Annotated[list[Data], Listed, Filled]
    splits: Names | None = None
    folds: Folds | None = None
    tries: Annotated[int, Field(gt=0, le=1000)] | None = None
    seeds: Annotated[list[int], Listed, Filled] = [0]
    score: Annotated[Literal["balanced_accuracy", "accuracy", "auroc", "kappa"], AnyCase] = (
        "balanced_accuracy"
    )
    preset: Annotated[str, AnyCase] = "default"
    encoder: str | None = None
    methods: Names
    settings: Settings = {}
    scenario: Annotated[list[Scenario], Listed, Filled] = [EachTask(kind="task")]
    method: dict[str, Variant] = {}

    @property
    def design(self) -> str:
        """What a study of one update is called."""
        return f"{self.folds.count}-fold cross-validation" if self.folds else "one update"

    def all_splits(self) -> list[Split]:
        """Every split that is run."""
        if self.folds:
            numbers = range(self.folds.count)
            return [
                Split(f"{by} fold {n + 1}", None, by, n) for by in self.folds.by for n in numbers
            ]
        return [Split(name, name) for name in self.splits] if self.splits else [Split("split")]

    def section(self, scenario: Scenario, split: Split) -> str:
        """The name under which runs are averaged. Folds by patient and by site stay apart."""
        several = self.folds and self.folds.by[1:]
        return f"{scenario.title}, by {split.by}" if several else scenario.title

    def sections(self) -> dict[str, tuple[Scenario, str | None]]:
        """Each `section`'s scenario, and what its folds are by."""
        return {self.section(s, by): (s, by.by) for s in self.scenario for by in self.all_splits()}

    def methods_of(self, scenario: Scenario) -> list[str]:
        """The rows of a scenario's tables."""
        return scenario.methods or self.methods

    @model_validator(mode="after")
    def _kappa_has_grades(self) -> Self:
        if self.score == "kappa" and not all(data.order for data in self.data):
            raise ValueError("score = 'kappa' is for grades, so give each data set an order")
        return self

    @model_validator(mode="after")
    def _names_are_clear(self) -> Self:
        rows = [self.methods_of(scenario) for scenario in self.scenario]
        titles = [scenario.title for scenario in self.scenario]
        if self.splits and self.folds:
            raise ValueError("splits names your own splits and folds draws new ones; keep one")
        splits = [split.name for split in self.all_splits()]
        for names in (titles, splits, [str(seed) for seed in self.seeds], *rows):
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"'{twice[0]}' stands twice; give each entry its own name")
        if unused := self.method.keys() - set(self.methods).union(*rows):
            raise ValueError(f"no list of methods has {listing(sorted(unused))}")
        return self


def read_config(path: Path) -> Config:
    """Read and check the file."""
    if not path.is_file():
        raise HistoclError(f"{path}: there is no such file.")
    try:
        return Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise HistoclError(f"{path}: the file cannot be read ({error.strerror}).") from error
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise HistoclError(f"{path.name}: this is not TOML in UTF-8 ({error}).") from error
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            place = ".".join(
                str(part + 1 if isinstance(part, int) else part) for part in fault["loc"]
            )
            unknown = fault["type"] == "extra_forbidden"
            what = "no such key here" if unknown else fault["msg"].removeprefix("Value error, ")
            faults.append(f"{place}: {what}" if place else what)
        raise HistoclError(f"{path.name}: {'; '.join(faults)}.") from error
