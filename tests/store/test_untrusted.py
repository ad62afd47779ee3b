"""A model's folder may come from anyone: nothing in it reaches outside, or takes much memory."""

import json
import os
import shutil

import pytest
import torch
from in_memory import PROBES, data, teach
from safetensors.torch import save
from synthetic import snapshot

from histocl import HistoclError, Model
from histocl.store.files import _checksum, sha256


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model = Model(tmp_path_factory.mktemp("original") / "m")
    return teach(data("lung"), data("kidney"), model=model, report=True).path


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "m")


def rewrite(folder, change):
    """Edit the current manifest, and give it the right checksum."""
    fields = json.loads((folder / "versions/2.json").read_bytes())
    del fields["sha256"]
    change(fields)
    (folder / "versions/2.json").write_text(json.dumps({**fields, "sha256": _checksum(fields)}))


def every_use(folder):
    yield lambda: Model(folder).predict(PROBES)
    yield lambda: teach(data("cervix"), model=Model(folder))
    yield lambda: teach(data("cervix")).merge(folder)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m["files"].update({"../../outside": m["files"]["lens"]}),
        lambda m: m["files"].update({"lens": "../" * 21 + "x"}),
        lambda m: m["files"].pop("task-1"),
        lambda m: m["files"].update({"task-0": m["files"]["task-1"]}),
        lambda m: m["recipe"]["features"].update(width=10**9),
        lambda m: m["recipe"]["settings"].update({"triage.width": 10**9}),
        lambda m: m["recipe"]["settings"].update({"specialist.members": 10**9}),
        lambda m: m["recipe"].update(method="os:system"),
        lambda m: m["tasks"]["lung"].update(labels=[str(n) for n in range(10**4)]),
        lambda m: m["tasks"]["lung"].update(labels=["one"]),
        lambda m: m["tasks"]["lung"].update(target="code"),
        lambda m: m["last_updates"].update({m["tasks"]["lung"]["id"]: "0" * 64}),
        lambda m: m.update(last_updates={}),
        lambda m: m.update(tasks={}),
        lambda m: m.update(version=7),
    ],
)
def test_a_manifest_that_lies_is_refused(folder, change):
    rewrite(folder, change)
    for use in every_use(folder):
        with pytest.raises(HistoclError):
            use()


@pytest.mark.parametrize("content", [b"not tensors", save({"x": torch.zeros(1)})])
def test_tensors_of_another_kind_are_refused(folder, content):
    digest = sha256(content)
    (folder / f"tensors/task-0-{digest[:16]}.safetensors").write_bytes(content)
    rewrite(folder, lambda m: m["files"].update({"task-0": digest}))
    for use in every_use(folder):
        with pytest.raises(HistoclError, match="do not fit its manifest"):
            use()


def test_a_strategy_that_the_model_names_is_never_run(folder, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    rewrite(folder, lambda m: m["recipe"].update(method=str(tmp_path / "own.py")))
    repairs = lambda: Model(folder).drop("lung"), lambda: Model(folder).export(tmp_path / "out")
    for use in (*every_use(folder), *repairs):
        with pytest.raises(HistoclError):
            use()
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
@pytest.mark.parametrize("name", ["tensors", "reports", "versions", "current.json", ".lock"])
def test_no_link_leads_out_of_the_folder(folder, tmp_path, name):
    (outside := tmp_path / "outside").mkdir()
    (folder / name).rename(outside / name)
    (folder / name).symlink_to(outside / name)
    before = snapshot(outside)
    for use in (lambda m: m.prune(keep=0), lambda m: teach(data("cervix"), model=m, report=True)):
        with pytest.raises(HistoclError, match="a link leads out"):
            use(Model(folder))
    assert snapshot(outside) == before


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and sparse files")
def test_an_endless_file_is_refused_at_once(folder):
    (path,) = folder.glob("tensors/task-0-*")
    os.truncate(path, 2**40)
    with pytest.raises(HistoclError, match="no model's is"):
        Model(folder).predict(PROBES)
    path.unlink()
    os.mkfifo(path)
    assert list(Model(folder).verify()) == [path]
    (folder / "current.json").write_text("[" * 10**6)
    with pytest.raises(HistoclError, match="damaged"):
        Model(folder).info()


def test_verify_claims_only_what_it_checked(folder, run):
    assert run("verify", folder).out == "Every file is whole.\n"
    (folder / "notes.txt").touch()
    assert "Not checked, for want of one: " + str(folder / "notes.txt") in run("verify", folder).out
    (page := folder / "reports/2.html").write_text("All is well.")
    assert Model(folder).verify() == {page: [2]}
