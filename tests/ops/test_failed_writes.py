"""Each command meets a full disk and a kill at each of its writes, and is then run again."""

import errno
import json
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from in_memory import TINY, data, teach
from synthetic import Cohort, small, snapshot, write_tiles
from synthetic_slides import write_slide

import histocl
from histocl import HistoclError, Model
from histocl.cli import main

LUNG, KIDNEY = data("lung", count=7), data("kidney", count=7, labels=["clear cell", "papillary"])
PROBE = dict([*LUNG.bags.items()][:1] + [*KIDNEY.bags.items()][:1])
GONE = "P-kidney-a-pap-01"
FEW = dict([*KIDNEY.bags.items()][3:11])
BRIDGE = LUNG.bags | KIDNEY.bags
CORRECTED = LUNG.frame[:1].assign(label="squamous cell carcinoma")


@pytest.fixture(scope="module")
def given(tmp_path_factory, encoder):
    """The inputs, and the models of which each command gets a copy."""
    folder = tmp_path_factory.mktemp("given")
    teach(LUNG, KIDNEY, model=Model(folder / "panel"), report=True)
    teach(data("cervix")).export(folder / "shared", mergeable=True)
    teach(LUNG + KIDNEY, model=Model(folder / "er"), method="er", settings=small("er"))
    cohort = Cohort(folder / "cohort", {"lung": ["a", "b"]})
    histocl.learn(folder / "lung", cohort.table, settings=TINY, report=False)
    (cohort.folder / "bench.toml").write_text('methods = ["linear"]\n[data]\ntable = "slides.csv"')
    write_tiles(folder / "tiles", train=1, test=0)
    histocl.extract(write_slide(folder / "s/a.tiff"), folder / "bags", encoder=encoder)
    for name in "bc":
        shutil.copy(folder / "bags/a.h5", folder / f"bags/{name}.h5")
    rows = pd.DataFrame({"slide_id": ["b"], "label": "x", "split": "train"})
    Model(folder / "maps").learn(rows, features=folder / "bags", settings=TINY, report=False)
    (folder / "encoder").symlink_to(encoder)
    return folder


def command(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    if ended.value.code:
        raise HistoclError(f"exit code {ended.value.code}")


def first_kept(given):
    return histocl.info(given / "er")["patient_data"]["examples"][0]["case_id"]


# For each: the model that is copied to m, and the call, given m, a new path and the inputs.
WRITERS = {
    "first learn": (None, lambda m, o, g: teach(LUNG, model=m, skip_learned=True)),
    "learn": ("panel", lambda m, o, g: teach(data("lung", "b", 7), model=m, report=True)),
    "drop": ("panel", lambda m, o, g: m.drop("lung")),
    "rename": ("panel", lambda m, o, g: m.rename("lung", "chest")),
    "rename an export": ("shared", lambda m, o, g: m.rename("cervix", "uterus")),
    "rollback": ("panel", lambda m, o, g: m.rollback(1)),
    "rollback a task": ("panel", lambda m, o, g: m.rollback(1, task="lung")),
    "forget": ("er", lambda m, o, g: m.forget(first_kept(g))),
    "erase": ("panel", lambda m, o, g: m.forget(GONE, erase=True, features=KIDNEY.bags)),
    "subtract": (
        "panel",
        lambda m, o, g: m.forget(GONE, erase=True, skip_missing=True, features=FEW),
    ),
    "correct": ("panel", lambda m, o, g: m.learn(CORRECTED, features=LUNG.bags, correct=True)),
    "join": ("panel", lambda m, o, g: m.rename("kidney/papillary", "clear cell", join=True)),
    "retire": ("panel", lambda m, o, g: m.drop("kidney/papillary")),
    "prune": ("panel", lambda m, o, g: m.prune([1])),
    "save": ("lung", lambda m, o, g: m.save(o)),
    "export": ("lung", lambda m, o, g: m.export(o, mergeable=True)),
    "merge": ("lung", lambda m, o, g: m.merge(g / "shared", out=o)),
    "switch": ("panel", lambda m, o, g: m.switch_encoder(o, old=BRIDGE, new=BRIDGE)),
    "predict": (None, lambda m, o, g: command("predict", g / "maps", g / "bags", "--out", o)),
    "heatmaps": (None, lambda m, o, g: Model(g / "maps").predict(g / "bags/a.h5", heatmaps=o)),
    "evaluate": (
        "lung",
        lambda m, o, g: m.evaluate(g / "cohort/slides.csv", out=o / "a.csv", report=o / "a.html"),
    ),
    "extract": (None, lambda m, o, g: histocl.extract(g / "s", o, encoder=g / "encoder")),
    "stain": (None, lambda m, o, g: histocl.stain(g / "tiles", o)),
    "bench": (None, lambda m, o, g: histocl.benchmark(g / "cohort/bench.toml", o, workers=1)),
}


def outcome(root):
    """What a user can see: each model's answers, tasks and patients, and the other files."""
    found = {}
    for top in root.iterdir():
        if (top / "current.json").exists():
            model, head = Model(top), json.loads((top / "current.json").read_bytes())
            assert (model.verify(), model.verify().unchecked) == ({}, [])
            named = any(GONE.encode() in (top / name).read_bytes() for name in snapshot(top))
            marks = head["forgotten"], len(head["erased"]), sorted(head["task_ids"])
            found[top.name] = (
                model.predict(PROBE).drop(columns="version").round(4).to_csv(),
                named,
                marks,
            )
        else:
            files = snapshot(top) if top.is_dir() else {top.name: top.read_bytes()}
            timed = (
                ".json",
                ".npz",
                ".h5",
                "status.csv",
                "runs.csv",
                "summary.csv",
                ".tex",
                "report.html",
            )
            found[top.name] = {n: str(n).endswith(timed) or content for n, content in files.items()}
    return found


def intercept(monkeypatch, root, targets, act):
    """Call ``act`` before each call of the (owner, name) ``targets`` that changes the folder."""

    def guard(real):
        def call(first, *arguments, **options):
            of_descriptor = isinstance(first, int) or options.get("dir_fd") is not None
            if of_descriptor or (str(first).startswith(str(root)) and Path(first).exists()):
                act(real, first)
            return real(first, *arguments, **options)

        return call

    for owner, name in targets:
        monkeypatch.setattr(owner, name, guard(getattr(owner, name)))


def is_temporary(path):
    return str(path).endswith(".partial")


@pytest.mark.usefixtures("undrawn", "one_minute")
@pytest.mark.parametrize("name", WRITERS)
def test_a_command_is_finished_by_running_it_again(name, given, tmp_path, monkeypatch):
    (start, root), (model, call) = (tmp_path / "start", tmp_path / "root"), WRITERS[name]
    shutil.copytree(given / model, start / "m") if model else start.mkdir()

    def run():
        call(Model(root / "m", device="cpu"), root / "out", given)

    def begin(state):
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(state, root)

    def run_again():
        if model:  # it has stayed usable
            assert Model(root / "m").verify() == {}
        run()
        assert outcome(root) == expected

    # A kill runs no clean-up, so it leaves the folder as it is just before a step.
    kills, writes = [], count()

    def note(real, path):
        if not (real.__name__ == "write_bytes" and is_temporary(path)):
            if real.__name__ in ("fsync", "write_bytes"):
                next(writes)
            if real.__name__ != "fsync" and not (
                name in ("save", "export", "merge", "switch") and (root / "out").exists()
            ):
                kills.append(shutil.copytree(root, tmp_path / f"kill-{len(kills)}"))

    begin(start)
    with monkeypatch.context() as patch:
        steps = [(os, "replace"), (os, "unlink"), (os, "fsync"), (Path, "write_bytes")]
        intercept(patch, root, steps, note)
        run()
    expected = outcome(root)
    assert kills
    for state in kills:
        begin(state)
        run_again()

    for room in range(next(writes)):
        used = count()

        def fill(real, path, used=used, room=room):
            if not is_temporary(path) and next(used) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")

        begin(start)
        with monkeypatch.context() as patch, suppress(HistoclError, OSError):
            intercept(patch, root, steps[2:], fill)
            run()
        assert (next(used) > room, list(root.rglob("*.partial"))) == (True, [])
        run_again()
