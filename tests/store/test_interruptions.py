"""Killed writers and full disks leave the last version whole, and the next update working."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import time
from itertools import count

import pytest
import torch
from synthetic import small, snapshot

import histocl
from histocl import HistoclError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")


def _work(ready, function, arguments, options, fatal_step):
    """Runs in a child. With ``fatal_step``, it dies just before that rename or deletion."""
    torch.set_num_threads(1)
    steps = count()

    def risky(real):
        def call(*given, **named):
            if next(steps) == fatal_step:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*given, **named)

        return call

    os.replace, os.unlink = risky(os.replace), risky(os.unlink)
    ready.send(True)
    getattr(histocl, function)(*arguments, **options)


def start(function, *arguments, fatal_step=None, **options):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "histocl.ops.learning",
            "sklearn.metrics",
            "torch._dynamo",
            "pytest",
        ]
    )
    heard, ready = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(ready, function, arguments, options, fatal_step))
    child.start()
    assert heard.poll(120)
    return child


def answers(model, cohort, **options):
    (found,) = histocl.predict(model, cohort.file("lung-0-12"), **options)
    return pytest.approx(found.probabilities, abs=1e-4)


def test_learn_killed_at_random_moments(model, cohort, tmp_path):
    """These kills are real. test_failed_writes.py simulates one before every write."""
    expected, chance, killed = {1: answers(model, cohort)}, random.Random(0), 0
    child = start("learn", shutil.copytree(model, tmp_path / "whole"), cohort.table, tasks="kidney")
    began = time.monotonic()
    child.join()
    seconds, expected[2] = time.monotonic() - began, answers(tmp_path / "whole", cohort)
    for attempt in count():
        copy = shutil.copytree(model, tmp_path / f"copy-{attempt}")
        child = start("learn", copy, cohort.table, tasks="kidney")
        child.join(chance.uniform(0, seconds))
        child.kill()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        assert histocl.verify(copy) == {}
        assert answers(copy, cohort) == expected[histocl.info(copy)["version"]].expected
        histocl.learn(copy, cohort.table, tasks="kidney", skip_learned=True, report=False)
        assert answers(copy, cohort) == expected[2].expected
        assert list(copy.rglob("*.partial")) == []
        if (killed := killed + bool(child.exitcode)) == 5:
            break


def test_forget_killed_at_every_step_is_finished_by_the_same_call(cohort, tmp_path):
    model = tmp_path / "m"
    histocl.learn(model, cohort.table, method="er", settings=small("er"), report=False)
    examples = histocl.info(model)["patient_data"]["examples"]
    case = next(found["case_id"] for found in examples if len(found["versions"]) > 1)
    whole = shutil.copytree(model, tmp_path / "whole")
    histocl.forget(whole, case)
    for step in range(99):
        copy = shutil.copytree(model, tmp_path / f"copy-{step}")
        child = start("forget", copy, case, fatal_step=step)
        child.join()
        assert histocl.verify(copy) == {}
        histocl.forget(copy, case)
        assert snapshot(copy) == snapshot(whole)
        if child.exitcode != -signal.SIGKILL:
            break
    assert (child.exitcode, step > 4) == (0, True)


def test_a_disk_that_fills_at_any_file_leaves_the_model_as_it_was(model, cohort, monkeypatch):
    before, sync = snapshot(model), os.fsync
    for room in count():
        files = count()

        def fill(descriptor, files=files, room=room):
            if next(files) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", fill)
        try:
            assert histocl.learn(model, cohort.table, tasks="kidney") == [2]
            break
        except HistoclError as error:
            assert "version 2 could not be stored (No space left on device)" in str(error)
            assert snapshot(model) == before
    assert room == 8  # three parts, the update, the manifest, the report twice, and the pointer


def test_prediction_works_throughout_an_update(model, cohort):
    expected, seen = answers(model, cohort, task="lung").expected, set()
    child = start("learn", model, cohort.table, tasks=["kidney", "cervix"])
    while child.is_alive():
        (found,) = histocl.predict(model, cohort.file("lung-0-12"), task="lung")
        assert {pair: found.probabilities[pair] for pair in expected} == expected
        seen.add(len(found.probabilities))
    assert (child.exitcode, histocl.info(model)["version"]) == (0, 3)
    assert 2 in seen
