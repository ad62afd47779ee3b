"""Raw slides: the queue, the inbox, and the viewer that reads them."""

import io
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from serving import in_process
from synthetic_slides import PINK, PURPLE, write_slide

import histocl
from histocl.cases import log as case_log
from histocl.serve import inbox as watching
from histocl.serve.inbox import Inbox
from histocl.serve.worker import Worker


@pytest.fixture
def lab(scan_model, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "STILL_SECONDS", 0)
    (tmp_path / "inbox").mkdir()
    return in_process(scan_model, tmp_path / "cases")


def work(lab, looks=2):
    """As after a restart."""
    inbox, worker = (
        Inbox(lab.service, lab.service.log.folder.with_name("inbox")),
        Worker(lab.service),
    )
    for _ in range(looks):
        inbox.look()
    while worker.step():
        pass
    return [(case["slide_id"], case["state"]) for case in lab.cases()]


def test_uploads_are_queued_and_a_damaged_one_fails_alone(lab, scan_model, tmp_path):
    write_slide(good := tmp_path / "good.tiff", colour=PURPLE, seed=9)
    (bad := tmp_path / "bad.tiff").write_bytes(good.read_bytes()[:300])
    assert [lab.send(path).status_code for path in (bad, good, good)] == [202, 202, 202]
    assert lab.review({"id": 2}, "pink", "stain").status_code == 409
    assert work(lab) == [("bad", "failed"), ("good", "answered")]
    (expected,), again = histocl.predict(scan_model, good), lab.send(good)
    assert (again.status_code, again.json()["id"]) == (200, 2)
    assert again.json()["answers"][0]["probability"] == pytest.approx(expected.probability)
    assert "bad.tiff" in lab.cases()[0]["error"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of a stalled copy")
def test_a_file_is_not_read_while_it_is_being_copied(lab, tmp_path):
    write_slide(whole := tmp_path / "a.tiff", seed=9)
    with (tmp_path / "inbox/a.tiff").open("wb", buffering=0) as copy:
        copy.write(whole.read_bytes()[:300])
        assert work(lab) == []
        copy.write(whole.read_bytes()[300:])
    assert work(lab, looks=1) == []
    assert work(lab) == work(lab) == [("a", "answered")]
    assert list(tmp_path.glob("cases/slides/*")) == []


def test_a_copy_that_is_resumed_replaces_its_failed_case(lab, tmp_path, caplog):
    write_slide(whole := tmp_path / "a.tiff", seed=9)
    for name in ("a.tiff", "b.h5", "c.tiff.part"):
        (tmp_path / "inbox" / name).write_bytes(whole.read_bytes()[: 300 + len(name)])
    (tmp_path / "inbox/notes.txt").write_text("Scanned on Monday.")
    assert work(lab) == [("a", "failed"), ("b", "failed")]
    assert "notes.txt is no slide" in caplog.text
    shutil.copy(whole, tmp_path / "inbox")
    assert work(lab) == [("b", "failed"), ("a", "answered")]


def test_an_erased_scan_is_not_taken_from_the_inbox_again(lab, scan_model, tmp_path):
    write_slide(scan := tmp_path / "inbox/a.tiff", seed=9)
    work(lab)
    done = histocl.forget(scan_model, "a", erase=True, cases=tmp_path / "cases")
    assert (done.in_inbox, scan.is_file(), work(lab)) == ([str(scan)], True, [])
    scan.rename(scan.with_name("moved.tiff"))
    assert work(lab) == []


def test_a_scan_is_answered_once_its_share_has_come_back(lab, tmp_path):
    write_slide(tmp_path / "inbox/a.tiff", seed=9)
    inbox, worker = Inbox(lab.service, tmp_path / "inbox"), Worker(lab.service)
    inbox.look(), inbox.look()
    for old, new, state in (("inbox", "away", "failed"), ("away", "inbox", "answered")):
        (tmp_path / old).rename(tmp_path / new)
        inbox.look(), worker.step()
        assert [case["state"] for case in lab.cases()] == [state]


def test_the_usual_task_is_followed_through_a_rename(scan_model, lab, tmp_path):
    lab = in_process(scan_model, tmp_path / "other", task="stain")
    histocl.rename(scan_model, "stain", "colour")
    write_slide(tmp_path / "inbox/a.tiff", seed=9)
    assert work(lab) == [("a", "answered")]


def test_a_renamed_case_keeps_its_scan_from_the_next_of_that_name(lab, tmp_path):
    for seed in (9, 10):
        write_slide(scan := tmp_path / "a.tiff", seed=seed)
        lab.send(scan)
        work(lab)
        lab.service.log.rename(lab.service.log.cases()[-1], ["a"])
    assert len({path.read_bytes() for path in tmp_path.glob("cases/slides/*")}) == 2


def test_the_viewer_reads_the_scan_itself_and_never_another_of_its_name(lab, tmp_path):
    write_slide(scan := tmp_path / "inbox/a.tiff", colour=PINK, seed=9)
    work(lab)
    before = sorted(tmp_path.glob("cases/*/*"))
    strip = Image.open(io.BytesIO(lab.http.get("/cases/1/top-tiles/0.jpg").content))
    assert np.abs(np.asarray(strip).mean((0, 1)) - PINK).max() < 15
    for name in ("zoom/0/0_0.jpg", "maps/1.jpg", "slide.jpg"):
        assert lab.http.get(f"/cases/1/{name}").headers["content-type"] == "image/jpeg"
    for name in ("zoom/9/0_0.jpg", "zoom/0/99_0.jpg", "maps/2.jpg"):
        assert lab.http.get(f"/cases/1/{name}").status_code == 404
    overlay = lab.http.get("/cases/1/overlay.geojson")
    assert overlay.headers["content-disposition"] == 'attachment; filename="a.geojson"'
    assert len(overlay.json()["features"]) == strip.width // strip.height
    assert sorted(tmp_path.glob("cases/*/*")) == before
    write_slide(scan, colour=PURPLE, seed=10)
    assert "drawn in grey" in lab.http.get("/cases/1/").text


def test_a_file_whose_case_was_never_committed_is_cleared_away(lab, tmp_path, monkeypatch):
    log = lab.service.log
    (folder := log.folder / "incoming/killed").mkdir()
    (upload := folder / "a.svs").write_bytes(b"a")
    monkeypatch.setattr(case_log.CaseLog, "_store", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        log.add(lab.service.new_case("a.svs"), upload)
    assert (lab.cases(), len(list(log.folder.glob("slides/*")))) == ([], 1)
    with log.alone():
        assert list(log.folder.glob("*/*")) == []
