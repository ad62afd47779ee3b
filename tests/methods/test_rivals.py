"""ABMIL, AKD, ConSlide, RanPAC and the linear baseline, each against a plain computation."""

import copy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from synthetic import (
    CPU,
    TASKS,
    WIDTH,
    ask,
    ask_many,
    examples,
    learner,
    predictions,
    scores,
    taught,
    updates,
)
from torch.nn import functional as F

from histocl import HistoclError
from histocl.data.classes import VALUE, Classes
from histocl.data.examples import Example, Update
from histocl.methods import ranpac
from histocl.methods.catalogue import METHODS, build_learner, build_predictor, resolve_settings
from histocl.methods.ranpac import RIDGES, best_ridge
from histocl.methods.strategies.akd import pseudo_bag

LONGER = {"training__old_rate": 1, "training__epochs": 5, "training__min_steps": 20}
SLOW_DECODER = {"training__rate": 0.02, "training__epochs": 4}
SLOW_DECODER |= {"strategy__logit_weight": 1, "strategy__label_weight": 1}


def closed_form(method, **options):
    changes = {f"{method}.{name}": value for name, value in options.items()}
    return build_learner(method, resolve_settings(method, "default", changes), WIDTH, 0, CPU)


def means(examples):
    return np.stack([example.load().mean(0).double() for example in examples])


def probabilities(model, examples, task=None):
    return np.stack([a.probabilities for a in ask_many(model, [e.load() for e in examples], task)])


def test_abmil_is_ilses_gated_attention_whatever_the_padding():
    model, _ = taught("finetune", ["lung"], network__body="abmil")
    network, bags = model.network, [torch.randn(tiles, WIDTH) for tiles in (3, 400, 9, 1)]
    output = network(bags)
    v, u = network.pooling.gates.weight.chunk(2)
    v_bias, u_bias = network.pooling.gates.bias.chunk(2)
    for bag, features, shares in zip(bags, output.features(), output.attention(None), strict=True):
        h = network.projection(network.standardiser(bag)).relu()
        gated = (h @ v.T + v_bias).tanh() * (h @ u.T + u_bias).sigmoid()
        a = (gated @ network.pooling.score.weight[0]).softmax(0)
        torch.testing.assert_close(features, a @ h)
        torch.testing.assert_close(shares, F.pad(a, (0, 400 - len(a))))
    assert ask(model, bags[2]).tile_scores.sum().item() == pytest.approx(9)


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].strategy])
def test_abmil_learns_under_every_strategy(method):
    options = {"network__body": "abmil", "training__old_rate": 1, "training__rate": 0.05}
    options |= {"training__min_steps": 25, "training__batch": 6, "memory__batch": 4}
    options |= SLOW_DECODER if method == "cosformer" else {}
    model, classes = taught(method, ["lung", "kidney"], **options)
    assert scores(predictions(model, classes, "kidney")[1])["balanced_accuracy"] > 0.7


@pytest.mark.parametrize("method", ["akd", "conslide"])
def test_a_few_tiles_of_each_slide_are_enough_to_remember(method):
    def score(name):
        model, classes = taught(name, network__body="abmil", **LONGER)
        return scores(predictions(model, classes, "lung")[0])["balanced_accuracy"]

    assert score("finetune") < 0.5 < 0.85 < score(method)


def test_a_pseudo_bag_has_the_highest_the_lowest_and_some_others():
    attention = torch.randperm(160).float()
    draws = [attention[pseudo_bag(attention, 0.05)].tolist() for _ in range(30)]
    assert {len(set(draw)) for draw in draws} == {8}
    assert set.intersection(*map(set, draws)) == {0, 1, 158, 159}
    assert pseudo_bag(torch.tensor([0.2, 0.5, 0.3]), 0.05).tolist() == [1]
    assert pseudo_bag(attention, 1).tolist() == list(range(160))


def test_akd_stores_the_tile_that_its_network_heeds_most():
    model, _ = taught("akd", ["lung"], strategy__share=0.05)
    bags = {example.id: example.load() for example in updates()[0].train}
    for kept in model.kept():
        best = ask(model, bags[kept.id]).tile_scores.argmax()
        assert torch.equal(kept.load(), bags[kept.id][best, None])


def test_akds_loss_holds_the_previous_networks_attention_and_old_scores():
    weights = {"label_weight": 0.3, "attention_weight": 2, "logit_weight": 5, "share": 0.5}
    options = {f"strategy__{name}": value for name, value in weights.items()}
    model, _ = taught("akd", ["lung", "kidney"], memory__size=5, **options)
    teacher, update = copy.deepcopy(model.network), updates()[2]
    model.strategy.begin(model.lesson(update))
    model.grow(update.classes)
    for weight in model.network.parameters():
        weight.data += 0.2 * torch.randn_like(weight)

    def divergence(p, q):
        return (p * (p / q).log()).sum()

    batch = update.train[10:14]
    expected = sum(-model.network([e.load()]).scores()[0, e.label] for e in batch) / 4
    for kept in model.kept():
        old, new = teacher([kept.load()]), model.network([kept.load()])
        expected -= 0.3 * new.scores()[0, kept.label] / 5
        expected += 2 * divergence(old.attention(None), new.attention(None)) / 5
        expected += 5 * divergence(old.scores().exp(), new.scores()[:, :5].softmax(1)) / 5
    torch.testing.assert_close(model.strategy.loss(model.lesson(update), batch), expected)


@pytest.mark.parametrize(
    ("method", "changes", "words"),
    [
        ("akd", {"network.body": "transformer"}, "needs network.body=abmil"),
        ("akd", {"network.tile_dropout": 0.1}, "no tile_dropout"),
        ("conslide", {"memory.selector": "herding"}, "no other memory.selector"),
        ("er", {"network.body": "resnet18"}, "does not fit the input"),
        ("er", {"strategy.replay_weight": -1}, "strategy.replay_weight is not valid"),
    ],
)
def test_settings_that_cannot_work_are_refused(method, changes, words):
    with pytest.raises(HistoclError, match=words):
        resolve_settings(method, "default", changes)


@pytest.mark.parametrize(
    ("method", "stored"),
    [
        ("er", {"network.width": 10**6}),
        ("er", {"network.width": 8192, "network.encoder_layers": 64}),
        ("cosformer", {"network.decoder_layers": 10**6}),
        ("own.py", {"network.landmarks": 10**6}),
        ("ranpac", {"ranpac.width": 10**6}),
    ],
)
def test_a_stored_recipe_cannot_ask_for_unbounded_memory(method, stored):
    with pytest.raises(HistoclError, match="is not valid"):
        build_predictor(method, stored, WIDTH, 0, CPU)


def test_conslide_mixes_new_bags_for_the_classes_of_one_old_task(monkeypatch):
    options = {"strategy__bag_tiles": 6, "strategy__replay_weight": 0.7, "strategy__share": 0.2}
    model, _ = taught("conslide", ["lung", "kidney"], memory__size=50, **options)
    tiles = Counter(kept.label for kept in model.kept() for _ in kept.load())
    assert tiles == dict.fromkeys(range(5), 10)
    owners = {tuple(t.tolist()): e for u in updates() for e in u.train for t in e.load()}
    assert all(
        5 * len(k.load()) < 5 + len(owners[tuple(k.load()[0].tolist())].load())
        for k in model.kept()
    )
    model.strategy.begin(model.lesson(updates()[2]))
    model.grow(updates()[2].classes)
    lesson = model.lesson(updates()[2])
    draws = [model.strategy.mixed_bags(lesson) for _ in range(30)]
    assert {tuple(bag.label for bag in draw) for draw in draws} == {(0, 1), (2, 3, 4)}
    bags = [
        (bag.label, [owners[tuple(t.tolist())] for t in bag.load()]) for d in draws for bag in d
    ]
    assert all(slide.label == label for label, slides in bags for slide in slides)
    assert {len(slides) for _, slides in bags} == {3, 4, 5}  # never over half of the ten
    assert max(len({slide.id for slide in slides}) for _, slides in bags) > 2

    mixed, new = [replace(bag, load=bag.load().detach) for bag in draws[0]], lesson.update.train[0]
    monkeypatch.setattr(model.strategy, "mixed_bags", lambda lesson: mixed)
    first, *rest = (-model.network([e.load()]).scores()[0, e.label] for e in (new, *mixed))
    torch.testing.assert_close(model.strategy.loss(lesson, [new]), first + 0.7 * sum(rest))


def test_conslides_memory_favours_no_update():
    model = learner("conslide", memory__size=200, strategy__share=1)
    classes = Classes().extended("lung", TASKS["lung"])
    for part in "abcd":
        model.strategy.end(model.lesson(Update(classes, examples(classes, "lung", part, 40), [])))
    tiles = Counter(kept.id.split("-")[-2] for kept in model.kept() for _ in kept.load())
    assert tiles.total() == 200
    assert all(30 < tiles[part] < 70 for part in "abcd")


@pytest.mark.parametrize("balanced", [False, True])
def test_ranpac_in_turn_is_one_ridge_on_everything(balanced):
    model = closed_form("ranpac", width=64, ridge=3, balanced=balanced, standardise=False)
    steps = [replace(update, train=update.train[7:]) for update in updates(spread=1.5)]
    for update in steps:
        model.learn(update)
    train, test = [e for u in steps for e in u.train], steps[1].val
    layer, labels = model.state()["layer"]["weights"].double().numpy(), [e.label for e in train]
    weights = 1 / np.bincount(labels)[labels] if balanced else None
    ridge = Ridge(3, fit_intercept=False)
    ridge.fit((means(train) @ layer).clip(0), np.eye(7)[labels], weights)
    expected = torch.tensor(10 * ridge.predict((means(test) @ layer).clip(0)))
    np.testing.assert_allclose(probabilities(model, test), expected.softmax(1), atol=1e-5)
    told = probabilities(model, test, 1)[:, 2:5]
    np.testing.assert_allclose(told, expected[:, 2:5].softmax(1), atol=1e-5)


@pytest.mark.parametrize("width", [10, 90])
def test_ranpacs_ridge_is_the_best_on_the_last_fifth(width):
    x = torch.randn(50, width).double()
    y = x[:, :2] + 2 * torch.randn(50, 2)
    fits = (Ridge(r, fit_intercept=False).fit(x[:40], y[:40]) for r in RIDGES.tolist())
    errors = [np.square(fit.predict(x[40:]) - y[40:].numpy()).mean() for fit in fits]
    assert 1e-2 < best_ridge(x, y) == RIDGES[np.argmin(errors)]


def test_linear_is_logistic_regression_on_all_data_so_far():
    model, steps = closed_form("linear", penalty=4), updates(["lung", "kidney"], spread=2)
    steps = [replace(update, train=update.train[7:]) for update in steps]
    model.learn(steps[0])
    model.learn(replace(steps[1], earlier=steps[:1]))
    test = [*steps[0].val, *steps[1].val]

    def plain(train):
        fit = LogisticRegression(C=1 / 4, class_weight="balanced")
        fit = make_pipeline(StandardScaler(), fit).fit(means(train), [e.label for e in train])
        return fit.predict_proba(means(test))

    np.testing.assert_allclose(
        probabilities(model, test, 0)[:, :2], plain(steps[0].train), atol=1e-3
    )
    np.testing.assert_allclose(
        probabilities(model, test, 1)[:, 2:], plain(steps[1].train), atol=1e-3
    )
    lung = plain([*steps[0].train, *steps[1].train])[:, :2].sum(1)
    np.testing.assert_allclose(probabilities(model, test)[:, :2].sum(1), lung, atol=1e-3)


def test_linear_shrinks_its_weights_where_the_validation_rows_ask_for_it():
    [update] = updates(["lung"])
    contrary = replace(update, val=[replace(e, label=1 - e.label) for e in update.val])
    sure = []
    for each in (update, contrary):
        (model := closed_form("linear")).learn(each)
        sure.append(probabilities(model, update.val).max(1).mean())
    assert sure[1] < 0.51 < 0.99 < sure[0]


def test_linear_learns_a_number_as_a_ridge_does():
    classes = Classes().extended("purity", [VALUE]).declared("purity", "number")
    bags = 3 + 2 * torch.randn(40, 2, WIDTH)
    truth = 50 + bags.mean(1)[:, 0].double().numpy() + np.random.default_rng(0).normal(size=40)
    rows = [
        Example("", "", 0, bag.detach, outcome=(y,)) for bag, y in zip(bags, truth, strict=True)
    ]
    model, first = closed_form("linear", penalty=7), Update(classes, rows[:25], [])
    model.learn(first)
    model.learn(Update(classes, rows[25:], [], [first]))
    expected = (
        make_pipeline(StandardScaler(), Ridge(7)).fit(means(rows), truth).predict(means(rows))
    )
    np.testing.assert_allclose([a.value for a in ask_many(model, list(bags))], expected)
    assert model.value_spread(0) == pytest.approx((expected.mean(), expected.std()))


def test_ranpac_uses_the_ridge_that_it_chose(monkeypatch):
    monkeypatch.setattr(ranpac, "best_ridge", lambda x, y: 77.0)
    chosen, given = closed_form("ranpac", width=32), closed_form("ranpac", width=32, ridge=77)
    for model in (chosen, given):
        model.learn(updates()[0])
    torch.testing.assert_close(chosen.state(), given.state())


def test_linear_gives_each_updates_survival_its_own_baseline():
    classes = Classes().extended("os", [VALUE]).declared("os", "survival")
    bags, lots = torch.randn(200, 1, WIDTH), torch.empty(200).exponential_()
    times = lots / bags[:, 0, 0].exp()
    # The second hospital differs in feature 1, and follows its patients a hundred times as long.
    bags[100:, 0, 1] += 5
    times[100:] *= 100
    rows = [
        Example("", "", 0, b.detach, outcome=(t, 1))
        for b, t in zip(bags, times.tolist(), strict=True)
    ]
    model, first = closed_form("linear", penalty=1), Update(classes, rows[:100], [])
    model.learn(Update(classes, rows[100:], [], [first]))
    base, *moved = (
        a.value for a in ask_many(model, [torch.zeros(1, WIDTH), *torch.eye(WIDTH)[:2, None]])
    )
    assert abs(moved[1] - base) < 0.15 < 0.6 < moved[0] - base
