"""The tour, and checking a table. A function's docstring is the command's help."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import histocl
from histocl.cli import options as o
from histocl.cli.model_commands import learning_options
from histocl.cli.options import option
from histocl.cli.output import demo as printing
from histocl.cli.output.upkeep import show_problems


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("histocl-demo"),
    encoder: Annotated[str, option("The tile encoder's name or folder.", "NAME")] = "resnet18",
) -> None:
    """Draw synthetic slides, learn three tasks in turn, and show what each method remembers."""
    from histocl.cli.demo import run_demo

    printing.show_demo(run_demo(folder, encoder), folder)


@o.with_options(options=learning_options)
def check(
    table: o.Table,
    options: dict[str, Any],
    model: Annotated[Path | None, option("Check it against this model too.", "DIR")] = None,
    as_json: o.Json = False,
) -> None:
    """List every problem that `learn` would find with these options. Exits with 1 on an error."""
    problems = histocl.check(table, model=model, **options)
    if as_json:
        print(json.dumps([asdict(problem) for problem in problems], indent=2))
    else:
        show_problems(problems)
    raise typer.Exit(int(any(problem.severity == "error" for problem in problems)))
