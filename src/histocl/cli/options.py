"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from histocl.errors import UsageError
from histocl.tables.columns import Columns

_COLUMNS = "Other column names"
_HARDWARE = "Hardware"


def option(text: str, metavar: str, *names: str, panel: str | None = None) -> Any:
    """An option with its help text. A flag has an empty ``metavar``."""
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The model's folder.")]
Table = Annotated[
    Path,
    typer.Argument(
        metavar="TABLE",
        help="A CSV, TSV or xlsx file with slide_id and label (for tiles: path and label), or a"
        " folder with one subfolder of tiles per class.",
    ),
]
Features = Annotated[
    Path | None, option("The feature files. By default, 'features' beside the table.", "DIR")
]
Tasks = Annotated[
    list[str] | None,
    option("A task's rows, or its name if there is no task column. Repeatable.", "NAME", "--task"),
]
Splits = Annotated[Path | None, option("Take the split from one of CLAM's split files.", "FILE")]
SlideTable = Annotated[
    Path | None, option("The patients' slides, where TABLE lists patients, as in STAMP.", "FILE")
]
Version = Annotated[int | None, option("This version, in place of the current one.", "N")]
SkipMissing = Annotated[
    bool, option("Leave out rows that have no label, split or file.", "", "--skip-missing")
]
SlideMpp = Annotated[float | None, option("The scans' µm per pixel, in place of their own.", "X")]
SlideList = Annotated[
    Path | None,
    option(
        "Only the slides in this table's column wsi, at any mpp that it gives.", "FILE", "--list"
    ),
]
MovedEncoder = Annotated[
    str | None, option("The folder of the model's encoder, if it has moved.", "DIR")
]
Json = Annotated[bool, option("Print JSON.", "", "--json")]

IdColumn = Annotated[str | None, option("In place of slide_id.", "COL", panel=_COLUMNS)]
PathColumn = Annotated[str | None, option("In place of path.", "COL", panel=_COLUMNS)]
LabelColumn = Annotated[str | None, option("In place of label.", "COL", panel=_COLUMNS)]
CaseColumn = Annotated[str | None, option("In place of case_id.", "COL", panel=_COLUMNS)]
TaskColumn = Annotated[str | None, option("In place of task.", "COL", panel=_COLUMNS)]
SplitColumn = Annotated[str | None, option("In place of split.", "COL", panel=_COLUMNS)]

Device = Annotated[str, option("auto, cpu, cuda or cuda:N.", "NAME", panel=_HARDWARE)]
Precision = Annotated[str, option("auto, float32 or bfloat16.", "NAME", panel=_HARDWARE)]
Workers = Annotated[
    int | None, option("Local processes: one, or one for each GPU.", "N", panel=_HARDWARE)
]
Scheduler = Annotated[str | None, option("Run on this Dask cluster.", "ADDRESS", panel=_HARDWARE)]


def columns(*names: str | None) -> Columns:
    """From the column options, in the order in which they stand above."""
    return Columns(
        **dict(zip(("id", "path", "label", "case", "task", "split"), names, strict=True))
    )


def parse_check_table(text: str) -> Path | tuple[str, Path]:
    """``lung=a.csv`` to ``("lung", Path("a.csv"))``. A file's own name may hold the sign too."""
    task, equals, path = text.partition("=")
    return (task, Path(path).expanduser()) if equals and not Path(text).exists() else Path(text)


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    """``["a.b=1"]`` to ``{"a.b": "1"}``."""
    settings = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"--set {pair}: write it as NAME=VALUE.")
        settings[name.strip().lower()] = value.strip()
    return settings
