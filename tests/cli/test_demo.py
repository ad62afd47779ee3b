"""The demo, in miniature and with an untrained encoder."""

import shlex
from pathlib import Path

import openslide
import pytest
from serving import in_process
from synthetic import small, snapshot

from histocl.cli import demo as story
from histocl.serve.worker import Worker


@pytest.fixture
def brief(monkeypatch):
    learn = story.Model.learn

    def briefly(*arguments, method, **options):
        return learn(*arguments, method=method, settings=small(method), **options)

    monkeypatch.setattr(story, "SPLITS", ("train", "val", "test"))
    monkeypatch.setattr(story.Model, "learn", briefly)


def test_the_demo_says_it_is_synthetic_and_its_hint_works(run, brief, undrawn, encoder, tmp_path):
    result = run("demo", tmp_path / "a demo", "--encoder", encoder)
    assert result.code == 0
    assert all(word in result.out for word in ("synthetic", *story.TASKS, *story.METHODS))
    _, *hint = shlex.split(result.out.partition("Try:")[2].splitlines()[0])
    assert run(*hint).out.startswith("slide_id,task,label,probability,status,size/large")
    with openslide.OpenSlide(hint[-1]) as slide:
        assert "Synthetic" in slide.properties["tiff.ImageDescription"]
    _, command, model, _, cases, _, inbox = shlex.split(result.out.splitlines()[-1])
    lab = in_process(Path(model), Path(cases))
    assert (command, lab.send(min(Path(inbox).iterdir())).status_code) == ("serve", 202)
    assert Worker(lab.service).step()
    assert lab.http.get("/rows?show=queue").headers["Found"] == "1"


def test_the_demo_leaves_a_folder_of_other_things_alone(run, cohort):
    before = snapshot(cohort.folder)
    result = run("demo", cohort.folder)
    assert (result.code, snapshot(cohort.folder)) == (1, before)
    assert "holds other things" in result.err
