"""What is fixed when a model is created: the user's choices for a new one, else the model's own."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histocl.base.errors import HistoclError
from histocl.data.fingerprint import Fingerprint
from histocl.data.problems import Problem, error, settle
from histocl.methods.catalogue import PANEL, change_settings, is_file, resolve_settings
from histocl.store.manifest import MOST_WIDTH, Manifest, Recipe

_TEXT_TOWER = "memory.text_tower"


@dataclass(frozen=True)
class RecipeChoices:
    """What the user asked for. ``method`` is a name, or the path of a strategy's file."""

    method: str | None = None
    preset: str | None = None
    seed: int | None = None
    settings: Mapping[str, Any] | None = None

    def method_for(self, model: Manifest | None, to_run: bool = True) -> str:
        """The method to build. A file that only the model names is never run."""
        if self.method:
            return self.method if is_file(self.method) else self.method.lower()
        if model and to_run and is_file(model.recipe.method):
            raise HistoclError(
                f"The model learns with the strategy in {model.recipe.method}. histocl runs only a"
                " file that you name: pass its path as `method=`."
            )
        return model.recipe.method if model else PANEL

    def fixed(self, model: Manifest | None, method: str, pixels: bool) -> dict[str, Any]:
        """Method, preset, seed and settings: the user's for a new model, else the model's own."""
        changes = self.settings or {}
        name, preset = Path(method).name, self.preset and self.preset.lower()
        if model is None:
            preset = preset or "default"
            settings = resolve_settings(method, preset, changes, pixels)
            return {"method": name, "preset": preset, "seed": self.seed or 0, "settings": settings}
        fixed = model.recipe.model_dump(include={"method", "preset", "seed", "settings"})
        _refuse_changes({"method": name, "preset": preset, "seed": self.seed}, fixed)
        if changes:
            own, changed = (change_settings(method, fixed["settings"], c) for c in ({}, changes))
            _refuse_changes({name: changed[name] for name in changes}, own)
        return fixed


def new_recipe(
    fixed: Mapping[str, Any], inputs: str, features: Fingerprint, chosen: Mapping[str, Any]
) -> Recipe:
    """A new model's. It uses the encoder's paired text tower, unless one was ``chosen``."""
    settle(too_wide(features))
    settings = dict(fixed["settings"])
    if _TEXT_TOWER in settings.keys() - chosen.keys():
        from histocl.slides.encoders.encoder import text_tower

        settings[_TEXT_TOWER] = text_tower(features)
    return Recipe.model_validate(
        {**fixed, "settings": settings, "inputs": inputs, "features": features}
    )


def too_wide(features: Fingerprint | None) -> list[Problem]:
    """Features that are wider than a model can store."""
    if features is None or features.width <= MOST_WIDTH:
        return []
    message = f"The features have width {features.width:,}, and the limit is {MOST_WIDTH:,}."
    remedy = "A bag must be [tiles, width]: check that it is not flattened or transposed."
    return [error(message, remedy, [])]


def _refuse_changes(wanted: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    for name, value in wanted.items():
        is_wish = value is not None or "." in name  # for a setting, None is a value
        if is_wish and value != fixed[name]:
            raise HistoclError(
                f"The model was created with {name} {fixed[name]}, which cannot change to {value}."
                " Leave it out, or create another model."
            )
