"""The commands that teach and use a model. A function's docstring is the command's help."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import histocl
from histocl.cli import options as o
from histocl.cli.options import option
from histocl.cli.output import scores as printing
from histocl.cli.output.predictions import refuse_bad_target, write_predictions

_REPORT = "Before and after"
_METHODS = (
    "panel (the default), cosformer, finetune, joint, separate, ewc, online-ewc, lwf, icarl, agem,"
    " cope, gdumb, er, er-ace or derpp; or the .py file of a strategy."
)


def learn(
    model: o.Model,
    table: o.Table,
    features: o.Features = None,
    tasks: o.Tasks = None,
    splits: o.Splits = None,
    slide_table: o.SlideTable = None,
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
        bool, option("Accept a patient on two sides of the split.", "", "--allow-leaks")
    ] = False,
    check_on: Annotated[
        list[str] | None,
        option("Score this table's test rows too. Repeatable.", "[TASK=]TABLE", panel=_REPORT),
    ] = None,
    max_drop: Annotated[
        float | None,
        option(
            "Hold back an update that costs an old task more balanced accuracy than this fraction.",
            "X",
            panel=_REPORT,
        ),
    ] = None,
    no_report: Annotated[bool, option("Score nothing.", "", "--no-report", panel=_REPORT)] = False,
    id_column: o.IdColumn = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    case_column: o.CaseColumn = None,
    task_column: o.TaskColumn = None,
    split_column: o.SplitColumn = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
) -> None:
    """Create a model or add to one: a new task, new classes, or more cases.

    Method, preset, seed, settings and encoder are fixed when the model is created.
    """
    teach = partial(
        histocl.learn,
        model,
        table,
        features=features,
        tasks=tasks,
        method=method,
        preset=preset,
        seed=seed,
        settings=o.parse_settings(settings),
        columns=o.columns(
            id_column, path_column, label_column, case_column, task_column, split_column
        ),
        splits=splits,
        slide_table=slide_table,
        encoder=encoder,
        skip_missing=skip_missing,
        skip_learned=skip_learned,
        allow_leaks=allow_leaks,
        check_on=[o.parse_check_table(text) for text in check_on or []],
        max_drop=max_drop,
        report=not no_report,
        device=device,
        precision=precision,
    )
    try:
        printing.show_learning(model, teach())
    except histocl.HeldBack as held:
        printing.show_learning(model, held.versions)
        raise


def predict(
    model: o.Model,
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Slides, feature files, tiles or folders of them."),
    ],
    task: Annotated[str | None, option("Choose among this task's classes only.", "NAME")] = None,
    out: Annotated[Path | None, option("Write the CSV here, not to the screen.", "FILE")] = None,
    heatmaps: Annotated[
        Path | None, option("Write heatmaps, QuPath overlays and a page here.", "DIR")
    ] = None,
    mpp: Annotated[float | None, option("The scale to tile at, if the tasks differ.", "X")] = None,
    slide_mpp: o.SlideMpp = None,
    slide_list: o.SlideList = None,
    encoder: o.MovedEncoder = None,
    version: o.Version = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
) -> None:
    """Give each input's class and probabilities, as CSV."""
    refuse_bad_target(out)
    predictions = histocl.predict(
        model,
        inputs,
        task=task,
        heatmaps=heatmaps,
        mpp=mpp,
        slide_mpp=slide_mpp,
        slide_list=slide_list,
        encoder=encoder,
        version=version,
        device=device,
        precision=precision,
    )
    classes = next((list(p.probabilities) for p in predictions if p.probabilities), None) or [
        (name, label)
        for name, t in histocl.info(model, version=version)["tasks"].items()
        for label in t["labels"]
    ]
    write_predictions(predictions, classes, out)
    raise typer.Exit(int(any(prediction.status == "error" for prediction in predictions)))


def evaluate(
    model: o.Model,
    table: o.Table,
    features: o.Features = None,
    tasks: o.Tasks = None,
    splits: o.Splits = None,
    slide_table: o.SlideTable = None,
    version: o.Version = None,
    report: Annotated[
        Path | None, option("Write a page with the curves here.", "FILE.html")
    ] = None,
    as_json: o.Json = False,
    encoder: o.MovedEncoder = None,
    skip_missing: o.SkipMissing = False,
    id_column: o.IdColumn = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    case_column: o.CaseColumn = None,
    task_column: o.TaskColumn = None,
    split_column: o.SplitColumn = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
) -> None:
    """Score the test rows (all rows if there is no split), with the task not told and told."""
    evaluation = histocl.evaluate(
        model,
        table,
        features=features,
        tasks=tasks,
        columns=o.columns(
            id_column, path_column, label_column, case_column, task_column, split_column
        ),
        splits=splits,
        slide_table=slide_table,
        encoder=encoder,
        skip_missing=skip_missing,
        version=version,
        report=report,
        device=device,
        precision=precision,
    )
    if as_json:
        print(json.dumps(evaluation, indent=2))
    else:
        printing.show_evaluation(evaluation)
