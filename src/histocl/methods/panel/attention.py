"""A specialist's network: gated attention over a bag's tiles (Ilse et al., 2018)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ALL = slice(None)


class GatedAttention(nn.Module):
    """M independent members, each of which weighs a bag's tiles and averages their evidence."""

    def __init__(self, inputs: int, classes: int, members: int, width: int, dropout: float) -> None:
        super().__init__()
        self.members, self.dropout = members, dropout
        gate = max(1, width // 2)
        self.hidden = nn.Linear(inputs, members * width)
        self.gates = _uniform(members, width, 2 * gate)
        self.gate_bias = nn.Parameter(torch.zeros(members, 1, 2 * gate))
        self.attention = _uniform(members, gate, 1)
        self.evidence = _uniform(members, width, classes)
        self.bias = nn.Parameter(torch.zeros(members, 1, classes))

    def read_tiles(self, tiles: Tensor, own: slice = ALL) -> Tensor:
        """``[N, D]`` to ``[M, N, 1 + C]``: each tile's attention logit, then its class logits.

        ``own`` picks the members that read.
        """
        weight, bias = (t.unflatten(0, (self.members, -1))[own] for t in self.hidden.parameters())
        hidden = F.linear(tiles, weight.flatten(0, 1), bias.flatten()).relu_()
        hidden = hidden.unflatten(1, bias.shape).transpose(0, 1)
        content, gate = torch.baddbmm(self.gate_bias[own], hidden, self.gates[own]).chunk(2, -1)
        # Hidden units drop out for a whole step, which costs nothing per tile.
        kept = F.dropout(torch.ones_like(self.evidence[own, :, :1]), self.dropout, self.training)
        evidence = torch.baddbmm(self.bias[own], hidden, self.evidence[own] * kept)
        attention = (content.tanh() * gate.sigmoid()) @ self.attention[own]
        return torch.cat([attention, evidence], -1).float()

    def forward(self, bags: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """B bags to their ``[M, B, C]`` logits, and the ``[M, B]`` focus of their attention.

        The focus is the divergence of even weights from the attention, in nats.
        """
        read = self.read_tiles(torch.cat(list(bags)))
        sizes = torch.tensor([len(bag) for bag in bags], device=read.device)
        numbers = torch.arange(len(bags), device=read.device)
        owns = numbers[:, None] == numbers.repeat_interleave(sizes)
        logs = read[:, None, :, 0].where(owns, -torch.inf).log_softmax(-1)
        focus = -logs.where(owns, 0).sum(-1) / sizes - sizes.log()
        return logs.exp() @ read[..., 1:], focus


def pool(read: Tensor) -> Tensor:
    """One bag's ``[M, N, 1 + C]`` readings to the members' mean ``[C]`` logits."""
    return (read[..., :1].softmax(1) * read[..., 1:]).sum(1).mean(0)


def sample_agreement(read: Tensor, tiles: int) -> Tensor:
    """The share of a bag's disjoint samples of up to so many ``tiles`` that give its top logit."""
    samples = max(2, math.ceil(read.shape[1] / tiles))
    if read.shape[1] < samples:
        return torch.zeros(())
    tops = torch.stack([pool(read[:, first::samples]).argmax() for first in range(samples)])
    return (tops == pool(read).argmax()).float().mean()


def _uniform(members: int, inputs: int, outputs: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(members, inputs, outputs).uniform_(-1, 1) / inputs**0.5)
