"""The tile network: ResNet-18, trained end to end."""

from collections.abc import Sequence

import torch
from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.base.hub import fetching, timm_model
from histocl.data.classes import Classes
from histocl.data.examples import Update
from histocl.methods.networks.base import LinearHead, Network, Output
from histocl.methods.settings import NetworkSettings
from histocl.slides.encoders.catalogue import IMAGENET

_MEAN, _STD = 255 * torch.tensor(IMAGENET)


class TileNetwork(Network):
    """Classifies ``[S, S, 3]`` uint8 images."""

    def __init__(self, settings: NetworkSettings) -> None:
        import timm  # takes seconds, and a model of bags needs none

        super().__init__()
        self.settings = settings
        self.body = timm.create_model("resnet18", num_classes=0)
        self.body.to(memory_format=torch.channels_last)
        self.width = 512
        self.head = LinearHead(self.width, settings.head == "per-task")

    def fetch(self) -> None:
        self._start_from()

    def grow(self, classes: Classes) -> None:
        self.head.grow(classes)

    def prepare(self, update: Update, first: bool) -> None:
        if first and (weights := self._start_from()):
            self.body.load_state_dict(weights)

    def forward(self, inputs: Sequence[Tensor], tasks: Tensor | None = None) -> Output:
        if self.training and self.settings.flips:
            inputs = [_turned(image) for image in inputs]
        device = next(self.body.parameters()).device
        images = (torch.stack(list(inputs)).to(device) - _MEAN.to(device)) / _STD.to(device)
        return self.head.classify(self.body(images.permute(0, 3, 1, 2)).float())

    def _start_from(self) -> dict[str, Tensor]:
        if not (source := self.settings.pretrained):
            return {}
        with fetching(source, "Or start from scratch, with the setting network.pretrained=none."):
            weights: dict[str, Tensor] = timm_model(source).state_dict()
        own = self.body.state_dict()
        if {n: w.shape for n, w in weights.items()} != {n: w.shape for n, w in own.items()}:
            raise HistoclError(f"{source}: this is no ResNet-18. Change network.pretrained.")
        return weights


def _turned(image: Tensor) -> Tensor:
    """One of the square's eight symmetries, since tissue has no up or down."""
    mirrored, turns = divmod(int(torch.randint(8, ())), 4)
    return (image.transpose(0, 1) if mirrored else image).rot90(turns)
