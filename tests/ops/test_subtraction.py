"""`forget` with ``erase`` and ``skip_missing``: the other patients' features are gone."""

import pytest
import torch
from in_memory import (
    PURITY,
    SURVIVAL,
    TINY,
    Data,
    assert_same,
    assert_same_triage,
    data,
    only,
    teach,
    wide,
)
from synthetic import snapshot

import histocl
from histocl import HistoclError, Model

LUNG = data("lung", count=30)
FIRST = LUNG.frame.slide_id[0]
FEW = only(LUNG, LUNG.frame.slide_id[::4])


def erase(model, slide, features, **options):
    return model.forget(f"P-{slide}", erase=True, skip_missing=True, features=features, **options)


def without(update, slide):
    return update.where(update.frame.slide_id != slide)


@pytest.mark.parametrize(
    "sites",
    [
        [""] * 60,
        ["Ash", "Oak", "Elm"] * 20,
        ["five"] * 5 + ["Ash", "Oak"] * 24 + [""] * 7,  # the other four lose their own sum
        ["five"] * 5 + ["Ash"] * 30 + ["Oak"] * 25,  # or join the largest site
        [""] * 5 + ["Ash"] * 30 + ["Oak"] * 25,  # as do four who are left over
    ],
)
def test_triage_is_that_of_a_model_that_never_met_the_patient(sites):
    lung = LUNG.having(site=sites)
    model = teach(lung, data("kidney"))
    for slide in (FIRST, lung.frame.slide_id[4]):
        lung = without(lung, slide)
        assert len(erase(model, slide, FEW).missing["lung"]) == 45
        assert_same_triage(model, teach(lung, data("kidney")), "lung")


def test_nothing_that_stays_depends_on_what_the_patients_slide_showed():
    def erased(bag):
        model = teach(Data(LUNG.frame, LUNG.bags | {FIRST: bag}), settings=TINY | ROUNDS)
        erase(model, FIRST, FEW | {FIRST: bag})
        manifest = model._open.folder.require()
        return model._open.folder.state(manifest), manifest.tasks["lung"]

    (ours, task), (theirs, other) = erased(LUNG.bags[FIRST]), erased(-LUNG.bags[FIRST][:3])
    for part, name in [(each, name) for each in ours for name in ours[each]]:
        one, two = ours[part][name].double(), theirs[part][name].double()
        exact = "network" in name or "standardiser" in name
        assert torch.dist(one, two) <= (0 if exact else 0.01 * one.norm()), (part, name)
    assert len(task.record) == len(FEW) - 1
    for one, two in zip(task.record, other.record, strict=True):
        assert (one.id, one.answer, one.level) == (
            two.id,
            two.answer,
            pytest.approx(two.level, abs=1),
        )
    assert task.updates[0].magnitude == other.updates[0].magnitude


ROUNDS = {"specialist.rounds": 3}


def test_what_was_learned_before_the_patient_is_kept():
    later = data("lung", "b")
    model, slide = teach(LUNG, later), later.frame.slide_id[0]
    erase(model, slide, only(later, [slide]))
    ours, theirs = (
        m._open.folder.state(m._open.folder.require())["task-0"] for m in (model, teach(LUNG))
    )
    assert all(ours[name].equal(theirs[name]) for name in theirs if "specialist" in name)
    assert model.info()["tasks"]["lung"]["record"]["count"] == 60
    assert_same_triage(model, teach(LUNG, without(later, slide)), "lung")


def test_with_no_other_features_it_still_answers_and_knows_an_unfamiliar_slide(caplog):
    model = teach(LUNG, positive="adenocarcinoma", sensitivity=0.8)
    erase(model, FIRST, only(LUNG, [FIRST]))
    assert model.info()["tasks"]["lung"]["operating_point"]["threshold"] is None
    assert "the threshold is not set" in caplog.text
    test = data("lung", "test")
    found = model.predict(test.bags)
    assert (found.label == test.frame.label).mean() > 0.9
    assert set(found.decision) == {"review"}
    assert (model.predict(data("kidney").bags).status == "unfamiliar").mean() > 0.9


def test_an_update_or_a_class_of_that_patient_alone_goes():
    common, rare = data("kidney", labels=["clear cell", "papillary"]), data("kidney", "b", 1)
    rare, later = rare.where(rare.frame.index == 0), data("kidney", "c", labels=["papillary"])
    model = teach(common, rare, later)
    erase(model, rare.frame.slide_id[0], rare.bags)
    assert len(model.info()["updates"]) == 2
    assert_same_triage(model, teach(common, later), "kidney")


def test_a_number_subtracts_and_survival_is_taught_again_from_what_remains():
    cohort = wide()
    few = cohort.where(cohort.frame.index % 8 < 4)
    model = teach(cohort, model=teach(cohort, tasks="purity", **PURITY), tasks="os", **SURVIVAL)
    erase(model, FIRST, only(cohort, few.frame.slide_id))
    right = teach(without(cohort, FIRST), tasks="purity", **PURITY)
    assert_same_triage(model, right, "purity")
    ours = model.predict(cohort.bags, task="os").value
    theirs = teach(without(few, FIRST), tasks="os", **SURVIVAL).predict(cohort.bags).value
    assert ours.tolist() == pytest.approx(theirs.tolist())


def test_with_every_input_it_is_the_whole_erasure():
    model = teach(LUNG)
    assert erase(model, FIRST, LUNG.bags).missing == {}
    assert_same(model, teach(without(LUNG, FIRST)))


def test_a_task_that_has_another_hospitals_export_can_lose_its_own_patient(tmp_path):
    theirs = data("lung", "b").having(site="Oak")
    teach(theirs).export(tmp_path / "e", mergeable=True)
    ours = LUNG.having(site="Ash")
    model = teach(ours).merge(tmp_path / "e")
    assert erase(model, FIRST, FEW).unknown == ["lung"]
    assert_same_triage(model, teach(without(ours, FIRST), theirs), "lung")


def test_the_command_says_the_cost_first_and_what_to_do_without_their_own_features(
    cohort, tmp_path, run
):
    model, case = tmp_path / "m", "p-lung-0-00"
    histocl.learn(model, cohort.table, tasks="lung", settings=TINY)
    for path in cohort.features.glob("lung-?-0[4-9].h5"):
        path.unlink()
    before, words = snapshot(model), ["forget", model, "--case", case, "--erase"]
    assert "pass --skip-missing" in run(*words).err
    planned = run(*words, "--skip-missing", "--dry-run")
    assert "taught again from 7 of 15 slides" in planned.err
    assert "shrinks from 22 patients to 9" in planned.err
    own = cohort.file("lung-0-00").rename(tmp_path / "own.h5")
    refused = run(*words, "--skip-missing")
    assert (refused.code, "--replace and --allow-loss" in refused.err) == (1, True)
    assert snapshot(model) == before
    own.rename(cohort.file("lung-0-00"))
    assert run(*words, "--skip-missing").code == 0
    assert not any(b"lung-0-00" in (model / name).read_bytes() for name in snapshot(model))
    assert Model(model).info()["tasks"]["lung"]["record"]["patients"] == 9
    assert "7 of 15" in histocl.info(model)["report"]["notes"][0]


def test_the_remedy_for_a_patient_whose_own_features_are_gone_works():
    model, rest = teach(LUNG), LUNG.where(LUNG.frame.slide_id.isin([*FEW][1:]))
    with pytest.raises(HistoclError, match="their own features"):
        erase(model, FIRST, only(LUNG, rest.frame.slide_id))
    teach(rest, model=model, replace=True, allow_loss=True)
    assert erase(model, FIRST, FEW).deleted == [1]


def test_hospitals_that_number_their_slides_alike_are_kept_apart():
    def numbered(batch):
        own = data("lung", batch)
        names = [f"s{n}" for n in range(20)]
        return Data(
            own.frame.assign(slide_id=names), dict(zip(names, own.bags.values(), strict=True))
        )

    ours, theirs = numbered("a"), numbered("b")
    model = teach(ours).merge(teach(theirs))
    with pytest.raises(HistoclError, match="their own features"):
        erase(model, "lung-b-ade-00", ours.bags)
    erase(model, "lung-a-ade-00", ours.bags)
    ours = without(ours, "s0")
    assert_same_triage(model, teach(ours).merge(teach(theirs)), "lung")
    theirs = theirs.having(
        label=theirs.frame.label.mask(theirs.frame.index == 1, LUNG.frame.label[59])
    )
    model.learn(theirs.frame, features=theirs.bags, correct=True)
    assert_same_triage(model, teach(ours).merge(teach(theirs)), "lung")


@pytest.mark.parametrize("skip_missing", [False, True])
def test_a_record_that_a_correction_answered_again_is_not_taken_for_an_earlier_one(skip_missing):
    def record(factor):
        first, second = data("lung", count=8), data("lung", "b", 20)
        second.bags["lung-b-ade-00"] *= factor
        model = teach(first, second.having(label=second.frame.label[::-1].tolist()), max_drop=1)
        bags = first.bags | second.bags
        model.learn(second.frame, features=bags, correct=True)
        if skip_missing:
            del bags["lung-b-ade-01"]
        model.forget("P-lung-b-ade-00", erase=True, skip_missing=skip_missing, features=bags)
        return [row.level for row in model._open.folder.require().tasks["lung"].record]

    assert record(1) == pytest.approx(record(-1), abs=1)


def test_an_erasures_report_scores_test_tables_without_the_patient(model, cohort, run):
    rows = [
        row | {"case_id": "p-lung-0-12"} if row["slide_id"] == "lung-0-13" else row
        for row in cohort.of("lung")
    ]
    words = ["--case", "p-lung-0-00", "--case", "p-lung-0-12", "--features", cohort.features]
    done = run("forget", model, *words, "--erase", "--check-on", cohort.write(rows))
    (scores,) = histocl.info(model)["report"]["scores"]
    assert (done.code, scores["count"]) == (0, 6)
    assert scores["task_il"]["balanced_accuracy"]["before"]["value"] == 1
