"""Nystrom self-attention (Xiong et al., 2021) and COSFormer's encoder layer (Eq. 5)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from histocl.base.runtime import in_vector_bfloat16

ITERATIONS = 6
KERNEL = 33
_FEWEST_QUERIES = 16  # below this, laying out the keys costs more than the products save


class NystromAttention(nn.Module):
    """Attention in linear time through landmarks, plus a convolution over the values.

    Bags of up to ``exact_tiles`` tiles take exact attention and may be padded into a batch.
    Longer bags must come without padding.
    """

    def __init__(self, width: int, heads: int, landmarks: int, exact_tiles: int) -> None:
        super().__init__()
        self.heads, self.landmarks = heads, landmarks
        self.exact_tiles = max(exact_tiles, landmarks)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width)
        self.kernel = nn.Parameter(torch.empty(heads, KERNEL).uniform_(-1, 1) / KERNEL**0.5)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """``[B, N, W]`` to the same; ``mask`` ``[B, N]`` is true at real tiles."""
        if x.shape[1] > self.exact_tiles:
            return self.out(self._approximate(x))
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        mixed = mixed + self._convolve_short(v * mask[:, None, :, None])
        return self.out(mixed.transpose(1, 2).flatten(2))

    def _approximate(self, x: Tensor) -> Tensor:
        """``[B, N, W]`` to the same, multiplied right to left: no N x landmarks matrix is stored.

        Keys and queries are made just where they are used, so that they never exist together.
        """
        to_q, to_k, to_v = self.qkv.weight.chunk(3)
        marks, v = segment_means(x, self.landmarks), F.linear(x, to_v)
        q_marks, k_marks = self._project(marks, to_q), self._project(marks, to_k)
        gathered = attend(q_marks, self._project(x, to_k), self._split(v))
        with torch.autocast(x.device.type, enabled=False):  # the iteration needs float32
            scale = q_marks.shape[-1] ** -0.5
            between = (scale * q_marks.float() @ k_marks.float().mT).softmax(-1)
            values = pseudo_solve(between, gathered.float()).to(v.dtype)
            v = self._convolve_long(v if in_vector_bfloat16(v) else v.float()).to(v.dtype)
        mixed = attend(self._project(x, to_q), k_marks, values)
        return mixed.transpose(1, 2).flatten(2) + v

    def _project(self, x: Tensor, weight: Tensor) -> Tensor:
        return self._split(F.linear(x, weight))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _convolve_short(self, v: Tensor) -> Tensor:
        """Filter ``[B, H, N, E]`` along the tiles, one kernel a head, as banded products.

        A CPU would compile a convolution for each new length, which a short bag cannot pay back.
        """
        tiles, reach = v.shape[2], KERNEL // 2
        block = min(tiles, 2 * KERNEL)
        offset = torch.arange(block + 2 * reach) - torch.arange(block)[:, None]
        offset = offset.where((offset >= 0) & (offset < KERNEL), KERNEL).to(v.device)
        band = F.pad(self.kernel, (0, 1)).index_select(1, offset.flatten())
        band = band.view(self.heads, block, -1)
        if tiles == block:
            return torch.einsum("hij,bhje->bhie", band[..., reach:-reach], v)
        padded = F.pad(v, (0, 0, reach, reach + -tiles % block))
        windows = padded.unfold(2, block + 2 * reach, block)
        return torch.einsum("hij,bhnej->bhnie", band, windows).flatten(2, 3)[:, :, :tiles]

    def _convolve_long(self, v: Tensor) -> Tensor:
        """The same for ``[B, N, W]``, seen as a channels-last image, which needs no copy.

        The image is tall: on a CPU, a wide one's gradient takes over ten times as long.
        """
        width = v.shape[-1]
        kernels = self.kernel.to(v).repeat_interleave(width // self.heads, 0)[:, None, :, None]
        image = v[:, :, None].permute(0, 3, 1, 2)
        return F.conv2d(image, kernels, padding=(KERNEL // 2, 0), groups=width).squeeze(3).mT


def segment_means(x: Tensor, count: int) -> Tensor:
    """Means of ``count`` runs of near-equal length: ``[B, N, W]`` to ``[B, count, W]``.

    Uneven runs take the place of padding, which would leak into the landmarks.
    """
    (bags, tiles, width), runs = x.shape, torch.arange(count, device=x.device)
    size, longer = divmod(tiles, count)
    rows = torch.arange(bags * tiles, device=x.device)
    starts = (rows[::tiles, None] + runs * size + runs.clamp(max=longer)).flatten()
    return F.embedding_bag(rows, x.flatten(0, 1), starts, mode="mean").view(bags, count, width)


def pseudo_solve(a: Tensor, b: Tensor) -> Tensor:
    """The iterative Moore-Penrose inverse of ``[B, H, M, M]``, times ``[B, H, M, E]``.

    The rows of ``a`` sum to 1. An iteration is z <- z f(p), where p = a z and f(p) is
    (13 - 15 p + 7 p^2 - p^3) / 4. The factors f(p) commute, so each goes straight onto the narrow
    ``b``, and p <- p f(p) takes two square products where z would take four.
    """
    first = a.mT / a.sum(-2).amax((1, 2))[:, None, None, None]  # scaled per bag, not per batch
    p, b = (a @ first).flatten(0, 1), b.flatten(0, 1)
    for _ in range(ITERATIONS - 1):
        square, pb = p @ p, p @ b
        b, p = _times_factor(b, pb, square), _times_factor(p, square, square)
    b = (13 * b - p @ (15 * b - p @ (7 * b - p @ b))) / 4
    return first @ b.unflatten(0, a.shape[:2])


def _times_factor(x: Tensor, px: Tensor, square: Tensor) -> Tensor:
    """f(p) x, from x, p x and p^2."""
    low, high = x.sub(px, alpha=15 / 13), px.sub(x, alpha=7)
    return low.baddbmm(square, high, beta=13 / 4, alpha=-1 / 4)


class EncoderLayer(nn.Module):
    """Eq. 5: ``z + Norm(NA(z))``."""

    def __init__(self, attention: NystromAttention, dropout: float) -> None:
        super().__init__()
        self.attention = attention
        self.norm = nn.LayerNorm(attention.out.out_features)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """``[B, N, W]`` to the same."""
        return self.dropout(self.norm(self.attention(x, mask))).add_(x)


def attend(
    q: Tensor, k: Tensor, v: Tensor, sees: Tensor | None = None, scale: float | None = None
) -> Tensor:
    """Queries ``[B, H, L, E]`` read keys and values ``[B, H, N, E]`` where ``sees`` allows.

    Without AMX, a CPU's fused attention gains nothing from bfloat16. Plain products do, if they
    take one head at a time, whose scores stay in the cache.
    """
    by_head = in_vector_bfloat16(q) and len(q) == 1 and q.shape[2] >= _FEWEST_QUERIES
    if not by_head or (sees is not None and not sees.all()):
        return F.scaled_dot_product_attention(q, k, v, sees, scale=scale)
    scale = scale or q.shape[-1] ** -0.5
    q, k = (q * scale, k) if q.shape[2] < k.shape[2] else (q, k * scale)
    heads = zip(*map(_heads, (q, k, v)), strict=True)
    mixed = [(queries @ keys.T).softmax(-1) @ values for queries, keys, values in heads]
    return torch.stack(mixed, 1).transpose(0, 1)[None]


def _heads(x: Tensor) -> tuple[Tensor, ...]:
    """``[1, H, N, E]`` as H matrices, cut so that their gradients join in ``[N, H, E]`` order."""
    return (x.view(x.shape[2:]),) if x.shape[1] == 1 else x.squeeze(0).transpose(0, 1).unbind(1)
