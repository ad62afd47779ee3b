"""Every method by name: its settings, its presets, and the learner that it builds.

The table names a method's code without importing it, so that a model loads only what it uses.
"""

import runpy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.base.records import Record
from histocl.methods.settings import Changes, by_group, dotted, pixel_side

if TYPE_CHECKING:
    from histocl.base.runtime import Runtime
    from histocl.methods.learner import Learner
    from histocl.methods.strategies.base import Strategy

_PLAIN: Changes = {
    "training.min_steps": 1,
    "training.balanced": False,
    "training.clip": None,
    "memory.selector": "reservoir",
}
PAPER_BAGS: Changes = {
    **_PLAIN,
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
    "training.batch": 1,
    "training.epochs": 200,
    "training.max_tiles": 65_536,
    "memory.clusters": 2,
    "memory.batch": 1,
}
_PIXELS: Changes = {
    "network.body": "resnet18",
    "training.optimiser": "sgd",
    "training.weight_decay": 1e-5,
    "training.patience": None,
    "memory.size": 500,
}
DEFAULT_PIXELS: Changes = {
    **_PIXELS,
    "training.rate": 0.01,
    "training.batch": 32,
    "training.min_steps": 10,
    "training.cuts": [5, 7],
    "training.clip": 2.0,
}
PAPER_PIXELS: Changes = {
    **_PLAIN,
    **_PIXELS,
    "network.side": 224,
    "network.pretrained": None,
    "network.flips": False,
    "network.classifier": "nearest-mean",
    "training.rate": 0.1,
    "training.epochs": 15,
    "training.cuts": [10, 13],
}
TO_CONVERGENCE: Changes = {
    "training.epochs": 100,
    "training.cuts": [],
    "training.patience": 3,
    "training.plateau_cuts": 1,
}
PANEL, JOINT, SEPARATE = "panel", "joint", "separate"
PRESETS = ("default", "paper")


@dataclass(frozen=True)
class Method:
    """One way to learn. ``learner``, ``settings`` and ``strategy`` name code, as ``module:name``.

    ``learner`` is called with the checked ``settings`` record, the features' width, a seed and a
    runtime; a method of the gradient loop gives it its strategy's class first. A preset changes the
    record's defaults. A method that can train a ResNet on tiles has ``pixel_presets`` for that.
    ``searched`` names the settings that a benchmark's tries vary.
    """

    learner: str
    settings: str
    presets: Mapping[str, Changes] = field(default_factory=lambda: {"default": {}})
    pixel_presets: Mapping[str, Changes] = field(default_factory=dict)
    strategy: "str | type[Strategy] | None" = None
    searched: Collection[str] = ()

    def strategy_class(self) -> "type[Strategy] | None":
        """The strategy, imported; None for a method outside the gradient loop."""
        return _imported(self.strategy) if isinstance(self.strategy, str) else self.strategy

    def parse(self, settings: Changes) -> Record:
        """The record for dotted settings. Those that are absent take the record's defaults."""
        groups = by_group(settings)
        if strategy := self.strategy_class():
            groups["strategy"] = strategy.Options(**groups.get("strategy", {})).model_dump()
        record: Record = _imported(self.settings)(**groups)
        return record

    def build(self, settings: Changes, width: int, seed: int, runtime: "Runtime") -> "Learner":
        """An untrained learner for features of the given width."""
        first = [self.strategy_class()] if self.strategy else []
        built: Learner = _imported(self.learner)(*first, self.parse(settings), width, seed, runtime)
        return built


_NONE: Changes = {}
# A method's tries vary those of these that it has.
_SEARCHED = (
    *("training.rate", "training.old_rate", "strategy.logit_weight", "strategy.label_weight"),
    *("strategy.replay_weight", "strategy.attention_weight", "strategy.bag_tiles"),
    *("strategy.strength", "strategy.weight", "strategy.temperature"),
)


def _loop(
    strategy: "str | type[Strategy]",
    always: Changes = _NONE,
    *,
    default: Changes = _NONE,
    tuned: Changes = _NONE,
    paper: Changes = _NONE,
    pixels: bool = True,
    learner: str = "gradient:GradientLearner",
) -> Method:
    """A method of the gradient loop: a strategy, and the settings that it ``always`` has.

    ``default`` and ``paper`` go into those presets. ``tuned``, which was chosen on validation rows,
    goes into the default for bags alone.
    """
    bags = {"default": {**always, **default, **tuned}, "paper": {**PAPER_BAGS, **always, **paper}}
    tiles = {
        "default": {**DEFAULT_PIXELS, **always, **default},
        "paper": {**PAPER_PIXELS, **always, **paper},
    }
    settings = "settings:GradientSettings"
    return Method(learner, settings, bags, tiles if pixels else {}, strategy, _SEARCHED)


_BY_MEANS = {"network.classifier": "nearest-mean", "training.patience": None}
_PUBMEDBERT = "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract-fulltext"
_FINETUNE = "strategies.base:Strategy"

METHODS = {
    PANEL: Method(
        "panel.learner:PanelLearner",
        "settings:PanelSettings",
        searched=["specialist.rate", "specialist.slide_noise", "triage.site_weight"],
    ),
    "cosformer": _loop(
        "strategies.past_to_present:PastToPresent",
        {
            "network.projection": "experts",
            "network.head": "words",
            "memory.selector": "clustered",
        },
        tuned={
            "training.rate": 3e-3,
            "training.old_rate": 0.1,
            "memory.batch": 12,
            "strategy.logit_weight": 8.0,
            "strategy.label_weight": 3.0,
        },
        paper={"network.text_encoder": _PUBMEDBERT},
        pixels=False,
    ),
    "finetune": _loop(_FINETUNE),
    JOINT: _loop("strategies.joint:Joint", default=TO_CONVERGENCE, tuned={"training.rate": 1.5e-3}),
    SEPARATE: _loop(_FINETUNE, learner="separate:SeparateLearner"),
    "ewc": _loop("strategies.ewc:Ewc", tuned={"strategy.strength": 1e4}),
    "online-ewc": _loop("strategies.online_ewc:OnlineEwc", tuned={"strategy.strength": 1e4}),
    "lwf": _loop(
        "strategies.lwf:LearningWithoutForgetting",
        tuned={"training.rate": 1e-2, "training.old_rate": 0.03},
    ),
    "icarl": _loop(
        "strategies.icarl:ICaRL",
        {**_BY_MEANS, "memory.selector": "herding"},
        tuned={"training.old_rate": 0.25},
        paper={"memory.selector": "herding-apart"},
    ),
    "agem": _loop(
        "strategies.agem:AveragedGem", tuned={"training.old_rate": 0.1}, paper={"memory.batch": 16}
    ),
    "cope": _loop(
        "strategies.cope:Cope",
        {**_BY_MEANS, "memory.selector": "balanced"},
        tuned={"training.old_rate": 0.5},
    ),
    "gdumb": _loop(
        "strategies.gdumb:GDumb", {"memory.selector": "balanced"}, tuned={"training.rate": 1e-2}
    ),
    "er": _loop(
        "strategies.er:ExperienceReplay",
        tuned={"training.rate": 5e-3, "training.old_rate": 0.04, "strategy.replay_weight": 3.0},
    ),
    "er-ace": _loop(
        "strategies.er_ace:AsymmetricReplay",
        tuned={"training.rate": 1e-2, "training.old_rate": 0.03},
    ),
    "derpp": _loop(
        "strategies.derpp:DerPlusPlus",
        tuned={
            "training.rate": 2e-3,
            "training.old_rate": 0.1,
            "strategy.logit_weight": 0.3,
            "strategy.label_weight": 3.0,
        },
    ),
    # These two keep about as many tiles as 26 whole slides of TCGA-6 hold.
    "akd": _loop(
        "strategies.akd:AttentionDistillation",
        {
            "network.body": "abmil",
            "network.tile_dropout": 0.0,
            "memory.selector": "balanced",
            "memory.size": 520,
        },
        tuned={"strategy.label_weight": 3.0, "strategy.logit_weight": 3.0},
        pixels=False,
    ),
    "conslide": _loop(
        "strategies.conslide:ConSlide",
        {"memory.selector": "balanced", "memory.size": 1100},
        tuned={"network.body": "abmil", "strategy.bag_tiles": 8, "strategy.replay_weight": 1.0},
        pixels=False,
    ),
    "linear": Method(
        "linear:LinearLearner", "settings:LinearSettings", searched=["linear.penalty"]
    ),
    "ranpac": Method(
        "ranpac:RanpacLearner",
        "settings:RanpacSettings",
        {
            "default": {},
            "paper": {
                "ranpac.width": 10_000,
                "ranpac.balanced": False,
                "ranpac.standardise": False,
            },
        },
        searched=["ranpac.width"],
    ),
}


def is_file(method: str) -> bool:
    """Whether the method is a user's own strategy, named by its file."""
    return method.lower().endswith(".py")


def find_method(name: str) -> Method:
    """A method by name. A file is run, so its name must come from the user."""
    if is_file(name):
        return _loop(_strategy_in(Path(name)))
    if name not in METHODS:
        raise UsageError(
            f"Unknown method '{name}'. Use one of: {listing(METHODS, 50)}; or a strategy's .py"
            " file."
        )
    return METHODS[name]


def build_learner(
    method: str, settings: Changes, width: int, seed: int, runtime: "Runtime"
) -> "Learner":
    """An untrained learner for features of the given width."""
    try:
        return find_method(method).build(settings, width, seed, runtime)
    except ValidationError as error:
        raise invalid_setting(error) from error


def build_predictor(
    method: str, settings: Changes, width: int, seed: int, runtime: "Runtime"
) -> "Learner":
    """`build_learner` for a stored recipe that will only predict. It runs no file that it names."""
    if is_file(method):  # a strategy plays no part in prediction
        method = "finetune"
        settings = {n: value for n, value in settings.items() if not n.startswith("strategy.")}
    return build_learner(method, settings, width, seed, runtime)


def needed_to_predict(part: str) -> bool:
    """Whether a learner reads this part of its state even when it is not to learn on."""
    return part.partition("-")[0] not in ("strategy", "sums")


def invalid_setting(error: ValidationError) -> UsageError:
    """The first fault of a settings record, in the user's terms."""
    fault = error.errors()[0]
    place = [str(part) for part in fault["loc"]]
    name = ".".join(["strategy", *place] if error.title == "Options" else place)
    cause = fault["msg"].removeprefix("Value error, ")
    return UsageError(f"The setting {name} is not valid: {cause}." if name else f"{cause}.")


def _imported(name: str) -> Any:
    return resolve_name(f"histocl.methods.{name}")


def _strategy_in(path: Path) -> "type[Strategy]":
    if not path.is_file():
        raise HistoclError(f"{path}: there is no such file.")
    module, base = "histocl_own_strategy", _imported(_FINETUNE)
    found: list[type[Strategy]] = [
        value
        for value in runpy.run_path(str(path), run_name=module).values()
        if isinstance(value, type) and issubclass(value, base) and value.__module__ == module
    ]
    if len(found) != 1:
        raise HistoclError(
            f"{path}: the file defines {len(found)} subclasses of histocl.Strategy. Define one."
        )
    return found[0]


def learns_pixels(method: str, tiles: bool, encoder: str | None) -> bool:
    """Whether a new model trains a ResNet on the tiles, and uses no frozen encoder."""
    return tiles and not encoder and bool(find_method(method).pixel_presets)


def resolve_settings(
    method: str, preset: str, changes: Changes, pixels: bool = False
) -> dict[str, Any]:
    """Every setting of a new model, by dotted name."""
    if preset not in PRESETS:
        raise UsageError(f"Unknown preset '{preset}'. Use default or paper.")
    found = find_method(method)
    presets = found.pixel_presets if pixels and found.pixel_presets else found.presets
    if preset not in presets:
        raise UsageError(
            f"The method {method} has no preset '{preset}'. Pass another `method=`, or leave the"
            " preset out."
        )
    changed = change_settings(method, presets[preset], changes)
    if bool(pixel_side(changed)) != (presets is found.pixel_presets):
        raise UsageError(
            "network.body does not fit the input. Tiles without `encoder=` take resnet18, and"
            " features take transformer or abmil."
        )
    strategy = found.strategy_class()
    if strategy and (fault := strategy.unfit(changed)):
        raise UsageError(f"{method} {fault}. Leave those settings out.")
    return changed


def change_settings(method: str, settings: Changes, changes: Changes) -> dict[str, Any]:
    """Complete settings with checked changes. Values may be text, as typed on a command line."""
    typed = {name: None if str(v).lower() == "none" else v for name, v in changes.items()}
    try:
        known = dotted(find_method(method).parse(settings))
        for name in changes:
            if name not in known:
                raise UsageError(f"{method} has no setting '{name}'. It has: {listing(known, 99)}.")
        return dotted(find_method(method).parse(known | typed))
    except ValidationError as error:
        raise invalid_setting(error) from error
