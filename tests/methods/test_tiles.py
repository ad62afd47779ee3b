"""ResNet-18 on pixels, and the layouts in which tiles come."""

import json

import pytest
import timm
import torch
from safetensors.torch import save_file
from synthetic import TINY_RESNET, write_patchcamelyon, write_tiles
from torch import nn

import histocl
from histocl import HistoclError
from histocl.data.classes import Classes
from histocl.data.tables.sheet import Columns
from histocl.data.tables.table import read_table
from histocl.methods.catalogue import METHODS, resolve_settings
from histocl.methods.networks.resnet import TileNetwork
from histocl.methods.settings import NetworkSettings

FLOAT = {"device": "cpu", "precision": "float32"}


def test_a_resnet_learns_tiles_from_scratch(tmp_path, run):
    tiles, model = write_tiles(tmp_path / "tiles"), tmp_path / "m"
    settings = TINY_RESNET | {"training.min_steps": 25, "training.batch": 8}
    histocl.learn(model, tiles, method="finetune", settings=settings, **FLOAT)
    assert histocl.evaluate(model, tiles)["class_il"]["accuracy"] == 1
    assert all(f"/{p.label}/" in p.slide_id for p in histocl.predict(model, tiles / "test"))
    assert "ResNet-18" in run("info", model).out
    assert "Leave out --encoder" in run("predict", model, tiles, "--encoder", "resnet18").err


@pytest.mark.parametrize(
    "method",
    sorted(name for name, each in METHODS.items() if each.pixel_presets and name != "joint"),
)
def test_each_method_resumes_exactly_on_pixels(tmp_path, method, monkeypatch):
    """A convolution with batch normalisation stands in for the ResNet's body."""

    def body(*_, **__):
        layers = nn.Conv2d(3, 512, 3, 16), nn.BatchNorm2d(512), nn.AdaptiveAvgPool2d(1)
        return nn.Sequential(*layers, nn.Flatten())

    monkeypatch.setattr(timm, "create_model", body)
    write_tiles(tmp_path / "tiles", labels="abcd", train=2, test=0)
    paths = sorted(path.relative_to(tmp_path) for path in tmp_path.rglob("*.png"))
    lines = [f"{p},{p.parent.name},{'x' if p.parent.name < 'c' else 'y'}" for p in paths]
    table = tmp_path / "tiles.csv"
    table.write_text("\n".join(["path,label,task", *lines]))
    options = {"method": method, "settings": TINY_RESNET, **FLOAT}
    histocl.learn(tmp_path / "whole", table, **options)
    for task in "xy":
        histocl.learn(tmp_path / "parts", table, tasks=task, **options)
    stored = [(tmp_path / m / "versions/2.json").read_text() for m in ("whole", "parts")]
    assert json.loads(stored[0])["files"] == json.loads(stored[1])["files"]


def test_a_pretrained_start_gives_timms_features(tmp_path, encoder):
    source = timm.create_model("resnet18", num_classes=0).eval()
    config = {"architecture": "resnet18", "pretrained_cfg": source.pretrained_cfg, "num_classes": 0}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    network = TileNetwork(NetworkSettings(pretrained=str(tmp_path))).eval()
    network.grow(Classes().extended("t", "ab"))
    network.prepare(None, first=True)
    image = torch.randint(256, (48, 48, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(source.pretrained_cfg[key]) for key in ("mean", "std"))
    expected = source(((image / 255 - mean) / std).permute(2, 0, 1)[None])
    torch.testing.assert_close(network([image]).features(), expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(HistoclError, match="no ResNet-18"):
        TileNetwork(NetworkSettings(pretrained=encoder)).fetch()


def test_the_paper_preset_on_tiles_is_the_studys():
    found = resolve_settings("icarl", "paper", {}, pixels=True)
    names = ("optimiser", "rate", "momentum", "weight_decay", "batch", "epochs", "cuts")
    assert [found[f"training.{n}"] for n in names] == ["sgd", 0.1, 0.9, 1e-5, 16, 15, [10, 13]]
    assert (found["network.side"], found["network.pretrained"]) == (224, None)


def test_the_published_colorectal_folders_are_a_split(tmp_path):
    tiles = write_tiles(tmp_path / "crc", labels=["TUM"], train=2, test=1)
    (tiles / "train").rename(tiles / "NCT-CRC-HE-100K")
    (tiles / "test").rename(tiles / "CRC-VAL-HE-7K")
    rows = read_table(tiles, Columns()).rows
    assert [(row.label, row.split) for row in rows] == [
        ("TUM", s) for s in ("test", "train", "train")
    ]


def test_patchcamelyon_is_learned_scored_and_predicted(tmp_path, encoder):
    folder, model = write_patchcamelyon(tmp_path / "pcam"), tmp_path / "m"
    rows = read_table(folder, Columns()).rows
    assert [(r.label, r.case, r.split) for r in rows[:2]] == [
        ("normal", "test-slide-0", "test"),
        ("tumor", "test-slide-1", "test"),
    ]
    assert {row.split for row in rows} == {"train", "val", "test"}
    histocl.learn(model, folder, encoder=encoder, settings={"triage.width": 64})
    [images] = folder.glob("*test_x.h5")
    assert histocl.evaluate(model, images)["class_il"]["accuracy"] == 1
    found = histocl.predict(model, images)
    assert [p.label for p in found] == ["normal", "tumor"] * 4
    assert found[3].slide_id.endswith("test_x.h5#3")


def test_a_patchcamelyon_file_without_its_labels_is_named(tmp_path):
    folder = write_patchcamelyon(tmp_path / "pcam")
    next(folder.glob("*valid_y.h5")).unlink()
    with pytest.raises(HistoclError, match=r"valid_y\.h5: the file is missing"):
        read_table(folder, Columns())
