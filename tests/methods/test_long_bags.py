"""Bags that are read in pieces or in part give what whole ones give."""

import numpy as np
import pytest
import torch
from synthetic import (
    TASKS,
    WIDTH,
    ask_many,
    bag,
    learner,
    normal,
    small,
    taught,
    write_bag,
)

import histocl
from histocl.data.classes import Classes
from histocl.data.examples import Example, Update
from histocl.data.features import bags
from histocl.data.features import bags as long_bags
from histocl.methods.panel.specialist import Specialist
from histocl.ops.intake import sources

SAVERS = {
    ".h5": write_bag,
    ".npy": lambda path, tiles: np.save(path, tiles.numpy()),
    ".pt": lambda path, tiles: torch.save(tiles, path),
}


def read_in_pieces(monkeypatch):
    """Returns a list that collects the number of rows of each read."""
    monkeypatch.setattr(long_bags, "_LEAST_BYTES", 0)
    monkeypatch.setattr(long_bags, "_PIECE_ROWS", 100)
    lengths, convert = [], bags._as_features
    monkeypatch.setattr(
        bags, "_as_features", lambda v, name: (lengths.append(len(v)), convert(v, name))[1]
    )
    return lengths


@pytest.mark.parametrize(
    ("method", "suffix", "most"),
    [*(("panel", suffix, 100) for suffix in SAVERS), ("cosformer", ".h5", 1250)],
)
def test_a_bag_read_in_pieces_gets_the_same_answer(
    cohort, tmp_path, monkeypatch, method, suffix, most
):
    histocl.learn(tmp_path / "m", cohort.table, tasks="lung", method=method, settings=small(method))
    SAVERS[suffix](path := tmp_path / f"long{suffix}", normal(1250, WIDTH, key="long").half())
    (whole,) = histocl.predict(tmp_path / "m", path)
    lengths = read_in_pieces(monkeypatch)
    (pieces,) = histocl.predict(tmp_path / "m", path)
    assert max(lengths) == most
    assert pieces.probabilities == pytest.approx(whole.probabilities, abs=1e-5)
    assert pieces.strangeness == pytest.approx(whole.strangeness, abs=1e-4)
    np.testing.assert_allclose(pieces.tile_scores, whole.tile_scores, atol=1e-4)


def test_a_fault_late_in_a_long_bag_costs_that_bag_alone(model, cohort, tmp_path, monkeypatch):
    tiles = normal(1250, WIDTH, key="long")
    tiles[1234, 3] = torch.nan
    write_bag(tmp_path / "long.h5", tiles)
    read_in_pieces(monkeypatch)
    found = histocl.predict(model, [tmp_path / "long.h5", cohort.file("lung-0-00")])
    errors = {prediction.slide_id: prediction.error for prediction in found}
    assert "not finite" in errors["long"] and "row 1,200" in errors["long"]
    assert errors["lung-0-00"] is None


@pytest.mark.parametrize("suffix", [".npy", ".pt"])
def test_a_bag_outlives_its_file(tmp_path, suffix):
    SAVERS[suffix](path := tmp_path / f"a{suffix}", torch.ones(2000, WIDTH))
    features = bags.read_bag(path).features
    path.write_bytes(bytes(path.stat().st_size))
    assert features.eq(1).all()


def test_thinning_reaches_every_tile_and_leaves_short_bags_whole():
    example = Example("a", "a", 0, torch.arange(10)[:, None].detach)
    draws = {tuple(example.thinned(3).flatten().tolist()) for _ in range(50)}
    assert draws == {(0, 3, 6, 9), (1, 4, 7), (2, 5, 8)}
    assert len(example.thinned(6)) == 10


@pytest.mark.parametrize("method", ["panel", "cosformer"])
def test_a_cohort_that_does_not_fit_in_memory_gives_the_same_model(
    cohort, tmp_path, monkeypatch, method
):
    thin = {"specialist.max_tiles": 3, "triage.max_tiles": 3} if method == "panel" else {}

    def answers(name):
        options = {"tasks": "lung", "method": method, "settings": small(method) | thin}
        histocl.learn(tmp_path / name, cohort.table, report=False, **options)
        return histocl.predict(tmp_path / name, cohort.file("lung-0-14"))

    held = answers("held")
    monkeypatch.setattr(sources, "_CACHE_BYTES", 0)
    assert answers("streamed") == held


def test_long_bags_share_a_step_with_fewer_others_and_classes_take_turns(monkeypatch):
    steps, loss = [], Specialist._loss
    monkeypatch.setattr(Specialist, "_loss", lambda *a: (steps.append(a[2]), loss(*a))[1])
    for tiles in (100, 8192):
        train = [Example(f"{n}", f"{n}", n % 2, torch.randn(tiles, WIDTH).detach) for n in range(4)]
        update = Update(Classes().extended("task", ["a", "b"]), train, [])
        learner("panel", specialist__rounds=1).learn(update)
    assert [len(batch) for batch in steps] == [16] * 10 + [4] * 10
    assert [sum(example.label for example in batch) for batch in steps[10:]] == [2] * 10


def test_leaving_out_unlikely_tasks_specialists_barely_moves_an_answer(monkeypatch):
    model, _ = taught("panel")
    items = [bag(task, labels[0], n, 0.4) for task, labels in TASKS.items() for n in range(12)]
    asked, read = [], Specialist.read
    monkeypatch.setattr(Specialist, "read", lambda *a: (asked.append(1), read(*a))[1])
    quick = ask_many(model, items)
    assert len(asked) < 3 * len(items)
    model._outsider = 0
    for ours, full in zip(quick, ask_many(model, items), strict=True):
        assert ours.choice == full.choice
        torch.testing.assert_close(ours.probabilities, full.probabilities, atol=5e-3, rtol=0)
