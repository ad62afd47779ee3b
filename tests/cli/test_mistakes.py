"""No ordinary mistake, in any path or number of any command, gives a traceback."""

import ctypes
import inspect
import os
import re
import shutil
import sys
import tempfile
from contextlib import contextmanager

import pytest
import typer
from in_memory import TINY
from synthetic import Cohort, write_tiles
from synthetic_slides import write_slide

import histocl
from histocl.cli.commands import app

COMMANDS = typer.main.get_command(app).commands


def sound_calls(encoder):
    """For each command, arguments that are right, or else are refused only after all checks."""
    table = {"table": "slides.csv", "--features": "features", "--task": "lung"}
    return {
        "demo": {"folder": "features", "--encoder": encoder},
        "extract": {"slides": "a.tiff", "--out": "new", "--encoder": encoder},
        "encoders": {},
        "check": table,
        "learn": {"model": "model", **table, "--skip-learned": None},
        "predict": {"model": "model", "inputs": "features/lung-0-00.h5"},
        "evaluate": {"model": "model", **table},
        "serve": {"model": "model", "--cases": "new", "--port": "0"},
        "info": {"model": "model"},
        "rollback": {"model": "model", "version": "1", "--task": "lung"},
        "threshold": {"model": "model", "task": "lung", "--positive": "adenocarcinoma"},
        "drop": {"model": "model", "task": "kidney"},
        "rename": {"model": "model", "old": "lung", "new": "chest"},
        "forget": {"model": "model", "--case": "p-lung-0-00", "--erase": None, "--dry-run": None},
        "export": {"model": "model", "out": "new"},
        "merge": {"out": "new", "models": "model"},
        "switch-encoder": {"model": "model", "out": "new", "--old": "features", "--new": "empty"},
        "prune": {"model": "model"},
        "verify": {"model": "model"},
        "bench": {"config": "bench.toml", "--out": "new"},
        "stain": {"table": "tiles", "--out": "new"},
    }


def mistakes(command, parameter):
    kind = str(inspect.signature(command.callback).parameters[parameter.name].annotation)
    if "Path" in kind or parameter.name == "check_on":
        places = ["missing/x", "slides.csv/x", "empty", "junk.bin", "loop", "x" * 300]
        return [*places, "closed", "closed.csv", "read-only/x", "read-only-model"]
    return ["0", "-1", "nan", "inf"] if re.search(r"\b(int|float)\b", kind) else []


@contextmanager
def heeding_permissions():
    """Root may open anything, unless it lays down the two capabilities that allow that."""
    if os.geteuid():
        yield
        return
    libc, header, held = (
        ctypes.CDLL(None),
        (ctypes.c_uint32 * 2)(0x20080522),
        (ctypes.c_uint32 * 6)(),
    )
    libc.capget(header, held)
    fewer = (ctypes.c_uint32 * 6)(held[0] & ~0b110, *held[1:])
    libc.capset(header, fewer)
    try:
        yield
    finally:
        libc.capset(header, held)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = Cohort(tmp_path_factory.mktemp("lab") / "lab", {"lung": "ab", "kidney": "cd"}).folder
    histocl.learn(folder / "model", folder / "slides.csv", settings=TINY, report=False)
    write_slide(folder / "a.tiff")
    write_tiles(folder / "tiles", train=1, test=1)
    (folder / "bench.toml").write_text('methods = ["magic"]\n[data]\ntable = "slides.csv"')
    (folder / "junk.bin").write_bytes(bytes(range(256)))
    (folder / "loop").symlink_to("loop")
    for name in ("empty", "closed", "read-only"):
        (folder / name).mkdir()
    shutil.copytree(folder / "model", folder / "read-only-model")
    shutil.copy(folder / "slides.csv", folder / "closed.csv")
    for path in [
        folder / "read-only",
        folder / "read-only-model",
        *folder.glob("*only-model/**/*"),
    ]:
        path.chmod(0o555)
    for path in folder.glob("closed*"):
        path.chmod(0)
    yield folder
    for path in [
        *folder.glob("closed*"),
        *folder.glob("read-only*"),
        *folder.glob("*only-model/*"),
    ]:
        path.chmod(0o755)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's permissions")
@pytest.mark.parametrize("name", COMMANDS)
def test_every_path_and_number_may_be_wrong(name, lab, run, encoder, monkeypatch, undrawn):
    monkeypatch.chdir(lab)
    monkeypatch.setattr("histocl.cli.demo._draw_cohort", lambda *_, **__: sys.exit(0))
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    monkeypatch.setattr("tempfile.tempdir", tempfile.tempdir)  # which a server changes
    sound, faults, ours = sound_calls(encoder)[name], [], set(os.listdir())  # noqa: PTH208
    for parameter in COMMANDS[name].params:
        key = parameter.opts[0] if parameter.param_type_name == "option" else parameter.name
        for wrong in mistakes(COMMANDS[name], parameter):
            given = {**sound, key: wrong}
            flags = [k if v is None else f"{k}={v}" for k, v in given.items() if k[0] == "-"]
            words = [name, *flags, "--", *(v for k, v in given.items() if k[0] != "-")]
            try:
                with heeding_permissions():
                    done = run(*words)
            except Exception as error:  # noqa: BLE001
                faults.append((words, repr(error)))
            else:
                silent = done.code and not (done.err + done.out).strip()
                accepted = wrong in ("nan", "inf") and not done.code
                faults += [(words, done)] * bool(silent or accepted or done.code not in (0, 1, 2))
            for made in [*(set(os.listdir()) - ours), "empty"]:  # noqa: PTH208
                shutil.rmtree(made) if (lab / made).is_dir() else (lab / made).unlink()
            (lab / "empty").mkdir()
            histocl.rollback("model", 2)
    assert not faults, "\n".join(map(str, faults))


def test_an_option_given_twice_is_refused_unless_it_says_the_same(run, model, cohort):
    done = run("evaluate", model, cohort.table, "--version", 1, "--version=2")
    assert (done.code, "--version is given twice, as 1 and 2" in done.err) == (2, True)
    assert run("info", model, "--version", 1, "--version", 1, "--json", "--json").code == 0
    done = run("learn", model, cohort.table, "--set", "triage.width=1", "--set", "triage.width=2")
    assert (done.code, "two values" in done.err) == (2, True)
