"""Equations and defining steps written out by hand, where no test of behaviour would notice."""

import copy
from collections import Counter
from dataclasses import replace

import pytest
import torch
from synthetic import WIDTH, learner, taught, updates
from torch.nn import functional as F

from histocl.data.classes import Classes
from histocl.data.examples import Example, Update
from histocl.methods import loop
from histocl.methods.networks.consultation import ExpertConsultation
from histocl.methods.networks.decoder import DecoderLayer
from histocl.methods.settings import TrainingSettings
from histocl.methods.strategies.cope import proxy_loss


def shaken(network):
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return network


def facing(method, order=("lung",), **changes):
    """A learner that knows some tasks, about to take its first step on the next."""
    model, _ = taught(method, order, training__epochs=1, **changes)
    update = updates()[len(order)]
    model.strategy.begin(model.lesson(update))
    model.grow(update.classes)
    return model, model.lesson(update)


def logits_of(network, examples):
    labels = torch.tensor([example.label for example in examples])
    return network([example.load() for example in examples]).logits(labels)[0][:, 0], labels


def test_the_router_is_two_linear_layers_with_a_relu_between():
    consultation, tiles = ExpertConsultation(6, 5, 5, 1), torch.randn(1, 9, 6)
    consultation.grow(3)
    expected = consultation.router(F.relu(consultation.router_hidden(tiles))).softmax(-1).mean(1)
    torch.testing.assert_close(consultation.weights(tiles, torch.ones(1, 9).bool(), None), expected)


def test_the_decoder_layer_is_eq_6():
    layer, h, z = shaken(DecoderLayer(8, 2, 16, 0)), torch.randn(2, 3, 8), torch.randn(2, 7, 8)
    causal, real = torch.ones(3, 3).tril().bool(), torch.ones(2, 7).bool()
    first = h + layer.own_norm(layer.own(h, h, causal[None]))
    second = first + layer.cross_norm(layer.cross(first, z, real[:, None]))
    expected = layer.feedforward[2](F.gelu(layer.feedforward[0](second)))
    torch.testing.assert_close(layer(h, causal, z, real), expected)


def test_the_decoder_of_eq_4_reads_each_word_with_the_code_of_its_place():
    model = learner("cosformer")
    model.grow(updates()[0].classes)
    head, words = model.network.head, torch.tensor([[0, 3, 2]])
    angles = torch.arange(3)[:, None] / 10_000 ** (torch.arange(16) / 16)
    codes = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
    tiles, real = torch.randn(1, 4, 32), torch.ones(1, 4).bool()
    states = head.vectors[0][words] + codes
    expected = head.layers[0](states, torch.ones(3, 3).tril().bool(), tiles, real)
    torch.testing.assert_close(head.decode(words, tiles, real, None), expected)


def test_greedy_decoding_of_eq_4_cannot_say_a_word_that_eq_8_masks():
    model = learner("cosformer", network__phrases="label", network__decoding="greedy")
    model.grow(Classes().extended("lung", ["a", "b"]).extended("kidney", ["c", "d"]))
    head, bag = model.network.head, torch.randn(3, WIDTH)
    wanted = torch.tensor([[0.0, 0, 9, 0, 1, 2], [0, 9, 0, 0, 0, 0]])  # a, or else d; then <EOS>
    head.decode = lambda words, *_: wanted[None, : words.shape[1]]
    head.output.forward = lambda states: states
    output, scores = model.network([bag]), torch.zeros(1, 4)
    assert output.choices(scores).tolist() == [0]
    assert output.choices(scores, model.history[-1].mask(1)).tolist() == [3]


def test_the_clustered_selector_keeps_the_best_slide_of_each_cluster_of_mean_tiles():
    bags = torch.zeros(9, 2, WIDTH)
    bags[:, 0, 2] = 5 * torch.randn(9)  # the first tile and its opposite say nothing of the mean
    bags[:, 1, 2] = -bags[:, 0, 2]
    bags[:, :, 0], bags[5:, :, 1] = 10, 3
    bags[[3, 7], :, 2] = 0  # these two point most nearly along the class's mean
    bags[:, :, 3] = 0.01 * torch.randn(9, 1)
    train = [Example(str(n), str(n), 0, bag.detach) for n, bag in enumerate(bags)]
    model = learner("cosformer", memory__clusters=2, training__epochs=1)
    model.learn(Update(Classes().extended("lung", ["a"]), train, []))
    assert sorted(example.id for example in model.kept()) == ["3", "7"]


@pytest.mark.parametrize(("balanced", "share"), [(True, 0.5), (False, 0.1)])
def test_memory_draws_a_rare_class_as_often_as_balancing_says(balanced, share):
    model = learner("er", memory__batch=1, training__balanced=balanced)
    update = updates(count=9)[0]
    model.strategy.end(model.lesson(replace(update, train=update.train[:10])))
    seen = Counter(model.strategy.memory.draw()[0].label for _ in range(1000))
    assert seen[1] / 1000 == pytest.approx(share, abs=0.05)


def test_ewc_adds_each_updates_fisher_to_the_earlier_ones():
    found = {}
    for method, options in {"ewc": {}, "online-ewc": {"strategy__decay": 1}}.items():
        model, _ = taught(method, ["lung", "kidney"], training__epochs=1, **options)
        found[method] = model.strategy.fisher["projection.weight"]
    torch.testing.assert_close(*found.values(), atol=0, rtol=1e-5)


def test_lwf_distils_each_tasks_head_apart():
    model, lesson = facing("lwf", ["lung", "kidney"], network__head="per-task")
    teacher, batch = copy.deepcopy(model.network), lesson.update.train[10:14]
    (old, _), (new, labels) = logits_of(teacher, batch), logits_of(shaken(model.network), batch)
    expected = F.cross_entropy(new[:, 5:], labels - 5)
    for own in (slice(0, 2), slice(2, 5)):
        p, q = (old[:, own] / 2).softmax(1), (new[:, own] / 2).softmax(1)
        expected += 4 * (p * (p / q).log()).sum(1).mean()
    torch.testing.assert_close(model.strategy.loss(lesson, batch), expected)


def test_icarl_trains_on_its_exemplars_too_and_keeps_the_one_nearest_each_mean():
    model, _ = taught("icarl", ["lung"], memory__size=2, training__epochs=1)
    first, second = updates()[:2]
    assert list(model.strategy.material(second).train) == [*second.train, *model.kept()]
    for kept in model.kept():
        own = [example for example in first.train if example.label == kept.label]
        features = model.lesson(first).unit_features(own)
        assert kept.id == own[(features - features.mean(0)).norm(dim=1).argmin()].id
        exemplar = model.lesson(first).unit_features([kept])[0]
        torch.testing.assert_close(model.means.vectors[kept.label], exemplar)


@pytest.mark.parametrize("method", ["er", "er_ace"])
def test_plain_replay_lets_every_class_compete_for_a_stored_slide(method):
    options = {"memory__size": 6, "strategy__replay_weight": 0.7}
    model, lesson = facing(method.replace("_", "-"), **options)
    batch, first = lesson.update.train[10:14], 2 * (method == "er_ace")
    new, labels = logits_of(model.network, batch)
    expected = F.cross_entropy(new[:, first:], labels - first)
    expected += 0.7 * F.cross_entropy(*logits_of(model.network, model.kept()))
    torch.testing.assert_close(model.strategy.loss(lesson, batch), expected)


def test_gdumb_starts_afresh_for_each_update():
    model, _ = taught("gdumb", ["lung"], training__epochs=1)
    model.grow(updates()[1].classes)
    assert torch.equal(model.network.projection.weight, learner("gdumb").network.projection.weight)


def test_joint_training_stops_on_every_updates_validation_rows():
    first, second = updates()[:2]
    found = learner("joint").strategy.material(replace(second, earlier=[first]))
    assert (found.train, found.val) == ([*first.train, *second.train], [*first.val, *second.val])


def test_cope_replays_its_memory_beside_the_batch():
    model, lesson = facing("cope", memory__size=4)
    sizes = []
    model.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    model.strategy.loss(lesson, lesson.update.train[:3])
    assert sizes == [3 + 4]


def test_an_example_that_stands_in_for_a_proxy_gets_no_gradient_from_that():
    features, prototypes = F.normalize(torch.randn(2, 4)).requires_grad_(), torch.eye(4)[:2]

    def attraction(x, mate):
        rival = (x @ prototypes[1]).exp()
        return (
            -torch.stack([(x @ p).exp() / ((x @ p).exp() + rival) for p in (prototypes[0], mate)])
            .mean()
            .log()
        )

    plain = (
        attraction(features[0], features[1].detach())
        + attraction(features[1], features[0].detach())
    ) / 2
    found = proxy_loss(features, torch.tensor([0, 0]), prototypes, 1.0)
    torch.testing.assert_close(*(torch.autograd.grad(loss, features) for loss in (found, plain)))


def test_the_optimiser_is_lookahead_over_radam_with_a_slower_rate_for_old_weights():
    ours = {name: torch.ones(3, requires_grad=True) for name in ("new", "old")}
    optimiser = loop.make_optimiser(ours, ["old"], TrainingSettings(rate=0.1, old_rate=0.25))
    plain = {name: torch.ones(3, requires_grad=True) for name in ours}
    inner = torch.optim.RAdam(
        [{"params": plain["new"]}, {"params": plain["old"], "lr": 0.025}], 0.1
    )
    slow = {}
    for step in range(1, 20):
        for name in ours:
            ours[name].grad = plain[name].grad = torch.randn(3)
        optimiser.step()
        inner.step()
        for name in ours if step % 6 == 0 else []:
            slow.setdefault(name, plain[name].data.clone())  # timm starts them at the sixth step
            slow[name] += 0.5 * (plain[name].data - slow[name])
            plain[name].data.copy_(slow[name])
    torch.testing.assert_close(ours, plain)


def test_the_optimisers_rate_is_cut_by_ten_after_named_epochs_and_on_a_plateau(monkeypatch):
    options = {"training__cuts": [1], "training__patience": 2, "training__plateau_cuts": 1}
    model, rates = learner("finetune", training__epochs=50, **options), []
    made, make = [], loop.make_optimiser
    monkeypatch.setattr(loop, "make_optimiser", lambda *a: made.append(make(*a)) or made[0])
    monkeypatch.setattr(
        loop, "_validation_loss", lambda *_: rates.append(made[0].param_groups[0]["lr"]) or 1
    )
    model.learn(updates()[0])
    assert rates == pytest.approx([1e-3, 1e-3, 1e-3, 1e-4, 1e-4])
