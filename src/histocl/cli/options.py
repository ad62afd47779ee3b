"""The commands' arguments and options. Each has the name of the Python argument that it fills."""

import copy
from collections.abc import Callable, Mapping
from functools import partial, wraps
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from histocl.base.errors import UsageError
from histocl.base.signatures import with_signature
from histocl.data.tables.sheet import Columns

REQUIRED = Parameter.empty
Command = Callable[..., None]


def argument(
    name: str, kind: Any, metavar: str, text: str = "", default: Any = REQUIRED
) -> Parameter:
    """A positional argument with its help text."""
    described = Annotated[kind, typer.Argument(metavar=metavar, help=text)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=described)


def option(
    name: str,
    kind: Any,
    metavar: str,
    text: str,
    *,
    default: Any = None,
    spelled: str = "",
    panel: str | None = None,
) -> Parameter:
    """An option with its help text. It is ``spelled`` as its name, unless that is given."""
    spelled = spelled or "--" + name.replace("_", "-")
    described = Annotated[
        kind, typer.Option(spelled, help=text, metavar=metavar, rich_help_panel=panel)
    ]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=described)


def flag(name: str, text: str, **more: Any) -> Parameter:
    """An option without a value. ``no_x`` makes the argument ``x`` false."""
    return option(name, bool, "", text, default=False, **more)


def takes(*parameters: Parameter) -> Callable[[Command], Command]:
    """Give a command these parameters. It receives them as the Python API takes them."""

    def decorate(command: Command) -> Command:
        wrapper = wraps(command)(lambda **given: command(**_as_arguments(given)))
        return with_signature(wrapper, Signature(parameters))

    return decorate


def _as_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    found = dict(given)
    for name in (name for name in given if name.startswith("no_")):
        found[name.removeprefix("no_")] = not found.pop(name)
    if "sheet" in given:
        titles = {n.removesuffix("_column"): found.pop(n) for n in given if n.endswith("_column")}
        found["columns"] = Columns(**titles, sheet=found.pop("sheet"))
    if given.get("check_on"):
        found["check_on"] = [_check_table(text) for text in given["check_on"]]
    for name, spelled in (("settings", "--set"), ("groups", "--group")):
        if name in given:
            found[name] = _pairs(given[name] or [], spelled)
    return found


def _check_table(text: str) -> Path | tuple[str, Path]:
    """``lung=a.csv`` to ``("lung", Path("a.csv"))``. A file's own name may hold the sign too."""
    task, equals, path = text.partition("=")
    return (task, Path(path).expanduser()) if equals and not Path(text).exists() else Path(text)


def _pairs(pairs: list[str], spelled: str) -> dict[str, str]:
    """``["a.b=1"]`` to ``{"a.b": "1"}``."""
    found: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{spelled} {pair}: write it as NAME=VALUE.")
        if found.setdefault(name.strip().lower(), value.strip()) != value.strip():
            raise UsageError(f"{spelled} gives {name.strip()} two values. Keep one.")
    return found


class OnceCommand(TyperCommand):
    """Refuses two values for an option that takes one, since Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        gathering = copy.copy(self)
        gathering.params = [copy.copy(parameter) for parameter in self.params]
        options = (p for p in gathering.params if isinstance(p, TyperOption))
        single = [each for each in options if not (each.multiple or each.is_flag)]
        for each in single:
            each.multiple = True
        given = gathering.make_parser(ctx).parse_args(list(args))[0]
        for each in single:
            if len(values := list(dict.fromkeys(given.get(each.name or "", [])))) > 1:
                raise UsageError(
                    f"{each.opts[0]} is given twice, as {values[0]} and {values[1]}, but it takes"
                    " one value. Keep one."
                )
        return super().parse_args(ctx, args)


_column = partial(option, kind=str, metavar="COL", panel="Other column names")
_of_task = partial(option, panel="The task")
of_hardware = partial(option, panel="Hardware")
_REPORT = "Before and after"

MODEL = argument("model", Path, "MODEL", "The model's folder.")
OUT = argument("out", Path, "OUT", "A new folder.")
TABLE = argument(
    "table",
    Path,
    "TABLE",
    "A CSV, TSV or xlsx file with slide_id and label (for tiles: path and label), or a folder with"
    " one subfolder of tiles per class.",
)
VERSION = option("version", int, "N", "This version, in place of the current one.")
JSON = flag("as_json", "Print JSON.", spelled="--json")
MOVED_ENCODER = option("encoder", str, "DIR", "The folder of the model's encoder, if it has moved.")
FEATURE_KEY = option("feature_key", str, "NAME", "The features, where a file has several arrays.")
ALLOW_SHIFT = flag("allow_shift", "Accept numbers or bags unlike those that the task learned.")
SLIDES = (
    option("slide_mpp", float, "X", "The scans' µm per pixel, in place of their own."),
    option(
        "slide_list",
        Path,
        "FILE",
        "Only the slides in this table's column wsi, at any mpp that it gives.",
        spelled="--list",
    ),
    option(
        "regions", Path, "DIR", "Only tiles inside the outlines in DIR/<slide_id>.geojson or .xml."
    ),
)
MAX_TILES = option("max_tiles", int, "N", "Read only so many tiles of a slide, spread evenly.")
HARDWARE = (
    of_hardware(
        "device", str, "NAME", "auto, cpu, cuda, cuda:N, or mps for Apple's GPU.", default="auto"
    ),
    of_hardware(
        "precision",
        str,
        "NAME",
        "auto, float32 or bfloat16; for the encoder also float16, or int8 on a CPU.",
        default="auto",
    ),
)
WORKERS = (
    of_hardware("workers", int, "N", "Local processes: one, or one for each GPU."),
    of_hardware("scheduler", str, "ADDRESS", "Run on this Dask cluster."),
)
TILE_COLUMNS = (
    *(
        _column(f"{n}_column", text=f"In place of {n}.")
        for n in ("path", "label", "task", "split", "site")
    ),
    _column("case_column", text="In place of case_id."),
    _column("sheet", metavar="NAME", text="The workbook's worksheet."),
)
READING = (
    option(
        "features",
        Path,
        "DIR",
        "The feature files, or one table of them. By default, 'features' beside TABLE.",
    ),
    option(
        "tasks",
        list[str],
        "NAME",
        "A task's rows, or its name if there is no task column. Repeatable.",
        spelled="--task",
    ),
    option("splits", Path, "FILE", "Take the split from one of CLAM's split files."),
    option(
        "slide_table",
        Path,
        "FILE",
        "The patients' slides, where TABLE lists patients, as in STAMP.",
    ),
    FEATURE_KEY,
    flag("skip_missing", "Leave out rows that have no split or no file."),
    ALLOW_SHIFT,
    _column("id_column", text="In place of slide_id."),
    *TILE_COLUMNS,
    _column("time_column", text="For survival: the time."),
    _column("event_column", text="For survival: 1 is an event."),
    _column("censored_column", text="For survival: 1 is no event."),
)
CHECKS = (
    option(
        "check_on",
        list[str],
        "[TASK=]TABLE",
        "Score this table's test rows in the report. Repeatable.",
        panel=_REPORT,
    ),
    option(
        "features", Path, "DIR", "The feature files of --check-on, if not beside it.", panel=_REPORT
    ),
)
DECIDING = (
    _of_task("positive", str, "LABEL", "Of two classes, the one that gets a threshold."),
    _of_task("sensitivity", float, "X", "Choose the threshold for this sensitivity."),
    _of_task("specificity", float, "X", "Choose the threshold for this specificity."),
    _of_task(
        "max_error", float, "X", "The share of accepted answers that may be wrong; at first 0.05."
    ),
)
LEARNING = (
    *READING,
    _of_task("target", str, "KIND", "class (the default), grade, number or survival."),
    _of_task("order", str, "G1,G2,G3", "For grades: all of them, from the lowest."),
    _of_task("normal", str, "LABEL", "The class that is the lack of a finding."),
    _of_task(
        "group", str, "NAME", "A task that is asked of the same slides; a new name keeps it apart."
    ),
    flag("by_patient", "Make one case of a patient's slides.", panel="The task"),
    flag("replace", "Teach it afresh, in place of what the model knew.", panel="The task"),
    flag("correct", "Give learned slides the table's labels.", panel="The task"),
    *DECIDING,
    option(
        "method",
        str,
        "NAME",
        "panel (the default), cosformer, finetune, joint, separate, ewc, online-ewc, lwf, icarl,"
        " agem, cope, gdumb, er, er-ace, derpp, akd, conslide, linear or ranpac; or the .py file of"
        " a strategy.",
    ),
    option("preset", str, "NAME", "default or paper."),
    option("seed", int, "N", "The model's random seed; 0 by default."),
    option(
        "settings",
        list[str],
        "NAME=VALUE",
        "Change a setting of the preset. Repeatable.",
        spelled="--set",
    ),
    option("encoder", str, "NAME", "For tiles: a frozen encoder's name or folder."),
    flag("skip_learned", "Leave out rows that the task has learned."),
    flag("allow_leaks", "Accept a patient or a copy on two sides of the split."),
    flag("allow_loss", "Accept that the task loses learned slides or its threshold."),
    option("renewed_consent", list[str], "ID", "Learn this forgotten patient again. Repeatable."),
    CHECKS[0],
    option(
        "max_drop",
        float,
        "X",
        "Hold back an update that costs an old task more of its score than this fraction; 1 accepts"
        " any update. By default, a large and certain loss does, and so do contradicting labels.",
        panel=_REPORT,
    ),
    flag("no_report", "Score nothing.", panel=_REPORT),
)
