"""What is fixed when a model is created: the user's choices for a new one, else the model's own."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from histocl.base.errors import HistoclError
from histocl.data.fingerprint import Fingerprint
from histocl.data.problems import Problem, error, raise_or_warn
from histocl.methods.catalogue import PANEL, change_settings, is_file, resolve_settings
from histocl.ops.options import LearnOptions
from histocl.store.manifest import MOST_WIDTH, Manifest, Recipe

_TEXT_TOWER = "memory.text_tower"


def method_to_build(options: LearnOptions, model: Manifest | None, to_run: bool) -> str:
    """A name, or the path of a strategy's file. A file that only the model names is never run."""
    if options.method:
        return options.method if is_file(options.method) else options.method.lower()
    if model and to_run and is_file(model.recipe.method):
        raise HistoclError(
            f"The model learns with the strategy in {model.recipe.method}. histocl runs only a"
            " file that you name: pass its path as `method=`."
        )
    return model.recipe.method if model else PANEL


def fixed_choices(
    options: LearnOptions, model: Manifest | None, method: str, pixels: bool
) -> dict[str, Any]:
    """Method, preset, seed and settings. Refuses any that differ from an existing model's."""
    changes, preset = options.settings or {}, options.preset and options.preset.lower()
    given = {"method": Path(method).name, "preset": preset, "seed": options.seed}
    wanted = {name: value for name, value in given.items() if value is not None}
    if model is None:
        settings = resolve_settings(method, preset or "default", changes, pixels)
        return {"preset": "default", "seed": 0, **wanted, "settings": settings}
    fixed = model.recipe.choices()
    _refuse_changes(wanted, fixed)
    if changes:
        own, changed = (change_settings(method, fixed["settings"], c) for c in ({}, changes))
        _refuse_changes({name: changed[name] for name in changes}, own)
    return fixed


def new_recipe(
    fixed: Mapping[str, Any], noun: str, features: Fingerprint | None, chosen: Collection[str]
) -> Recipe:
    """For slides or tiles. It uses the encoder's paired text tower, unless one was ``chosen``."""
    settings = dict(fixed["settings"])
    raise_or_warn(too_wide(features))
    if features and _TEXT_TOWER in settings and _TEXT_TOWER not in chosen:
        from histocl.slides.encoders.encoder import text_tower

        settings[_TEXT_TOWER] = text_tower(features)
    found = {"settings": settings, "inputs": f"{noun}s", "features": features}
    return Recipe.model_validate({**fixed, **found})


def too_wide(features: Fingerprint | None) -> list[Problem]:
    """Features that are wider than a model can store."""
    if features is None or features.width <= MOST_WIDTH:
        return []
    message = f"The features have width {features.width:,}, and the limit is {MOST_WIDTH:,}."
    remedy = "A bag must be [tiles, width]: check that it is not flattened or transposed."
    return [error(message, remedy, [])]


def _refuse_changes(wanted: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    for name, value in wanted.items():
        if value != fixed[name]:
            raise HistoclError(
                f"The model was created with {name} {fixed[name]}, which cannot change to {value}."
                " Leave it out, or create another model."
            )
