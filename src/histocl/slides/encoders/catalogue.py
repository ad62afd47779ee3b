"""The encoders that are known by a short name. Licences are second-hand: see each model card."""

from dataclasses import dataclass, field
from typing import Any, Literal

Pooling = Literal["own", "stages", "class-token", "class-and-mean", "mean", "projection"]
"""``own`` is a timm model's own pooling, and ``stages`` joins the averages of its last three
stages. ``class-and-mean`` joins the class token to the mean of the image's tokens. ``projection``
is CLIP's image vector, which has a text tower."""

Colours = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the spread of red, green and blue, on a scale of 0 to 1."""

IMAGENET: Colours = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP: Colours = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True)
class EncoderRecord:
    """An encoder of 224-pixel tiles. ``options`` are the arguments that it is built with.

    ``colours`` of None are those in the model's own files.
    From a tile of ``cropped`` pixels its makers cut the middle, where other sizes are resized.
    ``needs_record`` is false if the bare hub name loads too. That name then keeps its own meaning.
    """

    source: str
    library: Literal["timm", "transformers"]
    pooling: Pooling
    width: int
    licence: str
    note: str
    gated: bool = False
    colours: Colours | None = IMAGENET
    options: dict[str, Any] = field(default_factory=dict)
    cropped: int | None = None
    needs_record: bool = True


_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
_HALVES: Colours = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
_OPTIMUS: Colours = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)


def _hibou(size: str, width: int) -> EncoderRecord:
    """Its makers' code adds registers to DINOv2, which transformers has had since."""
    return EncoderRecord(
        f"histai/hibou-{size}",
        "transformers",
        "class-token",
        width,
        "Apache-2.0",
        "pathology",
        gated=True,
        colours=((0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816)),
        options={"model_type": "dinov2_with_registers"},
    )


def _kaiko(architecture: str, width: int) -> EncoderRecord:
    return EncoderRecord(
        f"1aurent/vit_{architecture}.kaiko_ai_towards_large_pathology_fms",
        "timm",
        "own",
        width,
        "non-commercial",
        "pathology; small" if width < 768 else "pathology",
        colours=_HALVES,
        options={"dynamic_img_size": True},
        needs_record=False,
    )


def _lunit(patch: int) -> EncoderRecord:
    return EncoderRecord(
        f"1aurent/vit_small_patch{patch}_224.lunit_dino",
        "timm",
        "own",
        384,
        "non-commercial",
        "pathology; small",
        colours=None,
        needs_record=False,
    )


ENCODERS = {
    "uni": EncoderRecord(
        "MahmoodLab/UNI",
        "timm",
        "own",
        1024,
        "CC BY-NC-ND 4.0",
        "pathology; as in COSFormer",
        gated=True,
        options={"init_values": 1e-5, "dynamic_img_size": True},
    ),
    "uni2-h": EncoderRecord(
        "MahmoodLab/UNI2-h",
        "timm",
        "own",
        1536,
        "CC BY-NC-ND 4.0",
        "pathology; large",
        gated=True,
        options={
            **_SWIGLU,
            "img_size": 224,
            "patch_size": 14,
            "depth": 24,
            "num_heads": 24,
            "embed_dim": 1536,
            "mlp_ratio": 5.33334,
            "init_values": 1e-5,
            "no_embed_class": True,
            "reg_tokens": 8,
            "dynamic_img_size": True,
        },
    ),
    "virchow": EncoderRecord(
        "paige-ai/Virchow",
        "timm",
        "class-and-mean",
        2560,
        "Apache-2.0",
        "pathology; large",
        gated=True,
        options=_SWIGLU,
    ),
    "virchow2": EncoderRecord(
        "paige-ai/Virchow2",
        "timm",
        "class-and-mean",
        2560,
        "CC BY-NC-ND 4.0",
        "pathology; large",
        gated=True,
        options=_SWIGLU,
    ),
    "h-optimus-0": EncoderRecord(
        "bioptimus/H-optimus-0",
        "timm",
        "own",
        1536,
        "Apache-2.0",
        "pathology; large",
        gated=True,
        colours=_OPTIMUS,
        options={"init_values": 1e-5},
    ),
    "h-optimus-1": EncoderRecord(
        "bioptimus/H-optimus-1",
        "timm",
        "own",
        1536,
        "CC BY-NC-ND 4.0",
        "pathology; large",
        gated=True,
        colours=_OPTIMUS,
        options={"init_values": 1e-5},
        needs_record=False,
    ),
    "h0-mini": EncoderRecord(
        "bioptimus/H0-mini",
        "timm",
        "class-token",
        768,
        "CC BY-NC-ND 4.0",
        "pathology; small",
        gated=True,
        colours=_OPTIMUS,
        options=_SWIGLU,
    ),
    "prov-gigapath": EncoderRecord(
        "prov-gigapath/prov-gigapath",
        "timm",
        "own",
        1536,
        "Apache-2.0",
        "pathology; large",
        gated=True,
        cropped=256,
        needs_record=False,
    ),
    "midnight": EncoderRecord(
        "kaiko-ai/midnight",
        "transformers",
        "class-and-mean",
        3072,
        "MIT",
        "pathology; large",
        colours=_HALVES,
    ),
    "phikon": EncoderRecord(
        "owkin/phikon", "transformers", "class-token", 768, "non-commercial", "pathology; small"
    ),
    "phikon-v2": EncoderRecord(
        "owkin/phikon-v2", "transformers", "class-token", 1024, "non-commercial", "pathology"
    ),
    "hibou-b": _hibou("b", 768),
    "hibou-l": _hibou("L", 1024),
    "kaiko-vits16": _kaiko("small_patch16_224", 384),
    "kaiko-vits8": _kaiko("small_patch8_224", 384),
    "kaiko-vitb16": _kaiko("base_patch16_224", 768),
    "kaiko-vitb8": _kaiko("base_patch8_224", 768),
    "kaiko-vitl14": _kaiko("large_patch14_reg4_dinov2", 1024),
    "lunit-vits16": _lunit(16),
    "lunit-vits8": _lunit(8),
    "plip": EncoderRecord(
        "vinid/plip",
        "transformers",
        "projection",
        512,
        "unclear",
        "pathology; has a text tower",
        colours=CLIP,
    ),
    "dinov2-small": EncoderRecord(
        "facebook/dinov2-small", "transformers", "class-token", 384, "Apache-2.0", "general"
    ),
    "resnet50": EncoderRecord(
        "timm/resnet50.a1_in1k", "timm", "own", 2048, "Apache-2.0", "general"
    ),
    "resnet18": EncoderRecord(
        "timm/resnet18.a1_in1k", "timm", "own", 512, "Apache-2.0", "general; the fastest"
    ),
    "resnet18-stages": EncoderRecord(
        "timm/resnet18.a1_in1k", "timm", "stages", 896, "Apache-2.0", "the same, with more texture"
    ),
}


def split_name(encoder: str) -> tuple[str | None, str]:
    """(the short name, if it has one; where the weights are), from what a user gave as an encoder.

    That is a short name, ``NAME=FOLDER``, a hub name or a folder.
    """
    name, _, folder = encoder.partition("=")
    records = reversed(ENCODERS.items())
    by_source = {r.source.lower(): short for short, r in records if r.needs_record or folder}
    short = by_source.get(name.lower(), name.lower())
    return (short, folder or ENCODERS[short].source) if short in ENCODERS else (None, encoder)


def encoders() -> list[dict[str, Any]]:
    """The encoders that have a short name: name, source, width, gated, licence and note."""
    keys = "source", "width", "gated", "licence", "note"
    return [{"name": name, **{k: getattr(r, k) for k in keys}} for name, r in ENCODERS.items()]
