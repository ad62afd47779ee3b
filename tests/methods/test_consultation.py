"""COSFormer's Eqs. 1-3, against numbers worked by hand."""

import math

import pytest
import torch
from synthetic import learner, updates

from histocl.methods.networks.consultation import ExpertConsultation

TILES = torch.tensor([[[math.log(2), 1.0], [0.0, 1.0]]])
REAL = torch.ones(1, 2, dtype=torch.bool)


@pytest.fixture
def module():
    """The router gives a tile (x, y) the logits (x, 0)."""
    made = ExpertConsultation(inputs=2, width=1, gamma=5, beta=1)
    made.grow(2)
    made.load_state_dict(
        {
            "generalist": torch.tensor([[0.0], [1.0]]),
            "experts.0": torch.tensor([[0.0], [10.0]]),
            "experts.1": torch.tensor([[0.0], [100.0]]),
            "router_hidden.weight": torch.tensor([[1.0, 0.0]]),
            "router_hidden.bias": torch.zeros(1),
            "router.blocks.0.weight": torch.tensor([[1.0], [0.0]]),
            "router.blocks.0.bias": torch.zeros(2),
        }
    )
    return made


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (None, [(2 / 3 + 1 / 2) / 2, (1 / 3 + 1 / 2) / 2]),
        (0, [(32 / 33 + 1 / 2) / 2 + 1, (1 / 33 + 1 / 2) / 2]),  # exp(5 log 2) = 32
        (1, [(2 / 3 + 1 / 2) / 2, (1 / 3 + 1 / 2) / 2 + 1]),
    ],
)
def test_weights_and_projection_match_the_equations(module, task, expected):
    tasks = None if task is None else torch.tensor([task])
    assert module.weights(TILES, REAL, tasks)[0].tolist() == pytest.approx(expected)
    projected = 1 + 10 * expected[0] + 100 * expected[1]
    assert module(TILES, REAL, tasks).flatten().tolist() == pytest.approx([projected] * 2)


def test_padding_has_no_vote(module):
    padded = torch.cat([TILES, torch.full((1, 1, 2), 9.0)], 1)
    mask = torch.tensor([[True, True, False]])
    torch.testing.assert_close(
        module.weights(padded, mask, None), module.weights(TILES, REAL, None)
    )


def test_earlier_experts_are_frozen_and_the_generalist_is_not():
    model, (first, second, _) = learner("cosformer"), updates()
    model.learn(first)
    projection = model.network.projection
    expert, generalist = projection.experts[0].clone(), projection.generalist.clone()
    model.learn(second)
    assert expert.any()
    assert torch.equal(projection.experts[0], expert)
    assert projection.experts[1].any()
    assert not torch.equal(projection.generalist, generalist)
