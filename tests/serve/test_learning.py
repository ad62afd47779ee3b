"""From reviews to a model, to the trend, and out of the log again."""

import re
import shutil

import pytest
from scipy.stats import binomtest
from synthetic import TASKS, bag, write_bag

import histocl
from histocl.cases.sampling import Candidate, fair_sample, priority
from histocl.cases.trend import Errors, trend
from histocl.store.folder import ModelFolder

ADENO, SQUAMOUS = TASKS["lung"]


@pytest.fixture
def cases(lab):
    return lab.service.log.folder


@pytest.fixture
def send(lab, tmp_path):
    def new_case(name, label, task="lung", **fields):
        write_bag(path := tmp_path / f"{name}.h5", bag(task, label, f"new {name}"))
        return lab.answered(path, **fields)

    return new_case


def ledger(model, task="lung"):
    own = ModelFolder(model).require().tasks[task]
    return {e.id: own.label_of(e) for update in own.updates[1:] for e in update.entries("train")}


def learn(model, cases, **options):
    return histocl.learn(model, cases, report=False, **options)


def test_only_reviews_are_learned_and_each_once(lab, send, model, cases):
    lab.review(send("a", ADENO), ADENO)
    lab.review(send("b", SQUAMOUS), SQUAMOUS)
    lab.review(send("poor", ADENO), None)
    send("unreviewed", ADENO)
    assert [p for p in histocl.check(cases, model=model) if p.severity == "error"] == []
    assert histocl.Model(model).version == 1
    assert (learn(model, cases), learn(model, cases)) == ([2], [])
    assert ledger(model) == {"a": ADENO, "b": SQUAMOUS}
    histocl.rollback(model, 1)
    assert learn(model, cases) == [3]


def test_a_changed_review_corrects_the_label_as_if_it_had_been_right(lab, send, model, cases):
    right = shutil.copytree(model, model.with_name("right"))
    lab.review(case := send("a", ADENO), SQUAMOUS)
    learn(model, cases)
    lab.review(case, ADENO)
    lab.review(send("b", SQUAMOUS), SQUAMOUS)
    assert (learn(model, cases), learn(right, cases)) == ([3, 4], [2])
    assert ledger(model) == ledger(right) == {"a": ADENO, "b": SQUAMOUS}
    means = (
        f.state(f.require())["sums-0"]["triage.means"] for f in map(ModelFolder, (model, right))
    )
    assert next(means).allclose(next(means), atol=1e-5)


def test_a_correction_from_a_table_is_not_undone(lab, send, model, cases, cohort, caplog):
    lab.review(case := send("a", ADENO), SQUAMOUS)
    learn(model, cases)
    table = cohort.write([{"slide_id": "a", "label": ADENO}])
    learn(model, table, tasks="lung", correct=True, features=cases / "features")
    assert (learn(model, cases), ledger(model)) == ([], {"a": ADENO})
    assert "corrected from elsewhere" in caplog.text
    lab.review(case, SQUAMOUS)
    assert (learn(model, cases), ledger(model)) == ([4], {"a": SQUAMOUS})
    lab.review(case, None)
    assert learn(model, cases) == []
    assert "which a later one withdrew" in caplog.text


def test_a_review_that_only_confirms_a_learned_label_undoes_no_later_correction(
    lab, model, cases, cohort
):
    lab.review(lab.answered(cohort.file("lung-0-00")), ADENO)
    assert learn(model, cases) == []
    table = cohort.write([{"slide_id": "lung-0-00", "label": SQUAMOUS}])
    assert (learn(model, table, tasks="lung", correct=True), learn(model, cases)) == ([2], [])


def test_a_correction_that_was_rolled_back_is_made_again(lab, send, model, cases, cohort):
    for label in (SQUAMOUS, ADENO):
        lab.review(send("a", ADENO), label)
        learn(model, cases)
    histocl.rollback(model, 2)
    learn(model, cohort.table, tasks="kidney")
    assert (learn(model, cases), ledger(model)) == ([5], {"a": ADENO})


def test_neither_a_rename_nor_a_slide_that_cannot_be_judged_withdraws_another_review(
    lab, send, model, cohort
):
    table = cohort.write([row | {"task": "marker"} for row in cohort.of("lung")])
    learn(model, table)
    learn(model, cohort.table, tasks="kidney")
    lab.review(case := send("a", ADENO), ADENO, "marker")
    histocl.rename(model, "lung", "chest")
    assert [r["stands"] for r in lab.review(case, ADENO, "chest").json()["reviews"]] == [True] * 2
    assert "0 of 1" in lab.http.get("/trend?task=chest").text
    lab.review(case, "papillary", "kidney")
    reviews = lab.review(case, None, "marker").json()["reviews"]
    assert [r["task"] for r in reviews if r["stands"]] == ["kidney", "marker"]


def test_reviews_follow_renames_and_may_name_another_task(lab, send, model, cases, cohort):
    lab.review(send("a", ADENO), ADENO)
    lab.review(misrouted := send("k", "papillary", "kidney"), ADENO)
    learn(model, cohort.table, tasks="kidney")
    lab.review(misrouted, "papillary", "kidney")
    histocl.rename(model, f"lung/{ADENO}", "LUAD")
    histocl.rename(model, "lung", "chest")
    learn(model, cases)
    assert (ledger(model, "chest"), ledger(model, "kidney")) == ({"a": "LUAD"}, {"k": "papillary"})
    assert trend(lab.service.log)["all"][0].reviewed == Errors(2, 1)


def test_an_id_that_the_model_has_for_another_slide_changes_no_label(lab, send, model, cases):
    lab.review(send("lung-0-00", SQUAMOUS), SQUAMOUS)
    learn(model, cases)
    assert ledger(model) == {"lung-0-00 (2)": SQUAMOUS}
    assert histocl.info(model)["tasks"]["lung"]["labels"] == {ADENO: 8, SQUAMOUS: 9}
    assert learn(model, cases) == []


def test_a_test_patient_is_kept_out_of_training(lab, model, cases, cohort, caplog):
    lab.review(lab.answered(cohort.file("lung-0-12")), ADENO)
    assert learn(model, cases) == []
    assert "test rows" in caplog.text
    assert learn(model, cases, allow_leaks=True) == [2]


def test_a_number_is_learned_and_its_task_keeps_its_column(lab, send, model, cases, cohort):
    rows = [row | {"purity": 1000 + n} for n, row in enumerate(cohort.of("lung"))]
    table, columns = cohort.write(rows, without=["task"]), histocl.Columns(label="purity")
    learn(model, table, tasks="purity", target="number", columns=columns)
    before = histocl.evaluate(model, table)["tasks"].keys()
    case = send("a", ADENO)
    assert lab.review(case, "1,010", "purity").status_code == 422
    lab.review(case, 1010.125, "purity")
    lab.review(case, ADENO)
    assert learn(model, cases) == [3, 4]
    task = ModelFolder(model).require().tasks["purity"]
    assert [entry.outcome for entry in task.updates[-1].ledger] == [(1010.125,)]
    assert (task.columns, learn(model, cases)) == ((columns,), [])
    assert histocl.evaluate(model, table)["tasks"].keys() == before


@pytest.mark.parametrize(("reviewed", "recorded"), [(24, 24), (6, 1)])
def test_slides_that_were_picked_as_uncertain_do_not_bias_the_record(
    lab, send, model, cases, reviewed, recorded
):
    sent = [(send(f"n{n}", label), label) for n, label in enumerate([ADENO, SQUAMOUS] * 12)]
    sent.sort(
        key=lambda pair: (
            pair[0]["answers"][0]["status"] == "ok",
            pair[0]["answers"][0]["probability"],
        )
    )
    for case, label in sent[:reviewed]:
        lab.review(case, label)
    learn(model, cases)
    update = ModelFolder(model).require().tasks["lung"].updates[-1]
    assert sum(update.counts) == reviewed
    assert recorded - 1 <= len(update.record) <= recorded


def test_a_fair_sample_has_each_stratum_in_its_true_share():
    answers = [
        Candidate(n, n % 100 / 100, n >= 400, n, n < 400 or n % 100 < 10) for n in range(1000)
    ]
    found = fair_sample(answers, {a.case for a in answers if a.reviewed})
    sizes = [
        sum(low <= n < high for n in found) for low, high in ((0, 200), (200, 400), (400, 999))
    ]
    assert sizes == [20, 20, 60]


def test_the_queue_has_the_unfamiliar_then_the_unsure_and_a_share_of_the_accepted():
    def place(status, decision, probability, draw=0.5):
        answer = {"status": status, "decision": decision, "probability": probability}
        return priority(answer, draw, 0.1)

    assert (
        place("unfamiliar", "review", 0.99)
        < place("ok", "review", 0.3)
        < place("ok", "review", 0.8)
    )
    assert place("ok", "accept", 0.99) is None
    assert place("ok", "accept", 0.99, 0.05) == 0.75


def test_the_trend_counts_first_answers_by_week_and_site(lab, send, model, cases):
    sent = [send(f"n{n}", ADENO, site=("North", "north", "South")[n % 3]) for n in range(6)]
    with lab.service.log.database.writing() as db:
        db.execute("UPDATE answers SET decision = 'accept', sampled = id = 2 WHERE id <= 4")
        db.execute("UPDATE answers SET created = '2026-03-08T23:00:00+00:00'")  # a Sunday
        db.execute("UPDATE answers SET created = '2026-03-09T00:00:00+00:00' WHERE id > 4")
    for number, label in ((0, SQUAMOUS), (1, ADENO), (4, SQUAMOUS), (5, None)):
        lab.review(sent[number], label)
    learn(model, cases)
    send("n0", ADENO)
    found = trend(lab.service.log)
    assert [(w.name, w.cases, w.for_review, w.reviewed, w.accepted) for w in found["week"]] == [
        ("2026-03-02", 4, 0, Errors(2, 1), Errors(1, 0)),
        ("2026-03-09", 2, 1, Errors(1, 1), Errors(0, 0)),
    ]
    assert [(site.name.lower(), site.cases) for site in found["site"]] == [
        ("north", 4),
        ("south", 2),
    ]
    assert "do not show that a site is safe" in lab.http.get("/trend").text
    assert Errors(40, 3).interval == pytest.approx(
        binomtest(3, 40).proportion_ci(method="wilson"), abs=1e-4
    )


def test_the_worklist_is_filtered_and_sorted(lab, send):
    sent = [send(name, ADENO) for name in ("Müller", "b", "a")]
    lab.review(sent[1], ADENO)

    def names(query):
        return re.findall(r'<a href="cases/\d+/">(.*?)</a>', lab.http.get(f"/rows?{query}").text)

    assert names("") == ["a", "b", "Müller"]
    assert names("sort=slide+descending&show=unreviewed") == ["Müller", "a"]
    assert (names("slide=MULL"), names("slide=%25"), names("show=reviewed")) == (
        ["Müller"],
        [],
        ["b"],
    )
    assert names(f"answer=lung&answer={SQUAMOUS}") == names("most=1") == []
    assert lab.http.get("/rows?sort=1;DROP").status_code == 422


def holding(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in files if text in path.name or text.encode() in path.read_bytes()]


@pytest.mark.parametrize("learned", [True, False])
def test_an_erasure_leaves_nothing_of_the_patient_in_the_log(lab, send, model, cases, run, learned):
    lab.review(theirs := send("slide-quux", ADENO, case_id="Mrs Quux"), ADENO)
    lab.review(send("other", SQUAMOUS), SQUAMOUS)
    lab.http.get(f"/cases/{theirs['id']}/")
    if learned:
        learn(model, cases)
    words = "forget", model, "--case", "mrs quux", "--erase", "--cases", cases
    assert "1 case of theirs" in run(*words, "--dry-run").out
    assert holding(cases, "quux")
    assert run(*words).code == 0
    assert holding(cases, "quux") == holding(cases, "Quux") == holding(model, "uux") == []
    assert lab.http.get(f"/cases/{theirs['id']}/").status_code == 404
    learn(model, cases)
    assert list(ledger(model)) == ["other"]
    assert run("forget", model, "--case", "nobody", "--erase", "--cases", cases).code == 1


def test_an_erasure_finds_a_slide_that_only_the_model_knows_the_patient_of(
    lab, send, model, cases, cohort, caplog
):
    lab.answered(cohort.file("lung-0-00"), "renamed.h5")
    lab.review(send("a", ADENO), ADENO)
    learn(model, cases)
    histocl.forget(model, "p-lung-0-00", erase=True, features=cohort.features, dry_run=True)
    assert "which this erasure leaves as it is" in caplog.text
    assert histocl.forget(
        model, "p-lung-0-00", erase=True, features=cohort.features, cases=cases
    ).logged == [1]
    assert [case["slide_id"] for case in lab.cases()] == ["a"]


def test_an_erasure_finds_a_test_slide_by_its_id_and_what_a_killed_server_left(
    lab, model, cases, cohort
):
    lab.answered(cohort.file("lung-0-12"))
    (cases / "incoming/killed").mkdir()
    shutil.copy(cohort.file("lung-0-12"), cases / "incoming/killed")
    assert histocl.forget(model, "p-lung-0-12", erase=True, cases=cases).logged == [1]
    assert holding(cases, "lung-0-12") == []
