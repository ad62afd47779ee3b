"""`learn`: create a model, or add to one."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from histocl.api.cohort import Cohort
from histocl.api.paths import PathLike
from histocl.api.planning import Leniency, Plan, earlier_plans, plan_updates
from histocl.data.columns import Columns
from histocl.data.tables import read_table
from histocl.errors import HistoclError, counted
from histocl.learners.base import Learner
from histocl.learners.methods import DEFAULT_METHOD, JOINT, build_learner, is_file
from histocl.learners.presets import change_settings, learns_pixels, resolve_settings
from histocl.progress import log
from histocl.runtime import Runtime
from histocl.settings import pixel_side
from histocl.slides.encoders import text_tower
from histocl.store.folder import ModelFolder
from histocl.store.manifest import Manifest, Recipe, UpdateRecord


def learn(
    model: PathLike,
    table: PathLike,
    *,
    features: PathLike | None = None,
    tasks: str | Sequence[str] | None = None,
    method: str | None = None,
    preset: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    columns: Columns | None = None,
    encoder: str | None = None,
    skip_missing: bool = False,
    skip_learned: bool = False,
    allow_leaks: bool = False,
    device: str = "auto",
    precision: str = "auto",
) -> list[int]:
    """Teach the model in the folder ``model`` each task of ``table``; return the new versions.

    ``features`` is the folder of feature files, by default ``features`` beside the table; tiles
    may take a frozen ``encoder`` instead. ``tasks`` picks and orders the table's tasks, or names
    the task of a table that has no task column. ``method`` (a name, or the path of a strategy's
    file), ``preset``, ``seed`` and the dotted ``settings`` are fixed when the model is created.
    All input is checked before any of it is learned.
    """
    runtime = Runtime.choose(device, precision)
    folder = ModelFolder(Path(model))
    current = folder.current()
    rows = read_table(Path(table), columns or Columns())
    method = _method(current, method)
    pixels = learns_pixels(method, rows.of_tiles, encoder)
    choices = _choices(current, method, preset, seed, settings or {}, pixels)
    cohort = Cohort(rows, features, encoder, current, runtime, pixel_side(choices["settings"]))
    names = [tasks] if isinstance(tasks, str) else tasks or []
    leniency = Leniency(skip_missing, skip_learned, allow_leaks)
    plans = plan_updates(cohort, names, current, choices["seed"], leniency)
    if not plans:
        return []
    earlier = earlier_plans(cohort, current) if method == JOINT and current else []
    made = cohort.agreement.fingerprint
    assert made is not None
    if not current and "memory.text_tower" in choices["settings"].keys() - (settings or {}).keys():
        choices["settings"]["memory.text_tower"] = text_tower(made)
    recipe = Recipe.model_validate({**choices, "inputs": cohort.inputs, "features": made})
    learner = build_learner(method, recipe.settings, made.width, recipe.seed, runtime)
    if current:
        folder.load(learner, current, resume=True)
    learner.fetch()
    versions = []
    with folder.writing(current):
        for plan in plans:
            record = _teach(learner, plan, earlier, cohort, folder.next_number())
            earlier += [plan] if method == JOINT else []
            current = folder.add_version(current, recipe, record, learner)
            log.info(
                "%s: stored as version %d (%.0f s).", plan.task, record.version, record.seconds
            )
            versions.append(record.version)
    return versions


def _method(model: Manifest | None, given: str | None) -> str:
    """A method's name, or the path of a strategy's file."""
    if given:
        return given if is_file(given) else given.lower()
    if model and is_file(model.recipe.method):
        raise HistoclError(
            f"The model learns with the strategy in {model.recipe.method}. histocl runs only a file"
            " that you name: pass its path as --method."
        )
    return model.recipe.method if model else DEFAULT_METHOD


def _choices(
    model: Manifest | None,
    method: str,
    preset: str | None,
    seed: int | None,
    changes: Mapping[str, Any],
    pixels: bool,
) -> dict[str, Any]:
    """Method, preset, seed and settings: the user's for a new model, else the model's own."""
    name, preset = Path(method).name, preset and preset.lower()
    if model is None:
        preset = preset or "default"
        settings = resolve_settings(method, preset, changes, pixels)
        return {"method": name, "preset": preset, "seed": seed or 0, "settings": settings}
    fixed = model.recipe.model_dump(include={"method", "preset", "seed", "settings"})
    _refuse_changes({"method": name, "preset": preset, "seed": seed}, fixed)
    changed = change_settings(method, fixed["settings"], changes)
    _refuse_changes({name: changed[name] for name in changes}, fixed["settings"])
    return fixed


def _refuse_changes(wanted: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    for name, value in wanted.items():
        is_wish = value is not None or "." in name  # for a setting, None is a value
        if is_wish and value != fixed[name]:
            raise HistoclError(
                f"The model was created with {name} {fixed[name]}, which cannot change to {value}."
                " Leave it out, or create another model."
            )


def _teach(
    learner: Learner, plan: Plan, earlier: Sequence[Plan], cohort: Cohort, version: int
) -> UpdateRecord:
    start = time.monotonic()
    noun = cohort.source.noun
    log.info(
        "%s: learning from %s, validating on %d.",
        plan.task,
        counted(len(plan.train), noun),
        len(plan.val),
    )
    cohort.source.make_room()
    update = plan.update(cohort)
    learner.learn(replace(update, earlier=[each.update(cohort) for each in earlier]))
    train, val = update.train, update.val
    sizes = sorted(Counter(example.label for example in train).items())
    return UpdateRecord(
        version=version,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        task=plan.task,
        labels={plan.classes.pairs[label][1]: size for label, size in sizes},
        scale=cohort.agreement.scales.get(plan.task),
        train={example.id: example.case for example in train},
        val={example.id: example.case for example in val},
        seconds=round(time.monotonic() - start, 2),
    )
