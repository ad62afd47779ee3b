"""The fused RAdam against torch's own."""

import pytest
import torch

from histocl.methods.loop import RAdam


def walk(build, skipped):
    torch.manual_seed(0)
    weights = [torch.randn(7, 5, dtype=torch.float64).requires_grad_() for _ in range(3)]
    optimiser = build([{"params": weights[:2]}, {"params": weights[2:], "lr": 0.3}, {"params": []}])
    for step in range(40):
        for weight, size in zip(weights, (1, 1e-8, 10), strict=True):  # 1e-8 makes epsilon matter
            weight.grad = size * torch.randn_like(weight)
        if step == skipped:
            weights[0].grad = None
        optimiser.step()
    return torch.stack(weights)


@pytest.mark.parametrize("skipped", [None, 20])
def test_it_takes_the_steps_of_torchs_radam(skipped):
    ours = walk(lambda groups: RAdam(groups, 0.1, 0.9, 0.01), skipped)
    torchs = walk(
        lambda groups: torch.optim.RAdam(
            groups, 0.1, weight_decay=0.01, decoupled_weight_decay=True
        ),
        skipped,
    )
    torch.testing.assert_close(ours, torchs, rtol=1e-9, atol=1e-9)
