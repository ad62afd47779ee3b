"""Each strategy's loss against a plain computation, and its effect where fine-tuning forgets."""

import copy

import pytest
import torch
from synthetic import ask, learner, predictions, scores, taught, updates
from torch.nn import functional as F

from histocl import Strategy

LONGER = {"training__old_rate": 1, "training__epochs": 5, "training__min_steps": 20}
WORDS = {"network__projection": "experts", "network__head": "words"}
LINEAR = {"network__projection": "linear", "network__head": "linear"}


def first_task_score(method, **changes):
    return scores(predictions(*taught(method, **LONGER, **changes), "lung")[0])["balanced_accuracy"]


def test_finetune_learns_and_then_forgets():
    model, classes = taught("finetune", ["lung"], **LONGER)
    assert scores(predictions(model, classes, "lung")[0])["balanced_accuracy"] > 0.95
    assert first_task_score("finetune") < 0.5


@pytest.mark.parametrize("network", [WORDS, LINEAR], ids=["words", "linear"])
@pytest.mark.parametrize("method", ["cosformer", "derpp"])
def test_replay_remembers_with_either_network(method, network):
    assert first_task_score(method, **network) > 0.9


@pytest.mark.parametrize("method", ["cosformer", "derpp"])
def test_the_replay_loss_is_the_three_terms_of_eq_14(method):
    weights = {"strategy__logit_weight": 0.7, "strategy__label_weight": 0.3}
    model, _ = taught(method, ["lung", "kidney"], memory__size=5, **weights)
    update = updates()[2]
    model.grow(update.classes)
    for weight in model.network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)

    def plain(example):
        label = torch.tensor([example.label])
        logits, steps = model.network([example.load()]).logits(label)
        words = model.network.head.vocabulary.phrases[label] if method == "cosformer" else [label]
        real = logits[0, :steps]
        return real, F.cross_entropy(real, torch.tensor(words), reduction="sum")

    batch, past = update.train[10:14], model.kept()
    present = sum(plain(example)[1] for example in batch) / 4
    replayed = sum(plain(kept)[1] for kept in past) / 5
    drift = sum(F.mse_loss(plain(k)[0][:, : k.logits.shape[1]], k.logits) for k in past) / 5
    found = model.strategy.loss(model.lesson(update), batch)
    assert drift > 0.01
    torch.testing.assert_close(found, present + 0.3 * replayed + 0.7 * drift)


def test_the_fisher_is_the_mean_squared_gradient_of_single_examples():
    model, _ = taught("ewc", ["lung"])
    train = updates()[0].train
    errors = [ask(model, e.load()).probabilities - torch.eye(2)[e.label] for e in train]
    expected = torch.stack(errors).square().mean(0).float()  # a bias's gradient is the error itself
    found = model.strategy.fisher["head.output.blocks.0.bias"]
    torch.testing.assert_close(found, expected, atol=1e-9, rtol=1e-2)


def test_one_merged_penalty_pulls_like_one_penalty_per_update():
    model, anchors = learner("ewc", strategy__strength=3), []
    name, before = "projection.weight", 0
    for update in updates():
        model.learn(update)
        total = model.strategy.fisher[name]
        anchors.append((total - before, model.network.get_parameter(name).detach().clone()))
        before = total
    weight = model.network.get_parameter(name)
    weight.data += torch.randn_like(weight)
    weight.grad = torch.zeros_like(weight)
    model.strategy.adjust_gradients(model.lesson(update))
    expected = sum(3 * fisher * (weight - anchor) for fisher, anchor in anchors)
    torch.testing.assert_close(weight.grad, expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("network", [WORDS, LINEAR], ids=["words", "linear"])
def test_ewc_holds_the_weights_that_mattered(network):
    def drift(strength):
        model, _ = taught("ewc", ["lung"], strategy__strength=strength, **network)
        fisher, anchor = dict(model.strategy.fisher), dict(model.strategy.anchor)
        for update in updates(count=60)[1:2]:
            model.learn(update)
        now = dict(model.network.named_parameters())
        return sum((fisher[name] * (now[name] - anchor[name]) ** 2).sum() for name in fisher)

    assert drift(1e4) < drift(0) / 3


@pytest.mark.parametrize("hint", [False, True])
def test_eq_14s_target_is_the_previous_tasks_network_for_every_slide_in_memory(hint):
    options = {"strategy__logit_weight": 1, "strategy__label_weight": 0, "memory__batch": 26}
    model, steps = learner("cosformer", network__task_hint=hint, **options), updates()

    def logits(network, example):
        task = torch.tensor([steps[2].classes.task_of[example.label]])
        found, length = network([example.load()], task).logits(torch.tensor([example.label]))
        return found[0, :length]

    teachers = []
    for update in steps[:2]:
        model.learn(update)
        teachers.append(copy.deepcopy(model.network))
    model.strategy.begin(model.lesson(steps[2]))
    model.grow(steps[2].classes)
    for weight in model.network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)

    def drift(teacher_of):
        pairs = ((logits(model.network, k), logits(teacher_of(k), k)) for k in model.kept())
        return torch.stack([F.mse_loss(new[:, : old.shape[1]], old) for new, old in pairs]).mean()

    lesson, batch = model.lesson(steps[2]), steps[2].train[:2]
    found = model.strategy.loss(lesson, batch) - Strategy.loss(model.strategy, lesson, batch)
    assert {kept.id.partition("-")[0] for kept in model.kept()} == {"lung", "kidney"}
    torch.testing.assert_close(found, drift(lambda kept: teachers[1]), atol=1e-5, rtol=1e-4)
    assert abs(found - drift(lambda kept: teachers[kept.label >= 2])) > 5e-4


def test_derpp_keeps_the_logits_from_when_a_slide_was_stored():
    model, _ = taught("derpp", ["lung"])
    first = {kept.id: ask(model, kept.load()).probabilities.float() for kept in model.kept()}
    model.learn(updates()[1])
    old = [kept for kept in model.kept() if kept.id in first]
    torch.testing.assert_close([k.logits[0].softmax(0) for k in old], [first[k.id] for k in old])
    assert old


def test_derpp_replays_logits_and_labels_on_two_draws(monkeypatch):
    model, _ = taught("derpp", ["lung"], strategy__logit_weight=2, strategy__label_weight=3)
    for weight in model.network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    new, first, second = updates()[0].val[0], *model.kept()[:2]
    monkeypatch.setattr(model.strategy.memory, "draw", [[second], [first]].pop)
    labels = torch.tensor([example.label for example in (new, first, second)])
    logits = model.network([new.load(), first.load(), second.load()]).logits(labels)[0][:, 0]
    losses = F.cross_entropy(logits, labels, reduction="none")
    expected = losses[0] + 2 * F.mse_loss(logits[1], first.logits[0]) + 3 * losses[2]
    torch.testing.assert_close(model.strategy.loss(model.lesson(updates()[0]), [new]), expected)
