"""With default settings, no score is inflated, no task is ruined or lost, and no page misleads."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from in_memory import PURITY, SURVIVAL, TINY, data, teach, wide
from synthetic import small, write_bag
from synthetic_slides import write_slide

import histocl
from histocl import Columns, HeldBack, HistoclError, Model
from histocl.ops.comparison import Gate
from histocl.ops.intake import update_checks
from histocl.ops.intake.shifts import _is_other_unit
from histocl.report.changes import effects
from histocl.report.evaluation_tables import left_out
from histocl.report.verdicts import of_evaluation
from histocl.slides.tissue import TISSUE_RULE

MARKER = {"tasks": "marker", "columns": Columns(label="marker")}


def evaluate(model, update, **options):
    return model.evaluate(update.frame, features=update.bags, **options)


def swapped(update):
    return update.having(label=update.frame.label[::-1].to_numpy())


def page(model):
    return (model.path / f"reports/{model.info()['versions'][-1]['version']}.html").read_text()


@pytest.fixture(scope="module")
def lung():
    return teach(data("lung"))


def test_evaluate_refuses_the_table_that_was_learned(lung, tmp_path):
    with pytest.raises(HistoclError, match=r"every row of lung.*allow_leaks"):
        evaluate(lung, data("lung"))
    lung.export(tmp_path / "export")
    with pytest.raises(HistoclError, match="every row of lung"):
        evaluate(Model(tmp_path / "export"), data("lung"))


def test_evaluate_leaves_out_learned_patients_and_copies(lung):
    learned, new = data("lung"), data("lung", "b", 5)
    first, second, third = list(learned.bags.values())[:3]
    later = data("lung", "c", 2).having(case_id=["x", "y", "z", learned.frame.case_id[19].upper()])
    later.bags |= dict(zip(later.bags, (first, second[::-1], third.astype("f2")), strict=False))
    found, clean = evaluate(lung, learned + new + later), evaluate(lung, new)
    assert (found["left_out"], found["leaked"]) == ({"lung": 24}, {})
    assert found["tasks"] == clean["tasks"]
    assert "24 rows of lung" in left_out(found)[0]


def test_leaks_that_are_allowed_mark_the_result(lung):
    found = evaluate(lung, data("lung") + data("lung", "b", 5), allow_leaks=True)
    assert (found["tasks"]["lung"]["count"], found["leaked"]) == (30, {"lung": 20})
    assert list(found.rows.leaked) == ["-a-" in name for name in found.rows.slide_id]
    assert "inflated by a leak" in str(of_evaluation(found)[0])


@pytest.mark.parametrize(("method", "count"), [("panel", 20), ("finetune", 10)])
def test_another_tasks_patients_count_only_where_tasks_share_a_network(method, count):
    model = teach(data("lung"), data("cervix"), method=method, settings=small(method))
    test = data("cervix", "b").having(case_id=[*data("lung").frame.case_id[:10], *range(10)])
    assert evaluate(model, test)["tasks"]["cervix"]["count"] == count


@pytest.mark.parametrize("side", ["val", "test"])
@pytest.mark.parametrize("copy", [np.copy, np.flipud, np.float16])
def test_a_copy_across_the_split_is_an_error(side, copy):
    update = data("lung").having(split=(["train"] * 7 + [side] * 3) * 2)
    update.bags["lung-a-ade-09"] = copy(update.bags["lung-a-ade-00"])
    with pytest.raises(HistoclError, match=r"lung-a-ade-00 = lung-a-ade-09.*allow_leaks"):
        teach(update)


def test_a_learned_slide_under_a_new_id_is_neither_learned_again_nor_validated_on():
    first = data("lung").having(split=(["train"] * 8 + ["val"] * 2) * 2)
    model, later = teach(first), data("lung", "b").having(split=first.frame.split)
    later.bags["lung-b-ade-09"] = first.bags["lung-a-ade-01"]
    with pytest.raises(HistoclError, match="validating on 1 patient whom the task was trained on"):
        teach(later, model=model)
    later.bags |= {**data("lung", "b").bags, "lung-b-ade-00": first.bags["lung-a-ade-01"]}
    with pytest.raises(HistoclError, match="already learned 1 slide: lung-b-ade-00 = lung-a-ade"):
        teach(later, model=model)
    assert teach(later, model=model, skip_learned=True).info()["updates"][-1]["train"] == 15


def test_an_update_that_ruins_a_task_is_held_back_unasked(tmp_path):
    model, test = teach(data("lung"), model=Model(tmp_path / "m")), data("lung", "t")
    harmful = swapped(data("lung", "b", 40)).having(split="train") + test.having(split="test")
    with pytest.raises(HeldBack, match=r"lung, balanced accuracy fell from 100.0% to .* doubt"):
        teach(harmful, model=model, report=True)
    assert model.version == 1
    assert "Held back" in page(model)
    assert teach(harmful, model=model, report=True, max_drop=1).version == 3


def test_honest_small_updates_pass():
    test = wide("test", 15).having(split="test")
    model = teach(wide("first", 20).having(split="train"), **MARKER)
    for week in range(6):
        update = wide("w" * (week + 1), 3).having(split="train")
        teach(update + test, model=model, report=True, **MARKER)
    assert model.version == 7


@pytest.mark.parametrize(
    ("mode", "change", "interval", "patients", "limit", "held"),
    [
        ("task_il", -0.11, (-0.2, -0.06), 10, None, True),
        ("task_il", -0.09, (-0.1, -0.08), 900, None, False),
        ("task_il", -0.40, (-0.8, -0.04), 10, None, False),
        ("task_il", -1.00, (-1.0, -1.00), 9, None, False),
        ("class_il", -0.19, (-0.2, -0.18), 900, None, False),
        ("class_il", -0.21, (-0.3, -0.11), 900, None, True),
        ("class_il", -0.06, (-0.3, 0.20), 3, 0.05, True),
        ("task_il", -0.40, (-0.5, -0.30), 900, 0.5, False),
        ("task_il", -7.00, (-8.0, -6.00), 900, 1, False),
    ],
)
def test_the_gates_rule(mode, change, interval, patients, limit, held):
    steps = {"before": {"value": 1}, "after": {"value": 1 + change}}
    steps["change"] = {"value": change, "interval": interval}
    entry = {"task": "t", "patients": patients, "guarded": ["s"], "class_il": {}, "task_il": {}}
    assert bool(list(Gate(limit).losses(entry | {mode: {"s": steps}}))) == held


def test_a_tasks_own_measure_is_guarded_unless_the_user_moves_its_threshold():
    test = wide("test", 40).having(split="test")
    model = teach(wide(count=20), **MARKER, positive="+", sensitivity=0.8)
    # Only its plainest slides are called positive, so the threshold rises.
    later = wide("bb", 300)
    plain = later.frame.purity > later.frame.purity.quantile(0.85)
    later = later.having(split="train", marker=np.where(plain, "+", "-"))
    with pytest.raises(HeldBack):
        teach(later + test, model=model, report=True, max_drop=0.2, **MARKER)
    (loss, *_) = (report := model.info(version=2)["report"])["losses"]
    assert {each["score"] for each in report["losses"]} == {"sensitivity"}
    for version, step in ((1, "before"), (2, "after")):
        rows = evaluate(model, test, version=version).rows.query("truth == '+'")
        assert loss[step] == pytest.approx((rows.answer == "+").mean())
    teach(later + test, model=model, report=True, positive="+", sensitivity=0.3, **MARKER)
    assert model.version == 3


def test_replace_refuses_to_discard_much_of_a_task():
    whole = data("lung", count=30).having(split="train")
    model = teach(whole.having(split=np.resize(["train"] * 5 + ["val"], 60)))
    with pytest.raises(HistoclError, match=r"discards 50 of the 50 slides.*allow_loss"):
        teach(data("lung", "week"), model=model, replace=True)
    with pytest.raises(HistoclError, match="discards 10 of the 50"):
        teach(whole.having(label=[""] * 12 + [*whole.frame.label[12:]]), model=model, replace=True)
    assert model.version == 1
    assert teach(whole.where(whole.frame.index > 2), model=model, replace=True).version == 2
    assert teach(data("lung", "week"), model=model, replace=True, allow_loss=True).version == 3


def test_replace_refuses_to_discard_a_rare_class():
    common = data("kidney", count=30, labels=["clear cell", "papillary"])
    model = teach(common + data("kidney", count=3, labels=["chromophobe"]))
    with pytest.raises(HistoclError, match="discards"):
        teach(common, model=model, replace=True)


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("convert", [lambda x: 100 * x, lambda x: x / 100, lambda x: x + 2730])
def test_a_number_in_another_unit_is_refused(convert, count):
    model, later = teach(wide(), tasks="purity", **PURITY), wide("b", count).having(split="train")
    other = later.having(purity=convert(later.frame.purity))
    with pytest.raises(HistoclError, match=r"another unit.*allow_shift"):
        teach(other, model=model, tasks="purity")
    with pytest.raises(HistoclError, match="another unit"):
        evaluate(model, other.having(split="test"))
    assert teach(later, model=model, tasks="purity").version == 2


def test_an_export_knows_its_unit_too(tmp_path):
    teach(wide(), tasks="purity", **PURITY).export(tmp_path / "e")
    other = wide("b")
    with pytest.raises(HistoclError, match="another unit"):
        evaluate(Model(tmp_path / "e"), other.having(purity=other.frame.purity / 100))


@pytest.mark.parametrize("draw", ["normal", "uniform", "lognormal", "exponential"])
def test_numbers_of_the_same_unit_are_rarely_refused(draw):
    numbers = getattr(np.random.default_rng(0), draw)
    sizes = [(new, old) for new in (1, 3, 20) for old in (12, 60, 300)] * 40
    refused = [_is_other_unit(numbers(size=new), numbers(size=old)) for new, old in sizes]
    assert np.mean(refused) < 0.02


def test_fractions_are_told_from_percent_that_reach_down_to_zero():
    percent = np.linspace(0, 100, 101)
    assert _is_other_unit(np.array([0.2, 0.5, 0.9, 0.7]), percent)
    assert not _is_other_unit(np.array([0, 0, 0, 1.0]), percent)


@pytest.mark.parametrize(
    ("measure", "wanted", "needed"), [("sensitivity", 0.9, 9), ("specificity", 0.95, 19)]
)
def test_an_operating_point_needs_enough_patients(measure, wanted, needed):
    def update(patients):
        sides = np.resize(["val"] * 20 + ["train"] * 5, 50)
        whole = data("lung", count=25).having(split=sides)
        cases = [f"{n // 25}-{n % 25 % patients}-{side}" for n, side in enumerate(sides)]
        return whole.having(case_id=cases)

    point = {"positive": "adenocarcinoma", measure: wanted, "method": "linear", "settings": {}}
    with pytest.raises(HistoclError, match=f"at least {needed} patients .* there are {needed - 1}"):
        teach(update(needed - 1), **point)
    model = teach(update(needed), **point)
    assert model.info()["tasks"]["lung"]["operating_point"]["patients"] == needed
    point |= {"method": "panel", "settings": TINY}
    with pytest.raises(HistoclError, match=f"in the track record, and there are {needed - 1}"):
        teach(data("lung", count=needed - 1), **point)
    model = teach(data("lung", count=needed), **point)
    assert model.info()["tasks"]["lung"]["operating_point"]["patients"] == needed
    with pytest.raises(HistoclError, match="would lose its threshold"):
        teach(data("lung", "new", labels=["carcinoid"]), model=model)
    with pytest.raises(HistoclError, match="below 1"):
        teach(update(20), positive="adenocarcinoma", **{measure: 1})


def as_files(update, folder, mpp=0.5, **attributes):
    """The bags as our own feature files."""
    folder.mkdir(exist_ok=True)
    for name, tiles in update.bags.items():
        write_bag(folder / f"{name}.h5", tiles, mpp=mpp, patch_size=224)
        with h5py.File(folder / f"{name}.h5", "r+") as file:
            file.attrs.update({"histocl_format": 1, "tissue_rule": TISSUE_RULE, **attributes})
    update.bags = folder
    return update


def test_a_task_answers_no_bag_of_another_scale(tmp_path):
    model = teach(
        as_files(data("lung"), tmp_path / "a"), as_files(data("kidney"), tmp_path / "b", mpp=2)
    )
    coarse = as_files(data("lung", "x", 1), tmp_path / "c", mpp=2).bags
    untold, told = (model.predict_records(coarse, task=t) for t in (None, ["lung", "kidney"]))
    assert [(each.task, each.status, each.label) for each in untold] == [
        ("lung", "error", None)
    ] * 2
    assert "the task lung has 224-pixel tiles at 0.5" in untold[0].error
    assert [each.status == "error" for each in told] == [True, False] * 2


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"regions": "abc"}, "from within outlines"), ({"tissue_rule": 2}, "by rule 2")],
)
def test_a_task_remembers_how_its_tissue_was_chosen(tmp_path, other, cause):
    model = teach(as_files(data("lung"), tmp_path / "a"))
    later = as_files(data("lung", "b"), tmp_path / "b", **other)
    assert all(cause in each.error for each in model.predict_records(later.bags))
    assert "error" not in set(model.predict(later.bags, allow_shift=True).status)
    for refused in (lambda: evaluate(model, later), lambda: teach(later, model=model)):
        with pytest.raises(HistoclError, match=cause):
            refused()
    teach(later, model=model, allow_shift=True)
    assert "error" not in set(model.predict([tmp_path / "a", later.bags]).status)
    mixed = pd.concat([as_files(data("lung"), later.bags).frame, later.frame])
    with pytest.raises(HistoclError, match="like the others"):
        Model().learn(mixed, features=later.bags)


def test_a_task_that_learned_from_outlines_reads_raw_slides_within_them(tmp_path, encoder):
    (tmp_path / "regions").mkdir()
    for number in range(4):
        write_slide(tmp_path / f"slides/s{number}.tiff", grain=5 + number)
        half = [[0, 0], [9999, 0], [9999, 460], [0, 460]]
        outline = json.dumps({"type": "Polygon", "coordinates": [half]})
        (tmp_path / f"regions/s{number}.geojson").write_text(outline)
    regions, model = {"regions": tmp_path / "regions"}, Model()
    histocl.extract(tmp_path / "slides", tmp_path / "features", encoder=encoder, **regions)
    table = pd.DataFrame({"slide_id": ["s0", "s1", "s2", "s3"], "label": list("abab")})
    model.learn(table, features=tmp_path / "features", tasks="t", settings=TINY, report=False)
    with pytest.raises(HistoclError, match="Read it with `regions=`"):
        model.predict(slide := tmp_path / "slides/s0.tiff")
    (stored,), (raw,), (whole,) = (
        model.predict_records(tmp_path / "features/s0.h5"),
        model.predict_records(slide, **regions),
        model.predict_records(slide, allow_shift=True),
    )
    assert raw.coords.tolist() == stored.coords.tolist() != whole.coords.tolist()
    assert raw.probabilities == pytest.approx(stored.probabilities, abs=1e-4)


def test_a_task_that_is_taught_by_patient_answers_by_patient(tmp_path):
    update = data("lung").having(case_id=[n // 2 for n in range(20)])
    model, bags = teach(update, by_patient=True), update.bags
    with pytest.raises(HistoclError, match="`patients=`"):
        model.predict(bags)
    teach(data("kidney"), model=model)
    both = model.predict(bags | data("kidney", "b", 1).bags)
    assert set(both.query("status == 'error'").task) == {"lung"} != set(both.task)
    assert model.predict(dict([*bags.items()][:1])).status[0] != "error"
    placed = {name: (b, 224 * np.c_[range(len(b)), [0] * len(b)]) for name, b in bags.items()}
    (one,) = model.predict_records(placed, patients=update.frame[:2], heatmaps=tmp_path)
    drawn = [json.loads((tmp_path / f"{n}.geojson").read_text()) for n in update.frame.slide_id[:2]]
    sizes = [len(each["features"]) for each in drawn]
    assert sizes == [len(b) for b in bags.values()][:2]
    assert sum(sizes) == len(one.tile_scores)


def test_a_task_remembers_its_feature_key():
    update, noise = data("lung"), np.ones((3, 16), "f4")
    plain, keyed = (
        dict(update.bags),
        lambda bags: {name: {"features": noise, "uni": tiles} for name, tiles in bags.items()},
    )
    update.bags = keyed(plain)
    model, later = teach(update, feature_key="uni"), data("lung", "b")
    pd.testing.assert_frame_equal(model.predict(update.bags), model.predict(plain))
    expected = evaluate(model, later)
    later.bags = keyed(later.bags)
    assert evaluate(model, later) == expected
    teach(later, model=model)
    pd.testing.assert_frame_equal(model.predict(update.bags), model.predict(plain))


def test_a_method_that_heeds_the_features_unit_refuses_another():
    model, later = teach(data("lung"), method="linear", settings={}), data("lung", "b")
    later.bags = {name: 30 * tiles for name, tiles in later.bags.items()}
    assert all("magnitude" in each.error for each in model.predict_records(later.bags))
    with pytest.raises(HistoclError, match="magnitude"):
        teach(later, model=model)


def test_a_fall_in_r2_alone_is_reported_and_held_back(tmp_path):
    model = teach(wide(), model=Model(tmp_path / "m"), tasks="purity", **PURITY)
    later = wide("bb", 60).having(split="train")
    later = later.having(purity=later.frame.purity + 250) + wide("ttt").having(split="test")
    with pytest.raises(HeldBack, match="R² fell from"):
        teach(later, model=model, tasks="purity", report=True)
    summary = " ".join(effects(model.info(version=2)["report"]))
    assert "Got worse: purity" in summary
    assert "R² fell from" in summary


def test_changed_risks_are_changed_answers(tmp_path):
    model, test = teach(wide(), model=Model(tmp_path / "m"), tasks="os", **SURVIVAL), wide("t", 10)
    before = model.predict(test.bags).value
    teach(
        wide("bb").having(split="train") + test.having(split="test"),
        model=model,
        report=True,
        tasks="os",
    )
    changed = pd.DataFrame(model.info()["report"]["changed"]).set_index("id").loc[[*test.bags]]
    np.testing.assert_allclose(changed.before, before, atol=1e-5)
    np.testing.assert_allclose(changed.after, model.predict(test.bags).value, atol=1e-5)
    assert "os: the value changed for 20 of its rows" in page(model)
    assert "None." not in page(model)


def test_the_verdict_has_the_score_that_predict_gets():
    twin = data("lung", "twin", 20).having(task="twin")
    model, test = teach(data("lung", count=20), twin), data("lung", "t", 20)
    answers = model.predict(test.bags)
    share = ((answers.task == "lung") & (answers.label == test.frame.label)).mean()
    assert share < 0.9
    (verdict,) = of_evaluation(evaluate(model, test))
    assert f"With the task not told, that is {share:.1%}" in verdict.evidence
    assert verdict.level == "weak" and "only if the task is told" in verdict.claim


@pytest.mark.parametrize(
    "options",
    [
        {"by_patient": True},
        {"group": "elsewhere"},
        {"positive": "nothing", "sensitivity": 0.5},
        {"positive": "adenocarcinoma", "sensitivity": 0.99},
        {"replace": True},
        {"max_drop": 0.05},
    ],
)
def test_check_finds_what_learn_refuses(lung, options):
    later = data("lung", "b")
    with pytest.raises(HistoclError) as refusal:
        teach(later, model=lung, report=True, **options)
    (found, *_) = lung.check(later.frame, features=later.bags, **options)
    assert (found.severity, str(found)) == ("error", str(refusal.value))


def test_check_takes_learns_options_on_the_command_line(cohort, run):
    point = "--task", "lung", "--positive", "adenocarcinoma", "--sensitivity"
    assert run("check", cohort.table, *point, "0.9", "--by-patient", "--group", "x").code == 0
    refused = run("check", cohort.table, *point, "0.95")
    assert (refused.code, "at least 19 patients" in refused.out) == (1, True)


def test_the_stated_limits_are_problems(lung, monkeypatch):
    names = [f"s{n}" for n in range(5001)]
    many = pd.DataFrame({"slide_id": names * 2, "label": [f"c {name}x" for name in names] * 2})
    many["slide_id"] += np.repeat(["a", "b"], 5001)
    broad = data("lung")
    broad.bags = {name: np.resize(tiles, (1, 2**16 + 1)) for name, tiles in broad.bags.items()}
    monkeypatch.setattr(update_checks, "MOST_UPDATES", 1)
    for model, table, bags, cause in (
        (Model(), many, dict.fromkeys(many.slide_id, np.ones(8)), "5,001 classes"),
        (Model(), broad.frame, broad.bags, "width 65,537"),
        (lung, data("kidney").frame, data("kidney").bags, "2 updates"),
    ):
        given = {"features": bags, "tasks": None if "task" in table else "t"}
        assert any(cause in p.message for p in model.check(table, **given) if p.severity == "error")
        with pytest.raises(HistoclError, match=cause):
            model.learn(table, **given)


def test_an_erased_patient_stays_out_until_they_consent_again(tmp_path, caplog):
    whole, case = data("lung"), "P-lung-a-ade-03"
    model = teach(whole, model=Model(tmp_path / "m"))
    model.forget(case, erase=True, features=whole.bags)

    def holds(text):
        files = [path for path in model.path.rglob("*.*") if path.is_file()]
        return any(text.encode() in path.read_bytes() for path in files)

    teach(whole + data("lung", "b"), model=model, skip_learned=True)
    assert f"left out 1 slide of {case}" in caplog.text
    later, old = data("lung", "c"), whole + data("lung", "t")
    model.learn(later.frame, features=later.bags | old.bags, check_on=old.frame)
    unnamed = whole.having(task="other")
    teach(unnamed.having(case_id=unnamed.frame.slide_id), model=model)
    assert not holds("lung-a-ade-03")
    teach(whole, model=model, skip_learned=True, renewed_consent=case)
    assert holds(case)
    assert model.info()["patient_data"]["erased"] == 0
