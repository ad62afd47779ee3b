"""Extraction on several processes and on a cluster, with kills."""

import csv
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import LocalCluster
from filelock import FileLock
from synthetic import CPU, snapshot
from synthetic_slides import write_slide

import histocl
from histocl import HistoclError
from histocl.base.workers import Workers
from histocl.slides.encoders.encoder import Encoder


@pytest.fixture
def slides(tmp_path):
    return [write_slide(tmp_path / f"s/{number}.tiff", seed=number) for number in range(8)]


def files(folder):
    return {path: digest for path, digest in snapshot(folder).items() if path.parts[0] != ".locks"}


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_cluster_that_loses_a_worker_writes_the_files_of_a_local_run(slides, tmp_path, encoder):
    def process_if_busy(dask_worker):
        return dask_worker.state.executing_count and os.getpid()

    options, out = {"encoder": encoder, "precision": "float32"}, tmp_path / "dask"
    histocl.extract(slides, tmp_path / "local", workers=2, **options)
    setup = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", **setup) as cluster,
        cluster.get_client() as client,
        ThreadPoolExecutor(1) as thread,
    ):
        with FileLock(out / ".locks/3.lock"):  # holds one worker in the middle of its job
            running = thread.submit(
                histocl.extract, slides, out, scheduler=cluster.scheduler_address, **options
            )
            wait_for(lambda: len(list(out.glob("*.h5"))) >= 3)
            os.kill(wait_for(lambda: max(client.run(process_if_busy).values())), signal.SIGKILL)
        assert [result.tiles for result in running.result()] == [6] * 8
    assert files(out) == files(tmp_path / "local")
    assert len(files(out)) == 17


def test_a_run_whose_workers_are_all_gone_ends_with_a_message(monkeypatch, caplog):
    monkeypatch.setenv("HISTOCL_WAIT_MINUTES", "0.01")
    monkeypatch.setattr("histocl.base.workers._POLL_SECONDS", 0.05)
    setup = {"n_workers": 1, "processes": False, "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **setup) as cluster:
        pool = Workers(None, cluster.scheduler_address, "cpu", "auto")
        with pool.connected():
            assert list(pool.run(time.sleep, [1])) == [(1, None)]  # a slow job is waited for
            cluster.scale(0)
            wait_for(lambda: not cluster.scheduler.workers)
            with pytest.raises(HistoclError, match=r"no workers for 0\.01 minutes.*2 jobs"):
                list(pool.run(abs, [1, 2]))
    assert caplog.text.count("has no workers") == 1
    monkeypatch.setenv("HISTOCL_WAIT_MINUTES", "soon")
    with pytest.raises(HistoclError, match="HISTOCL_WAIT_MINUTES is 'soon'"):
        Workers(None, "tcp://127.0.0.1:1", "cpu", "auto")


def test_a_run_killed_while_writing_leaves_nothing_that_passes_for_done(slides, tmp_path, encoder):
    out = tmp_path / "f"
    program = f"""
import os, histocl
from histocl.slides import feature_file
def embed_and_die(*arguments, embed=feature_file.embed_tiles):
    yield from embed(*arguments)
    if arguments[0].name == "1.tiff":
        os._exit(9)
feature_file.embed_tiles = embed_and_die
histocl.extract({str(slides[0].parent)!r}, {str(out)!r}, encoder={encoder!r})
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 9
    left = (path for path in out.iterdir() if path.is_file() and path.name != "status.csv")
    assert sorted(path.suffix for path in left) == [".h5", ".partial"]
    results = histocl.extract(slides[:3], out, encoder=encoder)
    assert [result.status for result in results] == ["skipped", "ok", "ok"]
    assert not list(out.glob("*.partial"))


def test_two_runs_at_once_embed_each_slide_once(slides, tmp_path, encoder, monkeypatch):
    together, run = threading.Barrier(2), Workers.run
    monkeypatch.setattr(Workers, "run", lambda *a: (together.wait(60), run(*a))[1])
    Encoder(encoder, CPU)  # imports, which threads must not race for
    with ThreadPoolExecutor(2) as threads:
        runs = [
            threads.submit(histocl.extract, slides, tmp_path / "f", encoder=encoder) for _ in "ab"
        ]
    for pair in zip(*(run.result() for run in runs), strict=True):
        assert sorted((result.status, result.tiles) for result in pair) == [
            ("ok", 6),
            ("skipped", 6),
        ]


def test_sigterm_ends_every_worker_and_leaves_the_status_true(slides, tmp_path, encoder):
    out = tmp_path / "f"
    histocl.extract(slides[1], out, encoder=encoder)
    (out / "1.h5").unlink()  # its row is no longer true
    command = [sys.executable, "-m", "histocl", "extract", *slides[:3], "--out", out]
    with (
        FileLock(out / ".locks/1.lock"),  # holds one worker in the middle of its job
        subprocess.Popen([*command, "--encoder", encoder, "--workers", "2"]) as running,
    ):
        wait_for((out / "2.h5").exists)
        family = psutil.Process(running.pid).children(recursive=True)
        running.terminate()
        assert running.wait(60) == 143
        wait_for(lambda: all(map(has_ended, family)))
    assert len(family) >= 3
    with (out / "status.csv").open(encoding="utf-8-sig") as file:
        rows = {row["slide_id"]: row["status"] for row in csv.DictReader(file)}
    assert rows == {path.stem: "ok" for path in out.glob("*.h5")} == {"0": "ok", "2": "ok"}


def test_a_local_worker_that_dies_or_raises_costs_its_own_job():
    def work(job):
        if job == "unsendable":
            return threading.Lock()
        return os._exit(1) if job == "fatal" else job.upper()

    jobs = ["a", "fatal", "b", None, "unsendable", "c"]
    found = dict(Workers(2, None, "cpu", "auto").run(work, jobs))
    assert "AttributeError" in str(found.pop(None))
    assert "pickle" in str(found.pop("unsendable"))
    assert "worker died" in str(found.pop("fatal"))
    assert found == {"a": "A", "b": "B", "c": "C"}


def test_workers_and_a_scheduler_exclude_each_other():
    with pytest.raises(HistoclError, match="either `scheduler=`, or `workers=`"):
        Workers(2, "tcp://127.0.0.1:1", "cpu", "auto")


def test_a_worker_that_is_renewed_for_its_memory_is_no_news(monkeypatch, recwarn):
    def hoard(_):
        sys.__dict__.setdefault("hoard", []).append(b"x" * 20_000_000)
        time.sleep(1.1)  # loky looks at the memory once a second
        return os.getpid()

    monkeypatch.setenv("LOKY_MAX_MEMORY_LEAK_SIZE", "1e7")
    done = list(Workers(2, None, "cpu", "auto").run(hoard, range(6)))
    assert len({process for _, process in done}) > 2
    assert not [found for found in recwarn if "worker" in str(found.message)]
