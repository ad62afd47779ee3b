"""RAdam in one pass over the weights."""

import math
from typing import Any

import torch
from torch.optim.adam import adam

_PLAIN_STEPS = 5  # RAdam leaves out the variance until its length rho passes 5


class RAdam(torch.optim.RAdam):
    """Torch's RAdam with decoupled decay, which on a CPU borrows Adam's fused kernel.

    A rectified step is Adam's step with another rate and epsilon. RAdam has no fused kernel of its
    own, and at one bag a step its ten passes over the weights cost as much as the network.
    """

    def __init__(
        self, groups: list[dict[str, Any]], rate: float, momentum: float, decay: float
    ) -> None:
        betas = momentum, 0.999
        super().__init__(
            groups, rate, betas, weight_decay=decay, decoupled_weight_decay=True, foreach=True
        )

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        moving = [[w for w in g["params"] if w.grad is not None] for g in self.param_groups]
        taken = {int(self.state[w].get("step", 0)) if w.is_cpu else 0 for ws in moving for w in ws}
        if len(taken) != 1 or min(taken) < _PLAIN_STEPS:
            super().step()
            return
        step = taken.pop() + 1
        for group, weights in zip(self.param_groups, moving, strict=True):
            beta1, beta2 = group["betas"]
            factor = _rectifier(step, beta2)
            means, squares, steps = (
                [self.state[w][name] for w in weights] for name in ("exp_avg", "exp_avg_sq", "step")
            )
            adam(
                *(weights, [w.grad for w in weights], means, squares, [], steps),
                fused=True,
                decoupled_weight_decay=True,
                amsgrad=False,
                maximize=False,
                beta1=beta1,
                beta2=beta2,
                lr=group["lr"] * factor,
                weight_decay=group["weight_decay"] / factor,
                eps=group["eps"] / math.sqrt(1 - beta2**step),
            )


def _rectifier(step: int, beta2: float) -> float:
    """r_t of Liu et al., 2020."""
    limit = 2 / (1 - beta2) - 1
    rho = limit - 2 * step * beta2**step / (1 - beta2**step)
    return math.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
