"""Methods by name: which learner each one builds, and with which settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from histocl.errors import HistoclError, UsageError, listing
from histocl.learners.base import Learner
from histocl.learners.gradient import GradientLearner
from histocl.learners.panel.learner import PanelLearner
from histocl.runtime import Runtime
from histocl.settings import GradientSettings, PanelSettings, Record
from histocl.strategies.base import Strategy
from histocl.strategies.derpp import DerPlusPlus
from histocl.strategies.ewc import Ewc
from histocl.strategies.past_to_present import PastToPresent

PANEL = "panel"
DEFAULT_METHOD = PANEL

Changes = Mapping[str, Any]
"""Settings by dotted name, such as ``{"training.epochs": 5}``."""

_PUBMEDBERT = "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract-fulltext"
_PAPER: Changes = {
    "network.standardise": False,
    "network.width": 512,
    "network.heads": 8,
    "network.encoder_layers": 2,
    "network.landmarks": 256,
    "network.decoder_layers": 2,
    "network.feedforward": 2048,
    "network.dropout": 0.0,
    "network.tile_dropout": 0.0,
    "network.slide_noise": 0.0,
    "training.rate": 1e-5,
    "training.old_rate": 1.0,
    "training.weight_decay": 0.0,
    "training.batch": 1,
    "training.epochs": 200,
    "training.min_steps": 1,
    "training.patience": 5,
    "training.balanced": False,
    "training.max_tiles": 65_536,
    "training.clip": None,
    "memory.selector": "reservoir",
    "memory.clusters": 2,
    "memory.batch": 1,
}


@dataclass(frozen=True)
class Method:
    """A strategy, the settings that make the method what it is, and its own part of ``paper``."""

    strategy: type[Strategy]
    always: Changes = field(default_factory=dict)
    paper: Changes = field(default_factory=dict)


METHODS = {
    "cosformer": Method(
        PastToPresent,
        {"network.projection": "experts", "network.head": "words", "memory.selector": "clustered"},
        {
            "network.text_encoder": _PUBMEDBERT,
            "strategy.logit_weight": 1,
            "strategy.label_weight": 1,
        },
    ),
    "finetune": Method(Strategy),
    "derpp": Method(
        DerPlusPlus, paper={"strategy.logit_weight": 0.5, "strategy.label_weight": 0.5}
    ),
    "ewc": Method(Ewc),
}


def resolve_settings(method: str, preset: str, changes: Changes) -> dict[str, Any]:
    """Every setting of a method, by dotted name: the preset's, then the user's changes."""
    if method == PANEL:
        if preset != "default":
            raise UsageError(
                f"The panel has no preset '{preset}'. Pass another --method, or leave it out."
            )
        return change_settings(method, _flatten(PanelSettings()), changes)
    if method not in METHODS:
        raise UsageError(
            f"Unknown method '{method}'. Use one of: {listing([PANEL, *METHODS], 50)}."
        )
    if preset not in ("default", "paper"):
        raise UsageError(f"Unknown preset '{preset}'. Use default or paper.")
    found = METHODS[method]
    chosen = {**_PAPER, **found.always, **found.paper} if preset == "paper" else found.always
    defaults = GradientSettings(strategy=found.strategy.Options().model_dump())
    return change_settings(method, _flatten(defaults) | dict(chosen), changes)


def change_settings(method: str, settings: Changes, changes: Changes) -> dict[str, Any]:
    """Complete settings with checked changes. Values may be text, as typed on a command line."""
    for name in changes:
        if name not in settings:
            raise UsageError(f"{method} has no setting '{name}'. It has: {listing(settings, 99)}.")
    typed = {name: None if str(v).lower() == "none" else v for name, v in changes.items()}
    try:
        return _flatten(_parse(method, {**settings, **typed}))
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        raise UsageError(f"The setting {name} is not valid: {fault['msg']}.") from error


def build_learner(
    method: str, settings: Changes, width: int, seed: int, runtime: Runtime
) -> Learner:
    """An untrained learner for features of the given width."""
    parsed = _parse(method, settings)
    if isinstance(parsed, PanelSettings):
        return PanelLearner(parsed, width, seed, runtime)
    return GradientLearner(METHODS[method].strategy(parsed), parsed, width, seed, runtime)


def _parse(method: str, settings: Changes) -> GradientSettings | PanelSettings:
    groups: dict[str, Any] = {}
    for name, value in settings.items():
        group, _, key = name.partition(".")
        groups.setdefault(group, {})[key] = value
    if method == PANEL:
        return PanelSettings(**groups)
    if method not in METHODS:
        raise HistoclError(f"This histocl does not know the method '{method}'. Upgrade histocl.")
    options = METHODS[method].strategy.Options(**groups.pop("strategy", {}))
    return GradientSettings(**groups, strategy=options.model_dump())


def _flatten(settings: Record) -> dict[str, Any]:
    groups = settings.model_dump()
    return {f"{group}.{key}": value for group in groups for key, value in groups[group].items()}
