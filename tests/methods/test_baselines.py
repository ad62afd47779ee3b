"""What defines each further method, on a fixture where fine-tuning forgets."""

import copy
from collections import Counter
from dataclasses import replace

import pytest
import torch
from synthetic import TASKS, ask, ask_many, examples, learner, predictions, scores, taught, updates
from torch.nn import functional as F

from histocl import HistoclError
from histocl.data.classes import Classes
from histocl.data.examples import Update
from histocl.methods.strategies.cope import proxy_loss
from histocl.methods.strategies.selectors import herd

LONGER = {"training__old_rate": 1, "training__epochs": 5, "training__min_steps": 20}
WORDS = {"network__projection": "experts", "network__head": "words"}


def lung_score(model, classes, told=False):
    return scores(predictions(model, classes, "lung")[told])["balanced_accuracy"]


def grown(method, **changes):
    """A learner that knows lung, about to take its first step on kidney."""
    model, _ = taught(method, ["lung"], **changes)
    update = updates()[1]
    model.strategy.begin(model.lesson(update))
    model.grow(update.classes)
    return model, model.lesson(update)


def gradient(model, loss):
    found = torch.autograd.grad(loss, list(model.network.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in found])


@pytest.mark.parametrize("method", ["joint", "icarl", "cope", "gdumb", "er", "er-ace"])
def test_it_remembers_where_finetune_forgets(method):
    assert lung_score(*taught(method, **LONGER)) > 0.85


@pytest.mark.parametrize("method", ["agem", "online-ewc"])
def test_it_forgets_less_than_finetune(method):
    def lung_loss(name, **changes):
        found = predictions(*taught(name, **LONGER, **changes), "lung")[method != "agem"]
        return -torch.tensor(found.probabilities[range(len(found.truth)), found.truth]).log().mean()

    strong = {"strategy__strength": 1e8} if method == "online-ewc" else {}
    assert lung_loss(method, **strong) < lung_loss("finetune") / 2


def test_lwf_keeps_the_old_tasks_answers_on_the_new_slides():
    def change(method):
        model, _ = taught(method, ["lung"], **LONGER)
        bags = [example.load() for example in updates()[1].val]
        before = torch.stack([a.probabilities for a in ask_many(model, bags, 0)])
        model.learn(updates()[1])
        after = torch.stack([a.probabilities[:2] for a in ask_many(model, bags, 0)])
        return (after - before).abs().mean()

    assert change("lwf") < change("finetune") / 3


@pytest.mark.parametrize("method", ["lwf", "agem", "gdumb", "er", "er-ace", "joint", "separate"])
def test_it_works_with_the_word_decoder(method):
    model, classes = taught(method, ["lung", "kidney"], **WORDS, **LONGER)
    assert scores(predictions(model, classes, "kidney")[1])["balanced_accuracy"] > 0.85


@pytest.mark.parametrize("method", ["icarl", "cope"])
def test_a_method_that_replaces_the_classifier_refuses_the_word_decoder(method):
    with pytest.raises(HistoclError, match="word decoder"):
        learner(method, **WORDS)


def test_joint_training_owes_nothing_to_the_earlier_network():
    steps = updates()
    models = [learner("joint"), learner("joint")]
    models[0].learn(steps[0])
    models[1].learn(replace(steps[0], train=steps[0].train[10:14]))
    for model in models:
        model.learn(replace(steps[1], earlier=steps[:1]))
    torch.testing.assert_close(*(model.network.state_dict() for model in models), rtol=0, atol=0)


def test_separate_networks_do_not_touch_each_other():
    (early, _), (late, _) = taught("separate", ["lung"]), taught("separate")
    bag = updates()[0].val[0].load()
    assert torch.equal(ask(early, bag, 0).probabilities, ask(late, bag, 0).probabilities[:2])
    assert ask(late, bag).probabilities[:2].sum().item() == pytest.approx(1 / 3)


def test_a_head_per_task_leaves_the_other_heads_alone():
    model, lesson = grown("finetune", network__head="per-task")
    model.strategy.loss(lesson, lesson.update.train).backward()
    old, new = (block.weight.grad.abs().sum() for block in model.network.head.output.blocks)
    assert old == 0 < new


def test_online_ewc_fades_the_old_fisher_and_anchors_at_the_latest_weights():
    name, found = "projection.weight", {}
    for decay in (0, 0.25):
        model, _ = taught("online-ewc", ["lung"], strategy__decay=decay)
        first = model.strategy.fisher[name]
        model.learn(updates()[1])
        found[decay] = model.strategy.fisher[name]
        assert torch.equal(model.strategy.anchor[name], model.network.get_parameter(name))
    torch.testing.assert_close(found[0.25], found[0] + 0.25 * first, rtol=1e-4, atol=0)


def test_lwf_distils_the_old_outputs_of_the_network_before_growth():
    teacher = copy.deepcopy(taught("lwf", ["lung"])[0].network)
    model, lesson = grown("lwf", strategy__weight=0.7, strategy__temperature=3)
    for weight in model.network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    batch = lesson.update.train[10:14]
    bags, labels = [e.load() for e in batch], torch.tensor([e.label for e in batch])
    old, new = (network(bags).logits(labels)[0][:, 0] for network in (teacher, model.network))
    p, q = (old / 3).softmax(1), (new[:, :2] / 3).softmax(1)
    expected = F.cross_entropy(new, labels) + 0.7 * 9 * (p * (p / q).log()).sum(1).mean()
    torch.testing.assert_close(model.strategy.loss(lesson, batch), expected)


def test_er_ace_does_not_push_old_classes_down_for_new_examples():
    for method, pushes in {"er": True, "er-ace": False}.items():
        model, lesson = grown(method, strategy__replay_weight=0)
        model.strategy.loss(lesson, lesson.update.train[:1]).backward()
        old, new = (block.bias.grad.abs().sum() for block in model.network.head.output.blocks)
        assert (bool(old > 0), bool(new > 0)) == (pushes, True)


@pytest.mark.parametrize("sign", [1, -1], ids=["agreement", "conflict"])
def test_agem_projects_only_on_conflict(sign):
    model, lesson = grown("agem", memory__batch=26)
    assert len(model.kept()) == 24
    output, labels = lesson.read(model.kept())
    reference = gradient(model, output.loss(labels))
    across = torch.randn_like(reference) * reference.std()
    across -= across @ reference / (reference @ reference) * reference
    weights = list(model.network.parameters())
    given = (across + sign * reference).split([weight.numel() for weight in weights])
    for weight, part in zip(weights, given, strict=True):
        weight.grad = part.view_as(weight).clone()
    model.strategy.adjust_gradients(lesson)
    found = torch.cat([weight.grad.flatten() for weight in weights])
    torch.testing.assert_close(found, across + max(sign, 0) * reference, atol=1e-5, rtol=1e-3)


def test_gdumb_learns_from_its_balanced_memory_alone():
    model, _ = taught("gdumb", ["lung"], memory__size=10)
    loads, update = Counter(), updates()[1]

    def counting(example):
        return replace(example, load=lambda: loads.update([example.id]) or example.load())

    model.learn(replace(update, train=[counting(example) for example in update.train]))
    assert set(Counter(example.label for example in model.kept()).values()) == {2}
    assert loads.total() <= 8 + 6  # a look at the bags' size, and each kept one once


def test_herding_keeps_the_running_mean_near_the_class_mean():
    features = torch.tensor([[0.0], [1], [4], [5.5], [9.5]])  # their mean is 4
    assert herd(features, 4) == [2, 3, 1, 4]
    assert sorted(herd(features, 9)) == [0, 1, 2, 3, 4]


def test_icarl_answers_with_the_nearest_mean_of_its_exemplars():
    model, classes = taught("icarl", memory__size=14)
    assert Counter(example.label for example in model.kept()) == dict.fromkeys(range(7), 2)

    def unit(example):
        return F.normalize(model.network([example.load()]).features()[0], dim=0)

    means = [sum(unit(e) for e in model.kept() if e.label == label) for label in range(7)]
    for example in examples(classes, "kidney", "test", 5, spread=2):
        distances = (F.normalize(torch.stack(means)) - unit(example)).norm(dim=1)
        assert ask(model, example.load()).choice == distances.argmin()


def test_icarl_distils_old_sigmoids_and_teaches_new_labels():
    teacher = taught("icarl", ["lung"])[0].network
    model, lesson = grown("icarl")
    batch = [lesson.update.train[0], model.kept()[0]]
    bags, labels = [e.load() for e in batch], torch.tensor([e.label for e in batch])
    old, new = (n(bags).logits(labels)[0][:, 0].sigmoid() for n in (teacher, model.network))
    targets = torch.cat([old, torch.tensor([[1.0, 0, 0], [0, 0, 0]])], 1)
    expected = -(targets * new.log() + (1 - targets) * (1 - new).log()).sum() / 2
    torch.testing.assert_close(model.strategy.loss(lesson, batch), expected, atol=1e-4, rtol=1e-4)


def test_icarl_reselects_from_old_and_new_when_classes_recur():
    classes, model = Classes().extended("lung", TASKS["lung"]), learner("icarl", memory__size=20)
    for part in ("first", "second"):
        model.learn(Update(classes, examples(classes, "lung", part, 12), []))
    assert len({example.id for example in model.kept()}) == 20
    assert {example.id.split("-")[-2] for example in model.kept()} == {"first", "second"}


def test_the_proxy_loss_is_the_papers_double_sum():
    features, prototypes = F.normalize(torch.randn(6, 4)), F.normalize(torch.randn(4, 4))
    labels = [0, 0, 2, 1, 0, 2]

    def chance(x, label, stand_in):
        rivals = sum((x @ p / 0.5).exp() for k, p in enumerate(prototypes) if k != label)
        return (x @ stand_in / 0.5).exp() / ((x @ stand_in / 0.5).exp() + rivals)

    total = 0
    for i, (x, c) in enumerate(zip(features, labels, strict=True)):
        mates = [features[j] for j in range(6) if labels[j] == c and j != i]
        total -= torch.stack([chance(x, c, p) for p in (prototypes[c], *mates)]).mean().log()
        for other in (features[j] for j in range(6) if labels[j] != c):
            total -= (1 - (chance(other, c, prototypes[c]) + chance(other, c, x)) / 2).log()
    found = proxy_loss(features, torch.tensor(labels), prototypes, 0.5)
    torch.testing.assert_close(found, total / 6)


def test_copes_prototypes_follow_the_features_with_momentum():
    model, _ = taught("cope", ["lung"], memory__size=1, strategy__momentum=0.8)
    label = 1 - model.kept()[0].label
    batch = [example for example in updates()[0].train if example.label == label]
    lesson, before = model.lesson(updates()[0]), torch.eye(32)[:2]
    model.means.vectors = before.clone()
    model.strategy.loss(lesson, batch)
    mean = F.normalize(lesson.unit_features(batch).mean(0), dim=0)
    expected = F.normalize(0.8 * before[label] + 0.2 * mean, dim=0)
    torch.testing.assert_close(model.means.vectors[label], expected)


def test_herding_apart_gives_each_update_an_equal_part_of_a_classs_room():
    model = learner("icarl", memory__size=12, memory__selector="herding-apart")
    classes = Classes().extended("lung", TASKS["lung"])
    for part in "abc":
        model.learn(Update(classes, examples(classes, "lung", part, 12), []))
    kept = Counter((example.label, example.id.split("-")[-2]) for example in model.kept())
    assert list(kept.values()) == [2] * 6
