"""The commands that need no model. A function's docstring is the command's help."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import histocl
from histocl.cli import options as o
from histocl.cli.options import option
from histocl.cli.output import summaries as printing
from histocl.cli.output.upkeep import show_problems


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("histocl-demo"),
    encoder: Annotated[str, option("The tile encoder's name or folder.", "NAME")] = "resnet18",
) -> None:
    """Draw synthetic slides, learn three tasks in turn, and show what each method remembers."""
    from histocl.demo.story import run_demo

    printing.show_demo(run_demo(folder, encoder), folder)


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


def encoders() -> None:
    """List the tile encoders that have a short name, and say which to pick."""
    printing.show_encoders(histocl.encoders())


def check(
    table: o.Table,
    features: o.Features = None,
    tasks: o.Tasks = None,
    splits: o.Splits = None,
    slide_table: o.SlideTable = None,
    model: Annotated[Path | None, option("Check it against this model too.", "DIR")] = None,
    as_json: o.Json = False,
    id_column: o.IdColumn = None,
    path_column: o.PathColumn = None,
    label_column: o.LabelColumn = None,
    case_column: o.CaseColumn = None,
    task_column: o.TaskColumn = None,
    split_column: o.SplitColumn = None,
) -> None:
    """List every problem of a table and its files. The exit code is 1 if one is an error."""
    problems = histocl.check(
        table,
        features=features,
        tasks=tasks,
        columns=o.columns(
            id_column, path_column, label_column, case_column, task_column, split_column
        ),
        splits=splits,
        slide_table=slide_table,
        model=model,
    )
    if as_json:
        print(json.dumps([asdict(problem) for problem in problems], indent=2))
    else:
        show_problems(problems)
    raise typer.Exit(int(any(problem.severity == "error" for problem in problems)))


def stain(
    table: o.Table,
    out: Annotated[Path, option("The folder for the tiles and their table.", "DIR")],
    macenko: Annotated[bool, option("Normalise the tiles first.", "", "--macenko")] = False,
    no_shift: Annotated[
        bool, option("Keep one domain: for --macenko alone.", "", "--no-shift")
    ] = False,
    printed_fading: Annotated[
        bool,
        option(
            "Scale domain 3's eosin by up to 2.75, as the study prints.", "", "--printed-fading"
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
    columns = o.columns(None, path_column, label_column, case_column, task_column, split_column)
    found = histocl.stain(
        table,
        out,
        macenko=macenko,
        shift=not no_shift,
        printed_fading=printed_fading,
        seed=seed,
        columns=columns,
    )
    print(f"Wrote {found} and {found.with_name('contact-sheet.png')}.")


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
