"""Our attention against the nystrom-attention package and PyTorch's own."""

import pytest
import torch
from nystrom_attention import NystromAttention as Peer
from torch import nn
from torch.nn import functional as F

from histocl.methods.networks.nystrom import (
    EncoderLayer,
    NystromAttention,
    attend,
    pseudo_solve,
    segment_means,
)


def real(x):
    return torch.ones(x.shape[:2], dtype=torch.bool)


@pytest.mark.parametrize("tiles", [64, 208])
def test_output_and_gradient_match_the_package(tiles):
    ours = NystromAttention(width=32, heads=4, landmarks=16, exact_tiles=1)
    peer = Peer(dim=32, dim_head=8, heads=4, num_landmarks=16, pinv_iterations=6)
    peer.to_qkv.weight.data = ours.qkv.weight.data
    peer.to_out[0].load_state_dict(ours.out.state_dict())
    peer.res_conv.weight.data = ours.kernel.data[:, None, :, None]
    x = (2 * torch.randn(1, tiles, 32)).requires_grad_()
    found, expected = ours(x, real(x)), peer(x)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(y.square().sum(), x)[0] for y in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.fixture
def vector_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})


@pytest.mark.usefixtures("vector_bfloat16")
@pytest.mark.parametrize(
    ("heads", "queries", "keys", "seen"),
    [(4, 16, 90, 90), (4, 90, 16, 16), (1, 24, 90, 90), (1, 24, 90, 3)],
)
def test_attention_head_by_head_is_torch_s(heads, queries, keys, seen):
    exact = [torch.randn(1, heads, n, 8).requires_grad_() for n in (queries, keys, keys)]
    sees = (torch.arange(keys) < seen)[None, None, None]
    expected = F.scaled_dot_product_attention(*exact, sees, scale=0.5)
    found = attend(*(t.bfloat16() for t in exact), sees, 0.5).float()
    pairs = zip(
        *([y, *torch.autograd.grad(y.square().sum(), exact)] for y in (found, expected)),
        strict=True,
    )
    assert all((a - b).norm() < 0.05 * b.norm() for a, b in pairs)


@pytest.mark.usefixtures("vector_bfloat16")
def test_a_long_bag_gives_the_same_in_bfloat16():
    ours = NystromAttention(width=32, heads=4, landmarks=16, exact_tiles=1)
    x = torch.randn(1, 208, 32)
    with torch.autocast("cpu", torch.bfloat16):
        found = ours(x, real(x)).float()
    outputs = found, ours(x, real(x))
    gradients = [torch.autograd.grad(y.square().sum(), ours.kernel)[0] for y in outputs]
    assert all((a - b).norm() < 0.03 * b.norm() for a, b in (outputs, gradients))


def test_a_short_bag_takes_exact_attention():
    ours = NystromAttention(width=32, heads=4, landmarks=16, exact_tiles=1)
    ours.kernel.data.zero_()
    peer = nn.MultiheadAttention(32, 4, batch_first=True)
    peer.in_proj_weight.data = ours.qkv.weight.data
    peer.out_proj.load_state_dict(ours.out.state_dict())
    x = torch.randn(2, 11, 32)
    torch.testing.assert_close(ours(x, real(x)), peer(x, x, x)[0])


@pytest.mark.parametrize("tiles", [1, 5, 66, 67, 200])
def test_both_filters_are_one_convolution_a_head(tiles):
    ours = NystromAttention(width=8, heads=2, landmarks=4, exact_tiles=1)
    v = torch.randn(3, 2, tiles, 4)
    expected = F.conv2d(v, ours.kernel[:, None, :, None], padding=(16, 0), groups=2)
    torch.testing.assert_close(ours._convolve_short(v), expected)
    flat = [each.transpose(1, 2).flatten(2) for each in (v, expected)]
    torch.testing.assert_close(ours._convolve_long(flat[0]), flat[1])


def test_landmarks_of_an_uneven_bag_hold_no_padding():
    means = segment_means(torch.arange(1.0, 8).view(1, 7, 1), 3)
    assert means.flatten().tolist() == [2, 4.5, 6.5]


def test_the_iteration_inverts_a_well_conditioned_matrix():
    a = (4 * torch.eye(6) + torch.randn(2, 3, 6, 6) / 3).softmax(-1)
    b = torch.randn(2, 3, 6, 4)
    torch.testing.assert_close(pseudo_solve(a, b), torch.linalg.solve(a, b))


def test_the_layer_normalises_the_branch_and_not_the_skip():
    layer = EncoderLayer(NystromAttention(8, 2, 4, 1), dropout=0)
    x = 5 * torch.randn(1, 9, 8)
    torch.testing.assert_close(
        layer(x, real(x)), x + F.layer_norm(layer.attention(x, real(x)), [8])
    )
