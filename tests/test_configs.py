"""Each shipped config, in miniature: all of it is planned, and every method in it is run."""

from dataclasses import replace
from pathlib import Path

import pytest
from synthetic import TINY_RESNET, Cohort, small, write_patchcamelyon, write_tiles

import histocl
from histocl.bench import grid

CONFIGS = sorted((Path(__file__).parents[1] / "configs").glob("*.toml"))
ORGANS = ["camelyon16", "lung", "breast", "kidney", "esophagus", "testis", "cervix"]
TISSUES = ["ADI", "BACK", "DEB", "LYM", "MUC", "MUS", "NORM", "STR", "TUM"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    cohort = Cohort(tmp_path_factory.mktemp("data"), {organ: ["a", "b"] for organ in ORGANS})
    folds = [{**row, **{f"fold_{n}": row["split"] for n in range(3)}} for row in cohort.rows]
    cohort.write(folds, "slides.csv")
    write_patchcamelyon(cohort.folder / "pcam")
    tiles = write_tiles(cohort.folder / "crc", labels=TISSUES, train=6, test=5)
    paths = [path.relative_to(cohort.folder) for path in tiles.rglob("*.png")]
    cohort.write(
        [{"path": p, "label": p.parts[2], "split": p.parts[1]} for p in paths], "tiles.csv"
    )
    return cohort.folder


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_a_shipped_config_runs_in_miniature(config, data, tmp_path, monkeypatch, encoder):
    tiny = small("er") | small("panel") | TINY_RESNET | {"network.text_encoder": None}
    tiny |= {"specialist.rounds": 1, "memory.size": 18, "strategy.fisher_examples": 2}
    plan = grid.plan_jobs

    def shrink(job):
        settings = job.settings | {n: value for n, value in tiny.items() if n in job.settings}
        stand_in = job.encoder and encoder
        return replace(
            job, settings=settings, stages=job.stages[:2], encoder=stand_in, with_map=False
        )

    def in_miniature(*arguments):
        """The first run of each method, and of each scenario."""
        jobs = plan(*arguments)
        firsts = {name: cell for cell in reversed(jobs) for name in (cell.method, cell.scenario)}
        return {cell: [shrink(jobs[cell][0])] for cell in jobs if cell in firsts.values()}

    monkeypatch.setattr(grid, "plan_jobs", in_miniature)
    results = histocl.benchmark(config, tmp_path, data=data, precision="float32")
    assert not results["failed"]
    assert all(scenario["methods"] for scenario in results["scenarios"])
    assert {run["method"] for run in results["runs"]} >= {"panel", *results["config"]["methods"]}
