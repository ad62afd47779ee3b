"""What a server costs, on loopback: one answer, many clients during an update, and a long worklist.

The data folder is that of tcga6.py. The part `worklist` needs Chromium, and its log is synthetic:
one real case, copied 50,000 times.
"""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx
import pandas as pd
import psutil
import torch
from playwright.sync_api import sync_playwright
from runs import arguments

import histocl
from histocl.cases.log import CaseLog

TOKEN = "a-token-for-the-benchmark"
CLIENTS, CASES, LOGGED, LONG_TILES = 8, 2000, 50_000, 10_000
COMMAND = [sys.executable, "-m", "histocl"]


@contextmanager
def server(model: Path, cases: Path) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    words, env = ["serve", model, "--cases", cases, "--port", "0"], {"HISTOCL_TOKEN": TOKEN}
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, env=os.environ | env) as own:
        address = re.search(r"http://\S+", own.stdout.readline().decode())[0]
        headers = {"Authorization": f"Bearer {TOKEN}"}
        try:
            with httpx.Client(
                base_url=address, headers=headers, trust_env=False, timeout=60
            ) as http:
                yield http, psutil.Process(own.pid)
        finally:
            own.terminate()


def send(http: httpx.Client, path: Path) -> httpx.Response:
    return http.post("/api/cases", files={"file": (path.name, io.BytesIO(path.read_bytes()))})


def answer(model: Path, files: list[Path], scratch: Path) -> None:
    """Each file is new to the log, and goes to `Model.predict` and to the server in turn."""
    tiles, warm = (
        torch.cat([torch.load(path) for path in files[:400]]).float(),
        histocl.Model(model),
    )
    long = [scratch / f"long-{number}.pt" for number in range(21)]
    for path in long:
        torch.save(tiles[torch.randperm(len(tiles))[:LONG_TILES]], path)
    with server(model, scratch / "cases") as (http, _):
        for name, own in {"TCGA-6's bags": files[:201], f"{LONG_TILES} tiles": long}.items():
            seconds = []
            for path in own:
                start, _, middle = time.perf_counter(), warm.predict(path), time.perf_counter()
                send(http, path).raise_for_status()
                seconds.append((middle - start, time.perf_counter() - middle))
            alone, served = (1000 * median(each) for each in zip(*seconds[1:], strict=True))
            print(f"{name}: {alone:.1f} ms, and served {served:.1f}, {served / alone:.2f} times")


def load(model: Path, files: list[Path], scratch: Path, update: list[object]) -> None:
    with server(model, scratch / "cases") as (http, process), ThreadPoolExecutor(CLIENTS) as pool:
        start, learning = time.perf_counter(), subprocess.Popen([*COMMAND, *update])
        found = pd.DataFrame(
            (answer.status_code, answer.json().get("version"), process.memory_info().rss / 1e6)
            for answer in pool.map(lambda path: send(http, path), files[:CASES])
        ).set_axis(["status", "version", "MB"], axis=1)
        print(f"{CASES / (time.perf_counter() - start):.0f} cases a second")
        print(f"learn ended with {learning.wait()}", found.value_counts(["status", "version"]))
        print("MB by tenths:", found.MB.groupby(found.index * 10 // CASES).max().round().tolist())


def worklist(model: Path, files: list[Path], scratch: Path) -> None:
    with server(model, scratch / "cases") as (http, _), sync_playwright() as driver:
        send(http, files[0]).raise_for_status()
        _multiply(scratch / "cases")
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{http.base_url}?token={TOKEN}")
        for address in ("#show=queue", "#show=all&sort=slide+ascending", "trend"):
            seconds = []
            for _ in range(5):
                page.goto("about:blank")
                start = time.perf_counter()
                page.goto(f"{http.base_url}{address}")
                page.locator("tbody tr").first.wait_for()
                seconds.append(time.perf_counter() - start)
            print(f"{address}, with {LOGGED} cases: {median(seconds):.2f} s")


def _multiply(folder: Path) -> None:
    own = dict.fromkeys(
        ("name", "name_key", "slide_id", "search", "input_hash"), "hex(randomblob(20))"
    )
    own |= dict.fromkeys(("priority", "probability"), "abs(random() % 1000) / 1000.0")
    own |= {"id": "n", "case_number": "n", "created": "datetime(created, -(n % 700) || ' days')"}
    with CaseLog(folder) as log, log.database.writing() as db:
        for table in ("cases", "answers"):
            names = [row["name"] for row in db.execute(f"PRAGMA table_info({table})")]
            db.execute(
                f"WITH RECURSIVE each(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM each"
                f" WHERE n < {LOGGED}) INSERT INTO {table}"
                f" SELECT {', '.join(own.get(name, name) for name in names)} FROM each, {table}"
            )


def main() -> None:
    args = arguments(__doc__, ["answer", "load", "worklist"])
    table, model = args.data / "slides.csv", histocl.Model(args.out / "model")
    if not model.version:
        columns = histocl.Columns(split="fold_0")
        model.learn(table, tasks=["lung", "kidney", "cervix"], columns=columns, report=False)
    files = sorted((args.data / "features").glob("*.pt"), key=lambda path: path.stem[::-1])
    for part in args.parts:
        with tempfile.TemporaryDirectory(dir=args.out) as folder:
            own = model.save(Path(folder, "model"))
            update = ["learn", own, table, "--task", "testis", "--split-column", "fold_0"]
            run = {"answer": answer, "load": load, "worklist": worklist}[part]
            run(own, files, Path(folder), *([[*update, "--no-report"]] if part == "load" else []))


if __name__ == "__main__":
    main()
