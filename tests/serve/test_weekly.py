"""A real server on loopback: the weekly loop in Chromium, and a kill."""

import itertools
import threading
from contextlib import suppress

import httpx
from browsing import browser, expect, page, press  # noqa: F401
from serving import TOKEN, in_a_process
from synthetic import normal, write_bag
from synthetic_slides import PINK, PURPLE, write_slide

import histocl


def test_slides_arrive_are_reviewed_and_learned_and_the_new_version_answers(
    page, scan_model, tmp_path, run
):
    cases, inbox = tmp_path / "cases", tmp_path / "inbox"
    with in_a_process(scan_model, "--cases", cases, "--inbox", inbox) as lab:
        for seed, name in enumerate("abc", start=20):
            write_slide(inbox / f"{name}.tiff", colour=PURPLE if name == "b" else PINK, seed=seed)
        lab.settled(3)
        page.goto(f"{lab.address}?token={TOKEN}")
        page.get_by_role("button", name="slide", exact=True).click()
        expect(page.locator("tbody th")).to_have_text(["a", "b", "c"])
        page.get_by_role("link", name="a", exact=True).click()
        page.fill("#reviewer", "Dr. Ö")
        viewer = page.frame_locator("iframe")
        viewer.locator("section:visible button").first.click()  # keys work in the viewer too
        expect(viewer.locator("section:visible img").first).to_have_js_property(
            "naturalHeight", 224
        )
        for key, then in (("c", "b"), ("1", "c"), ("p", "b"), ("2", "c")):
            press(page, key)
            expect(viewer.locator("h1")).to_have_text(then)
        press(page, "Escape")
        expect(page.locator("td.review")).to_have_text(["confirmed", "confirmed", ""])
        assert [len(case["reviews"]) for case in lab.cases()] == [1, 2, 0]
        assert run("learn", scan_model, cases).code == 0
        assert histocl.info(scan_model)["updates"][-1]["labels"] == {"pink": 1, "purple": 1}
        write_slide(inbox / "d.tiff", colour=PURPLE, seed=30)
        assert [case["version"] for case in lab.settled(4)] == [1, 1, 1, 2]
        page.reload()
        expect(page.locator("tbody th")).to_have_text(["c", "d"])
        page.get_by_role("link", name="d", exact=True).click()
        expect(viewer.locator("footer")).to_contain_text("Version 2 of the model “scan-model”")
        page.goto(f"{lab.address}docs")
        expect(page.get_by_text("/api/model")).to_be_visible()
        lab.process.terminate()
        assert lab.process.wait(30) == 0


def test_a_kill_loses_nothing_that_was_acknowledged(scan_model, tmp_path, run):
    words, width = (
        (scan_model, "--cases", tmp_path / "cases"),
        histocl.info(scan_model)["features"]["width"],
    )
    cases, reviews, scans, enough = set(), set(), [], threading.Event()

    def send(lab, worker):
        with suppress(httpx.TransportError):
            for number in itertools.count():
                path = tmp_path / f"f{worker}-{number}.h5"
                write_bag(path, normal(5, width, key=path.name))
                cases.add((case := lab.answered(path))["id"])
                reviews.add(lab.review(case, "pink", "stain").raise_for_status().json()["id"])
                if len(reviews) > 20:
                    enough.set()

    for seed in range(3):
        write_slide(tmp_path / f"{seed}.tiff", seed=40 + seed)
    with in_a_process(*words) as lab:
        senders = [threading.Thread(target=send, args=(lab, n)) for n in range(4)]
        for sender in senders:
            sender.start()
        assert enough.wait(60)
        scans += [lab.answered(tmp_path / f"{seed}.tiff")["id"] for seed in range(3)]
        lab.process.kill()
        for sender in senders:
            sender.join()
    with in_a_process(*words) as lab:
        found = {case["id"]: case for case in lab.settled(1)}
        assert "another server" in run("serve", *words, "--port", 0).err
    assert {found[number]["state"] for number in (*cases, *scans)} == {"answered"}
    assert all(found[number]["reviews"] for number in reviews)
    assert len(list(tmp_path.glob("cases/features/*"))) == len(found)
