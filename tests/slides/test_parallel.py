"""Tiles that are read and embedded out of order, by several threads, come back in order."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from synthetic_slides import PINK, coords_of, features_of, write_tiff
from torch import nn
from torch.nn import functional as F

import histocl
from histocl.base.runtime import Runtime
from histocl.slides.embedding import reading_order
from histocl.slides.encoders.encoder import Encoder
from histocl.slides.encoders.loading import fold_batch_norms, join_stem

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("name", "device"),
    [("a.tiff", "cpu"), ("a.png", "cpu"), pytest.param("a.tiff", "cuda", marks=NEEDS_GPU)],
)
@pytest.mark.usefixtures("three_threads")
def test_each_row_holds_the_features_of_its_own_corner(tmp_path, encoder, name, device):
    shades = np.random.default_rng(0).integers(-25, 25, (10, 9, 1))
    image = (PINK + np.kron(shades, np.ones((32, 32, 1)))).astype(np.uint8)
    write_tiff(tmp_path / "a.tiff", image)
    Image.fromarray(image).save(tmp_path / "a.png")
    options = {"tile": 32, "slide_mpp": 0.5, "precision": "float32", "device": device}
    (result,) = histocl.extract(tmp_path / name, tmp_path / "f", encoder=encoder, **options)
    assert torch.get_num_threads() == 3
    corners = [[32 * x, 32 * y] for y, x in np.ndindex(10, 9)]
    assert coords_of(result) == corners
    tiles = [image[y : y + 32, x : x + 32] for x, y in corners]
    expected = Encoder(encoder, Runtime.choose(device, "float32")).embed(tiles)
    torch.testing.assert_close(features_of(result), expected, atol=1e-4, rtol=1e-3)


def test_a_band_is_read_column_by_column():
    corners = np.array([[10 * x, 10 * y] for y, x in np.ndindex(9, 10)])
    (first, second), (last,) = reading_order(corners, 10, 8)
    assert first[:10].tolist() == [0, 10, 20, 30, 40, 50, 60, 70, 1, 11]
    assert (len(first), len(second), last.tolist()) == (64, 16, list(range(80, 90)))


@pytest.mark.parametrize("name", ["resnet10t", "resnet14t", "resnet18"])
@torch.no_grad()
def test_folding_batch_norms_and_joining_the_stem_change_no_output(name):
    network = timm.create_model(name, num_classes=0).eval()
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    for tensor in (t for n in norms for t in (n.weight, n.bias, n.running_mean, n.running_var)):
        tensor.uniform_(0.5, 1)
    images = torch.randn(2, 3, 32, 32)
    expected = network(images)
    fold_batch_norms(network)
    join_stem(network)
    assert sum(isinstance(module, nn.BatchNorm2d) for module in network.modules()) <= 1
    assert (network(images) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def test_bfloat16_keeps_the_features_and_the_fingerprint(encoder, vit, clip, device):
    tiles = list(np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8))
    for name in (encoder, vit, clip):
        exact = Encoder(name, Runtime.choose("cpu", "float32"))
        quick = Encoder(name, Runtime.choose(device, "bfloat16"))
        assert quick.fingerprint == exact.fingerprint
        assert F.cosine_similarity(quick.embed(tiles), exact.embed(tiles)).min() > 0.999
