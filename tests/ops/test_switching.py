"""`switch_encoder`, between synthetic features and a copy of them that has lost much."""

import numpy as np
import pandas as pd
import pytest
import torch
from in_memory import PURITY, SURVIVAL, TINY, Data, data, only, second_question, teach, wide
from synthetic import WIDTH, learner, normal, snapshot, write_bag

import histocl
from histocl import HistoclError, Model
from histocl.data.examples import Example
from histocl.methods.panel.relabelling import relabelled


def weak(bags, noise=1.3):
    """Narrower, and each slide is shifted."""
    return {
        n: b[:, 2:] + noise * normal(WIDTH - 2, key=(n, "weak")).numpy() for n, b in bags.items()
    }


def other(bags):
    """As good, but of another width."""
    return {name: bag @ normal(WIDTH, 20, key="turn").numpy() for name, bag in bags.items()}


def both(batch, count):
    return data("lung", batch, count) + data("kidney", batch, count)


def accuracy(model, bags):
    return model.evaluate(TEST.frame, features=bags)["task_il"]["balanced_accuracy"]


TRAIN, BRIDGE, TEST = both("a", 40), both("bridge", 40), both("test", 30)
TASKS = BRIDGE.frame[["slide_id", "case_id", "task"]]


@pytest.fixture(scope="module")
def strong():
    return teach(TRAIN)


def test_a_stronger_encoder_beats_its_teacher_and_the_teachers_answers_are_no_truth():
    old = teach(Data(TRAIN.frame, weak(TRAIN.bags)))
    new = old.switch_encoder(old=weak(BRIDGE.bags), new=BRIDGE.bags, table=TASKS)
    assert accuracy(new, TEST.bags) > accuracy(old, weak(TEST.bags)) + 0.05
    facts = new.info()
    assert [own["record"]["count"] for own in facts["tasks"].values()] == [0, 0]
    assert set(new.predict(TEST.bags).decision) == {"review"}
    assert [own["worse"] for own in facts["report"]["bridge"].values()] == [None, None]
    lung = facts["report"]["bridge"]["lung"]
    assert sum(own["slides"] for own in lung["classes"].values()) == lung["slides"] == 80
    with pytest.raises(HistoclError, match="learned"):
        new.evaluate(TRAIN.frame, features=TRAIN.bags)


@pytest.mark.parametrize("labelled", [False, True])
def test_a_weaker_encoder_is_called_worse(strong, labelled):
    table = BRIDGE.frame if labelled else None
    new = strong.switch_encoder(old=BRIDGE.bags, new=weak(BRIDGE.bags, 2), table=table)
    assert accuracy(new, weak(TEST.bags, 2)) < accuracy(strong, TEST.bags) - 0.05
    report = new.info()["report"]
    assert all(own["worse"] and "worse" in own["verdict"] for own in report["bridge"].values())
    assert new.info()["tasks"]["lung"]["record"]["count"] == 80 * labelled


def test_ledger_slides_bring_their_labels_and_test_rows_are_only_scored():
    swapped = data("lung").frame.assign(label=lambda f: f.label.mask(f.index == 0, f.label[19]))
    old, test = teach(Data(swapped, data("lung").bags)), data("lung", "test", 12)
    bags = data("lung").bags | test.bags
    bags["renamed"] = bags.pop("lung-a-ade-00")
    new = old.switch_encoder(old=bags, new=other(bags), table=test.frame.assign(split="test"))
    assert new.info()["tasks"]["lung"]["labels"] == old.info()["tasks"]["lung"]["labels"]
    assert new.info()["tasks"]["lung"]["record"]["count"] == 20
    assert "On 43 labelled patients" in new.info()["report"]["notes"][0]
    assert new.forget("P-lung-a-ade-00", erase=True, features=other(bags)).inherited == []


def test_every_target_and_group_comes_over():
    cohort, bridge, test = wide(), wide("bridge", 60), wide("test", 30)
    old = teach(cohort, tasks="subtype", order=sorted({*cohort.frame.label}), max_error=0.1)
    teach(cohort, model=old, tasks="purity", **PURITY)
    teach(cohort, model=old, tasks="os", **SURVIVAL)
    bags = bridge.bags | only(cohort, cohort.frame.slide_id[::4])
    new = old.switch_encoder(old=bags, new=other(bags))
    for name, facts in old.info()["tasks"].items():
        keys = ("target", "order", "group")
        assert [new.info()["tasks"][name][key] for key in keys] == [facts[key] for key in keys]
    assert new.info()["tasks"]["subtype"]["record"]["accepted"]["max_error"] == 0.1
    for task in ("purity", "os"):
        ours = new.predict(other(test.bags), task=task).value
        theirs = old.predict(test.bags, task=task).value
        assert np.corrcoef(ours, theirs)[0, 1] > 0.7
        assert 0.5 < ours.std() / theirs.std() < 1.5


def test_the_new_model_learns_on_merges_and_erases(strong, tmp_path, caplog):
    bags = other(BRIDGE.bags)
    new = strong.switch_encoder(tmp_path / "new", old=BRIDGE.bags, new=bags, table=TASKS)
    more = data("lung", "more")
    teach(Data(more.frame, other(more.bags)), model=new)
    assert new.forget("P-lung-a-ade-00", erase=True).inherited == ["lung"]
    assert "That influence stays" in caplog.text
    new.forget("P-lung-bridge-ade-00", erase=True, features=bags | other(more.bags))
    for gone in (b"lung-a-ade-00", b"lung-bridge-ade-00"):
        assert not any(gone in (new.path / name).read_bytes() for name in snapshot(new.path))
    assert new.info()["tasks"]["lung"]["record"]["count"] == 20
    with pytest.raises(HistoclError, match="learned"):
        new.evaluate(TRAIN.frame[1:], features=other(TRAIN.bags))
    cervix = data("cervix")
    merged = new.merge(teach(Data(cervix.frame, other(cervix.bags))))
    assert accuracy(merged, other(TEST.bags)) > 0.9


def test_an_erased_patient_does_not_come_back_over_the_bridge():
    lung = data("lung")
    old = teach(lung)
    old.forget("P-lung-a-ade-00", erase=True, features=lung.bags)
    new = old.switch_encoder(old=lung.bags, new=other(lung.bags))
    assert (new.info()["patient_data"]["ids"], new.info()["patient_data"]["erased"]) == (19, 1)
    again = lung.frame[:1].assign(slide_id="x", case_id="y")
    found = new.check(again, features={"x": other(lung.bags)["lung-a-ade-00"]})
    assert any("told to forget" in problem.message for problem in found)


def test_a_task_that_the_bridge_does_not_cover_is_refused_or_left_behind(strong, tmp_path):
    bridge = data("lung", "bridge", 20) + data("kidney", "bridge", 9, ["clear cell", "papillary"])
    given = {"old": bridge.bags, "new": other(bridge.bags)}
    with pytest.raises(HistoclError, match=r"of kidney/chromophobe \(0 of 3\).*leave_behind"):
        strong.switch_encoder(tmp_path / "new", **given)
    assert not (tmp_path / "new").exists()
    assert strong.switch_encoder(leave_behind="Kidney", **given).tasks == ["lung"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"old": other(BRIDGE.bags), "new": BRIDGE.bags}, "old features of .* width 20"),
        ({"new": TEST.bags}, "No slide has both"),
        ({"table": BRIDGE.frame.replace("papillary", "oncocytoma")}, "no class oncocytoma"),
        ({"table": BRIDGE.frame.drop(columns="task")}, "Add a column task"),
    ],
)
def test_faulty_input_is_refused(strong, given, message):
    with pytest.raises(HistoclError, match=message):
        strong.switch_encoder(**{"old": BRIDGE.bags, "new": BRIDGE.bags} | given)


def test_relabelling_mends_unsure_answers_and_never_a_certain_label():
    lung = data("lung", count=20)
    examples = [Example(n, n, 0, torch.tensor(bag).detach) for n, bag in lung.bags.items()]
    truth = torch.arange(40) // 20
    taught = torch.eye(2).double()[truth] * 0.6 + 0.2
    taught[[0, 25]], taught[5] = 1 - taught[[0, 25]], torch.tensor([0.0, 1.0])
    found = relabelled(examples, taught, learner("panel").features)
    assert (found != truth).nonzero().flatten().tolist() == [5]


def test_the_command_leaves_the_old_model_as_it_is(tmp_path, run):
    old = teach(data("lung", count=20), model=Model(tmp_path / "old"), settings=TINY).path
    bridge = data("lung", "bridge", 15)
    for folder, bags in {"a": bridge.bags, "b": other(bridge.bags)}.items():
        (tmp_path / folder).mkdir()
        for name, bag in bags.items():
            write_bag(tmp_path / folder / f"{name}.h5", bag)
    table = tmp_path / "bridge.csv"
    pd.DataFrame({"Slide ID": [*bridge.bags], "Site": "Ash"}).to_csv(table, sep=";", index=False)
    before, given = snapshot(old), ["--old", tmp_path / "a", "--new", tmp_path / "b"]
    done = run("switch-encoder", old, tmp_path / "new", *given, "--table", table)
    assert (done.code, "lung/adenocarcinoma" in done.out, snapshot(old)) == (0, True, before)
    assert "with a true label" in (tmp_path / "new/reports/1.html").read_text(encoding="utf-8")
    assert histocl.info(tmp_path / "new")["features"]["width"] == 20


def test_the_old_models_test_rows_and_retired_slides_are_not_learned():
    kidney = data("kidney").having(split=np.resize(["train"] * 4 + ["test"], 30))
    old = teach(kidney)
    old.drop("kidney/papillary")
    new = old.switch_encoder(old=kidney.bags, new=other(kidney.bags))
    assert new.info()["tasks"]["kidney"]["labels"] == {"chromophobe": 8, "clear cell": 8}
    assert new.evaluate(kidney.frame[:20], features=other(kidney.bags))["left_out"] == {}


@pytest.mark.parametrize("group", [None, "apart"])
def test_a_task_learns_its_own_slides_however_the_groups_lie(group):
    lung, kidney = data("lung"), data("kidney")
    old = teach(second_question(lung + kidney), model=teach(lung), group=group)
    bags = lung.bags | kidney.bags
    new = old.switch_encoder(old=bags, new=other(bags))
    assert [own["examples"] for own in new.info()["tasks"].values()] == [20, 50]
