"""The encoder in 8 bits, on tiny transformers with random weights."""

import sys

import h5py
import numpy as np
import pytest
import torch
from synthetic import CPU, write_tiles
from synthetic_slides import features_of, write_slide

import histocl
from histocl import HistoclError
from histocl.base.runtime import Runtime
from histocl.slides.encoders import int8
from histocl.slides.encoders.encoder import Encoder

pytestmark = pytest.mark.usefixtures("own_cache")
TILES = list(np.random.default_rng(0).integers(0, 256, (3, 224, 224, 3), np.uint8))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Most of its weights are in linear layers, and two channels of their inputs are outliers."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1, "mlp_ratio": 32}
    model = Dinov2Model(Dinov2Config(patch_size=16, **sizes))
    layer = model.encoder.layer[0]
    layer.norm2.weight.data[:2] *= 300
    layer.mlp.fc1.weight.data[:, :2] /= 300
    model.save_pretrained(folder := tmp_path_factory.mktemp("deep"))
    return str(folder)


def test_features_are_close_to_float32_whatever_the_batch(deep):
    exact, quick = Encoder(deep, CPU), Encoder(deep, Runtime.choose("cpu", "int8"))
    features = quick.embed(TILES)
    assert quick.fingerprint == exact.fingerprint
    assert torch.cosine_similarity(features, exact.embed(TILES)).min() > 0.99
    assert not torch.allclose(features, exact.embed(TILES), atol=1e-3)
    assert features[1].equal(quick.embed(TILES[1:2])[0])
    quick._int8 = None  # preparing has left the network that it is checked against as it was
    assert quick.embed(TILES).equal(exact.embed(TILES))


def test_the_network_is_prepared_once_and_a_file_says_so(deep, tmp_path, monkeypatch, own_cache):
    slide = write_slide(tmp_path / "a.tiff")
    Encoder(deep, Runtime.choose("cpu", "int8"))
    monkeypatch.setattr(int8, "_prepare", None)
    (quick,) = histocl.extract(slide, tmp_path / "q", encoder=deep, precision="int8", device="cpu")
    (exact,) = histocl.extract(slide, tmp_path / "f", encoder=deep, precision="float32")
    assert torch.cosine_similarity(features_of(quick), features_of(exact)).min() > 0.99
    with h5py.File(quick.path) as file:
        assert file.attrs["precision"] == "int8"
    (again,) = histocl.extract(slide, tmp_path / "q", encoder=deep)
    assert "int8" in again.error and len(list(own_cache.glob("*.onnx"))) == 1


def test_an_encoder_that_is_distorted_is_refused(deep, tmp_path, monkeypatch):
    run = int8.Int8Network.__call__
    monkeypatch.setattr(int8.Int8Network, "__call__", lambda *given: run(*given) + 0.2)
    options = {"encoder": deep, "precision": "int8", "device": "cpu"}
    (result,) = histocl.extract(write_slide(tmp_path / "a.tiff"), tmp_path / "f", **options)
    assert "8 bits distort" in result.error and not list(tmp_path.glob("f/*.h5"))
    with pytest.raises(HistoclError, match=r"cosine of 0\.9[78]"):
        histocl.learn(tmp_path / "model", write_tiles(tmp_path / "tiles"), **options)


def test_what_cannot_run_in_int8_says_why(encoder, deep, monkeypatch, own_cache):
    runtime = Runtime.choose("cpu", "int8")
    with pytest.raises(HistoclError, match="is for vision transformers"):
        Encoder(encoder, runtime)
    monkeypatch.setattr(int8, "_cache_path", lambda _: own_cache / "cut.bin")
    (own_cache / "cut.bin").write_bytes(b"junk")
    with pytest.raises(HistoclError, match=r"cut\.bin: .* Delete it"):
        Encoder(deep, runtime)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(HistoclError, match="pip install onnxruntime"):
        Encoder(deep, runtime)
    monkeypatch.setattr("histocl.base.runtime._find_device", lambda _: torch.device("cuda"))
    with pytest.raises(HistoclError, match="is for a CPU"):
        Runtime.choose("auto", "int8")
