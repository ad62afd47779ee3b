"""Expert consultation (COSFormer, Eqs. 1-3): a projection that is mixed anew for each bag."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from histocl.methods.networks.base import GrowingLinear


class ExpertConsultation(nn.Module):
    """A generalist matrix, plus one expert matrix per task weighted by a router."""

    def __init__(self, inputs: int, width: int, gamma: float, beta: float) -> None:
        super().__init__()
        self.gamma, self.beta = gamma, beta
        self.generalist = nn.Parameter(torch.empty(inputs, width).uniform_(-1, 1) / inputs**0.5)
        self.experts = nn.ParameterList()
        self.router_hidden = nn.Linear(inputs, width)
        self.router = GrowingLinear(width)

    def grow(self, tasks: int) -> None:
        """Reach ``tasks`` experts. A new one starts at zero: it has no opinion yet."""
        while len(self.experts) < tasks:
            self.experts.append(nn.Parameter(torch.zeros_like(self.generalist)))
        self.router.grow(tasks)

    def train_only(self, tasks: Collection[int]) -> None:
        """Freeze every expert but those of the given task numbers."""
        for task, expert in enumerate(self.experts):
            expert.requires_grad_(task in tasks)

    def weights(self, tiles: Tensor, mask: Tensor, tasks: Tensor | None) -> Tensor:
        """Eqs. 1 and 2: ``[B, T]`` expert weights. Without ``tasks``, gamma is 1 and beta 0."""
        logits = self.router(self.router_hidden(tiles).relu_()).float()
        target = logits.new_zeros(len(tiles), len(self.experts))
        if tasks is not None:
            target.scatter_(1, tasks[:, None], 1.0)
        shares = (logits * (1 + (self.gamma - 1) * target[:, None])).softmax(-1)
        return (shares * mask[..., None]).sum(1) / mask.sum(1, keepdim=True) + self.beta * target

    def forward(self, tiles: Tensor, mask: Tensor, tasks: Tensor | None) -> Tensor:
        """Eq. 3: tiles ``[B, N, D]``, real where ``mask`` ``[B, N]`` is true, to ``[B, N, W]``."""
        experts = torch.stack(list(self.experts))
        if torch.is_autocast_enabled(kind := tiles.device.type):  # once, for both products
            tiles = tiles.to(torch.get_autocast_dtype(kind))
        advice = torch.einsum("bt,tdw->bdw", self.weights(tiles, mask, tasks), experts)
        return tiles @ (self.generalist + advice).squeeze(0)  # one bag takes the faster product
