"""Every setting that is fixed when a model is created.

A model stores them all. When a setting is added, `histocl.store.migration` gives older models the
value that says what they have always done.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from histocl.base.records import Record

# Stored settings may come from anyone, so whatever sizes an array has a limit.
Count = Annotated[int, Field(gt=0, le=10**9)]
Width = Annotated[int, Field(gt=0, le=16_384)]
Depth = Annotated[int, Field(gt=0, le=64)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Counts = Annotated[
    list[Count], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v or [])
]

Changes = Mapping[str, Any]
"""Settings by dotted name, such as ``{"training.epochs": 5}``."""
TileCount = Annotated[Count, Field(le=2**20)]


class NetworkSettings(Record):
    """The network that the gradient loop trains."""

    body: Literal["transformer", "abmil", "resnet18"] = "transformer"
    head: Literal["linear", "per-task", "words"] = "linear"
    classifier: Literal["head", "nearest-mean"] = "head"
    side: Annotated[int, Field(gt=32, le=1024)] = 64
    pretrained: str | None = "timm/resnet18.a1_in1k"
    flips: bool = True
    projection: Literal["linear", "experts"] = "linear"
    standardise: bool = True
    width: Width = 128
    heads: Depth = 4
    encoder_layers: Depth = 1
    landmarks: Annotated[int, Field(gt=0, le=2048)] = 32
    exact_tiles: Width = 256
    decoder_layers: Depth = 1
    feedforward: Width = 256
    dropout: Share = 0.1
    tile_dropout: Share = 0.3
    slide_noise: Weight = 0.7
    task_hint: bool = False
    gamma: Positive = 5.0
    beta: Weight = 1.0
    word_mask: bool = True
    phrases: Literal["task-and-label", "label"] = "task-and-label"
    decoding: Literal["score", "greedy"] = "score"
    text_encoder: str | None = None

    @property
    def attends(self) -> bool:
        """Whether the network gives each tile a share of its attention."""
        return self.head == "words" or self.body == "abmil"

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.width % self.heads and (self.body != "abmil" or self.head == "words"):
            raise ValueError(f"width {self.width} must be a multiple of heads ({self.heads})")
        layers = 4 * self.encoder_layers + 8 * self.decoder_layers
        if self.width * (self.width * layers + 2 * self.feedforward * self.decoder_layers) > 2**28:
            raise ValueError("its layers would hold over 1 GB; make them fewer or narrower")
        if self.head == "words" and (self.body == "resnet18" or self.classifier != "head"):
            raise ValueError("the word decoder works neither on a ResNet nor with class means")
        return self


class TrainingSettings(Record):
    """The gradient loop."""

    optimiser: Literal["lookahead-radam", "sgd"] = "lookahead-radam"
    momentum: Share = 0.9
    rate: Positive = 4e-3
    old_rate: Weight = 1.0
    cuts: Counts = Field(default_factory=list)
    weight_decay: Weight = 0.0
    batch: Count = 16
    epochs: Count = 8
    min_steps: Count = 30
    patience: Count | None = 5
    plateau_cuts: Annotated[int, Field(ge=0, le=10)] = 0
    balanced: bool = True
    max_tiles: Count = 4096
    clip: Positive | None = 1.0


class MemorySettings(Record):
    """The examples that a replay method keeps."""

    size: Count = 26
    selector: Literal["reservoir", "balanced", "clustered", "herding", "herding-apart"] = "balanced"
    clusters: Count | None = None
    text_tower: str | None = None
    batch: Count = 16


class GradientSettings(Record):
    """A method of the gradient loop. ``strategy`` holds the options of the method's own loss."""

    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()
    memory: MemorySettings = MemorySettings()
    strategy: dict[str, Any] = Field(default_factory=dict)


class RanpacOptions(Record):
    """Without a ``ridge``, each update chooses one."""

    width: Width = 2048
    ridge: Positive | None = None
    balanced: bool = True
    standardise: bool = True


class RanpacSettings(Record):
    """The method ``ranpac``."""

    ranpac: RanpacOptions = RanpacOptions()


class LinearOptions(Record):
    """Without a ``penalty``, the validation rows choose one."""

    penalty: Positive | None = None
    balanced: bool = True


class LinearSettings(Record):
    """The method ``linear``."""

    linear: LinearOptions = LinearOptions()


def dotted(settings: Record) -> dict[str, Any]:
    """Groups of settings as ``{"group.name": value}``."""
    groups = settings.model_dump()
    return {f"{group}.{key}": value for group in groups for key, value in groups[group].items()}


def by_group(settings: Changes) -> dict[str, Any]:
    """Dotted settings as ``{"group": {"name": value}}``."""
    groups: dict[str, Any] = {}
    for name, value in settings.items():
        group, _, key = name.partition(".")
        groups.setdefault(group, {})[key] = value
    return groups


def pixel_side(settings: Changes) -> int | None:
    """The side to which tiles are resized, if the network learns from their pixels."""
    return settings["network.side"] if settings.get("network.body") == "resnet18" else None


class TriageSettings(Record):
    """The panel's closed-form part.

    A ridge is a share of the summaries' mean variance; None is the width over the examples.
    """

    width: Width = 1024
    max_tiles: TileCount = 1024
    tile_weight: Weight = 0.0
    ridge: Positive | None = None
    task_ridge: Positive | None = None
    site_weight: Weight = 20.0
    tails: Positive | None = 4.0
    scaling: Literal["fixed", "fitted"] = "fixed"
    summaries: Literal["all", "mean"] = "all"


class SpecialistSettings(Record):
    """The panel's attention networks. A round is about one pass, of 10 to 200 steps."""

    members: Annotated[Count, Field(le=32)] = 4
    width: Annotated[Count, Field(le=2048)] = 96
    rate: Positive = 2e-3
    weight_decay: Weight = 0.05
    batch: Annotated[Count, Field(le=4096)] = 16
    rounds: Annotated[Count, Field(le=10_000)] = 20
    patience: Count = 6
    dropout: Share = 0.25
    tile_dropout: Share = 0.3
    slide_noise: Weight = 0.4
    usual_weight: Annotated[Share, Field(gt=0)] = 0.3
    focus_cost: Weight = 0.1
    max_tiles: TileCount = 2048


class FamiliaritySettings(Record):
    """``flagged`` is the share of a task's own slides that will be called unfamiliar."""

    flagged: Share = 0.05
    ridge: Positive = 0.1


class PanelSettings(Record):
    """The method ``panel``."""

    triage: TriageSettings = TriageSettings()
    specialist: SpecialistSettings = SpecialistSettings()
    familiarity: FamiliaritySettings = FamiliaritySettings()
