"""The results of an extraction and of a benchmark, and the encoders, for people to read."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histocl.base.errors import counted
from histocl.cli.terminal import say, show_table
from histocl.report.benchmark_tables import benchmark_verdicts, class_tables, main_tables
from histocl.report.wording import MODES_EXPLAINED

if TYPE_CHECKING:
    from histocl import Extraction

_ACROSS = 2  # scores that fit 80 columns
_ADVICE = (
    "Changing a model's encoder takes work, so pick a pathology one for real work.",
    "These tell tissues apart more than hospitals (in brackets, PathoROB's robustness index):",
    "- With a GPU: virchow2 (0.86). For commercial use, virchow (0.82) or h-optimus-0 (0.81).",
    "- On a CPU: h0-mini (0.82). It costs little more than phikon (0.48).",
    "- Without a sign-up: midnight (not rated) with a GPU. To try things out, resnet18.",
    "- As in COSFormer's paper: uni, or plip if text should score the memory.",
    "Any other timm or transformers model works by hub name or folder. Offline, pass NAME=FOLDER.",
    "For CONCH or TITAN, extract with TRIDENT or STAMP, and learn from their files.",
    "Licences are second-hand: read the model card. A gated model needs `hf auth login`.",
)


def show_extraction(results: Sequence["Extraction"], out: Path) -> None:
    """How many slides were extracted, and which failed."""
    count = Counter(result.status for result in results)
    tiles = sum(result.tiles or 0 for result in results if result.status == "ok")
    say(f"Extracted {counted(count['ok'], 'slide')} ({counted(tiles, 'tile')}) into {out}.")
    if count["skipped"]:
        say(f"Already there: {counted(count['skipped'], 'slide')}.")
    if count["error"]:
        say(f"Failed: {counted(count['error'], 'slide')}.")
    for result in results:
        if result.error:
            say(f"  {result.error}")
    say(f"See {out / 'status.csv'}, and check the pictures in {out / 'masks'}.")


def show_encoders(encoders: Sequence[dict[str, Any]]) -> None:
    """The catalogue, and advice."""
    rows = [
        [e["name"], e["note"], "gated" if e["gated"] else "open", e["licence"], str(e["width"])]
        for e in encoders
    ]
    show_table(["name", "kind", "access", "licence", "width"], rows, left=4)
    say("", *_ADVICE)


def show_benchmark(results: dict[str, Any], out: Path) -> None:
    """Each scenario's main scores, method by method."""
    say(*map(str, benchmark_verdicts(results)), "")
    tables = [(table, _ACROSS) for table in main_tables(results)]
    tables += [(t, len(t.columns)) for each in results["scenarios"] for t in class_tables(each)]
    for table, across in tables:
        say(f"{table.title}, with 95% intervals", *table.notes)
        for start in range(0, len(table.columns), across):
            shown = slice(start, start + across)
            rows = [[name, *(c.text() for c in cells[shown])] for name, cells in table.rows.items()]
            show_table(["method", *table.columns[shown]], rows)
            print()
    if any(run["tasks"] > 1 for run in results["runs"]):
        say(*MODES_EXPLAINED)
    if results["failed"]:
        say(f"Failed: {counted(len(results['failed']), 'run')}. The report gives the causes.")
    say(f"The report is {out / 'report.html'}.")
