"""The panel on numbers and survival, on synthetic bags."""

import numpy as np
import pytest
import torch
from lifelines.utils import concordance_index
from synthetic import WIDTH, ask, ask_many, learner, normal, taught

from histocl.data.classes import VALUE
from histocl.data.examples import Example, Update

ORGAN, WAY = 3 * normal(WIDTH, key="organ"), normal(WIDTH, key="way")


def cohort(name, count):
    """Bags, and the standard normal truth that their tiles show."""
    truth = normal(count, key=name)
    noise = 0.5 * normal(count, 6, WIDTH, key=(name, "tiles"))
    return ORGAN + 0.4 * truth[:, None, None] * WAY + noise, truth.double().numpy()


def survival(truth, key, pace=1.0):
    """(time, event) with the truth as the log hazard ratio."""
    random = np.random.default_rng(key)
    death, end = random.exponential(np.exp(-truth)), random.exponential(2, len(truth))
    return np.stack([pace * np.minimum(death, end), death <= end], 1)


def teach(model, target, bags, outcomes):
    classes = model.classes.extended("t", [VALUE]).declared("t", target)
    train = [
        Example(f"{n}", f"{n}", len(classes) - 1, bag.detach, outcome=tuple(np.atleast_1d(outcome)))
        for n, (bag, outcome) in enumerate(zip(bags, outcomes, strict=True))
    ]
    model.learn(Update(classes, train, []))
    return model


def values(model, bags):
    return np.array([answer.value for answer in ask_many(model, list(bags))])


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-8, 0), (-1e3, 1e9)])
def test_numbers_come_in_the_users_units(unit, offset):
    (bags, truth), (test, expected) = cohort("train", 150), cohort("test", 50)
    model = teach(learner("panel"), "number", bags, unit * truth + offset)
    assert np.abs((values(model, test) - offset) / unit - expected).mean() < 0.25
    own = values(model, bags)
    assert model.value_spread(0) == pytest.approx((own.mean(), own.std()), rel=1e-3, abs=1e-12)


def test_numbers_are_the_same_at_once_in_sorted_pieces_and_pooled():
    (bags, truth), test = cohort("train", 60), cohort("test", 20)[0]
    pieces = np.split(truth.argsort(), [1, 30])
    whole, in_turn, pooled = (
        teach(learner("panel"), "number", bags, truth),
        learner("panel"),
        learner("panel"),
    )
    for rows in pieces:
        teach(in_turn, "number", bags[rows], truth[rows])
        own = teach(learner("panel"), "number", bags[rows], truth[rows])
        pooled.adopt(own, 0, whole.classes, [0])
    for model in (in_turn, pooled):
        np.testing.assert_allclose(values(model, test), values(whole, test), atol=2e-3)
        assert model.value_spread(0) == pytest.approx(whole.value_spread(0), rel=0.1)


def test_a_risk_is_a_centred_log_hazard_ratio_whatever_each_updates_baseline():
    model, seen = learner("panel"), []
    for number, pace in enumerate((1, 100, 0.01)):
        bags, truth = cohort(number, 120)
        teach(model, "survival", bags, survival(truth, number, pace))
        seen.append(bags)
    test, truth = cohort("test", 200)
    times, events = survival(truth, 9).T
    best = concordance_index(times, -truth, events)
    assert concordance_index(times, -values(model, test), events) > best - 0.02
    assert 0.55 < np.polyfit(truth, values(model, test), 1)[0] < 1.2
    own = values(model, torch.cat(seen))
    assert model.value_spread(0) == pytest.approx((own.mean(), own.std()), abs=0.03)


@pytest.mark.parametrize(
    ("target", "outcomes", "expected"),
    [("survival", [(5, 0), (7, 0)], 0), ("survival", [(5, 1)], 0), ("number", [3.5, 3.5], 3.5)],
)
def test_an_update_that_shows_nothing_gives_every_slide_the_same_value(target, outcomes, expected):
    bags, _ = cohort("few", len(outcomes))
    model = teach(learner("panel"), target, bags, outcomes)
    answer = ask(model, cohort("test", 1)[0][0])
    assert (answer.value, model.value_spread(0)) == (expected, (expected, 0))
    assert answer.class_tile_scores.eq(0.5).all()


def test_a_value_task_is_routed_mapped_and_saved_like_any_other():
    model = teach(taught("panel", ["lung"])[0], "number", *cohort("train", 80))
    opened = learner("panel")
    opened.load_state([model.classes], model.state(), resume=False)
    item = ORGAN + 0.4 * torch.tensor([-2.0, 0, 2])[:, None] * WAY
    ours, theirs = ask(model, item), ask(opened, item)
    assert model.classes.pairs[ours.choice] == ("t", VALUE) and ours.value == theirs.value
    assert ours.tile_scores.tolist() == pytest.approx([-2, 0, 2], abs=0.6)
    assert ours.class_tile_scores[:, 0].tolist() == pytest.approx([0.27, 0.5, 0.73], abs=0.08)
    assert ask(model, item, 0).value is None
    assert ask(model, -item, 1).strangeness > 1
