"""Answers from a part of a slide, and answers from other processes. The slides are synthetic."""

import io
import json
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import LocalCluster
from PIL import Image
from synthetic import small
from synthetic_slides import write_grid
from transformers import ResNetConfig, ResNetModel

import histocl
from histocl import HistoclError
from histocl.data.classes import says_normal
from histocl.methods.learner import Answer
from histocl.scoring.early_stopping import SIZES, PartAnswers
from histocl.slides.reader import Slide

LARGE = 26, 26  # enough to stop after 320 tiles


def grid(shape, kind, count):
    kinds = np.zeros(shape, int)
    kinds.flat[np.random.default_rng(count).permutation(kinds.size)[:count]] = kind
    return kinds


def small_encoder(folder):
    """A random network for 32 pixels, whose features follow a tile's colour."""
    torch.manual_seed(0)
    config = ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1], layer_type="basic")
    ResNetModel(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 32}')
    return folder


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Tasks of broad purple or red tissue, and of one purple or red tile among pink ones."""
    folder = tmp_path_factory.mktemp("lab")
    options = {"encoder": small_encoder(folder / "encoder"), "tile": 32}
    kinds = {"purple": (1, 34), "red": (2, 34), "spot": (1, 1), "red spot": (2, 1), "pink": (0, 0)}
    for name, (kind, count) in kinds.items():
        for n in range(10):
            write_grid(
                folder / f"train/{name}-{n}.tiff",
                grid((8, 8), kind, count + 3 * n * (count > 1)),
                seed=n + len(name),
            )
    histocl.extract(folder / "train", folder / "features", **options)
    write_grid(folder / "purple.tiff", grid(LARGE, 1, 500))
    write_grid(folder / "pink.tiff", grid(LARGE, 0, 0))
    (part,) = histocl.extract(folder / "pink.tiff", folder / "part", max_tiles=320, **options)
    with h5py.File(part.path) as file:
        (lesion := grid(LARGE, 0, 0))[*(file["unread"][::25] // 32).T[::-1]] = 1
    write_grid(folder / "lesion.tiff", lesion)  # 15 tiles, none of them in the first sample
    model = histocl.Model(folder / "model")
    tasks = {"broad": ("purple", "red"), "finding": ("spot", "pink"), "both": ("spot", "red spot")}
    for task, labels in tasks.items():
        rows = [{"slide_id": f"{c}-{n}", "label": c} for c in labels for n in range(10)]
        settings = small("panel") | {"specialist.rounds": 20, "specialist.rate": 0.02}
        options = {"tasks": task, "group": task, "settings": settings, "max_error": 0.3}
        model.learn(pd.DataFrame(rows), features=folder / "features", **options)
    return SimpleNamespace(model=model, folder=folder, slide=lambda n: folder / f"{n}.tiff")


def test_a_broad_answer_stops_early_and_is_that_of_the_whole_slide(lab, run):
    whole = lab.model.predict(lab.slide("purple"), task="broad", early_stop=False)
    said = run("predict", lab.model.path, lab.slide("purple"), "--task", "broad")
    early = pd.read_csv(io.StringIO(said.out))
    assert "answered from 320 of 676 tiles" in said.err and "unread_tiles" not in whole
    assert early.unread_tiles.tolist() == [356] and whole.label[0] == "purple"
    assert early[["label", "status", "decision"]].equals(whole[["label", "status", "decision"]])


def test_maps_and_tile_scores_have_every_tile(lab, tmp_path):
    (found,) = lab.model.predict_records(lab.slide("purple"), task="broad")
    assert len(found.tile_scores) == 676
    with pytest.raises(HistoclError, match="needs every tile"):
        lab.model.predict(lab.slide("purple"), early_stop=True, heatmaps=tmp_path)


@pytest.mark.parametrize("options", [{}, {"max_tiles": 320}, {"early_stop": True}])
def test_a_lesion_outside_the_sample_is_found(lab, options):
    (found,) = lab.model.predict_records(lab.slide("lesion"), task="finding", **options)
    assert (found.label, found.unread_tiles) == ("spot", 0)


def test_a_label_that_may_mean_no_finding_is_never_accepted_from_a_part(lab, tmp_path):
    model = histocl.Model(lab.model.save(tmp_path / "model"))
    model.rename("broad/purple", "negative")
    for options in ({}, {"max_tiles": 320}):
        assert "unread_tiles" not in model.predict(lab.slide("purple"), task="broad", **options)
    made = {"encoder": lab.folder / "encoder", "tile": 32, "max_tiles": 320}
    histocl.extract(lab.slide("purple"), tmp_path / "part", **made)
    found = [m.predict(tmp_path / "part", task="broad").decision[0] for m in (lab.model, model)]
    assert found == ["accept", "review"]


def test_damage_counts_over_all_the_steps_in_which_a_slide_is_read(lab, tmp_path, monkeypatch):
    def tiles(slide, corners, *rest, read=Slide.tiles):
        found = zip(corners, read(slide, corners, *rest), strict=True)
        return [
            None if rest[1] == 32 and (x + 26 * y) // 32 % 15 == 0 else t for (x, y), t in found
        ]

    monkeypatch.setattr(Slide, "tiles", tiles)  # 46 of 676, where the limit is 33
    found = lab.model.predict(lab.slide("pink"), task="finding", max_tiles=340)
    assert "are damaged" in found.error[0]
    made = {"encoder": lab.folder / "encoder", "tile": 32}
    runs = (histocl.extract(lab.slide("pink"), tmp_path, max_tiles=n, **made) for n in (340, None))
    assert [result.status for (result,) in runs] == ["ok", "error"]


def test_a_finding_is_neither_settled_nor_accepted_from_a_part(lab):
    (whole,) = lab.model.predict_records(lab.slide("purple"), task="finding", early_stop=True)
    (part,) = lab.model.predict_records(lab.slide("purple"), task="finding", max_tiles=320)
    assert (whole.unread_tiles, part.label, part.unread_tiles) == (0, "spot", 356)
    predictor = lab.model._open.predictor(lab.model._open.folder.require())
    allowed = [predictor.may_rest_on_a_part(Answer(None, choice)) for choice in range(4)]
    assert allowed == [True, True, False, False]  # the classes of broad, and of finding


def test_a_task_that_hangs_on_few_tiles_reads_them_all(lab):
    found = lab.model.predict(lab.slide("lesion"), task="both")
    assert found.label[0] == "spot" and "unread_tiles" not in found


def test_a_part_of_a_slide_is_never_called_normal(lab):
    found = lab.model.predict(lab.folder / "part", task=["finding", "broad"])
    assert (found.status == "error").tolist() == [True, False]
    assert "cannot answer 'pink' while 356 tiles were not read" in found.error[0]
    table = pd.DataFrame({"slide_id": ["pink"], "label": ["pink"], "task": "finding"})
    for step in (lab.model.evaluate, lab.model.learn):
        with pytest.raises(HistoclError, match="only a part of the tissue was read"):
            step(table, features=lab.folder / "part")


def test_the_maps_show_what_was_not_read(lab, tmp_path):
    options = {"task": "broad", "max_tiles": 169, "heatmaps": tmp_path, "deep_zoom": False}
    (found,) = lab.model.predict_records(lab.slide("purple"), **options)
    assert (len(found.coords), found.unread_tiles) == (169, 507)
    assert len(json.loads((tmp_path / "purple.geojson").read_bytes())["features"]) == 169
    assert "Only 169 of the 676" in (tmp_path / "viewer/purple/index.html").read_text("utf-8")
    picture = np.asarray(Image.open(tmp_path / "purple.png").resize(LARGE, Image.NEAREST))
    read = np.zeros(LARGE, bool)
    read[*(found.coords // 32).T[::-1]] = True
    pink = grid(LARGE, 1, 500) == 0
    pink[:2] = False  # under the title
    assert picture[pink & ~read, 0].max() < 150 < picture[pink & read, 0].mean()


@pytest.mark.parametrize("label", ["Normal", "no_tumor", "non-tumour", "tumor-free", "benign"])
def test_usual_words_for_no_finding(label):
    assert says_normal(label)
    assert not any(map(says_normal, ["abnormal", "tumor", "normal-like", "non-seminoma"]))


class BySign:
    """Answers 1 for a positive mean, and accepts a mean beyond 1."""

    def may_rest_on_a_part(self, _):
        return True

    def answer(self, tiles, *_):
        return [Answer(tiles, int(tiles.mean() > 0), accepted=bool(tiles.mean().abs() > 1))]

    def part(self, tiles):
        return PartAnswers(self, [], tiles, self.answer(tiles))


def test_a_slide_on_the_boundary_is_seldom_settled_and_a_clear_one_always():
    noise, model = torch.randn(1000, SIZES[0]), BySign()
    assert sum(model.part(row + 1).are_settled() for row in noise) <= 12  # 1 in 200 is expected
    assert all(model.part(row + 1.4).are_settled() for row in noise[:20])
    for_review = torch.randn(SIZES[2]) + 0.5
    assert model.part(for_review).are_settled() and not model.part(for_review[::2]).are_settled()


def test_a_part_is_accepted_only_if_its_halves_agree():
    lucky, clear = torch.tensor([-1.0] * 9 + [40]), torch.full([10], 2.0)
    accepted = [BySign().part(tiles).vouched()[0].accepted for tiles in (lucky, clear, clear[:9])]
    assert accepted == [False, True, False]


def test_workers_and_a_cluster_give_the_local_answers_in_order(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(lab.folder)
    (tmp_path / "broken.h5").write_bytes(b"junk")
    inputs = ["train/red-1.tiff", tmp_path / "broken.h5", "part", "features/spot-2.h5"]
    model, options = histocl.Model("model"), {"task": ["broad", "finding"], "max_tiles": 40}
    local = model.predict(inputs, **options)
    assert (local.status == "error").sum() == 2
    pd.testing.assert_frame_equal(model.predict(inputs, workers=2, **options), local)
    setup = {"n_workers": 2, "processes": False, "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **setup) as cluster:
        options["scheduler"] = cluster.scheduler_address
        found = model.predict(inputs, heatmaps=tmp_path / "maps", **options)
        pd.testing.assert_frame_equal(found, local)
        assert (tmp_path / "maps/red-1.png").exists()
        monkeypatch.setenv("HISTOCL_WAIT_MINUTES", "0")
        monkeypatch.setattr("histocl.base.workers._POLL_SECONDS", 0.05)
        cluster.scale(0)
        cluster.sync(cluster._correct_state)
        assert model.predict(inputs, **options).error.str.contains("no workers").all()
