"""The track record as a user meets it, on synthetic bags."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from in_memory import PROBES, PURITY, SURVIVAL, TINY, Data, data, teach, wide
from places import STORED
from synthetic import TASKS, WIDTH, small, snapshot

import histocl
from histocl import HeldBack, HistoclError, Model
from histocl.data.targets import TARGETS
from histocl.scoring.contradictions import in_values
from histocl.scoring.record import Answered

FOUR = TINY | {"specialist.members": 4}
POINT = {"positive": "yes", "sensitivity": 0.9}


def slides(batch, count, gap=2.5, task="t", centre=0.0, width=WIDTH):
    """Slides of one patient each, whose classes lie ``gap`` standard deviations apart."""
    chance, names = (
        np.random.default_rng(list(batch.encode())),
        [f"{batch}x{n}" for n in range(count)],
    )
    truth = np.arange(count) % 2
    means = chance.normal(size=(count, 1, width)) + 3
    means[:, 0, 0] += gap * (truth - 0.5)
    means[:, 0, 1] += centre
    bags = (means + 0.1 * chance.normal(size=(count, 3, width))).astype("f4")
    rows = {"slide_id": names, "case_id": [f"P{n}" for n in names], "task": task}
    frame = pd.DataFrame(rows).assign(label=np.where(truth, "yes", "no"))
    return Data(frame, dict(zip(names, bags, strict=True)))


def swapped(update):
    return update.having(label=update.frame.label.map({"yes": "no", "no": "yes"}))


def facts(model, task="t"):
    return model.info()["tasks"][task]


def undated(record):
    return {**record, "updates": [u | {"version": 0, "created": ""} for u in record["updates"]]}


def scored(model, update, **options):
    return model.evaluate(update.frame, features=update.bags, **options)


FIRST, TEST = slides("first", 400), slides("test", 600)


@pytest.fixture(scope="module")
def _taught(tmp_path_factory):
    return teach(FIRST, model=Model(tmp_path_factory.mktemp("record") / "m"), settings=FOUR).path


@pytest.fixture
def taught(_taught, tmp_path):
    return Model(shutil.copytree(_taught, tmp_path / "m"))


def test_every_slide_is_learned_and_the_record_foretells_the_score_on_new_patients(taught):
    found = facts(taught)
    assert (found["examples"], found["record"]["count"]) == (400, 400)
    low, high = found["record"]["intervals"]["balanced_accuracy"]
    assert low < scored(taught, TEST)["task_il"]["balanced_accuracy"] < high < low + 0.1


def test_no_answer_in_the_record_comes_from_a_model_that_saw_the_patient():
    """The labels are noise, but each patient has two alike slides, which a model can memorise."""
    one = slides("noise", 80, gap=0, width=200)
    twins = {f"{name}b": bag + 0.01 for name, bag in one.bags.items()}
    both = one + Data(one.frame.assign(slide_id=list(twins)), twins)
    settings = {
        "triage.width": 256,
        "specialist.width": 32,
        "specialist.rate": 0.02,
        "specialist.rounds": 3,
    }
    model = teach(both, settings=settings)
    assert scored(model, both, allow_leaks=True)["task_il"]["auroc"] > 0.95
    assert facts(model)["record"]["patients"] == 80
    assert facts(model)["record"]["auroc"] < 0.65


def test_a_small_update_is_recorded_as_the_version_before_it_answered(taught):
    week = slides("week", 40)
    before = scored(taught, week)["task_il"]
    last = facts(teach(week, model=taught))["record"]["updates"][-1]
    assert (last["version"], last["count"], last["accuracy"]) == (2, 40, before["accuracy"])
    assert last["auroc"] == pytest.approx(before["auroc"], abs=0.005)
    assert facts(taught)["examples"] == 440


def test_a_patient_joins_the_record_once_and_a_test_row_never(taught):
    val, test = slides("val", 10).having(split="val"), slides("aside", 12).having(split="test")
    back = slides("back", 6).having(case_id=FIRST.frame.case_id[:6], split="train")
    teach(back + val + test, slides("more", 8).having(split="train") + val, model=taught)
    assert [u["count"] for u in facts(taught)["record"]["updates"]] == [400, 10, 8]
    assert facts(taught)["examples"] == 414


def test_accepted_answers_are_rarely_wrong_and_the_user_sets_how_rarely(taught):
    result = scored(taught, TEST)
    found, rows = result["tasks"]["t"]["accepted"], result.rows
    taken = rows[rows.decision == "accept"]
    assert found["share"] == len(taken) / 600 > 0.4
    assert found["error"] == (taken.truth != taken.answer).mean()
    # One record can be lucky, as this one is, so the limit shows over several.
    others = (scored(teach(slides(name, 300)), TEST)["accepted"]["task_il"] for name in "abcde")
    errors = [found["error"], *(each["error"] for each in others)]
    assert np.mean(errors) < 0.055 < 0.09 < (rows.truth != rows.answer).mean()
    assert found["classes"]["no"]["share"] == (taken.truth == "no").sum() / 300
    predicted = taught.predict(TEST.bags).set_index("slide_id").loc[rows.slide_id]
    assert list(predicted.decision) == list(rows.decision)
    assert set(predicted.decision[predicted.status == "unfamiliar"]) == {"review"}
    taught.threshold("t", max_error=0.2)
    teach(slides("week", 10), model=taught)
    assert scored(taught, TEST)["tasks"]["t"]["accepted"]["share"] > 0.9


def test_a_short_record_accepts_nothing_however_easy_the_task():
    found = teach(data("lung", count=22)).predict(PROBES, task="lung")
    assert (found.probability.max() > 0.99, set(found.decision)) == (True, {"review"})


@pytest.mark.parametrize("method", ["panel", "linear"])
def test_with_no_task_told_the_errors_of_task_count_too(method):
    """Each task is easy, but one slide in ten is taken for the other task's."""

    def both(batch, count):
        return slides(batch, count, 9, "t") + slides(f"{batch}u", count, 9, "u", centre=3)

    first = both("a", 400).having(split=np.resize(["train", "train", "val", "val"], 800))
    model = teach(first, method=method, settings=TINY if method == "panel" else {})
    found = scored(model, both("test", 400))
    assert found["class_il"]["accuracy"] < 0.94 and found["accepted"]["task_il"]["share"] > 0.85
    assert 0.1 < found["accepted"]["class_il"]["share"] < 0.95
    assert found["accepted"]["class_il"]["error"] < 0.055


def test_two_tasks_that_only_noise_tells_apart_are_never_accepted_untold():
    def both(batch):
        return slides(batch, 120, 12, "t", width=100) + slides(f"{batch}u", 120, 12, "u", width=100)

    found = scored(teach(both("a"), settings=TINY | {"triage.width": 512}), both("test"))[
        "accepted"
    ]
    assert found["class_il"]["share"] == 0 < 0.7 < found["task_il"]["share"]


def test_another_method_accepts_nothing_of_a_task_that_it_can_no_longer_check():
    lung = data("lung", count=60).having(split=np.resize(["train", "val"], 120))
    model, test = (
        teach(lung, method="er", settings=small("er") | {"training.epochs": 4}),
        data("lung", "test"),
    )
    assert scored(model, test)["tasks"]["lung"]["accepted"]["share"] > 0.5
    teach(Data(data("kidney").frame, data("kidney").bags | lung.bags), model=model)
    assert facts(model, "lung")["record"]["count"] == 60
    teach(data("cervix"), model=model)
    assert facts(model, "lung")["record"]["count"] == 0
    assert set(model.predict(test.bags, task="lung").decision) == {"review"}


def test_a_number_gets_an_interval_that_covers_the_truth_and_a_risk_is_for_review():
    first, test = wide(count=100).having(split="train"), wide("test", 200).having(split="test")
    model = teach(first, tasks="purity", max_error=0.1, **PURITY)
    found = model.predict(test.bags).set_index("slide_id").loc[test.frame.slide_id]
    truth = test.frame.purity.to_numpy()
    covered = ((found.low <= truth) & (truth <= found.high))[found.decision == "accept"]
    assert 0.85 < covered.mean() < 0.96
    assert (found.high - found.low).max() < 2 * truth.std()
    accepted = scored(model, test, tasks="purity")["tasks"]["purity"]["accepted"]
    assert accepted["error"] == pytest.approx(1 - covered.mean())
    teach(first, model=model, tasks="os", **SURVIVAL)
    assert set(model.predict(test.bags, task="os").decision) == {"review"}
    low, high = facts(model, "os")["record"]["intervals"]["c_index"]
    assert 0.6 < low < scored(model, test, tasks="os")["tasks"]["os"]["c_index"] < high


def test_a_threshold_keeps_its_sensitivity_through_small_updates():
    model, positives = teach(slides("first", 120, 1.5), **POINT), slides("test", 800, 1.5)
    positives, found = positives.where(positives.frame.label == "yes"), []
    for week in range(6):
        teach(slides(f"week{week}", 4, 1.5), model=model)
        rows = scored(model, positives).rows
        found.append([(rows.answer == "yes").mean(), facts(model)["operating_point"]["threshold"]])
    sensitivities, thresholds = np.array(found).T
    assert 0.85 < sensitivities.min() <= sensitivities.max() < 0.99
    assert np.abs(np.diff(thresholds)).max() < 0.06
    assert facts(model)["operating_point"]["patients"] == 72


def test_a_threshold_is_set_pinned_and_removed_without_teaching(taught, run):
    def point():
        return facts(taught)["operating_point"]

    weights, done = (
        snapshot(taught.path / "tensors"),
        run("threshold", taught.path, "t", "--positive", "YES", "--sensitivity", 0.97),
    )
    assert "yes from probability" in done.out
    assert 0.95 < facts(taught)["record"]["classes"]["yes"]["sensitivity"] < 1
    assert scored(taught, TEST)["tasks"]["t"]["task_il"]["classes"]["yes"]["sensitivity"] > 0.93
    taught.threshold("t", pin=True)
    assert (snapshot(taught.path / "tensors"), taught.version) == (weights, 3)
    pinned = point()
    teach(slides("week", 100), model=taught)
    assert point() == pinned
    taught.threshold("t", specificity=0.97)
    assert (point()["pinned"], point()["threshold"] > 0.5 > pinned["threshold"]) == (False, True)
    taught.threshold("t", probability=0.3)
    found = taught.predict(TEST.bags)
    assert list(found.label == "yes") == list(found["t/yes"] >= 0.3)
    taught.threshold("t", remove=True)
    assert point() is None
    teach(FIRST, model=taught, skip_learned=True, **POINT)
    assert (point()["wanted"], facts(taught)["examples"]) == (0.9, 500)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Say what to change"),
        ({"pin": True}, "has no operating point"),
        ({"sensitivity": 0.9}, "needs `positive=`"),
        ({"positive": "maybe", "probability": 0.3}, "one of them 'maybe'"),
        ({"positive": "yes", "probability": 30}, "below 1"),
        ({"positive": "yes", "sensitivity": 0.999}, "at least 999 patients"),
        (POINT | {"remove": True}, "Give one of"),
        ({"max_error": 5}, "such as 0.05"),
    ],
)
def test_a_threshold_that_makes_no_sense_is_refused(taught, options, words):
    with pytest.raises(HistoclError, match=words):
        taught.threshold("t", **options)
    assert taught.version == 1


def test_swapped_labels_are_held_back_with_no_test_row_and_the_worst_are_named(taught):
    week = slides("week", 40)
    rows = scored(taught, week).rows
    worst = rows[rows.truth == rows.answer].nlargest(5, "probability").slide_id
    with pytest.raises(HeldBack, match=f"contradict .* beginning with {', '.join(worst)}"):
        teach(swapped(week), model=taught)
    assert (taught.version, facts(taught)["record"]["count"]) == (1, 400)
    assert worst.iloc[0] in (taught.path / "reports/2.html").read_text()
    assert teach(swapped(week), model=taught, max_drop=1).version == 3


def test_a_new_site_a_new_class_and_one_class_alone_are_no_reason(taught):
    shifted, alone = slides("away", 60), slides("alone", 60)
    for bag in shifted.bags.values():
        bag[:, 0] += 4  # so that it calls them all yes
    new = slides("new", 30, centre=3).having(label="maybe")
    teach(shifted, alone.where(alone.frame.label == "no"), new, model=taught)
    assert taught.version == 4


def test_a_known_sites_slides_of_one_class_under_the_other_label_are_held_back():
    model, week = teach(FIRST.having(site="Leeds")), slides("week", 60)
    week = swapped(week.where(week.frame.label == "no"))
    with pytest.raises(HeldBack, match=r"agrees on \d of \d+ labelled yes"):
        teach(week.having(site="leeds"), model=model)
    assert teach(week.having(site="York"), model=model).version == 3


def test_corrections_are_learned_and_neither_held_back_nor_recorded(taught, caplog):
    rows = scored(taught, TEST).rows
    wrong = rows[rows.truth != rows.answer].slide_id[::4]
    teach(TEST.where(TEST.frame.slide_id.isin(wrong)), model=taught)
    assert (facts(taught)["examples"], facts(taught)["record"]["count"]) == (400 + len(wrong), 400)
    assert "taken for corrections" in caplog.text


@pytest.mark.parametrize("target", [PURITY, SURVIVAL], ids=["number", "survival"])
def test_outcomes_that_run_the_wrong_way_are_held_back(target):
    model, week = teach(wide().having(split="train"), tasks="v", **target), wide("bb", 20)
    week = week.having(split="train")
    turned = week.having(
        purity=1000 - week.frame.purity, days=week.frame.days.rank(ascending=False)
    )
    with pytest.raises(HeldBack, match="where chance gives"):
        teach(turned, model=model, tasks="v", **target)
    assert teach(week, model=model, tasks="v", **target).version == 3


def test_a_short_and_lucky_record_does_not_hold_back_an_update_near_chance():
    def rows(batch, count, correlation):
        """Their values have exactly this correlation with their outcomes."""
        noise = np.random.default_rng(count).normal(size=(count, 2))
        truth, other = np.linalg.qr(noise - noise.mean(0))[0].T
        values = correlation * truth + np.sqrt(1 - correlation**2) * other
        pairs = enumerate(zip(values, truth, strict=True))
        return [Answered(value=v, outcome=(t,), case=f"{batch}{n}") for n, (v, t) in pairs]

    def held(patients):
        week, record = rows("week", 80, 0.05), rows("first", patients, 0.6)
        return bool(list(in_values(week, np.ones(80, bool), record, TARGETS["number"])))

    assert (held(30), held(1000)) == (False, True)


def test_a_version_that_turns_the_earlier_slides_round_is_held_back():
    model = teach(slides("first", 60, 4))
    with pytest.raises(HeldBack, match="takes the earlier slides of no and yes for each other"):
        teach(swapped(slides("large", 400, 4)), model=model)


def test_the_record_follows_its_task_through_every_repair(taught):
    week, other = slides("week", 20), data("kidney", count=5)
    first = undated(facts(taught)["record"])
    teach(other, week, model=taught)
    second = undated(facts(taught)["record"])
    taught.drop("kidney")
    taught.rename("t", "u")
    assert undated(facts(taught, "u")["record"]) == second != first
    taught.rollback(1, task="u")
    assert undated(facts(taught, "u")["record"]) == first
    teach(week.having(task="u"), model=taught)
    taught.forget("Pweekx0", erase=True, features=week.bags)
    never = teach(FIRST, week.where(week.frame.index > 0), settings=FOUR)
    assert undated(facts(taught, "u")["record"]) == undated(facts(never)["record"])
    assert not any(b"weekx0" in path.read_bytes() for path in taught.path.rglob("*.*"))
    teach(FIRST.having(task="u"), model=taught, replace=True)
    assert undated(facts(taught, "u")["record"]) == first


def test_exports_have_the_record_as_counts_which_add_in_a_merge_that_keeps_the_point(
    taught, tmp_path
):
    second = slides("south", 100).having(site="Leeds")
    south = teach(
        second.where(second.frame.label == "yes"),
        second.where(second.frame.label == "no"),
        slides("later", 60),
        settings=FOUR,
        max_error=0.04,
    )
    taught.threshold("t", **POINT)
    taught.export(tmp_path / "north", mergeable=True)
    south.export(tmp_path / "south", mergeable=True)
    assert Model(tmp_path / "north").predict(TEST.bags).equals(taught.predict(TEST.bags))
    assert not any(b"Leeds" in path.read_bytes() for path in (tmp_path / "south").rglob("*.*"))
    merged = Model(tmp_path / "south").merge(tmp_path / "north")
    found, whole = facts(merged), facts(south.merge(taught))
    assert (found["record"]["count"], found["max_error"]) == (510, 0.04)
    assert found["operating_point"] == whole["operating_point"]
    assert found["record"]["classes"] == whole["record"]["classes"]
    assert (
        0.87 < scored(merged, TEST)["tasks"]["t"]["task_il"]["classes"]["yes"]["sensitivity"] < 0.98
    )


def test_an_export_of_values_has_the_same_intervals_and_no_exact_outcome(tmp_path):
    first = wide().having(split="train")
    model = teach(first, tasks="purity", **PURITY)
    card = model.export(tmp_path / "out").read_text()
    assert Model(tmp_path / "out").predict(first.bags).equals(model.predict(first.bags))
    stored = "".join(path.read_text() for path in (tmp_path / "out").rglob("*.json"))
    assert not any(f"{number:.7f}"[:7] in stored for number in first.frame.purity)
    assert f"Pearson's r {facts(model, 'purity')['record']['pearson']:.3f}" in card


def test_the_card_and_the_report_give_the_record_and_never_headline_three_rows(tmp_path, run):
    sites = np.resize(["Leeds", "Leeds", "York", "York"], 400)
    model = teach(FIRST.having(site=sites), model=Model(tmp_path / "m"))
    week = slides("week", 20).having(split="train") + slides("few", 3).having(split="test")
    record = facts(teach(week, model=model, report=True))["record"]
    low, high = (100 * end for end in record["intervals"]["balanced_accuracy"])
    headline = f"420 patients, its balanced accuracy is {record['balanced_accuracy']:.1%}"
    headline += f" (95% interval {low:.1f}% to {high:.1f}%)"
    card, page = (
        model.export(tmp_path / "out").read_text(),
        (model.path / "reports/2.html").read_text(),
    )
    for text in (card, page):
        assert headline in text and "version 2, 20" in text and "On 3 patients" not in text
    assert "3 test rows" not in card and "site 2" in card and "site York" in page
    assert {name: own["count"] for name, own in record["sites"].items()} == {
        "Leeds": 200,
        "York": 200,
    }
    assert re.search(r"site York +\d\d\.\d \(", run("info", model.path).out)


def test_a_kept_evaluation_goes_on_the_card_and_changes_no_answer(taught, tmp_path):
    before = taught.info()["hash"]
    scored(taught, slides("other", 20), keep="Leeds *2026*")
    score = scored(taught, TEST, keep="leeds *2026*")["task_il"]["balanced_accuracy"]
    assert (taught.version, taught.info()["hash"], taught.verify()) == (1, before, {})
    card = teach(slides("week", 10), model=taught).export(tmp_path / "out").read_text()
    assert re.search(
        rf"leeds \\\*2026\\\*, .*1 update ago \| 600 \| balanced accuracy {100 * score:.1f}", card
    )
    assert "Leeds" not in card
    scored(export := Model(tmp_path / "out"), TEST, keep="York")
    assert "evaluation York" in (tmp_path / "out/MODEL_CARD.md").read_text()
    assert export.verify() == {}
    export.threshold("t", **POINT)
    assert "at another threshold" in (tmp_path / "out/MODEL_CARD.md").read_text()
    with pytest.raises(HistoclError, match="cannot go on its card"):
        scored(taught, FIRST, keep="own", allow_leaks=True)


def test_an_answer_names_its_version_and_the_hash_of_the_model(model, cohort, run, tmp_path):
    def asked(*more):
        return json.loads(run("predict", model, *inputs, "--json", *more).out)

    (tmp_path / "bad.h5").write_text("junk")
    inputs = cohort.file("lung-0-14"), tmp_path / "bad.h5"
    first = asked()
    good, bad = sorted(first["answers"], key=lambda answer: answer["status"] == "error")
    assert (good["version"], good["decision"], good["error"]) == (1, "review", None)
    assert good["probabilities"][f"lung/{good['label']}"] == good["probability"]
    assert (bad["decision"], "bad.h5" in bad["error"]) == ("review", True)
    histocl.threshold(model, "lung", positive=TASKS["lung"][0], probability=0.2)
    assert asked()["model_hash"] == histocl.info(model)["hash"] != first["model_hash"]
    assert asked("--version", 1)["model_hash"] == first["model_hash"]
    for _ in range(2):
        run("predict", model, *inputs, "--json", "--out", tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())["version"] == 2
    assert run("predict", model, *inputs, "--json", "--out", cohort.table).code == 2


def test_info_says_when_each_version_was_current(taught, run):
    teach(slides("week", 10), model=taught)
    with pytest.raises(HeldBack):
        teach(swapped(slides("bad", 40)), model=taught)
    taught.rollback(1)
    taught.rollback(2)
    history = taught.info()["history"]
    assert [each["version"] for each in history] == [1, 2, 1, 2]
    assert [each["until"] for each in history] == [*(each["from"] for each in history[1:]), None]
    assert history[2]["from"] in run("info", taught.path).out


def test_a_stored_model_starts_its_record_from_its_validation_rows(tmp_path):
    model = Model(shutil.copytree(STORED / "format-2/shared/north", tmp_path / "m"))
    before, week = facts(model, "marker"), wide("week", 3).having(split="train")
    assert (before["record"]["count"], model.info()["history"][0]["from"]) == (0, None)
    assert set(model.predict(week.bags).decision) == {"review"}
    options = {"tasks": "marker", "columns": histocl.Columns(label="marker")}
    teach(week, model=model, **options)
    assert facts(model, "marker")["operating_point"] == before["operating_point"]
    (old,) = (
        update for update in model.info()["updates"] if update["task"] == "marker" and update["val"]
    )
    more = wide("more!", 3).having(split="train")
    teach(Data(more.frame, more.bags | wide().bags), model=model, **options)
    assert facts(model, "marker")["record"]["count"] == 12 + old["val"]


def test_a_report_does_not_grow_with_the_updates_before_it():
    model = teach(slides("first", 20), *(slides(f"week{n}", 2) for n in range(13)))
    found = teach(slides("last", 2), model=model, report=True).info()
    assert [u["version"] for u in found["report"]["record"]["updates"]] == [*range(4, 16)]
    assert len(found["tasks"]["t"]["record"]["updates"]) == 15


def test_swapped_labels_do_not_pass_for_corrections_of_a_task_that_seldom_errs():
    first = slides("first", 200, 5)
    model = teach(first)
    assert 0 < round(200 * (1 - facts(model)["record"]["accuracy"])) < 8
    rows = scored(model, week := slides("week", 60, 5)).rows
    unsure = rows[rows.truth == rows.answer].nsmallest(20, "probability").slide_id
    with pytest.raises(HeldBack, match="contradict"):
        teach(swapped(week.where(week.frame.slide_id.isin(unsure))), model=model)


def test_an_update_of_a_few_wrong_answers_joins_the_record(taught):
    rows = scored(taught, TEST).rows
    wrong = rows[rows.truth != rows.answer].nsmallest(3, "probability").slide_id
    teach(TEST.where(TEST.frame.slide_id.isin(wrong)), model=taught)
    assert facts(taught)["record"]["updates"][-1]["accuracy"] == 0


def test_answers_of_a_task_with_one_class_are_no_evidence():
    model = teach(FIRST.where(FIRST.frame.label == "yes"))
    assert set(model.predict(TEST.bags).decision) == {"review"}
    assert facts(model)["record"]["count"] == 0
    record = facts(teach(slides("both", 60), model=model))["record"]
    assert (record["count"], [u["version"] for u in record["updates"]]) == (60, [2])


def test_an_erasure_keeps_a_later_threshold_and_the_age_of_an_evaluation(taught):
    week = slides("week", 1)
    teach(week, model=taught).threshold("t", **POINT)
    scored(taught, TEST, keep="Leeds")
    taught.forget("Pweekx0", erase=True, features=week.bags)
    never = teach(FIRST, settings=FOUR, **POINT)
    assert facts(taught)["operating_point"] == facts(never)["operating_point"]
    assert facts(taught)["evaluations"][0]["updates_since"] == 0


def test_an_erasure_learns_once_the_rows_that_a_stored_model_had_set_aside(tmp_path):
    model = Model(shutil.copytree(STORED / "format-2/shared/north", tmp_path / "m"))
    rows = data("kidney")
    assert facts(model, "kidney")["examples"] == 25
    assert facts(teach(rows, model=model, skip_learned=True), "kidney")["examples"] == 30
    model.forget(rows.frame.case_id.iloc[0], erase=True, features=rows.bags)
    assert facts(model, "kidney")["examples"] == 29


def test_a_pinned_threshold_outlasts_an_update_that_asks_for_a_sensitivity(taught, caplog):
    taught.threshold("t", positive="yes", probability=0.3)
    teach(slides("week", 10), model=taught, **POINT)
    assert facts(taught)["operating_point"]["threshold"] == 0.3
    assert "keeps its pinned threshold" in caplog.text


def test_pinning_changes_no_decision_of_another_method(caplog):
    def both(batch, count):
        return slides(batch, count, 9, "t") + slides(f"{batch}u", count, 9, "u", centre=9)

    first = both("a", 200).having(split=np.resize(["train", "train", "val", "val"], 400))
    model, test = teach(first, method="linear", settings={}, **POINT), both("test", 20)
    before = model.predict(test.bags)
    model.threshold("t", pin=True)
    assert "accept" in set(before.decision[before.task == "t"])
    assert list(model.predict(test.bags).decision) == list(before.decision)
    model.threshold("t", probability=0.01)
    assert "for review until the next update" in caplog.text


def test_new_validation_rows_with_nothing_to_learn_are_not_left_out_unsaid(taught, caplog):
    rows = FIRST.having(split="train") + slides("val", 4).having(split="val")
    teach(rows, model=taught, skip_learned=True)
    assert "leaves out 4 new validation rows" in caplog.text


def test_a_card_does_not_score_a_class_of_a_few_patients(taught, tmp_path):
    teach(slides("rare", 6, centre=3).having(label="maybe"), model=taught)
    card = taught.export(tmp_path / "out").read_text()
    assert "| class maybe | 6 | too few patients to score |" in card
