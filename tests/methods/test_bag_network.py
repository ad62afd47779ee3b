import pytest
import torch
from synthetic import TASKS

from histocl.data.classes import Classes
from histocl.methods.networks.bag_network import BagNetwork
from histocl.methods.networks.standardiser import Standardiser
from histocl.methods.settings import NetworkSettings


def make_network(head, **changes):
    settings = NetworkSettings(
        projection="experts",
        head=head,
        width=16,
        landmarks=8,
        exact_tiles=40,
        encoder_layers=2,
        **changes,
    )
    network, classes = BagNetwork(settings, inputs=6, max_tiles=50), Classes()
    for task, labels in TASKS.items():
        classes = classes.extended(task, labels)
        network.grow(classes)
    for expert in network.projection.experts:
        expert.data.normal_()
    return network.eval()


@pytest.mark.parametrize("head", ["words", "linear"])
def test_an_answer_does_not_depend_on_the_rest_of_the_batch(head):
    network = make_network(head, task_hint=True)
    bags = [3 * torch.randn(tiles, 6) for tiles in (1, 100, 7, 40, 41, 8, 100, 33)]
    tasks = torch.arange(8) % 3
    alone = [network([bag], task[None]).scores() for bag, task in zip(bags, tasks, strict=True)]
    torch.testing.assert_close(
        network(bags, tasks).scores(), torch.cat(alone), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("hint", [True, False])
def test_the_task_reaches_the_router_only_with_the_hint(hint):
    network, bag = make_network("words", task_hint=hint), torch.randn(9, 6)
    same = torch.equal(network([bag]).scores(), network([bag], torch.tensor([1])).scores())
    assert same != hint


def test_a_large_bag_is_sampled_in_its_own_order():
    rows = make_network("linear").sample(torch.arange(200.0)[:, None])[:, 0].tolist()
    assert len(set(rows)) == 50
    assert rows == sorted(rows)


def test_the_standardiser_counts_each_bag_once_and_spares_a_constant_feature():
    standardiser = Standardiser(2)
    standardiser.fit([torch.tensor([[0.0, 5]] * 9), torch.tensor([[4.0, 5]])])
    assert standardiser.mean.tolist() == [2, 5]
    assert standardiser.spread.tolist() == pytest.approx([2, 0.2**0.5])
