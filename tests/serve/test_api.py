"""The routes for programs, and what stands before them."""

import hashlib
import json
import pickle

import h5py
import numpy as np
import pytest
import torch
from serving import BEARER, TOKEN, in_process
from synthetic import TASKS, WIDTH, write_bag

import histocl
from histocl.data.features.bags import read_bag
from histocl.serve import service, uploads

ADENO, SQUAMOUS = TASKS["lung"]
EVIL = '<img src=x onerror="alert(1)">'


def test_a_feature_file_gets_predicts_answer_with_its_version_and_hashes(lab, model, cohort):
    file = cohort.file("lung-1-12")
    case, (expected,) = (
        lab.answered(file, case_id="P 1", site="North"),
        histocl.predict(model, file),
    )
    (answer,) = case["answers"]
    assert (case["slide_id"], case["version"], case["case_id"]) == ("lung-1-12", 1, "P 1")
    assert (answer["label"], answer["probability"]) == (expected.label, expected.probability)
    assert case["input_hash"] == hashlib.sha256(file.read_bytes()).hexdigest()
    assert answer["model_hash"] == histocl.info(model)["hash"]
    assert lab.http.get(f"/api/cases/{case['id']}").json() == case


def test_the_same_features_are_one_case_and_others_of_that_name_another(lab, cohort, tmp_path):
    first = lab.answered(file := cohort.file("lung-1-12"), case_id="P1")
    torch.save(read_bag(file).features.flip(0), tmp_path / "again.pt")
    assert lab.answered(file) == lab.answered(tmp_path / "again.pt") == first
    assert lab.answered(file, site="North")["site"] == "North"
    assert lab.send(file, case_id="P2").status_code == 409
    assert lab.answered(cohort.file("lung-0-12"), file.name)["id"] != first["id"]
    assert len(list(tmp_path.glob("cases/features/*"))) == len(lab.cases()) == 2


def test_a_new_version_answers_at_once_and_the_earlier_answer_stays(lab, model, cohort):
    lab.answered(file := cohort.file("kidney-1-12"))
    histocl.learn(model, cohort.table, tasks="kidney", report=False)
    case = lab.answered(file)
    assert [(a["task"], a["version"]) for a in case["answers"]] == [("kidney", 2)]
    assert [(a["task"], a["version"]) for a in case["earlier_answers"]] == [("lung", 1)]
    histocl.rollback(model, 1)
    assert lab.http.get("/api/model").json()["version"] == lab.answered(file)["version"] == 1


def test_the_model_is_described_without_ids(lab, model, cohort):
    histocl.learn(model, cohort.table, tasks="cervix", max_drop=1)
    histocl.rename(model, "cervix", "neck", check_on=cohort.table)
    for version in (2, 3):
        histocl.rollback(model, version)
        text = lab.http.get("/api/model").text
        assert json.loads(text).keys() == histocl.info(model).keys()
        assert [row for row in cohort.rows if row["slide_id"] in text] == []


def test_cases_come_in_pages(lab, cohort):
    ids = [lab.answered(cohort.file(f"lung-0-{n:02d}"))["id"] for n in range(5)]
    found, address = [], "/api/cases?limit=2"
    while address:
        page = lab.http.get(address).json()
        found, address = found + [case["id"] for case in page["cases"]], page["next"]
    assert (found, page["total"]) == (ids[::-1], 5)
    wrong = ("/api/cases?page=2", "/api/cases?limit=5000", f"/api/cases/{2**70}", "/api/cases/9")
    assert [lab.http.get(address).status_code for address in wrong] == [422, 422, 422, 404]


def test_reviews_are_kept_and_a_slip_makes_no_class(lab, cohort):
    case = lab.answered(cohort.file("lung-0-12"))
    lab.review(case, " Squamous  Cell carcinoma", "LUNG")
    reviews = lab.review(case, ADENO, reviewer="Dr. B").json()["reviews"]
    assert [(r["label"], r["reviewer"], r["stands"]) for r in reviews] == [
        (SQUAMOUS, "Dr. A", False),
        (ADENO, "Dr. B", True),
    ]
    for wrong in ({"label": "adeno"}, {"label": ""}, {"task": "skin"}, {"reviewer": " "}):
        assert lab.review(case, **{"label": ADENO, **wrong}).status_code == 422
    assert lab.review({"id": 99}, ADENO).status_code == 404
    assert len(lab.cases()[0]["reviews"]) == 2


@pytest.mark.parametrize(
    ("name", "status", "said"),
    [
        ("a.h5", 422, "cannot be read"),
        ("a.pt", 422, "a.pt"),
        ("a.pkl", 415, "never run"),
        ("a.mrxs", 415, "inbox"),
        ("notes.txt", 415, "neither"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_kept_or_run(lab, tmp_path, name, status, said):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / name).write_bytes(pickle.dumps(Touches(), 2))
    response = lab.send(tmp_path / name)
    assert (response.status_code, said in response.json()["detail"]) == (status, True)
    assert str(tmp_path) not in response.text
    assert lab.cases() == list(tmp_path.glob("cases/*/*")) == list(tmp_path.glob("ran")) == []


@pytest.mark.parametrize("how", ["link", "virtual", "raw"])
def test_a_file_that_points_to_another_is_refused(lab, tmp_path, how):
    write_bag(secret := tmp_path / "secret.h5", np.ones((4, WIDTH), "f4"))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if how == "link":
            file["group/inner"] = h5py.ExternalLink(str(secret), "features")
            file["features"] = h5py.SoftLink("/group/inner")
        elif how == "virtual":
            layout = h5py.VirtualLayout((4, WIDTH), "f4")
            layout[:] = h5py.VirtualSource(str(secret), "features", (4, WIDTH))
            file.create_virtual_dataset("features", layout)
        else:
            file.create_dataset("features", (4, WIDTH), "u1", external=[(str(secret), 0, 64)])
    assert "points to another file" in lab.send(tmp_path / "a.h5").json()["detail"]


@pytest.mark.parametrize(
    "name",
    ["../../x.h5", "C:\\a\\..\\x.h5", "..h5", "'=x.svs.h5", f"{'ö' * 300}.h5", "features.h5"],
)
def test_any_name_stays_in_the_log_and_can_be_learned(lab, model, cohort, tmp_path, name):
    lab.review(lab.answered(cohort.file("kidney-0-00"), name), ADENO)
    assert len(list(tmp_path.glob("cases/features/[!.]*.h5"))) == 1
    assert histocl.learn(model, tmp_path / "cases", report=False) == [2]


def test_users_text_stays_text_on_every_page(lab, cohort):
    case = lab.answered(cohort.file("lung-0-12"), "<img src=x>.h5", case_id=EVIL, site=EVIL)
    lab.review(case, ADENO, reviewer=EVIL)
    for address in ("/rows", "/trend", f"/cases/{case['id']}/"):
        text = lab.http.get(address).text
        assert "&lt;img src=x" in text
        assert "<img src=x" not in text


def test_limits_give_a_4xx(model, cohort, tmp_path, monkeypatch):
    lab = in_process(model, tmp_path / "cases", max_upload=1e-4)
    (large := tmp_path / "large.svs").write_bytes(bytes(200_000))
    assert lab.send(large).status_code == 413
    start = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.svs"\r\n\r\n'
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    unsized = lab.http.post("/api/cases", content=iter([start, bytes(200_000)]), headers=kind)
    assert unsized.status_code == 413
    monkeypatch.setattr(uploads, "MOST_NUMBERS", 10)
    assert lab.send(cohort.file("lung-0-12")).status_code == 413
    monkeypatch.setattr(service, "MOST_WAITING", 1)
    scans = [cohort.file("lung-0-11"), cohort.file("lung-0-12"), cohort.file("lung-0-11")]
    assert [lab.send(each, "a.svs").status_code for each in scans] == [202, 429, 202]
    assert lab.send(scans[0], "a.svs", patient="P").status_code == 422
    twice = [("file", ("a.svs", b"a")), ("file", ("b.svs", b"b"))]
    assert lab.http.post("/api/cases", files=twice).status_code == 422


def test_every_route_needs_the_token(lab):
    del lab.http.headers["Authorization"]
    pages = ("/", "/rows", "/trend", "/docs", "/openapi.json", "/cases/1/", "/cases/1/slide.jpg")
    for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": f"Bearer {TOKEN}x"}):
        for address in (*pages, "/api/model", "/api/cases", f"/api/cases?token={TOKEN}"):
            assert lab.http.get(address, headers=headers).status_code == 401
        assert lab.http.post("/api/cases", headers=headers).status_code == 401
    assert lab.http.get("/", headers=BEARER).status_code == 200


def test_another_name_or_site_is_refused_even_with_the_token(lab, model, tmp_path):
    for headers, status in (
        ({"Host": "lab.example"}, 400),
        ({"Host": "localhost:9000"}, 200),
        ({"Origin": "http://lab.example"}, 403),
        ({"Origin": "http://127.0.0.1:9000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:8000"}, 200),
    ):
        assert lab.http.get("/api/cases", headers=headers).status_code == status
    named = in_process(model, tmp_path / "other", allow_host=["Lab.example"])
    assert named.http.get("/api/cases", headers={"Host": "lab.example"}).status_code == 200


def test_a_browsers_cookie_changes_nothing_without_its_origin(lab, cohort):
    case = lab.answered(cohort.file("lung-0-12"))
    del lab.http.headers["Authorization"]
    entered = lab.http.get(f"/?token={TOKEN}")
    cookie = entered.history[0].headers["set-cookie"]
    assert (entered.status_code, entered.url.query, TOKEN in cookie) == (200, b"", False)
    assert "HttpOnly" in cookie
    assert lab.review(case, ADENO).status_code == 401
    lab.http.headers["Origin"] = "http://127.0.0.1:8000"
    assert lab.review(case, ADENO).status_code == 200


def test_a_server_refuses_to_start_where_it_could_do_harm(run, model, cohort, monkeypatch):
    for words, said in (
        (["--cases", cohort.folder], "holds other things"),
        (["--cases", model / "cases"], "lies in that of the model"),
        (["--cases", cohort.folder / "a/b", "--inbox", cohort.folder / "a"], "lies in"),
        (["--cases", cohort.folder / "a", "--task", "skin"], "has not learned a task"),
    ):
        assert said in " ".join(run("serve", model, "--port", 0, *words).err.split())
    monkeypatch.setenv("HISTOCL_TOKEN", "short")
    assert "16" in run("serve", model, "--cases", cohort.folder / "a", "--host", "0.0.0.0").err
