"""The commands that look after a model. A function's docstring is the command's help."""

import json
from pathlib import Path
from typing import Annotated

import typer

import histocl
from histocl.cli import options as o
from histocl.cli.options import option
from histocl.cli.output import upkeep as printing
from histocl.errors import counted, listing


def info(model: o.Model, version: o.Version = None, as_json: o.Json = False) -> None:
    """Show a model's method, tasks and history, and what patient data it holds."""
    found = histocl.info(model, version=version)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        printing.show_info(found)


def rollback(model: o.Model, version: Annotated[int, typer.Argument(metavar="VERSION")]) -> None:
    """Make any stored version current. Nothing is deleted, and the next update starts from it."""
    histocl.rollback(model, version)
    print(
        f"{model} is at version {version} and knows: {listing(histocl.info(model)['tasks'], 50)}."
    )


def forget(
    model: o.Model,
    cases: Annotated[list[str], option("The patient's case_id. Repeatable.", "ID", "--case")],
) -> None:
    """Remove a patient's stored examples from every version, and say what remains."""
    method = histocl.info(model)["method"]
    for case in cases:
        printing.show_forgetting(histocl.forget(model, case), method)


def export(
    model: o.Model,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder.")],
    version: o.Version = None,
) -> None:
    """Write a model for prediction only: no replay memory, sums or ids, and a model card."""
    card = histocl.export(model, out, version=version)
    print(f"Wrote {out}. Read {card} before you share it.")


def prune(
    model: o.Model,
    versions: Annotated[list[int] | None, typer.Argument(metavar="[VERSION]...")] = None,
    keep: Annotated[int | None, option("Delete all but the newest N.", "N")] = None,
) -> None:
    """Delete versions for good. The current one always stays."""
    deleted = histocl.prune(model, versions or [], keep=keep)
    size = histocl.info(model)["folder_bytes"] / 1e6
    which = f" ({listing(deleted, 30)})" if deleted else ""
    print(f"Deleted {counted(len(deleted), 'version')}{which}. {model} takes {size:.1f} MB.")


def verify(model: o.Model) -> None:
    """Check every file of every version against its hash."""
    damaged = histocl.verify(model)
    for path, versions in damaged.items():
        needs = f" Versions that need it: {listing(versions, 30)}." if versions else ""
        print(f"{path} is missing or damaged.{needs}")
    if damaged:
        print("Restore them from a backup, or roll back to a whole version and prune the others.")
        raise typer.Exit(1)
    print("Every file is whole.")
