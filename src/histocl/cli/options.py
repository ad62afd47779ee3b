"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from histocl.base.errors import UsageError
from histocl.base.signatures import with_signature
from histocl.data.tables.sheet import Columns

Command = Callable[..., None]

_COLUMNS = "Other column names"
REPORT = "Before and after"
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
    Path | None,
    option("The feature files, or one table of them. By default, 'features' beside TABLE.", "DIR"),
]
FeatureKey = Annotated[str | None, option("The features, where a file has several arrays.", "NAME")]
Target = Annotated[str | None, option("class (the default), number or survival.", "KIND")]
CheckOn = Annotated[
    list[str] | None,
    option("Score this table's test rows in the report. Repeatable.", "[TASK=]TABLE", panel=REPORT),
]
CheckFeatures = Annotated[
    Path | None, option("The feature files of --check-on, if not beside it.", "DIR", panel=REPORT)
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
    bool, option("Leave out rows that have no split or no file.", "", "--skip-missing")
]
AllowShift = Annotated[
    bool, option("Accept numbers or bags unlike those that the task learned.", "", "--allow-shift")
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
SiteColumn = Annotated[str | None, option("In place of site.", "COL", panel=_COLUMNS)]
TimeColumn = Annotated[str | None, option("For survival: the time.", "COL", panel=_COLUMNS)]
EventColumn = Annotated[str | None, option("For survival: 1 is an event.", "COL", panel=_COLUMNS)]
CensoredColumn = Annotated[
    str | None, option("For survival: 1 is no event.", "COL", panel=_COLUMNS)
]
Sheet = Annotated[str | None, option("The workbook's worksheet.", "NAME", panel=_COLUMNS)]

Device = Annotated[
    str, option("auto, cpu, cuda, cuda:N, or mps for Apple's GPU.", "NAME", panel=_HARDWARE)
]
Precision = Annotated[
    str, option("auto, float32, bfloat16, or float16 for the encoder.", "NAME", panel=_HARDWARE)
]
Workers = Annotated[
    int | None, option("Local processes: one, or one for each GPU.", "N", panel=_HARDWARE)
]
Scheduler = Annotated[str | None, option("Run on this Dask cluster.", "ADDRESS", panel=_HARDWARE)]


def with_options(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command the options of other functions.

    Each keyword names one of the command's parameters. The function's own parameters take its place
    on the command line, and the command receives what the function makes of them.
    """

    def decorate(command: Command) -> Command:
        own = {name: inspect.signature(group).parameters for name, group in groups.items()}

        @wraps(command)
        def wrapper(**given: Any) -> None:
            made = {name: groups[name](**{n: given.pop(n) for n in own[name]}) for name in groups}
            command(**given, **made)

        parameters = [
            each.replace(kind=each.KEYWORD_ONLY)
            for name, parameter in inspect.signature(command).parameters.items()
            for each in (own[name].values() if name in own else [parameter])
        ]
        return with_signature(wrapper, inspect.Signature(parameters))

    return decorate


def as_arguments(options: Mapping[str, Any], *others: str) -> dict[str, Any]:
    """A command's options as its function's arguments, less the ``others`` that it does not take.

    The column options become one `Columns`, and the tables of --check-on get their tasks.
    """
    found = {name: value for name, value in options.items() if name not in others}
    titles = {n.removesuffix("_column"): found.pop(n) for n in options if n.endswith("_column")}
    if titles:
        found["columns"] = Columns(**titles, sheet=found.pop("sheet", None))
    if found.get("check_on"):
        found["check_on"] = [_check_table(text) for text in found["check_on"]]
    return found


def _check_table(text: str) -> Path | tuple[str, Path]:
    """``lung=a.csv`` to ``("lung", Path("a.csv"))``. A file's own name may hold the sign too."""
    task, equals, path = text.partition("=")
    return (task, Path(path).expanduser()) if equals and not Path(text).exists() else Path(text)


def parse_pairs(pairs: list[str] | None, flag: str) -> dict[str, str]:
    """``["a.b=1"]`` to ``{"a.b": "1"}``."""
    found: dict[str, str] = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{flag} {pair}: write it as NAME=VALUE.")
        if found.setdefault(name.strip().lower(), value.strip()) != value.strip():
            raise UsageError(f"{flag} gives {name.strip()} two values. Keep one.")
    return found
