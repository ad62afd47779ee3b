"""One thin function per command. Its docstring is the command's help."""

import json
from pathlib import Path
from typing import Annotated

import typer

import histocl
from histocl.cli import options as o
from histocl.cli import printing
from histocl.cli.options import option
from histocl.cli.sheet import refuse_bad_target, write_predictions
from histocl.data.columns import Columns

_METHODS = (
    "panel (the default), cosformer, finetune, joint, separate, ewc, online-ewc, lwf, icarl, agem,"
    " cope, gdumb, er, er-ace or derpp; or the .py file of a strategy."
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"histocl {version('histocl')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Continual learning for pathology. For research, not for diagnosis."""


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("histocl-demo"),
    encoder: Annotated[str, option("The tile encoder's name or folder.", "NAME")] = "resnet18",
) -> None:
    """Draw synthetic slides, learn three tasks in turn, and show what each method remembers."""
    from histocl.demo.story import run_demo

    printing.show_demo(run_demo(folder, encoder), folder)


@app.command()
def extract(
    slides: Annotated[list[Path], typer.Argument(metavar="SLIDE_OR_DIR...")],
    out: Annotated[Path, option("The folder for the feature files.", "DIR")],
    encoder: Annotated[str, option("From `histocl encoders`; or a hub name or folder.", "NAME")],
    mpp: Annotated[float, option("The tiles' µm per pixel; 0.5 is 20x.", "X")] = 0.5,
    tile: Annotated[int, option("The tiles' side in pixels.", "N")] = 224,
    slide_mpp: o.SlideMpp = None,
    slide_list: o.SlideList = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
) -> None:
    """Embed the tissue of whole slide images: a feature file and a mask picture a slide."""
    results = histocl.extract(
        slides,
        out,
        encoder=encoder,
        mpp=mpp,
        tile=tile,
        slide_mpp=slide_mpp,
        slide_list=slide_list,
        workers=workers,
        scheduler=scheduler,
        device=device,
        precision=precision,
    )
    printing.show_extraction(results, out)
    raise typer.Exit(int(any(result.status == "error" for result in results)))


@app.command()
def encoders() -> None:
    """List the tile encoders that have a short name, and say which to pick."""
    printing.show_encoders(histocl.encoders())


@app.command()
def learn(
    model: o.Model,
    table: o.Table,
    features: o.Features = None,
    tasks: o.Tasks = None,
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
        bool, option("Leave out rows that the task has learned.", None, "--skip-learned")
    ] = False,
    allow_leaks: Annotated[
        bool, option("Accept a patient on two sides of the split.", None, "--allow-leaks")
    ] = False,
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
    versions = histocl.learn(
        model,
        table,
        features=features,
        tasks=tasks,
        method=method,
        preset=preset,
        seed=seed,
        settings=o.parse_settings(settings),
        columns=_columns(
            id_column, path_column, label_column, case_column, task_column, split_column
        ),
        encoder=encoder,
        skip_missing=skip_missing,
        skip_learned=skip_learned,
        allow_leaks=allow_leaks,
        device=device,
        precision=precision,
    )
    printing.show_learning(histocl.info(model), versions, model)


@app.command()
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
        device=device,
        precision=precision,
    )
    classes = next((list(p.probabilities) for p in predictions if p.probabilities), None) or [
        (name, label) for name, t in histocl.info(model)["tasks"].items() for label in t["labels"]
    ]
    write_predictions(predictions, classes, out)
    raise typer.Exit(int(any(prediction.status == "error" for prediction in predictions)))


@app.command()
def evaluate(
    model: o.Model,
    table: o.Table,
    features: o.Features = None,
    tasks: o.Tasks = None,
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
        columns=_columns(
            id_column, path_column, label_column, case_column, task_column, split_column
        ),
        encoder=encoder,
        skip_missing=skip_missing,
        device=device,
        precision=precision,
    )
    if as_json:
        print(json.dumps(evaluation, indent=2))
    else:
        printing.show_evaluation(evaluation)


@app.command()
def info(model: o.Model, as_json: o.Json = False) -> None:
    """Show a model's method, features, tasks and history."""
    if as_json:
        print(json.dumps(histocl.info(model), indent=2))
    else:
        printing.show_info(histocl.info(model))


@app.command()
def stain(
    table: o.Table,
    out: Annotated[Path, option("The folder for the tiles and their table.", "DIR")],
    macenko: Annotated[bool, option("Normalise the tiles first.", None, "--macenko")] = False,
    shift: Annotated[bool, option("Without it, tiles are only normalised.")] = True,
    printed_fading: Annotated[
        bool,
        option(
            "Scale domain 3's eosin by up to 2.75, as the study prints.", None, "--printed-fading"
        ),
    ] = False,
    seed: Annotated[int, option("The random seed.", "N")] = 0,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    case_column: o.CaseColumn = None,
    task_column: o.TaskColumn = None,
    split_column: o.SplitColumn = None,
) -> None:
    """Write a set of tiles again in five stain domains, with a table and a contact sheet."""
    columns = _columns(None, path_column, label_column, case_column, task_column, split_column)
    found = histocl.stain(
        table,
        out,
        macenko=macenko,
        shift=shift,
        printed_fading=printed_fading,
        seed=seed,
        columns=columns,
    )
    print(f"Wrote {found} and {found.with_name('contact-sheet.png')}.")


@app.command()
def bench(
    config: Annotated[Path, typer.Argument(metavar="CONFIG.toml")],
    out: Annotated[Path, option("The folder for the results. A second run resumes.", "DIR")],
    data: Annotated[
        Path | None, option("Where the config's data paths start; else beside it.", "DIR")
    ] = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    device: o.Device = "auto",
    precision: o.Precision = "auto",
) -> None:
    """Compare methods across scenarios, folds and seeds: CSV, JSON and an HTML report."""
    results = histocl.benchmark(
        config,
        out,
        data=data,
        workers=workers,
        scheduler=scheduler,
        device=device,
        precision=precision,
    )
    printing.show_benchmark(results, out)
    raise typer.Exit(int(bool(results["failed"])))


def _columns(*names: str | None) -> Columns:
    return Columns(
        **dict(zip(("id", "path", "label", "case", "task", "split"), names, strict=True))
    )
