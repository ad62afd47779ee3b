"""Nystrom self-attention (Xiong et al., 2021) and COSFormer's encoder layer (Eq. 5)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ITERATIONS = 6
KERNEL = 33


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
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if x.shape[1] <= self.exact_tiles:
            mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None])
            v = v * mask[:, None, :, None]
        else:
            mixed = self._approximate(q, k, v)
        return self.out((mixed + self._convolve(v)).transpose(1, 2).flatten(2))

    def _approximate(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """``[B, H, N, E]`` each. Multiplied right to left, so no N x landmarks matrix is stored."""
        q_marks, k_marks = segment_means(q, self.landmarks), segment_means(k, self.landmarks)
        gathered = F.scaled_dot_product_attention(q_marks, k, v)
        with torch.autocast(q.device.type, enabled=False):  # the iteration needs float32
            between = (q_marks.float() @ k_marks.float().mT / q.shape[-1] ** 0.5).softmax(-1)
            values = pseudo_inverse(between) @ gathered.float()
        return F.scaled_dot_product_attention(q, k_marks, values.to(q.dtype))

    def _convolve(self, v: Tensor) -> Tensor:
        """Filter ``[B, H, N, E]`` along the tiles, one kernel a head.

        Written as banded matrix products over blocks of tiles, which trains several times faster
        on a CPU than a depthwise convolution.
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


def segment_means(x: Tensor, count: int) -> Tensor:
    """Means of ``count`` runs of near-equal length: ``[B, H, N, E]`` to ``[B, H, count, E]``.

    Uneven runs take the place of padding, which would leak into the landmarks.
    """
    size, longer = divmod(x.shape[2], count)
    head, tail = x.split([longer * (size + 1), (count - longer) * size], dim=2)
    runs = head.unflatten(2, (longer, size + 1)), tail.unflatten(2, (count - longer, size))
    return torch.cat([run.mean(3) for run in runs], dim=2)


def pseudo_inverse(a: Tensor) -> Tensor:
    """The iterative Moore-Penrose inverse of ``[B, H, M, M]`` matrices whose rows sum to 1."""
    identity = torch.eye(a.shape[-1], device=a.device)
    z = a.mT / a.sum(-2).amax((1, 2))[:, None, None, None]  # scaled per bag, not per batch
    for _ in range(ITERATIONS):
        az = a @ z
        z = 0.25 * z @ (13 * identity - az @ (15 * identity - az @ (7 * identity - az)))
    return z


class EncoderLayer(nn.Module):
    """Eq. 5: ``z + Norm(NA(z))``."""

    def __init__(self, attention: NystromAttention, dropout: float) -> None:
        super().__init__()
        self.attention = attention
        self.norm = nn.LayerNorm(attention.out.out_features)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """``[B, N, W]`` to the same."""
        return x + self.dropout(self.norm(self.attention(x, mask)))
