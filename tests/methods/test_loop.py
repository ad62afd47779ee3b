import logging
import re
from collections import Counter
from dataclasses import replace

import pytest
import torch
from synthetic import ask, learner, updates

from histocl import HistoclError
from histocl.base.runtime import Runtime
from histocl.methods.catalogue import resolve_settings
from histocl.methods.loop import _batches
from histocl.methods.settings import TrainingSettings


def test_training_stops_early_and_returns_to_the_best_weights(caplog):
    update = updates()[0]
    misleading = [replace(example, label=1 - example.label) for example in update.val]
    model = learner("finetune", training__epochs=50, training__patience=3)
    with caplog.at_level(logging.INFO, "histocl"):
        model.learn(replace(update, val=misleading))
    losses = [float(x) for x in re.findall(r"validation loss ([\d.]+)", caplog.text)]
    assert len(losses) == losses.index(min(losses)) + 1 + 3
    kept = [-ask(model, e.load()).probabilities[e.label].log() for e in misleading]
    assert torch.stack(kept).mean().item() == pytest.approx(min(losses), abs=1e-3)


@pytest.mark.parametrize(("balanced", "share"), [(True, 0.5), (False, 0.1)])
def test_balancing_shows_a_rare_class_half_the_time(balanced, share):
    train = updates(count=9)[0].train[:10]
    batches = _batches(train, TrainingSettings(balanced=balanced, min_steps=200))
    seen = Counter(example.label for batch in batches for example in batch)
    assert seen[1] / seen.total() == pytest.approx(share, abs=0.04)


def test_a_diverging_update_is_refused():
    with pytest.raises(HistoclError, match="no longer finite"):
        learner("finetune", training__rate=1e30, training__clip=None).learn(updates()[0])


@pytest.mark.parametrize("method", ["panel", "cosformer"])
def test_learning_leaves_the_callers_random_numbers_alone(method):
    before = torch.get_rng_state()
    learner(method).learn(updates()[0])
    assert torch.equal(torch.get_rng_state(), before)


def test_the_paper_preset_has_the_papers_sizes_and_runs(text_encoder):
    paper = resolve_settings("cosformer", "paper", {})
    assert (paper["network.width"], paper["network.landmarks"]) == (512, 256)
    assert (paper["training.rate"], paper["training.batch"]) == (1e-5, 1)
    assert (paper["strategy.logit_weight"], paper["strategy.label_weight"]) == (1, 1)
    changes = paper | {"network.text_encoder": text_encoder, "training.epochs": 1}
    model = learner("cosformer", **changes)
    for update in updates(["lung", "cervix"], count=2):
        model.learn(update)
    told = ask(model, torch.randn(300, 16), 1).probabilities
    assert told[:2].tolist() == [0, 0]
    assert told.sum().item() == pytest.approx(1)


@pytest.mark.parametrize("method", ["panel", "cosformer", "ewc"])
@pytest.mark.parametrize(
    "runtime",
    [
        ("cpu", "bfloat16"),
        pytest.param(
            ("cuda", "auto"),
            marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
        ),
    ],
    ids=["bfloat16", "cuda"],
)
def test_other_hardware_learns_and_agrees_with_float32(method, runtime):
    model, steps = learner(method, Runtime.choose(*runtime)), updates(["lung", "kidney"])
    for update in steps:
        model.learn(update)
    plain = learner(method)
    plain.load_state([update.classes for update in steps], model.state(), resume=False)
    for bag in (steps[1].val[0].load(), torch.randn(400, 16)):
        found, expected = ask(model, bag), ask(plain, bag)
        torch.testing.assert_close(found.probabilities, expected.probabilities, atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ({"cpu_name": "AMD EPYC"}, False),
        ({"cpu_name": "AMD EPYC", "avx512_bf16": True}, True),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True}, False),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": True}, True),
    ],
)
def test_bfloat16_is_chosen_only_where_it_is_faster(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    runtime = Runtime.choose("cpu")
    assert runtime.for_bags(8192 * 1024).bfloat16 == expected
    assert not runtime.for_bags(50 * 192).bfloat16
    assert Runtime.choose("cpu", "bfloat16").for_bags(1).bfloat16
