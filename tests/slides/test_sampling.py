"""`max_tiles` in `extract`: which tiles are chosen, and how a later run adds the rest."""

import csv

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from synthetic_slides import coords_of, features_of, section, write_grid, write_svs

import histocl
from histocl.base.errors import UsageError
from histocl.slides import sampling
from histocl.slides.encoders.encoder import Encoder
from histocl.slides.sampling import sample, spread_order


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (5, 3), (33, 20)])
def test_the_order_has_each_tile_once(shape):
    tissue = np.random.default_rng(0).random(shape) < 0.8
    assert sorted(spread_order(tissue)) == list(range(tissue.sum()))


@pytest.mark.parametrize("blocks", [2, 4, 16])
def test_each_block_of_a_square_gets_one_tile(blocks):
    chosen = sample(np.ones((64, 64), bool), blocks**2).reshape(blocks, 64 // blocks, blocks, -1)
    assert (chosen.sum((1, 3)) == 1).all()


def test_each_fragment_gets_its_share():
    tissue = np.zeros((200, 300), bool)
    tissue[10:90, 20:120] = tissue[150:170, 250:300] = tissue[190:, :10] = True  # 8000, 1000, 100
    rows = tissue.nonzero()[0][sample(tissue, 455)]
    assert np.histogram(rows, [0, 100, 180, 200])[0] == pytest.approx([400, 50, 5], abs=4)


def test_each_tile_has_the_same_chance(monkeypatch):
    counts = 0
    for seed in range(1500):
        monkeypatch.setattr(sampling, "_SEED", seed)
        counts += sample(np.ones((7, 9), bool), 21)
    assert counts / 1500 == pytest.approx(np.full(63, 1 / 3), abs=0.05)


@pytest.fixture
def embedded(monkeypatch):
    sizes, embed = [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda e, t: sizes.append(len(t)) or embed(e, t))
    return sizes


def test_later_runs_add_only_what_is_missing(tmp_path, vit, embedded):
    slide = write_grid(tmp_path / "a.tiff", np.zeros((20, 9), int))

    def extract(out, **options):
        embedded.clear()
        (result,) = histocl.extract(slide, tmp_path / out, encoder=vit, tile=32, **options)
        return result, sum(embedded) - 1  # the encoder is tried on one

    whole, _ = extract("whole")
    few, count = extract("f", max_tiles=30)
    assert (few.tiles, few.unread_tiles, few.damaged_tiles, count) == (30, 150, 0, 30)
    rows = [coords_of(whole).index(corner) for corner in coords_of(few)]
    assert rows == sorted(rows)
    torch.testing.assert_close(features_of(few), features_of(whole)[rows])
    with h5py.File(few.path) as file:
        assert (file.attrs["max_tiles"], file.attrs["unread_tiles"]) == (30, 150)
        assert sorted(file["unread"][()].tolist() + coords_of(few)) == sorted(coords_of(whole))
    with (tmp_path / "f/status.csv").open(encoding="utf-8-sig") as table:
        assert next(csv.DictReader(table))["unread_tiles"] == "150"
    masks = [np.asarray(Image.open(tmp_path / out / "masks/a.png")) for out in ("f", "whole")]
    assert (masks[0] != masks[1]).any(-1).mean() == pytest.approx(150 / 180, abs=0.03)

    assert extract("f", max_tiles=20)[0].status == "skipped"
    more, count = extract("f", max_tiles=100)
    assert (more.status, more.tiles, count) == ("ok", 100, 70)
    rest, count = extract("f")
    assert (rest.tiles, rest.unread_tiles, count) == (180, 0, 80)
    assert coords_of(rest) == coords_of(whole)
    torch.testing.assert_close(features_of(rest), features_of(whole))
    with h5py.File(rest.path) as file:
        assert "unread" not in file and "max_tiles" not in file.attrs
    assert extract("f", max_tiles=30)[0].tiles == 180


def test_a_damaged_tile_counts_once_whichever_run_meets_it(tmp_path, vit):
    slide = write_svs(tmp_path / "a.svs", section(), damaged=[(256, 256)])
    for most in (*range(2, 6), None):
        (result,) = histocl.extract(slide, tmp_path / "f", encoder=vit, max_tiles=most)
        assert result.tiles + result.damaged_tiles == (most or 6)
    assert (result.tiles, result.damaged_tiles) == (5, 1)


@pytest.mark.parametrize("most", [0, -1, 2.5, True, "all"])
def test_what_is_no_number_of_tiles_is_refused(tmp_path, vit, most):
    with pytest.raises(UsageError, match="whole number from 1"):
        histocl.extract(tmp_path, tmp_path / "f", encoder=vit, max_tiles=most)
