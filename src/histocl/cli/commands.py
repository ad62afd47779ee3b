"""The commands, each a thin call into the Python API. A function's docstring is its help."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import histocl
from histocl.base.errors import counted, listing
from histocl.base.progress import log
from histocl.cases.sampling import SAMPLED
from histocl.cli import options as o
from histocl.cli.evaluations import show_evaluation
from histocl.cli.models import (
    show_erasure,
    show_forgetting,
    show_info,
    show_learning,
    show_problems,
    show_standing,
)
from histocl.cli.options import REQUIRED, argument, flag, option, takes
from histocl.cli.runs import show_benchmark, show_encoders, show_extraction
from histocl.cli.terminal import say
from histocl.report.wording import SUMS_REVEAL


@takes(
    argument("folder", Path, "[DIR]", default=Path("histocl-demo")),
    option("encoder", str, "NAME", "The tile encoder's name or folder.", default="resnet18"),
)
def demo(folder: Path, encoder: str) -> None:
    """Draw synthetic slides, learn three tasks in turn, and show what each method remembers."""
    from histocl.cli.demo import run_demo

    run_demo(folder, encoder)


@takes(
    argument("slides", list[Path], "SLIDE_OR_DIR..."),
    option("out", Path, "DIR", "The folder for the feature files.", default=REQUIRED),
    option(
        "encoder",
        str,
        "NAME",
        "From `histocl encoders`; or a hub name or folder.",
        default=REQUIRED,
    ),
    option("mpp", float, "X", "The tiles' µm per pixel; 0.5 is 20x.", default=0.5),
    option("tile", int, "N", "The tiles' side in pixels.", default=224),
    *o.SLIDES,
    o.MAX_TILES,
    flag("icc", "Apply each scan's ICC colour profile."),
    o.of_hardware("batch_size", int, "N", "Tiles to embed at once; 128 on a GPU."),
    *o.WORKERS,
    *o.HARDWARE,
)
def extract(**options: Any) -> None:
    """Embed the tissue of whole slide images: a feature file and a mask picture a slide."""
    show_extraction(results := histocl.extract(**options), options["out"])
    raise typer.Exit(int(any(result.status == "error" for result in results)))


def encoders() -> None:
    """List the tile encoders that have a short name, and say which to pick."""
    show_encoders(histocl.encoders())


@takes(
    o.TABLE, option("model", Path, "DIR", "Check it against this model too."), o.JSON, *o.LEARNING
)
def check(as_json: bool, **options: Any) -> None:
    """List every problem that `learn` would find with these options. Exits with 1 on an error."""
    problems = histocl.check(**options)
    if as_json:
        print(json.dumps([asdict(problem) for problem in problems], indent=2))
    else:
        show_problems(problems)
    raise typer.Exit(int(any(problem.severity == "error" for problem in problems)))


@takes(o.MODEL, o.TABLE, *o.LEARNING, *o.HARDWARE)
def learn(model: Path, **options: Any) -> None:
    """Create a model or add to one: a new task, new classes, or more cases.

    TABLE may be a server's case log, whose new reviews are then learned.

    Method, preset, seed, settings and encoder are fixed when the model is created.
    """
    try:
        show_learning(model, histocl.learn(model, **options))
    except histocl.HeldBack as held:
        show_learning(model, held.versions)
        raise


@takes(
    o.MODEL,
    argument("inputs", list[Path], "INPUT...", "Slides, feature files, tiles or folders of them."),
    option("task", list[str], "NAME", "Answer this task only. Repeatable."),
    option("patients", Path, "TABLE", "One answer for each patient of this table of slides."),
    option("case_column", str, "COL", "The patients' column of --patients."),
    option("out", Path, "FILE", "Write the answers here, not to the screen."),
    flag("as_json", "Give JSON, with the hash of the model.", spelled="--json"),
    option("heatmaps", Path, "DIR", "Write heatmaps, QuPath overlays and a viewer here."),
    flag("no_deep_zoom", "Spare the viewer the slides' full detail."),
    option("mpp", float, "X", "The scale to tile at, if the tasks differ."),
    o.MAX_TILES,
    option(
        "early_stop",
        bool | None,
        "",
        "Stop reading a slide once its answer is settled. By default, where a task's training"
        " slides showed that to be safe.",
        spelled="--early-stop/--no-early-stop",
    ),
    *(*o.SLIDES, o.ALLOW_SHIFT, o.FEATURE_KEY, o.MOVED_ENCODER, o.VERSION),
    *(*o.WORKERS, *o.HARDWARE),
)
def predict(
    model: Path, out: Path | None, as_json: bool, device: str, precision: str, **options: Any
) -> None:
    """Give each input's answers, probabilities and decision, as CSV."""
    from histocl.base.writing import write_text
    from histocl.data.tables.write import csv_text, refuse_other_file
    from histocl.ops.opened import OpenModel
    from histocl.ops.options import PredictOptions
    from histocl.ops.prediction import COLUMNS, prediction_json, prediction_table

    refuse_other_file(out, ['{\n  "model_hash"'] if as_json else COLUMNS)
    opened, chosen = OpenModel(model, device, precision), PredictOptions(**options)
    if as_json:
        found = prediction_json(opened, chosen)
        text, statuses = json.dumps(found, indent=2) + "\n", [a["status"] for a in found["answers"]]
    else:
        table = prediction_table(opened, chosen)
        text, statuses = csv_text(table), [row[COLUMNS.index("status")] for row in table[1:]]
    if out:
        write_text(out.resolve(), text)
        log.info("Wrote %s to %s.", counted(len(statuses), "row"), out)
    else:
        sys.stdout.write(text)
    raise typer.Exit(int("error" in statuses))


@takes(
    *(o.MODEL, o.TABLE, *o.READING, o.VERSION, o.JSON, o.MOVED_ENCODER),
    option("by", list[str], "COLUMN", "Score each value of this column too. Repeatable."),
    flag("predictive_values", "Add each class's PPV and NPV."),
    option("out", Path, "FILE.csv", "Write each row's truth and answers here."),
    option("report", Path, "FILE.html", "Write a page with the curves here."),
    option("keep", str, "NAME", "Put the scores on the model's card, under this name."),
    flag("allow_leaks", "Score learned patients too, and mark the result."),
    *o.HARDWARE,
)
def evaluate(as_json: bool, **options: Any) -> None:
    """Score the test rows (all rows if there is no split), with the task not told and told."""
    evaluation = histocl.evaluate(**options)
    if as_json:
        print(json.dumps(evaluation, indent=2))
    else:
        show_evaluation(evaluation)


@takes(
    o.MODEL,
    option("cases", Path, "DIR", "The folder of the case log.", default=REQUIRED),
    option("inbox", Path, "DIR", "Answer each slide that is copied here."),
    option("task", str, "NAME", "The task to answer where a case names none."),
    option("site", str, "NAME", "The site of the cases that name none."),
    option(
        "sample", float, "X", "The share of accepted cases to queue for review.", default=SAMPLED
    ),
    option("host", str, "HOST", "The address to listen on.", default="127.0.0.1"),
    option("port", int, "PORT", "The port; 0 picks a free one.", default=8000),
    option("allow_host", list[str], "NAME", "A further name of this server. Repeatable."),
    option("max_upload", float, "GB", "The largest upload.", default=16),
    option("slide_mpp", float, "X", "The scans' µm per pixel, in place of their own."),
    *(o.MOVED_ENCODER, *o.HARDWARE),
)
def serve(**options: Any) -> None:
    """Answer slides over HTTP, keep a log of the cases, and let pathologists review them."""
    from histocl.serve.options import ServeOptions
    from histocl.serve.running import run_server

    run_server(ServeOptions(**options), say)


@takes(o.MODEL, o.VERSION, o.JSON)
def info(as_json: bool, **options: Any) -> None:
    """Show a model's method, tasks and history, and what patient data it holds."""
    found = histocl.info(**options)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        show_info(found)


@takes(
    o.MODEL,
    argument("version", int, "VERSION"),
    option("task", str, "NAME", "Take back this task alone, in a new version."),
    *o.CHECKS,
)
def rollback(model: Path, **options: Any) -> None:
    """Make any stored version current. Nothing is deleted, and the next update starts from it."""
    new = histocl.rollback(model, **options)
    show_learning(model, [new] if new else [])


@takes(
    *(o.MODEL, argument("task", str, "TASK"), *o.DECIDING),
    option("probability", float, "X", "Pin the threshold at this probability.", panel="The task"),
    flag("pin", "Keep the threshold where it is through later updates.", panel="The task"),
    flag("remove", "Answer with the likelier class again.", panel="The task"),
    *o.CHECKS,
)
def threshold(model: Path, **options: Any) -> None:
    """Set, change or pin a task's threshold, or the error that it accepts, without teaching it."""
    show_learning(model, [histocl.threshold(model, **options)])


@takes(o.MODEL, argument("task", str, "TASK", "A task, or task/label."), *o.CHECKS)
def drop(model: Path, **options: Any) -> None:
    """Make a version that is as if the task had never been taught, or that retires a class."""
    show_learning(model, [histocl.drop(model, **options)])


@takes(
    o.MODEL,
    argument("old", str, "OLD", "A task, or task/label."),
    argument("new", str, "NEW", "Its new name."),
    flag("join", "Make the class OLD part of the class NEW."),
    *o.CHECKS,
)
def rename(model: Path, **options: Any) -> None:
    """Make a version in which a task or a class has another name."""
    show_learning(model, [histocl.rename(model, **options)])


@takes(
    o.MODEL,
    option("case", list[str], "ID", "The patient's case_id. Repeatable.", default=REQUIRED),
    flag("erase", "Teach their tasks again without them, and delete every trace."),
    option("features", Path, "DIR", "Those tasks' feature files or tiles, if they have moved."),
    o.MOVED_ENCODER,
    flag("skip_missing", "Erase although other patients' features are gone."),
    option("cases", Path, "DIR", "A server's case log, to erase them from it too."),
    o.CHECKS[0],
    flag("dry_run", "Only say what --erase would do."),
)
def forget(case: list[str], **options: Any) -> None:
    """Erase a patient with --erase; without it, only remove their examples from a replay memory."""
    if options["erase"]:
        show_erasure(result := histocl.forget(case=case, **options), options["dry_run"])
        if result.version and options["check_on"]:
            show_learning(options["model"], [result.version])
        return
    for each in case:
        show_forgetting(histocl.forget(case=each, **options))


@takes(
    o.MODEL,
    argument("versions", list[int], "[VERSION]...", default=None),
    option("keep", int, "N", "Delete all but the newest N."),
)
def prune(model: Path, versions: list[int] | None, keep: int | None) -> None:
    """Delete versions for good. The current one always stays."""
    deleted = histocl.prune(model, versions or [], keep=keep)
    size = histocl.info(model)["folder_bytes"] / 1e6
    which = f" ({listing(deleted, 30)})" if deleted else ""
    say(f"Deleted {counted(len(deleted), 'version')}{which}. {model} takes {size:.1f} MB.")


@takes(o.MODEL)
def verify(model: Path) -> None:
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


@takes(
    *(o.MODEL, o.OUT, o.VERSION),
    option("tasks", list[str], "NAME", "This task only. Repeatable.", spelled="--task"),
    flag("mergeable", "Keep the running sums, so that it can be merged."),
)
def export(**options: Any) -> None:
    """Write a model to share: no replay memory and no ids, and a model card."""
    card = histocl.export(**options)
    say(f"Wrote {options['out']}. Read {card} before you share it.")
    if options["mergeable"]:
        say(SUMS_REVEAL)


@takes(
    o.OUT,
    argument("models", list[Path], "MODEL...", "Models, or mergeable exports."),
    option(
        "groups",
        list[str],
        "TASK=OTHER",
        "TASK is asked of the same slides as an earlier model's OTHER.",
        spelled="--group",
    ),
    option("renewed_consent", list[str], "ID", "Let this erased patient come back. Repeatable."),
)
def merge(out: Path, models: list[Path], **options: Any) -> None:
    """Make one model from several. A task that more than one of them has is pooled."""
    histocl.merge(out, models, **options)
    say(f"Merged {counted(len(models), 'model')}. `histocl evaluate` scores the result.")
    show_standing(out)


@takes(
    *(o.MODEL, o.OUT),
    option("old", Path, "FEATURES", "The bridge slides, by the model's encoder.", default=REQUIRED),
    option("new", Path, "FEATURES", "The same slides, by the new encoder.", default=REQUIRED),
    option("table", Path, "TABLE", "Any of their patients, tasks, sites, labels and test rows."),
    option("new_key", str, "NAME", "The array to read, if a new file has several."),
    option("leave_behind", list[str], "TASK", "Do without this task. Repeatable."),
    *o.HARDWARE,
)
def switch_encoder(**options: Any) -> None:
    """Make a model on another encoder, which this one teaches on slides that have both features."""
    histocl.switch_encoder(**options)
    show_learning(options["out"], [1])


@takes(
    argument("config", Path, "CONFIG.toml"),
    option(
        "out", Path, "DIR", "The folder for the results. A second run resumes.", default=REQUIRED
    ),
    option("data", Path, "DIR", "Where the config's data paths start; else beside it."),
    *o.WORKERS,
    *o.HARDWARE,
)
def bench(**options: Any) -> None:
    """Compare methods across scenarios, folds and seeds: CSV, LaTeX, figures and a report."""
    show_benchmark(results := histocl.benchmark(**options), options["out"])
    raise typer.Exit(int(bool(results["failed"])))


@takes(
    o.TABLE,
    option("out", Path, "DIR", "The folder for the tiles and their table.", default=REQUIRED),
    flag("macenko", "Normalise the tiles first."),
    flag("no_shift", "Keep one domain: for --macenko alone."),
    flag("printed_fading", "Scale domain 3's eosin by up to 2.75, as the study prints."),
    option("seed", int, "N", "The random seed.", default=0),
    *o.TILE_COLUMNS,
)
def stain(**options: Any) -> None:
    """Write a set of tiles again in five stain domains, with a table and a contact sheet."""
    table = histocl.stain(**options)
    say(f"Wrote {table} and {table.with_name('contact-sheet.png')}.")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"histocl {version('histocl')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", metavar="", callback=_print_version),
    ] = False,
) -> None:
    """Continual learning for pathology. For research, not for diagnosis."""


_GROUPS: dict[str, list[o.Command]] = {
    "Prepare": [demo, extract, encoders, check],
    "Learn and use": [learn, predict, evaluate, serve],
    "Look after a model": [info, threshold, rollback, drop, rename, forget, prune, verify],
    "Share or move a model": [export, merge, switch_encoder],
    "Compare methods": [bench, stain],
}
app = typer.Typer(
    callback=_root,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _title, _commands in _GROUPS.items():
    for _command in _commands:
        app.command(cls=o.OnceCommand, rich_help_panel=_title)(_command)
