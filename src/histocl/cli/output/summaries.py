"""The results of extraction, the demo and benchmarks, for people to read."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histocl.cli.output.tables import percent, show_table
from histocl.errors import counted
from histocl.report.wording import MODE_TITLES

if TYPE_CHECKING:
    from histocl import Extraction
    from histocl.demo.story import Retention

_ADVICE = """
Which to pick. A model keeps its encoder for good, so choose a pathology one for real work.
  with a GPU                uni2-h or virchow2; midnight needs no sign-up and allows commercial use
  on a CPU                  phikon; to try things out, resnet18
  as in COSFormer's paper   uni; plip if text should score the memory
Any other timm or transformers model works by hub name or folder. Offline, pass NAME=FOLDER.
Licences are second-hand: read the model card. A gated model needs `hf auth login`."""


def show_extraction(results: Sequence["Extraction"], out: Path) -> None:
    """How many slides were extracted, and which failed."""
    count = Counter(result.status for result in results)
    tiles = sum(result.tiles or 0 for result in results if result.status == "ok")
    print(f"Extracted {counted(count['ok'], 'slide')} ({counted(tiles, 'tile')}) into {out}.")
    if count["skipped"]:
        print(f"Already there: {counted(count['skipped'], 'slide')}.")
    if count["error"]:
        print(f"Failed: {counted(count['error'], 'slide')}.")
    for result in results:
        if result.error:
            print(f"  {result.error}".encode(errors="backslashreplace").decode())
    print(f"See {out / 'status.csv'}, and check the pictures in {out / 'masks'}.")


def show_encoders(encoders: Sequence[dict[str, Any]]) -> None:
    """The catalogue, and advice."""
    rows = [
        [e["name"], e["note"], "gated" if e["gated"] else "open", e["licence"], str(e["width"])]
        for e in encoders
    ]
    show_table(["name", "kind", "access", "licence", "width"], rows, left=4)
    print(_ADVICE)


def show_demo(results: Sequence["Retention"], folder: Path) -> None:
    """Each task's score when it was new and at the end, method by method."""
    print("\nBalanced accuracy on synthetic test slides, with the task not told:\n")
    header = [
        f"{r.method}:\njust learned" if first else "\nat the end"
        for r in results
        for first in (True, False)
    ]
    rows = [
        [task, *(percent(scores[task]) for r in results for scores in (r.fresh, r.final))]
        for task in results[0].final
    ]
    show_table(["task", *header], rows)
    model, slide = (shlex.quote(str(path)) for path in (results[0].model, results[0].test_slide))
    print(f"\nThe slides in {folder} are drawings, so these scores say nothing about real tissue.")
    print(f"Try:  histocl predict {model} {slide}")


def show_benchmark(results: dict[str, Any], out: Path) -> None:
    """Each scenario's main score, method by method."""
    score = results["score"]
    for scenario in results["scenarios"]:
        print(f"{scenario['name']}: {score.replace('_', ' ')}")
        rows = [
            [name, *(percent(found["figures"][f"{mode}_{score}"]["mean"]) for mode in MODE_TITLES)]
            for name, found in scenario["methods"].items()
        ]
        show_table(["method", *MODE_TITLES.values()], rows)
        print()
    if results["failed"]:
        print(f"Failed: {counted(len(results['failed']), 'run')}. The report gives the causes.")
    print(f"The report is {out / 'report.html'}.")
