"""Each shipped config, in miniature: all of it is planned, and every method in it is run."""

from dataclasses import replace

import h5py
import pytest
import timm
from places import ROOT
from synthetic import TINY_RESNET, Cohort, small, write_patchcamelyon, write_table, write_tiles
from torch import nn

import histocl
from histocl.bench import grid
from histocl.report import benchmark_page

CONFIGS = sorted((ROOT / "configs").glob("*.toml"))
ORGANS = ["camelyon16", "lung", "breast", "kidney", "esophagus", "testis", "cervix"]
KATHER = [
    "adipose",
    "background",
    "complex stroma",
    "debris",
    "lymphocytes",
    "mucosa",
    "stroma",
    "tumor",
]
TISSUES = ["ADI", "BACK", "DEB", "LYM", "MUC", "MUS", "NORM", "STR", "TUM"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    cohort = Cohort(tmp_path_factory.mktemp("data"), {organ: ["a", "b"] for organ in ORGANS})
    folds = [{**row, **{f"fold_{n}": row["split"] for n in range(3)}} for row in cohort.rows]
    for row in folds:  # as in TCGA, a patient has several slides, and tasks share their labels
        row["case_id"] = f"{row['slide_id'][:-2]}{row['split']}-{int(row['slide_id'][-2:]) // 2}"
        row |= {"site": row["split"], **{f"away_{n}": row["split"] for n in range(3)}}
    cohort.write(folds, "slides.csv", without=["site"])
    cohort.write([row for row in folds if row["split"] != "val"], "hospitals.csv")
    for path in write_patchcamelyon(cohort.folder / "pcam").glob("*_x.h5"):
        with h5py.File(path, "r+") as file:  # blank tiles recur, in every split and both classes
            file["x"][:3] = 255
    write_tiles(cohort.folder / "crc", labels=TISSUES, train=6, test=5)
    for name, labels in {"crc-tiles": KATHER, "pcam-tiles": ["normal", "tumor"]}.items():
        list_tiles(write_tiles(cohort.folder / name, labels=labels, train=6, test=5))
    return cohort.folder


def list_tiles(folder):
    paths = [path.relative_to(folder) for path in folder.rglob("*.png")]
    rows = [{"path": path, "label": path.parts[1], "split": path.parts[0]} for path in paths]
    write_table(folder / "tiles.csv", rows)


@pytest.fixture
def cheap(monkeypatch):
    """One linear layer stands in for the ResNet's body, and no figure is drawn."""
    create = timm.create_model

    def stand_in(name, **options):
        body = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 512)
        return nn.Sequential(*body) if name == "resnet18" else create(name, **options)

    monkeypatch.setattr(timm, "create_model", stand_in)
    monkeypatch.setattr(benchmark_page, "saved", lambda draw, *formats: [b""] * len(formats))


@pytest.mark.usefixtures("cheap")
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_a_shipped_config_runs_in_miniature(config, data, tmp_path, monkeypatch, encoder):
    tiny = small("er") | small("panel") | TINY_RESNET | {"network.text_encoder": None}
    tiny |= {"specialist.rounds": 1, "memory.size": 18, "strategy.fisher_examples": 2}
    tiny |= {"ranpac.width": 16, "linear.penalty": 1}
    plan = grid.plan_jobs

    def shrink(job):
        settings = job.settings | {n: value for n, value in tiny.items() if n in job.settings}
        stand_in = job.encoder and encoder
        changes = {"stages": job.stages[:2], "encoder": stand_in, "with_map": False}
        return replace(job, settings=settings, part=job.part and 16, **changes)

    def in_miniature(whole, *arguments):
        """The first run of each method, and of each scenario."""
        jobs = plan(whole.model_copy(update={"seeds": whole.seeds[:1]}), *arguments)
        firsts = {name: cell for cell in reversed(jobs) for name in (cell.method, cell.scenario)}
        return {cell: [shrink(jobs[cell][0])] for cell in jobs if cell in firsts.values()}

    monkeypatch.setattr(grid, "plan_jobs", in_miniature)
    if config.stem in ("scenarios-cpu", "scenarios-frozen"):
        data /= "crc-tiles"
    results = histocl.benchmark(config, tmp_path, data=data, precision="float32")
    assert not results["failed"]
    assert all(scenario["methods"] for scenario in results["scenarios"])
    assert {run["method"] for run in results["runs"]} >= set(results["config"]["methods"])
