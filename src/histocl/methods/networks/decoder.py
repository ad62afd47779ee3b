"""COSFormer's decoder layer (Eq. 6), in which a few words attend to many tiles."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from histocl.methods.networks.nystrom import attend


class Attention(nn.Module):
    """Multi-head attention. Keys and values have no bias: a softmax and ``out`` absorb them."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, words: Tensor, source: Tensor, sees: Tensor) -> Tensor:
        """Words ``[B, L, W]`` read source ``[B, N, W]`` where ``sees`` ``[B|1, L|1, N]`` allows."""
        (_, length, width), tiles = words.shape, source.shape[1]
        q = self._split(self.query(words))
        cheaper = length * (width + self.heads * tiles) < tiles * (width + length)
        if cheaper and sees.shape[1] == 1:
            mixed = self._project_words(q, source, sees)
        else:
            k, v = self._split(self.key(source)), self._split(self.value(source))
            mixed = F.scaled_dot_product_attention(q, k, v, sees[:, None])
        return self.out(mixed.transpose(1, 2).flatten(2))

    def weights(self, words: Tensor, source: Tensor, sees: Tensor) -> Tensor:
        """``[B, L, N]``: how `forward` shares each word's attention, as a mean over the heads."""
        q = self._split(self.query(words))
        probes = torch.einsum("bhle,hew->bhlw", q, self.key.weight.unflatten(0, (self.heads, -1)))
        logits = (source @ probes.flatten(1, 2).mT).mT.unflatten(1, (self.heads, -1))
        logits = logits.float() * q.shape[-1] ** -0.5
        return logits.masked_fill(~sees[:, None], -torch.inf).softmax(-1).mean(1)

    def _project_words(self, q: Tensor, source: Tensor, sees: Tensor) -> Tensor:
        """The same product, with the key and value matrices applied on the words' side."""
        key, value = (m.weight.unflatten(0, (self.heads, -1)) for m in (self.key, self.value))
        probes = torch.einsum("bhle,hew->bhlw", q, key).flatten(1, 2)[:, None]
        tiles = source[:, None]
        read = attend(probes, tiles, tiles, sees[:, None], q.shape[-1] ** -0.5)
        return torch.einsum("bhlw,hew->bhle", read[:, 0].unflatten(1, (self.heads, -1)), value)

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class DecoderLayer(nn.Module):
    """Self-attention, cross-attention, then a feed-forward network with no skip around it."""

    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.own, self.own_norm = Attention(width, heads), nn.LayerNorm(width)
        self.cross, self.cross_norm = Attention(width, heads), nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.feedforward = nn.Sequential(
            nn.Linear(width, feedforward), nn.GELU(), nn.Linear(feedforward, width)
        )

    def forward(
        self,
        words: Tensor,
        sees: Tensor,
        tiles: Tensor,
        mask: Tensor,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """Words ``[B, L, W]``, their mask ``[L, L]``, tiles ``[B, N, W]``, theirs ``[B, N]``.

        The words' ``[B, L, N]`` attention to the tiles is appended to ``attention``.
        """
        words = words + self.dropout(self.own_norm(self.own(words, words, sees[None])))
        if attention is not None:
            attention.append(self.cross.weights(words, tiles, mask[:, None]))
        words = words + self.dropout(self.cross_norm(self.cross(words, tiles, mask[:, None])))
        return self.feedforward(words)


def positions(steps: Tensor, width: int) -> Tensor:
    """Sinusoidal codes ``[L, width]`` for ``[L]`` places in a phrase."""
    channel = torch.arange(width, device=steps.device)
    angle = steps[:, None] / 10_000 ** (channel // 2 * 2 / width)
    return torch.where(channel % 2 == 0, angle.sin(), angle.cos())
