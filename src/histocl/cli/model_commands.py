"""The commands that teach and use a model. A function's docstring is the command's help."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import histocl
from histocl.cli import options as o
from histocl.cli.options import option
from histocl.cli.output import learning as printing
from histocl.cli.output.evaluation import show_evaluation
from histocl.cli.output.predictions import write_predictions

_TASK = "The task"
_METHODS = (
    "panel (the default), cosformer, finetune, joint, separate, ewc, online-ewc, lwf, icarl, agem,"
    " cope, gdumb, er, er-ace, derpp, akd, conslide, linear or ranpac;"
    " or the .py file of a strategy."
)


def learning_options(
    features: o.Features = None,
    tasks: o.Tasks = None,
    splits: o.Splits = None,
    slide_table: o.SlideTable = None,
    target: o.Target = None,
    group: Annotated[
        str | None,
        option(
            "A task that is asked of the same slides; a new name keeps it apart.",
            "NAME",
            panel=_TASK,
        ),
    ] = None,
    by_patient: Annotated[
        bool, option("Make one case of a patient's slides.", "", "--by-patient", panel=_TASK)
    ] = False,
    replace: Annotated[
        bool,
        option("Teach it afresh, in place of what the model knew.", "", "--replace", panel=_TASK),
    ] = False,
    positive: Annotated[
        str | None, option("Of two classes, the one that gets a threshold.", "LABEL", panel=_TASK)
    ] = None,
    sensitivity: Annotated[
        float | None, option("Choose the threshold for this sensitivity.", "X", panel=_TASK)
    ] = None,
    specificity: Annotated[
        float | None, option("Choose the threshold for this specificity.", "X", panel=_TASK)
    ] = None,
    method: Annotated[str | None, option(_METHODS, "NAME")] = None,
    preset: Annotated[str | None, option("default or paper.", "NAME")] = None,
    seed: Annotated[int | None, option("The model's random seed; 0 by default.", "N")] = None,
    settings: Annotated[
        list[str] | None,
        option("Change a setting of the preset. Repeatable.", "NAME=VALUE", "--set"),
    ] = None,
    encoder: Annotated[
        str | None, option("For tiles: a frozen encoder's name or folder.", "NAME")
    ] = None,
    skip_missing: o.SkipMissing = False,
    skip_learned: Annotated[
        bool, option("Leave out rows that the task has learned.", "", "--skip-learned")
    ] = False,
    allow_leaks: Annotated[
        bool, option("Accept a patient or a copy on two sides of the split.", "", "--allow-leaks")
    ] = False,
    allow_loss: Annotated[
        bool,
        option("Accept that the task loses learned slides or its threshold.", "", "--allow-loss"),
    ] = False,
    allow_shift: o.AllowShift = False,
    renewed_consent: Annotated[
        list[str] | None, option("Learn this forgotten patient again. Repeatable.", "ID")
    ] = None,
    check_on: o.CheckOn = None,
    max_drop: Annotated[
        float | None,
        option(
            "Hold back an update that costs an old task more of its score than this fraction; 1"
            " accepts any. By default, only a large and certain loss does.",
            "X",
            panel=o.REPORT,
        ),
    ] = None,
    no_report: Annotated[bool, option("Score nothing.", "", "--no-report", panel=o.REPORT)] = False,
    id_column: o.IdColumn = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    case_column: o.CaseColumn = None,
    task_column: o.TaskColumn = None,
    split_column: o.SplitColumn = None,
    site_column: o.SiteColumn = None,
    time_column: o.TimeColumn = None,
    event_column: o.EventColumn = None,
    censored_column: o.CensoredColumn = None,
    sheet: o.Sheet = None,
    feature_key: o.FeatureKey = None,
) -> dict[str, Any]:
    """The options of `learn` and `check`, as the arguments of their functions."""
    options = o.as_arguments(locals(), "no_report", "settings")
    return {**options, "settings": o.parse_pairs(settings, "--set"), "report": not no_report}


@o.with_options(options=learning_options)
def learn(
    model: o.Model,
    table: o.Table,
    options: dict[str, Any],
    device: o.Device = "auto",
    precision: o.Precision = "auto",
) -> None:
    """Create a model or add to one: a new task, new classes, or more cases.

    Method, preset, seed, settings and encoder are fixed when the model is created.
    """
    try:
        versions = histocl.learn(model, table, **options, device=device, precision=precision)
        printing.show_learning(model, versions)
    except histocl.HeldBack as held:
        printing.show_learning(model, held.versions)
        raise


def predict(
    model: o.Model,
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Slides, feature files, tiles or folders of them."),
    ],
    task: Annotated[list[str] | None, option("Answer this task only. Repeatable.", "NAME")] = None,
    patients: Annotated[
        Path | None, option("One answer for each patient of this table of slides.", "TABLE")
    ] = None,
    case_column: Annotated[str | None, option("The patients' column of --patients.", "COL")] = None,
    out: Annotated[Path | None, option("Write the CSV here, not to the screen.", "FILE")] = None,
    heatmaps: Annotated[
        Path | None, option("Write heatmaps, QuPath overlays and a viewer here.", "DIR")
    ] = None,
    no_deep_zoom: Annotated[
        bool, option("Spare the viewer the slides' full detail.", "", "--no-deep-zoom")
    ] = False,
    mpp: Annotated[float | None, option("The scale to tile at, if the tasks differ.", "X")] = None,
    slide_mpp: o.SlideMpp = None,
    slide_list: o.SlideList = None,
    regions: Annotated[
        Path | None, option("Read raw slides only within the outlines in this folder.", "DIR")
    ] = None,
    allow_shift: o.AllowShift = False,
    feature_key: o.FeatureKey = None,
    encoder: o.MovedEncoder = None,
    version: o.Version = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
) -> None:
    """Give each input's answers and probabilities, as CSV."""
    options = {
        name: value for name, value in locals().items() if name not in ("out", "no_deep_zoom")
    }
    from histocl.ops.answers import COLUMNS
    from histocl.ops.result_tables import refuse_other_file

    refuse_other_file(out, COLUMNS)
    predictions = histocl.predict(**options, deep_zoom=not no_deep_zoom)
    write_predictions(predictions.table(), out)
    raise typer.Exit(int(any(prediction.status == "error" for prediction in predictions)))


def evaluate(
    model: o.Model,
    table: o.Table,
    features: o.Features = None,
    tasks: o.Tasks = None,
    splits: o.Splits = None,
    slide_table: o.SlideTable = None,
    version: o.Version = None,
    by: Annotated[
        list[str] | None, option("Score each value of this column too. Repeatable.", "COLUMN")
    ] = None,
    predictive_values: Annotated[
        bool, option("Add each class's PPV and NPV.", "", "--predictive-values")
    ] = False,
    out: Annotated[
        Path | None, option("Write each row's truth and answers here.", "FILE.csv")
    ] = None,
    report: Annotated[
        Path | None, option("Write a page with the curves here.", "FILE.html")
    ] = None,
    as_json: o.Json = False,
    encoder: o.MovedEncoder = None,
    skip_missing: o.SkipMissing = False,
    allow_leaks: Annotated[
        bool, option("Score learned patients too, and mark the result.", "", "--allow-leaks")
    ] = False,
    allow_shift: o.AllowShift = False,
    id_column: o.IdColumn = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    case_column: o.CaseColumn = None,
    task_column: o.TaskColumn = None,
    split_column: o.SplitColumn = None,
    site_column: o.SiteColumn = None,
    time_column: o.TimeColumn = None,
    event_column: o.EventColumn = None,
    censored_column: o.CensoredColumn = None,
    sheet: o.Sheet = None,
    feature_key: o.FeatureKey = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
) -> None:
    """Score the test rows (all rows if there is no split), with the task not told and told."""
    evaluation = histocl.evaluate(**o.as_arguments(locals(), "as_json"))
    if as_json:
        print(json.dumps(evaluation, indent=2))
    else:
        show_evaluation(evaluation)
