"""The manual's commands and programs, run as printed: on tiny data, encoders and networks."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import pytest
from places import ROOT
from synthetic import TASKS, normal, small, write_bag, write_table, write_tiles
from synthetic_slides import PINK, PURPLE, write_slide

import histocl
import histocl.ops.merging  # now, or it would keep what `tiny` patches in for good
import histocl.ops.recipes
from histocl.cli import demo as story
from histocl.methods import catalogue as presets
from histocl.ops import disclosure
from histocl.slides.encoders import catalogue
from histocl.slides.encoders.catalogue import ENCODERS

PAGES = ["README.md", *(p.relative_to(ROOT).as_posix() for p in sorted(ROOT.glob("docs/*/*.md")))]
TUTORIAL = "docs/guides/tutorial.md"


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands(page):
    """test_configs.py runs the shipped configs."""
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    wanted = (s for s in lines if s.startswith(("histocl ", "cd ")) and "configs/" not in s)
    # A class has three slides here, so the last is not the 14th, any update may cost 5 points, and
    # no high sensitivity can be shown.
    scaled = (s.replace("-14.tiff", "-03.tiff").replace("-drop 0.05", "-drop 0.99") for s in wanted)
    supported = (line.replace("--sensitivity 0.95", "--sensitivity 0.6") for line in scaled)
    return [shlex.split(line, comments=True) for line in supported]


@pytest.fixture(scope="module")
def tiny(encoder):
    change = presets.change_settings

    def briefly(method, settings, changes):
        return change(method, settings, {**changes, **small(method)})

    with pytest.MonkeyPatch.context() as patch:
        for name in ("resnet18", "h0-mini"):
            patch.setitem(catalogue.ENCODERS, name, replace(ENCODERS["resnet18"], source=encoder))
        patch.setattr(presets, "change_settings", briefly)
        patch.setattr(story, "SPLITS", ("train", "val", "test"))
        patch.setattr(disclosure, "LEAST_PATIENTS", 1)
        patch.setattr(story, "METHODS", ("panel",))
        yield


@pytest.fixture(scope="module")
def lab(tiny, tmp_path_factory):
    """The slides, features, tiles and tables that the pages speak of."""
    folder, tables = tmp_path_factory.mktemp("lab"), {}
    plan = {
        "lung": ("lung", TASKS["lung"]),
        "kidney": ("kidney", TASKS["kidney"][1:]),
        "chromophobe": ("kidney", ["chromophobe"]),
        "new-scanner": ("lung", TASKS["lung"]),
    }
    for name, (task, labels) in plan.items():
        for label, colour in zip(labels, (PINK, PURPLE), strict=False):
            for seed, split in enumerate(("train", "val", "test")):
                slide = f"{name}-{label[:3]}-{split}"
                looks = {"colour": colour, "grain": len(name) + 5, "seed": seed}
                write_slide(folder / f"slides/{slide}.tiff", **looks)
                row = {"slide_id": slide, "label": label, "split": split}
                tables.setdefault(name, []).append(row)
                if name == task:
                    folds = {f"fold_{number}": split for number in range(3)}
                    tables.setdefault("slides", []).append({**row, "task": task, **folds})
    for name, rows in tables.items():
        write_table(folder / f"{name}.csv", rows)
    write_slide(folder / "new-slide.svs")
    write_tiles(folder / "tiles", train=5, test=1)
    (folder / "anchor.py").write_text(blocks("docs/methods/architecture.md", "python")[0])
    (folder / "mine.toml").write_text(
        blocks("docs/guides/benchmark.md", "toml")[0].replace("= 5", "= 3")
    )
    histocl.extract(folder / "slides", folder / "features", encoder="resnet18")
    write_further_cohorts(folder)
    shutil.copytree(
        folder / "features", folder / "new-features", ignore=shutil.ignore_patterns("B-*")
    )
    return folder


def write_further_cohorts(folder):
    """Four hospitals' lung slides, and breast slides with several answers, as features alone."""
    with h5py.File(folder / "features/lung-ade-train.h5") as file:
        width = file["features"].shape[1]

    def write(name, rows):
        for place, row in enumerate(rows):
            tiles = normal(4, width, key=row["slide_id"]) / 20 + normal(width, key=place % 2) / 10
            write_bag(folder / f"features/{row['slide_id']}.h5", tiles)
        write_table(folder / f"{name}.csv", rows)

    sides = ["train"] * 12 + ["val"] * 4 + ["test"] * 4
    for site in ("north", "south", "west", "east"):
        write(site, [
            {"slide_id": f"{site}-{n}", "label": TASKS["lung"][n % 2], "site": site, "split": side}
            for n, side in enumerate(sides)
        ])  # fmt: skip
    header = blocks("docs/guides/questions.md", "csv")[0].partition("\n")[0].split(",")
    cells = (
        (
            f"B-{n:03d}",
            f"P-{n}",
            "dl"[n % 2],
            ("positive", "negative")[n // 2 % 2],
            n / 20,
            9 + n,
            n % 3 % 2,
            side,
        )
        for n, side in enumerate(sides)
    )
    write("breast", [dict(zip(header, row, strict=True)) for row in cells])


@pytest.fixture
def inside(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(lab, tmp_path / "lab"))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_a_pages_commands_succeed_in_order(page, inside, undrawn, run, monkeypatch):
    steps = commands(page)
    fresh = page in ("README.md", TUTORIAL) or any("--method" in step for step in steps)
    if not fresh and any("model" in step for step in steps):
        histocl.learn("model", "lung.csv", tasks="lung")
    for program, *words in steps:
        if program == "cd":
            monkeypatch.chdir(*words)
            continue
        result = run(*words)
        assert result.code == 0, (words, result.out, result.err)
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text(encoding="utf-8"), flags=re.DOTALL)
    if page == TUTORIAL:
        named = re.findall(r"`([\w./-]+(?:/|\.html|\.md))`", prose)
        assert len(named) > 5
        assert [name for name in named if not Path(name).exists()] == []


def test_the_python_page_runs(inside, capsys):
    names = {}
    exec("".join(blocks("docs/guides/notebook.md", "python")), names)
    assert "version 2, panel: lung (2 classes), kidney (2 classes)" in capsys.readouterr().out
    assert list(names["answers"].slide_id) == list(names["points"].index) == list(names["bags"])
    assert len(histocl.info("notebook-model")["versions"]) == 3
