"""Merging models of different tasks, and one task from several hospitals."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from in_memory import TINY, answers, assert_same, data, second_question, teach
from places import STORED
from synthetic import TASKS, small

import histocl
from histocl import HistoclError, Model


def hospital(name, task="lung", **options):
    return data(task, name, shift=0.2, **options).having(site=name)


def shared(model, folder):
    model.export(folder, mergeable=True)
    return folder


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(st.permutations(list(TASKS)), st.integers(1, 2), st.integers(5, 12))
def test_merged_equals_taught_in_turn(order, cut, count):
    course = [data(task, count=count) for task in order]
    merged, in_turn = teach(*course[:cut]).merge(teach(*course[cut:])), teach(*course)
    assert_same(merged, in_turn)
    more = data(order[2], "b")
    assert_same(teach(more, model=merged), teach(more, model=in_turn))


def test_hospitals_pool_a_task_without_ids_and_the_result_learns_and_merges_on(tmp_path, run):
    models = [teach(hospital(name), model=Model(tmp_path / name)) for name in "abc"]
    for model in models:
        done = run("export", model.path, f"{model.path}-out", "--mergeable")
        assert "not anonymous" in done.out
    outs = [tmp_path / f"{name}-out" for name in "abc"]
    contents = [path.read_bytes() for path in outs[0].rglob("*") if path.is_file()]
    assert not any(b"lung-a-" in content for content in contents)
    assert "can test whether that slide was used" in (outs[0] / "MODEL_CARD.md").read_text()
    assert run("merge", tmp_path / "ab", *outs[:2]).code == 0
    assert run("merge", tmp_path / "abc", tmp_path / "ab", outs[2]).code == 0
    merged, test = Model(tmp_path / "abc"), hospital("d", count=20)
    assert_same(merged, histocl.merge(tmp_path / "at-once", outs))
    own = [model.info()["tasks"]["lung"] for model in models]
    assert merged.info()["tasks"]["lung"]["cases"] == sum(each["cases"] for each in own)
    assert merged.evaluate(test.frame, features=test.bags)["task_il"]["accuracy"] > 0.9
    assert not answers(merged).equals(answers(models[0]))
    teach(test, model=merged)
    merged.forget("P-lung-d-ade-00", erase=True, features=test.bags)
    with pytest.raises(HistoclError, match="Merged exports name no patient"):
        merged.forget("P-lung-a-ade-00")
    with pytest.raises(HistoclError, match="already, through a merge"):
        teach(hospital("a"), model=merged)


def test_one_contribution_is_never_counted_twice(tmp_path):
    a, b = teach(hospital("a")), teach(hospital("b"))
    out = shared(a, tmp_path / "a")
    again = shared(teach(hospital("a"), seed=1), tmp_path / "again")
    through = shared(b.merge(out), tmp_path / "through")
    overlapping = teach(hospital("a", count=8) + hospital("c"))
    for one, other in [(out, out), (out, again), (through, out), (a, overlapping)]:
        with pytest.raises(HistoclError, match="would count twice"):
            histocl.merge(tmp_path / "merged", [one, other])
    assert not (tmp_path / "merged").exists()


def test_other_patients_under_the_same_ids_are_no_duplicates():
    a, b = hospital("a"), hospital("b")
    b.bags = dict(zip(a.bags, b.bags.values(), strict=True))
    merged = teach(a).merge(teach(b.having(slide_id=a.frame.slide_id, case_id=a.frame.case_id)))
    assert len(merged.info()["updates"]) == 2


def test_a_misspelt_label_is_named_and_renaming_the_export_mends_it(tmp_path, caplog):
    ours, theirs = teach(hospital("a")), hospital("b")
    slips = {
        "adenocarcinoma": "adenocarcnoma",
        "squamous cell carcinoma": "Squamous cell carcinoma",
    }
    out = Model(
        shared(teach(theirs.having(label=theirs.frame.label.replace(slips))), tmp_path / "b")
    )
    with pytest.raises(HistoclError, match=r"'adenocarcinoma'.*'adenocarcnoma'.*histocl.rename"):
        ours.merge(out)
    out.rename("lung/adenocarcnoma", "adenocarcinoma")
    assert ("adenocarcnoma" in (out.path / "MODEL_CARD.md").read_text(), out.verify()) == (
        False,
        {},
    )
    assert list(ours.merge(out).info()["tasks"]["lung"]["labels"]) == TASKS["lung"]
    assert "'Squamous cell carcinoma' and 'squamous cell carcinoma' count as one" in caplog.text


def test_hospitals_may_have_different_classes():
    parts = [hospital("a", "kidney", labels=TASKS["kidney"][1:])]
    parts.append(hospital("b", "kidney", labels=TASKS["kidney"][:2]))
    merged, test = teach(parts[0]).merge(teach(parts[1])), data("kidney", "test")
    found = merged.evaluate(test.frame, features=test.bags)["tasks"]["kidney"]["task_il"]
    assert min(own["sensitivity"] for own in found["classes"].values()) >= 0.7


def test_a_class_of_a_few_patients_is_not_exported_for_merging(tmp_path):
    rare = data("kidney", count=8, labels=["chromophobe"]).having(case_id=["one", "two"] * 4)
    model = teach(data("lung"), data("kidney", labels=TASKS["kidney"][1:]) + rare)
    with pytest.raises(HistoclError, match=r"kidney/chromophobe \([12]\)"):
        model.export(tmp_path / "out", mergeable=True)
    model.export(tmp_path / "out", mergeable=True, tasks="lung")
    assert_same(Model(tmp_path / "out"), teach(data("lung")))


def narrow(update):
    update.bags = {name: bag[:, :8] for name, bag in update.bags.items()}
    return update


def exported(model, folder):
    model.export(folder)
    return folder


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda _: teach(narrow(data("kidney"))), "width 8"),
        (lambda _: teach(data("kidney"), settings=TINY | {"triage.width": 32}), "triage.width 32"),
        (lambda _: teach(data("kidney"), method="er", settings=small("er")), "method er"),
        (lambda f: exported(teach(data("kidney")), f), "`mergeable=True`"),
        (lambda f: shutil.copytree(STORED / "format-1/panel", f), "format 1"),
        (
            lambda _: teach(data("lung", "b").having(label=range(20)), target="number"),
            "target number",
        ),
    ],
)
def test_models_that_cannot_merge_exactly_are_refused_with_the_reason(other, cause, tmp_path):
    with pytest.raises(HistoclError, match=cause):
        teach(data("lung")).merge(other(tmp_path / "other"))


def test_shared_networks_do_not_merge():
    one, other = (teach(data(t), method="er", settings=small("er")) for t in ("lung", "kidney"))
    with pytest.raises(HistoclError, match=r"cannot merge exactly.*Teach one model"):
        one.merge(other)


def groups_of(model):
    return {task: facts.get("group") for task, facts in model.info()["tasks"].items()}


def test_tasks_of_the_same_slides_are_one_group_after_a_merge(tmp_path):
    lung, elsewhere = data("lung"), second_question(data("lung", "b"))
    ours = shared(teach(lung, data("kidney")), tmp_path / "ours")
    merged = Model(ours).merge(shared(teach(second_question(lung)), tmp_path / "theirs"))
    assert_same(merged, teach(lung, data("kidney"), second_question(lung)))
    assert groups_of(Model(ours).merge(teach(elsewhere)))["marker"] is None
    assert (
        groups_of(Model(ours).merge(teach(elsewhere), groups={"Marker": "lung"}))["marker"]
        == "lung"
    )
    found = groups_of(teach(elsewhere).merge(teach(lung, second_question(lung))))
    assert found == {"marker": "marker", "lung": "marker"}


def test_a_contribution_is_still_known_after_an_erasure_and_so_is_the_patient(tmp_path):
    own = hospital("a")
    ours = teach(own)
    merged = teach(hospital("b")).merge(shared(ours, tmp_path / "first"))
    ours.forget("P-lung-a-ade-00", erase=True, features=own.bags)
    with pytest.raises(HistoclError, match="would count twice"):
        merged.merge(shared(ours, tmp_path / "second"))
    back = data("kidney").having(case_id=["P-lung-a-ade-00", *range(29)])
    found = teach(hospital("b")).merge(ours).check(back.frame, features=back.bags)
    assert any("told to forget" in problem.message for problem in found)


def test_models_in_memory_are_told_apart_in_the_spelling_check():
    theirs = hospital("b")
    slipped = theirs.having(label=theirs.frame.label.replace("adenocarcinoma", "adenocarcnoma"))
    with pytest.raises(HistoclError, match="differ only in spelling"):
        teach(hospital("a")).merge(teach(slipped))


def test_a_merge_keeps_the_four_best_taught_specialists_in_any_order():
    def taught(model):
        (task,) = model._open.predictor(model._open.folder.require()).learner.tasks
        return sorted(specialist.taught for specialist in task.specialists)

    counts = dict(zip("abcdef", (9, 7, 10, 7, 6, 11), strict=True))
    a, *others = (teach(hospital(name, count=count)) for name, count in counts.items())
    merged = a.merge(*others)
    assert taught(merged) == [14, 18, 20, 22]
    nested = a.merge(*others[:1:-1]).merge(others[1].merge(others[0]))
    bags = hospital("g").bags
    assert nested.predict(bags).probability.tolist() == pytest.approx(
        merged.predict(bags).probability.tolist(), abs=1e-5
    )
