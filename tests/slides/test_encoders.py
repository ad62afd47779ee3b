"""Loading and pooling, on tiny models of each family with random weights."""

import hashlib
import json
import shutil
from dataclasses import replace
from itertools import product

import h5py
import numpy as np
import pytest
import timm
import torch
import transformers
import zarr
from safetensors.torch import load_file, save_file
from synthetic import CPU, write_bag
from synthetic_slides import write_slide

import histocl
from histocl import HistoclError
from histocl.data.features.bags import read_bag
from histocl.data.fingerprint import Fingerprint
from histocl.slides.encoders import loading
from histocl.slides.encoders.catalogue import ENCODERS, split_name
from histocl.slides.encoders.encoder import Encoder, text_tower

TILE = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
TINY = {
    "hidden_size": 24,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
COLOURS = {
    "h": ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)),
    "kaiko": ([0.5] * 3, [0.5] * 3),
}


def image(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return ((torch.from_numpy(TILE) / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(
        2, 0, 1
    )[None]


def assert_embeds(name, expected):
    torch.testing.assert_close(
        Encoder(str(name), CPU).embed([TILE]), expected, atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("name", "stored", "needed"),
    [
        ("uni", {}, {"init_values": 1e-5}),
        ("h-optimus-0", {"reg_tokens": 4}, {"init_values": 1e-5}),
        ("h-optimus-1", {"reg_tokens": 4}, {"init_values": 1e-5}),
        ("h0-mini", {"reg_tokens": 4, "init_values": 1e-5, "global_pool": ""}, SWIGLU),
        ("virchow", {"init_values": 1e-5}, SWIGLU),
        ("prov-gigapath", {"init_values": 1e-5}, {}),
        ("kaiko-vitl14", {"img_size": 448, "reg_tokens": 4}, {"dynamic_img_size": True}),
        ("lunit-vits16", {}, {}),
        ("virchow2", {"reg_tokens": 4, "init_values": 1e-5}, SWIGLU),
        (
            "uni2-h",
            {},
            {"patch_size": 14, "reg_tokens": 8, "no_embed_class": True, "init_values": 1e-5}
            | {"mlp_ratio": 5.33334, **SWIGLU},
        ),
    ],
)
def test_a_timm_record_builds_what_its_config_leaves_out(
    tmp_path, monkeypatch, name, stored, needed
):
    size = {"embed_dim": 24, "depth": 1, "num_heads": 2}
    record = ENCODERS[name]
    monkeypatch.setitem(ENCODERS, name, replace(record, options=record.options | size))
    model = timm.create_model("vit_large_patch16_224", num_classes=0, **size, **stored, **needed)
    for weight in model.parameters():
        weight.data.normal_(0, 0.1)
    config = {"architecture": "vit_large_patch16_224", "model_args": stored, "num_classes": 0}
    (tmp_path / "config.json").write_text(json.dumps({**config, "pretrained_cfg": {}}))
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    tokens = model.eval().forward_features(image(*COLOURS.get(name.split("-")[0].rstrip("0"), ())))
    first = {"virchow": 1, "virchow2": 5}.get(name)
    mean = [tokens[:, first:].mean(1)] if first else []
    assert_embeds(f"{name}={tmp_path}", torch.cat([tokens[:, 0], *mean], 1))


def test_gigapath_takes_the_middle_of_a_tile_of_256(encoder):
    framed = np.pad(TILE, ((16, 16), (16, 16), (0, 0)))
    middle, whole = Encoder(f"prov-gigapath={encoder}", CPU).embed([TILE, framed])
    torch.testing.assert_close(middle, whole)
    assert split_name("prov-gigapath/prov-gigapath")[0] is None  # as models may have recorded it


def test_hibou_keeps_its_registers_without_its_makers_code(tmp_path):
    config = transformers.Dinov2WithRegistersConfig(patch_size=56, use_swiglu_ffn=True, **TINY)
    model = transformers.Dinov2WithRegistersModel(config).eval()
    model.embeddings.register_tokens.data.normal_()
    model.save_pretrained(tmp_path)
    said = json.loads((tmp_path / "config.json").read_bytes())
    said |= {"model_type": "dinov2", "auto_map": {"AutoModel": "modeling.Theirs"}}
    (tmp_path / "config.json").write_text(json.dumps(said))
    pixels = image((0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816))
    assert_embeds(f"hibou-b={tmp_path}", model(pixels).pooler_output)
    with pytest.raises(HistoclError, match=r"no place for, such as embeddings\.register_tokens"):
        Encoder(str(tmp_path), CPU)


def test_transformers_records_pool_as_their_makers_do(tmp_path, vit, clip):
    dino = transformers.AutoModel.from_pretrained(vit)
    for name in (vit, f"phikon-v2={vit}", f"dinov2-small={vit}"):
        assert_embeds(name, dino(image()).pooler_output)
    tokens = dino(image([0.5] * 3, [0.5] * 3)).last_hidden_state
    assert_embeds(f"midnight={vit}", torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    plain = transformers.ViTModel(transformers.ViTConfig(**TINY), add_pooling_layer=False).eval()
    plain.save_pretrained(tmp_path)
    assert_embeds(f"phikon={tmp_path}", plain(image()).last_hidden_state[:, 0])
    paired = transformers.AutoModel.from_pretrained(clip)
    colours = transformers.image_utils.OPENAI_CLIP_MEAN, transformers.image_utils.OPENAI_CLIP_STD
    expected = paired.visual_projection(paired.vision_model(image(*colours)).pooler_output)
    for name in (clip, f"plip={clip}"):
        assert_embeds(name, expected)
        assert text_tower(Encoder(name, CPU).fingerprint) == clip
    assert text_tower(Encoder(vit, CPU).fingerprint) is None


def test_an_unlisted_model_follows_its_own_image_processor(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    (model := transformers.ResNetModel(config).eval()).save_pretrained(tmp_path)
    said = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3, "size": {"height": 224}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(said))
    expected = model(image(said["image_mean"], said["image_std"])).pooler_output.flatten(1)
    assert_embeds(tmp_path, expected)


def test_weights_are_never_filled_in_at_random(tmp_path, text_encoder):
    transformers.ViTModel(transformers.ViTConfig(**TINY)).save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["layernorm.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(HistoclError, match=r"lacks weights, such as layernorm\.weight"):
        Encoder(str(tmp_path), CPU)
    with pytest.raises(HistoclError, match="does not read images"):
        Encoder(text_encoder, CPU)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("UNI", "It is gated: accept its terms.*hf auth login.*uni=FOLDER"),
        ("resnet18", "Check the name and the connection.*resnet18=FOLDER"),
        ("resnet19", "Unknown encoder.*histocl.encoders"),
        ("uni_v2", "MahmoodLab/UNI2-h.*gated"),
        ("virchow2-cls", "Unknown encoder"),
        ("CONCH", "Extract with TRIDENT or STAMP"),
    ],
)
def test_a_model_out_of_reach_gets_advice(monkeypatch, name, advice):
    def refuse(*_, **__):
        raise OSError("401")

    monkeypatch.setattr(loading, "timm_model", refuse)
    with pytest.raises(HistoclError, match=advice):
        Encoder(name, CPU)


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"depth": 1}, r"lacks weights, such as blocks\.1"),
        ({"depth": 3}, r"no place for, such as blocks\.2"),
        ({"init_values": 1e-5}, r"no place for, such as blocks\.0\.ls1"),
        ({"patch_size": 32}, r"patch_embed\.proj\.weight of shape \[8, 3, 32, 32\]"),
        ({}, None),
    ],
)
def test_a_timm_checkpoint_fits_or_is_refused(tmp_path, stored, words):
    size = {"embed_dim": 8, "depth": 2, "num_heads": 2}
    config = {"architecture": "vit_tiny_patch16_224", "model_args": size}
    head = {"num_classes": 1000, "classifier": "head"}  # with which timm loads leniently
    (tmp_path / "config.json").write_text(json.dumps({**config, "pretrained_cfg": head}))
    weights = timm.create_model("vit_tiny_patch16_224", **size | stored).state_dict()
    save_file(weights, tmp_path / "model.safetensors")
    if not words:
        assert Encoder(str(tmp_path), CPU).fingerprint.width == 8
        return
    with pytest.raises(HistoclError, match=words):
        Encoder(str(tmp_path), CPU)


def test_batch_norm_statistics_tell_encoders_apart_and_old_hashes_still_match(tmp_path, encoder):
    other = shutil.copytree(encoder, tmp_path / "adapted")
    weights = load_file(other / "model.safetensors")
    save_file(
        {**weights, "bn1.running_mean": weights["bn1.running_mean"] + 1},
        other / "model.safetensors",
    )
    first, second = (Encoder(str(folder), CPU).fingerprint for folder in (encoder, other))
    assert first.conflict(second)[0].startswith("buffers")
    learned = (w for name, w in weights.items() if name.endswith((".weight", ".bias")))
    digests = sorted(hashlib.sha256(w.numpy().tobytes()).digest() for w in learned)
    old = Fingerprint(
        width=first.width, revision=hashlib.sha256(b"".join(digests)).hexdigest()[:16]
    )
    assert old.conflict(first) is None
    assert old.completed(first).conflict(second)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("uni", "uni_v1", True),
        ("uni=/weights", "mahmood-uni-77ffbca1-0a1b2c3d", True),
        ("uni_v2", "mahmood-uni2-0a1b2c3d", True),
        ("hoptimus1", "h_optimus_1-0a1b2c3d", True),
        ("prov-gigapath", "gigapath", True),
        ("virchow2-cls", "virchow2-0a1b2c3d", True),
        ("virchow_full-0a1b2c3d", "virchow-0a1b2c3d", False),
        ("hoptimus0", "h-optimus-1", False),
        ("uni_v1", "phikon_v2", False),
        ("ctranspath", "ctranspath-0a1b2c3d", False),
        ("phikonv2", "phikon-v2", True),
    ],
)
def test_other_tools_names_for_an_encoder_are_known(one, other, same):
    one, other = (Fingerprint(width=8, encoder=name) for name in (one, other))
    assert (one.conflict(other) is None) == (other.conflict(one) is None) == same


def test_one_name_is_told_apart_by_the_tool_that_wrote_it(tmp_path):
    def made_by(tool, name):
        path, features = tmp_path / f"{tool}-{name}.h5", np.ones((2, 8), np.float32)
        if tool == "LazySlide":
            store = zarr.open_group(path := path.with_suffix(".zarr"), mode="w")
            store.create_group(f"tables/{name}_tiles").create_array("X", data=features)
        else:
            write_bag(path, features, **{"extractor" if tool == "STAMP" else "encoder": name})
        return read_bag(path).fingerprint

    encoders = [
        [("TRIDENT", "ctranspath"), ("STAMP", "chief-ctranspath")],
        [("STAMP", "ctranspath"), ("STAMP", "ctranspath-0a1b2c3d"), ("LazySlide", "ctranspath")],
        [("STAMP", "conch"), ("TRIDENT", "conch_v1"), ("STAMP", "mahmood-conch-0a1b2c3d")],
        [("LazySlide", "conch")],
        [("LazySlide", "musk")],
        [("TRIDENT", "musk")],
    ]
    found = [(number, made_by(*file)) for number, files in enumerate(encoders) for file in files]
    for (one, ours), (other, theirs) in product(found, found):
        assert (ours.conflict(theirs) is None) == (one == other), (ours, theirs)
    released = Fingerprint(width=8, encoder="conch")  # as a model of 0.2 recorded either tool's
    stamp, lazy = found[5][1], found[8][1]
    assert released.conflict(stamp) is lazy.conflict(released) is None
    assert released.completed(stamp).conflict(lazy)


def test_swiglu_weights_match_whether_a_release_hashed_them_whole_or_in_halves(tmp_path):
    def hashed(weights):
        digests = sorted(hashlib.sha256(w.numpy().tobytes()).digest() for w in weights)
        return hashlib.sha256(b"".join(digests)).hexdigest()[:16]

    config = transformers.Dinov2Config(patch_size=56, use_swiglu_ffn=True, **TINY)
    transformers.Dinov2Model(config).save_pretrained(folder := tmp_path / "weights")
    stored = load_file(folder / "model.safetensors")
    del stored["embeddings.mask_token"]
    halves = [h for name, w in stored.items() for h in w.chunk(2 if "weights_in" in name else 1)]
    assert len(halves) == len(stored) + 2
    slide, options = write_slide(tmp_path / "a.tiff"), {"encoder": f"midnight={folder}"}
    (done,) = histocl.extract(slide, tmp_path / "f", **options)
    ours = read_bag(done.path).fingerprint
    for revision, same in (hashed(stored.values()), True), (hashed(halves), True), ("0", False):
        with h5py.File(done.path, "r+") as file:
            file["features"].attrs["revision"] = revision
        old = read_bag(done.path).fingerprint
        assert (old.conflict(ours) is None) == (ours.conflict(old) is None) == same
        (again,) = histocl.extract(slide, tmp_path / "f", **options)
        assert again.status == ("skipped" if same else "error")
        assert not same or old.completed(ours) == ours


def test_one_name_with_other_pooling_is_another_encoder():
    ours = Fingerprint(width=2560, encoder="virchow2", revision="1", pooling="class-and-mean")
    assert "other pooling" in ours.conflict(Fingerprint(width=1280, encoder="virchow2"))[1]
    assert (
        ours.conflict(Fingerprint(width=2560, encoder="virchow2-cls"))[1] == "pooling class-token"
    )
    trident = Fingerprint(width=8, encoder="uni_v1")
    assert trident.completed(Fingerprint(width=8, encoder="uni", revision="1")).encoder == "uni"


def test_the_command_lists_every_encoder_with_its_licence(run):
    lines = {line.split()[0]: line for line in run("encoders").out.splitlines() if line.strip()}
    assert all(record["licence"] in lines[record["name"]] for record in histocl.encoders())
    assert len(histocl.encoders()) == len(ENCODERS)
