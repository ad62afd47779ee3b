"""The frozen network that embeds tiles."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from histocl.data.fingerprint import Fingerprint
from histocl.errors import HistoclError, listing
from histocl.hub import fetching, timm_model
from histocl.runtime import Runtime
from histocl.slides.catalogue import ENCODERS

_SIDE = 224
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_POOLINGS: dict[str, Callable[..., Tensor]] = {
    "average": lambda model, x: model(x),
    "stages": lambda model, x: torch.cat(
        [s.mean((2, 3)) for s in model.forward_intermediates(x, 3, intermediates_only=True)], 1
    ),
    "class-token": lambda model, x: model(pixel_values=x).last_hidden_state[:, 0],
    "projection": lambda model, x: model.get_image_features(pixel_values=x).pooler_output,
}


class Encoder:
    """A catalogue encoder, or a folder that holds a timm, ViT-like or CLIP model.

    A folder does not say whether a timm model pools its ``stages``; ``pooling`` can.
    """

    def __init__(self, name: str, runtime: Runtime, pooling: str | None = None) -> None:
        self.runtime = runtime
        self.batch = 8 if runtime.device.type == "cpu" else 128  # larger is slower on a CPU
        name, source, usual = _locate(name)
        in_folder = name == source
        pooling = "stages" if in_folder and (usual, pooling) == ("average", "stages") else usual
        with fetching(source, "Or download it elsewhere and pass its folder as --encoder."):
            model, (mean, std) = _load(source, pooling)
        revision = _hash_weights(model)
        self._model = model.eval().to(runtime.device)
        self._pool = _POOLINGS[pooling]
        self._mean, self._std = 255 * torch.tensor([mean, std], device=runtime.device)
        self.fingerprint = Fingerprint(
            width=self.embed([np.zeros((_SIDE, _SIDE, 3), np.uint8)]).shape[1],
            encoder=name,
            revision=revision,
            pooling=pooling,
            transform=f"bicubic {_SIDE}, mean {list(mean)}, std {list(std)}",
        )

    @torch.no_grad()
    def embed(self, tiles: Sequence[np.ndarray]) -> Tensor:
        """B RGB images, ``[H, W, 3]`` uint8 each, to ``[B, D]`` float32 on the CPU."""
        sized = [Image.fromarray(t).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC) for t in tiles]
        pixels = torch.from_numpy(np.array(sized)).to(self.runtime.device)
        images = ((pixels - self._mean) / self._std).permute(0, 3, 1, 2)  # stays channels-last
        with self.runtime.autocast():
            return self._pool(self._model, images).float().cpu()


def text_tower(fingerprint: Fingerprint) -> str | None:
    """The model whose text vectors share the space of these features, if there is one."""
    if fingerprint.pooling != "projection" or fingerprint.encoder is None:
        return None
    record = ENCODERS.get(fingerprint.encoder)
    return record.source if record else fingerprint.encoder


def _locate(name: str) -> tuple[str, str, str]:
    """(the name to record, the hub name or folder, the pooling)."""
    if record := ENCODERS.get(name.lower()):
        return name.lower(), record.source, record.pooling
    folder = Path(name).resolve()
    if not (folder / "config.json").is_file():
        raise HistoclError(
            f"Unknown encoder '{name}'. Pass --encoder with one of {listing(ENCODERS, 20)}, or with"
            " a folder that holds a model's config.json and weights."
        )
    with fetching(name, ""):
        kind = json.loads((folder / "config.json").read_bytes()).get("model_type")
    pooling = {None: "average", "clip": "projection"}.get(kind, "class-token")
    return str(folder), str(folder), pooling


def _load(source: str, pooling: str) -> tuple[nn.Module, tuple[Sequence[float], Sequence[float]]]:
    """The model, and the mean and spread of the colours that it expects."""
    if pooling in ("average", "stages"):
        import timm

        model = timm_model(source)
        colours = timm.data.resolve_model_data_config(model)
        return model, (colours["mean"], colours["std"])
    from transformers import AutoModel  # takes seconds, so only when it is needed

    loaded = AutoModel.from_pretrained(source, dtype=torch.float32)
    return loaded, _CLIP if pooling == "projection" else _IMAGENET


def _hash_weights(model: nn.Module) -> str:
    """A hash of the values alone, since libraries rename and reorder their layers."""
    tensors = (weight.detach().contiguous().numpy() for weight in model.parameters())
    digests = sorted(hashlib.sha256(tensor.data).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
