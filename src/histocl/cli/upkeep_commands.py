"""The commands that look after a model. A function's docstring is the command's help."""

import json
from pathlib import Path
from typing import Annotated

import typer

import histocl
from histocl.base.errors import counted, listing
from histocl.cli import options as o
from histocl.cli.options import option
from histocl.cli.output import upkeep as printing
from histocl.cli.output.learning import show_learning, show_standing
from histocl.cli.output.tables import say
from histocl.report.wording import SUMS_REVEAL


def info(model: o.Model, version: o.Version = None, as_json: o.Json = False) -> None:
    """Show a model's method, tasks and history, and what patient data it holds."""
    found = histocl.info(model, version=version)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        printing.show_info(found)


def rollback(
    model: o.Model,
    version: Annotated[int, typer.Argument(metavar="VERSION")],
    task: Annotated[
        str | None, option("Take back this task alone, in a new version.", "NAME")
    ] = None,
    check_on: o.CheckOn = None,
    features: o.CheckFeatures = None,
) -> None:
    """Make any stored version current. Nothing is deleted, and the next update starts from it."""
    new = histocl.rollback(**o.as_arguments(locals()))
    show_learning(model, [new] if new else [])


def drop(
    model: o.Model,
    task: Annotated[str, typer.Argument(metavar="TASK")],
    check_on: o.CheckOn = None,
    features: o.CheckFeatures = None,
) -> None:
    """Make a version that is as if the task had never been taught."""
    show_learning(model, [histocl.drop(**o.as_arguments(locals()))])


def rename(
    model: o.Model,
    old: Annotated[str, typer.Argument(metavar="OLD", help="A task, or task/label.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name.")],
    check_on: o.CheckOn = None,
    features: o.CheckFeatures = None,
) -> None:
    """Make a version in which a task or a class has another name."""
    show_learning(model, [histocl.rename(**o.as_arguments(locals()))])


def forget(
    model: o.Model,
    cases: Annotated[list[str], option("The patient's case_id. Repeatable.", "ID", "--case")],
    erase: Annotated[
        bool, option("Teach their tasks again without them, and delete every trace.", "", "--erase")
    ] = False,
    features: Annotated[
        Path | None, option("Those tasks' feature files or tiles, if they have moved.", "DIR")
    ] = None,
    encoder: o.MovedEncoder = None,
    dry_run: Annotated[bool, option("Only say what --erase would do.", "", "--dry-run")] = False,
) -> None:
    """Erase a patient with --erase; without it, only remove their examples from a replay memory."""
    options = o.as_arguments(locals(), "cases")
    if erase:
        printing.show_erasure(histocl.forget(case=cases, **options), dry_run)
        return
    for case in cases:
        printing.show_forgetting(histocl.forget(case=case, **options))


def export(
    model: o.Model,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder.")],
    tasks: Annotated[
        list[str] | None, option("This task only. Repeatable.", "NAME", "--task")
    ] = None,
    mergeable: Annotated[
        bool, option("Keep the running sums, so that it can be merged.", "", "--mergeable")
    ] = False,
    version: o.Version = None,
) -> None:
    """Write a model to share: no replay memory and no ids, and a model card."""
    card = histocl.export(**o.as_arguments(locals()))
    say(f"Wrote {out}. Read {card} before you share it.")
    if mergeable:
        say(SUMS_REVEAL)


def merge(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder.")],
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="Models, or mergeable exports.")
    ],
    groups: Annotated[
        list[str] | None,
        option(
            "TASK is asked of the same slides as an earlier model's OTHER.", "TASK=OTHER", "--group"
        ),
    ] = None,
    renewed_consent: Annotated[
        list[str] | None, option("Let this erased patient come back. Repeatable.", "ID")
    ] = None,
) -> None:
    """Make one model from several. A task that more than one of them has is pooled."""
    histocl.merge(
        out, models, groups=o.parse_pairs(groups, "--group"), renewed_consent=renewed_consent
    )
    say(f"Merged {counted(len(models), 'model')}. `histocl evaluate` scores the result.")
    show_standing(out)


def prune(
    model: o.Model,
    versions: Annotated[list[int] | None, typer.Argument(metavar="[VERSION]...")] = None,
    keep: Annotated[int | None, option("Delete all but the newest N.", "N")] = None,
) -> None:
    """Delete versions for good. The current one always stays."""
    deleted = histocl.prune(model, versions or [], keep=keep)
    size = histocl.info(model)["folder_bytes"] / 1e6
    which = f" ({listing(deleted, 30)})" if deleted else ""
    say(f"Deleted {counted(len(deleted), 'version')}{which}. {model} takes {size:.1f} MB.")


def verify(model: o.Model) -> None:
    """Check every file of every version against its hash."""
    damaged = histocl.Model(model).verify()
    for path, versions in damaged.items():
        needs = f" Versions that need it: {listing(versions, 30)}." if versions else ""
        say(f"{path} is missing or damaged.{needs}")
    if damaged:
        say("Restore them from a backup, or roll back to a whole version and prune the others.")
        raise typer.Exit(1)
    if damaged.unchecked:
        say("Every file that has a checksum is whole.")
        say(f"Not checked, for want of one: {listing(damaged.unchecked, 10)}.")
    else:
        say("Every file is whole.")
