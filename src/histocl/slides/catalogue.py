"""The encoders that are known by a short name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class EncoderRecord:
    """Where an encoder comes from and how it pools.

    ``average`` is timm's own pooling, and ``stages`` joins the averages of a convolutional
    network's last three stages. ``projection`` is CLIP's image vector, which has a text tower.
    """

    source: str
    pooling: Literal["average", "stages", "class-token", "projection"]
    licence: str


ENCODERS = {
    "resnet18": EncoderRecord("timm/resnet18.a1_in1k", "average", "Apache-2.0"),
    "resnet18-stages": EncoderRecord("timm/resnet18.a1_in1k", "stages", "Apache-2.0"),
    "resnet50": EncoderRecord("timm/resnet50.a1_in1k", "average", "Apache-2.0"),
    "dinov2-small": EncoderRecord("facebook/dinov2-small", "class-token", "Apache-2.0"),
    "plip": EncoderRecord("vinid/plip", "projection", "not stated; see the model card"),
}
