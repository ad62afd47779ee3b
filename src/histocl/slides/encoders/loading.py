"""Loading a timm or transformers model as a tile encoder."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from histocl.base.hub import timm_model, transformers_model
from histocl.slides.encoders.catalogue import CLIP, IMAGENET, Colours, EncoderRecord, Pooling

_SIDE = 224


@dataclass(frozen=True)
class Loaded:
    """``pool`` takes ``[B, 3, side, side]`` to ``[B, D]``. The last two hash the weights."""

    model: nn.Module
    pool: Callable[[Tensor], Tensor]
    pooling: Pooling
    colours: Colours
    side: int
    revision: str
    buffers: str


def load(source: str, record: EncoderRecord | None) -> Loaded:
    """The model in a folder or on the hub. Without a record, its own files say how to use it."""
    library = record.library if record else _library(source)
    return (_from_timm if library == "timm" else _from_transformers)(source, record)


def _library(source: str) -> str:
    from huggingface_hub import hf_hub_download

    config = Path(source, "config.json")
    if not Path(source).is_dir():
        config = Path(hf_hub_download(source, "config.json"))
    return "timm" if "architecture" in json.loads(config.read_bytes()) else "transformers"


def _from_timm(source: str, record: EncoderRecord | None) -> Loaded:
    import timm

    options = dict(record.options) if record else {}
    if "mlp_layer" in options:
        options["mlp_layer"] = getattr(timm.layers, options["mlp_layer"])
    model = timm_model(source, **options)

    def pool(images: Tensor) -> Tensor:
        if pooling == "stages":
            stages = model.forward_intermediates(images, 3, intermediates_only=True)
            return torch.cat([stage.mean((2, 3)) for stage in stages], 1)
        if pooling == "class-and-mean":
            return _class_and_mean(model.forward_features(images), model.num_prefix_tokens)
        if pooling == "class-token":
            return model.forward_features(images)[:, 0]
        return model(images)

    pooling = record.pooling if record else "own"
    hashes = _hash(map(_digest, model.parameters())), _hash_buffers(model)
    if type(model) is timm.models.ResNet:
        fold_batch_norms(model)
        join_stem(model)
    if record and record.colours:
        return Loaded(model, pool, pooling, record.colours, _SIDE, *hashes)
    own = timm.data.resolve_model_data_config(model)
    side = own["input_size"][-1] if model.pretrained_cfg.get("fixed_input_size") else _SIDE
    return Loaded(model, pool, pooling, (own["mean"], own["std"]), side, *hashes)


def _from_transformers(source: str, record: EncoderRecord | None) -> Loaded:
    model, unused = transformers_model(source, **(record.options if record else {}))

    def pool(images: Tensor) -> Tensor:
        if pooling == "projection":
            return model.get_image_features(pixel_values=images).pooler_output
        states = model(pixel_values=images).last_hidden_state
        if pooling == "mean":
            return states.mean((2, 3) if states.ndim == 4 else 1)
        return _class_and_mean(states, 1) if pooling == "class-and-mean" else states[:, 0]

    pooling = record.pooling if record else _usual_pooling(model)
    listed = record and record.colours
    colours, side = (listed, _SIDE) if listed else _preprocessing(source, pooling)
    hashes = _hash_checkpoint(model, unused), _hash_buffers(model)
    return Loaded(model, pool, pooling, colours, side, *hashes)


def _usual_pooling(model: Any) -> Pooling:
    if hasattr(model, "get_image_features"):
        return "projection"
    if model.main_input_name != "pixel_values":
        raise ValueError("it does not read images")
    has_token = any(name.endswith(("cls_token", "class_embedding")) for name in model.state_dict())
    return "class-token" if has_token else "mean"


def _preprocessing(source: str, pooling: Pooling) -> tuple[Colours, int]:
    """The colours and the side that the model's image processor has, if it comes with one."""
    from transformers import ImageProcessingMixin

    said: dict[str, Any] = {}
    with suppress(OSError):
        said = ImageProcessingMixin.get_image_processor_dict(source)[0]
    mean, std = CLIP if pooling == "projection" else IMAGENET
    size = said.get("crop_size") if said.get("do_center_crop") else said.get("size")
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge")
    return (said.get("image_mean", mean), said.get("image_std", std)), size or _SIDE


def _class_and_mean(tokens: Tensor, first_of_image: int) -> Tensor:
    return torch.cat([tokens[:, 0], tokens[:, first_of_image:].mean(1)], 1)


def _hash_checkpoint(model: Any, unused: Collection[str]) -> str:
    """A transformers model's ``revision``: its parameters as stored, then in any other form.

    Some versions of transformers split weights as they load them, such as DINOv2's SwiGLU in
    halves. Files and models of histocl 0.2 have a hash of whichever form was loaded.
    """
    from transformers.core_model_loading import revert_weight_conversion

    loaded = {name: w.detach() for name, w in model.named_parameters() if name not in unused}
    stored = revert_weight_conversion(model, dict(loaded))
    halves = [
        part
        for name, w in stored.items()
        for part in (w.chunk(2) if ".weights_in." in name else [w])
    ]
    digest = cache(_digest)  # the forms share most of their tensors
    forms = stored.values(), halves, loaded.values()
    return " ".join(dict.fromkeys(_hash(map(digest, form)) for form in forms))


def _hash_buffers(model: nn.Module) -> str:
    """Of those that are stored, such as batch-norm statistics."""
    stored = model.state_dict().keys()
    buffers = [b for name, b in model.named_buffers() if name in stored and b.is_floating_point()]
    return _hash(map(_digest, buffers)) if buffers else ""


def _digest(tensor: Tensor) -> bytes:
    return hashlib.sha256(tensor.detach().contiguous().numpy().data).digest()


def _hash(digests: Iterable[bytes]) -> str:
    """Of the values alone, since libraries rename and reorder their layers."""
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def fold_batch_norms(resnet: nn.Module) -> None:
    """In timm's ResNets, a batch norm that is declared right after a convolution is run so too."""
    for module in list(resnet.eval().modules()):
        for (first, conv), (second, norm) in pairwise(list(module.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(module, first, fuse_conv_bn_eval(conv, norm))
                setattr(module, second, nn.Identity())


class _Stem(nn.Sequential):
    """On a CPU it takes one image at a time, whose large first map then stays in the cache."""

    def forward(self, images: Tensor) -> Tensor:
        run = super().forward
        return (
            torch.cat([run(image) for image in images.split(1)]) if images.is_cpu else run(images)
        )


def join_stem(resnet: nn.Module) -> None:
    """Run a timm ResNet's layers up to its first pooling as one. Its stages give what they did."""
    names = "conv1", "bn1", "act1", "maxpool"
    stem = _Stem(*map(resnet.get_submodule, names))
    for name in names:
        setattr(resnet, name, nn.Identity())
    resnet.conv1 = stem


def place_weights(model: nn.Module, device: torch.device, bfloat16: bool) -> None:
    """Give the weights, once, the type and layout that each batch would convert them to."""
    model.eval().requires_grad_(False).to(device)
    for module in model.modules():
        if type(module) is nn.Conv2d:
            module.weight.data = module.weight.contiguous(memory_format=torch.channels_last)
        if bfloat16 and type(module) in (nn.Conv2d, nn.Linear):
            module.bfloat16()
