"""Joining classes and retiring one, without any features."""

import numpy as np
import pytest
import torch
from in_memory import PROBES, TINY, assert_same_triage, data, only, teach
from synthetic import TASKS

import histocl
from histocl import HistoclError

KIDNEY = data("kidney", count=14).having(site=np.resize(["Ash", "Oak", "Elm"], 42))
TEST = data("kidney", "test", 30)


def joined(update):
    return update.having(label=update.frame.label.replace("chromophobe", "papillary"))


def specialist(model):
    (blend,) = model._open.predictor(model._open.folder.require()).learner.tasks[0]._blends
    return blend.specialist


def logits(model):
    bag = torch.tensor(PROBES["kidney-probe-chr-00"])
    return specialist(model).read(bag, bag.abs().mean(), lambda: None)[0].logits[0]


def test_joined_classes_are_as_if_they_had_been_one_and_learn_on(tmp_path):
    model = teach(KIDNEY, data("lung"), model=histocl.Model(tmp_path / "m"))
    chromophobe, clear, papillary = logits(model).exp().tolist()
    model.rename("kidney/Chromophobe", "kidney/PAPILLARY", join=True)
    right, model = teach(joined(KIDNEY), data("lung")), histocl.Model(tmp_path / "m")
    assert_same_triage(model, right, "kidney")
    assert logits(model).exp().tolist() == pytest.approx([chromophobe + papillary, clear], rel=1e-5)
    facts = model.info()["tasks"]["kidney"]
    assert facts["labels"] == {"clear cell": 14, "papillary": 28}
    assert (facts["record"]["count"], facts["record"]["accepted"]["share"]) == (42, 0)
    with pytest.raises(HistoclError, match="'chromophobe' was renamed to 'papillary'"):
        teach(data("kidney", "b"), model=model)
    more = joined(data("kidney", "b", 25))
    assert_same_triage(teach(more, model=model), teach(more, model=right), "kidney")
    assert specialist(model).taught == 42 + 75
    assert "accept" in set(model.predict(TEST.bags, task="kidney").decision)
    assert (
        model.predict_records(PROBES, task="kidney")[0].class_tile_scores.keys()
        == facts["labels"].keys()
    )


def test_a_class_is_split_by_teaching_the_new_ones_and_retiring_the_old():
    model = teach(
        joined(KIDNEY).having(label=joined(KIDNEY).frame.label.replace("papillary", "other"))
    )
    teach(data("kidney", "b", labels=["chromophobe", "papillary"]), model=model)
    model.drop("kidney/other")
    found = model.predict(TEST.bags)
    assert [name for name in found if "/" in name] == [
        f"kidney/{label}" for label in ("clear cell", "chromophobe", "papillary")
    ]
    assert found.filter(like="/").sum(axis=1).tolist() == pytest.approx([1] * 90)
    assert (found.label == TEST.frame.label).mean() > 0.9
    assert model.info()["tasks"]["kidney"]["retired"] == ["other"]
    with pytest.raises(HistoclError, match="'other' was retired"):
        teach(data("kidney", "c").having(label="other"), model=model)


def test_a_retired_classes_slides_can_still_be_corrected_erased_and_merged(tmp_path):
    def retired(*updates):
        model = teach(*updates)
        model.drop("kidney/chromophobe")
        return model

    model, bags = retired(KIDNEY), only(KIDNEY, KIDNEY.frame.slide_id[:2])
    assert model.learn(KIDNEY.frame, features=KIDNEY.bags, skip_learned=True) == []
    model.forget("P-kidney-a-chr-00", erase=True, skip_missing=True, features=bags)
    rest = KIDNEY.where(KIDNEY.frame.index > 0)
    assert_same_triage(model, retired(rest), "kidney")
    model.learn(joined(rest).frame[:1], features=bags, correct=True)
    rest = rest.having(label=["papillary", *rest.frame.label[1:]])
    assert_same_triage(model, retired(rest), "kidney")
    other = data("kidney", "b", labels=TASKS["kidney"][1:])
    model.export(tmp_path / "e", mergeable=True)
    assert_same_triage(teach(other).merge(tmp_path / "e"), retired(rest, other), "kidney")
    model.forget("P-kidney-a-chr-05", erase=True, features=KIDNEY.bags)
    assert_same_triage(model, teach(rest.where(rest.frame.label != "chromophobe")), "kidney")


def test_a_mergeable_export_does_not_give_away_a_small_retired_class(tmp_path):
    model = teach(KIDNEY.where(KIDNEY.frame.index > 11))
    model.drop("kidney/chromophobe")
    model.export(tmp_path / "plain")
    with pytest.raises(HistoclError, match=r"retired classes of kidney \(2\)"):
        model.export(tmp_path / "sums", mergeable=True)


def test_grades_keep_their_order():
    model = teach(KIDNEY, order=TASKS["kidney"])
    with pytest.raises(HistoclError, match="neighbouring"):
        model.rename("kidney/chromophobe", "papillary", join=True)
    model.rename("kidney/chromophobe", "clear cell", join=True)
    right = KIDNEY.having(label=KIDNEY.frame.label.replace("chromophobe", "clear cell"))
    assert_same_triage(model, teach(right, order=TASKS["kidney"][1:]), "kidney")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rename", "lung", "kidney", "--join"], "two classes of one task"),
        (["rename", "lung/adenocarcinoma", "LUAD", "--join"], "no other class 'LUAD'"),
        (["rename", "lung/adenocarcinoma", "squamous cell carcinoma"], "--join does that"),
        (["drop", "lung/small cell"], "no task or class"),
    ],
)
def test_a_slip_changes_nothing(model, run, words, message):
    assert message in run(words[0], model, *words[1:]).err
    assert histocl.Model(model).version == 1


def test_the_commands_report_before_and_after(cohort, tmp_path, run):
    model = tmp_path / "m"
    histocl.learn(model, cohort.table, tasks="kidney", settings=TINY)
    check = "--check-on", cohort.table
    done = run("rename", model, "kidney/chromophobe", "papillary", "--join", *check)
    assert (done.code, "now part of papillary" in done.out, "got worse" in done.out.lower()) == (
        0,
        True,
        True,
    )
    histocl.rollback(model, 1)
    done = run("drop", model, "kidney/chromophobe", *check)
    assert (done.code, "no longer answered" in done.out, "got worse" in done.out.lower()) == (
        0,
        True,
        True,
    )
    histocl.threshold(model, "kidney", positive="papillary", probability=0.3)
    assert "has a threshold" in run("drop", model, "kidney/papillary").err


def test_a_merge_does_not_bring_a_retired_class_back():
    model = teach(KIDNEY)
    model.drop("kidney/papillary")
    with pytest.raises(HistoclError, match=r"'papillary' was retired in .* still has it"):
        teach(data("kidney", "b")).merge(model)
