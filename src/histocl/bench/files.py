"""Writing a benchmark's results: JSON, CSV files, LaTeX tables, figures and the page."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from histocl.base.writing import replacing, write_text
from histocl.bench.answers import Part
from histocl.bench.results import Run
from histocl.bench.scenarios import Stage
from histocl.data.classes import NO_CLASS
from histocl.data.tables.write import write_csv
from histocl.data.targets import TARGETS, ValueTarget
from histocl.report.benchmark_page import benchmark_page
from histocl.report.benchmark_tables import CLASS_FIGURES, latex_tables
from histocl.scoring.answers import MODES

Line = dict[str, Any]

_CELL = ("scenario", "method", "split", "seed")
_COMPARISON = ("scenario", "score", "method", "versus", "runs", "patients", "difference")


def write_files(results: Mapping[str, Any], runs: Sequence[Run], folder: Path) -> dict[str, Any]:
    """Write every file, and return results.json as it reads back."""
    text, scenarios = json.dumps(results), results["scenarios"]
    write_text(folder / "results.json", text)
    _write_lines(folder / "summary.csv", _CELL[:2], _summary_lines(scenarios))
    _write_lines(
        folder / "runs.csv",
        _CELL,
        ({n: r[n] for n in _CELL} | r["figures"] | {"tries": r["tries"]} for r in results["runs"]),
    )
    _write_lines(folder / "matrix.csv", _CELL, (line for r in runs for line in _matrix_lines(r)))
    _write_lines(
        folder / "predictions.csv",
        _CELL,
        (
            asdict(run.job.cell) | line
            for run in runs
            for line in prediction_lines(run.job.stages, run.answers)
        ),
    )
    _write_lines(
        folder / "comparisons.csv",
        _COMPARISON,
        ({"scenario": each["name"], **line} for each in scenarios for line in each["comparisons"]),
    )
    _write_lines(folder / "classes.csv", (*_CELL[:2], "task", "positive"), _class_lines(scenarios))
    write_text(folder / "summary.tex", latex_tables(results))
    page, pictures = benchmark_page(results)
    write_text(folder / "report.html", page)
    _write_pictures(folder / "figures", pictures)
    loaded: dict[str, Any] = json.loads(text)
    return loaded


def _write_lines(path: Path, first: Sequence[str], lines: Iterable[Line]) -> None:
    """The columns are ``first``, then those of any line."""
    lines = list(lines)
    columns = dict.fromkeys(first) | {name: None for line in lines for name in line}
    write_csv(path, [columns, *([line.get(name) for name in columns] for line in lines)])


def _write_pictures(folder: Path, pictures: Mapping[str, bytes]) -> None:
    for path in [*folder.glob("scenario-*.pdf"), *folder.glob("scenario-*.svg")]:
        path.unlink()  # or an earlier config's could pass for this one's
    for name, content in pictures.items():
        with replacing(folder / name) as temporary:
            temporary.write_bytes(content)


def _summary_lines(scenarios: Sequence[Any]) -> Iterator[Line]:
    for scenario in scenarios:
        for method, found in scenario["methods"].items():
            line = {"scenario": scenario["name"], "method": method, "runs": found["runs"]}
            for name, figure in found["figures"].items():
                line |= {name: figure["mean"], f"{name}_sd": figure["sd"]}
            for name, interval in found["intervals"].items():
                line[f"{name}_low"], line[f"{name}_high"] = interval or (None, None)
            yield line | {"tries": found["tries"], "inputs": found["inputs"]}


def _class_lines(scenarios: Sequence[Any]) -> Iterator[Line]:
    for scenario, entry in ((s, entry) for s in scenarios for entry in s["classes"]):
        for method, found in entry["methods"].items():
            line = {"scenario": scenario["name"], "method": method}
            for name in CLASS_FIGURES:
                low, high = found[name]["interval"] or (None, None)
                line |= {name: found[name]["mean"], f"{name}_low": low, f"{name}_high": high}
            yield line | {"task": entry["task"], "positive": entry["positive"]}


def _matrix_lines(run: Run) -> Iterator[Line]:
    names = run.outcome.updates
    for mode in MODES:
        for after, row in zip(names, run.outcome.matrix[mode], strict=True):
            for scored, entry in zip(names, row, strict=True):
                if entry:
                    place = {"mode": mode, "after": after, "scored": scored}
                    yield asdict(run.job.cell) | place | entry


def prediction_lines(stages: Sequence[Stage], parts: Sequence[Part]) -> Iterator[dict[str, Any]]:
    """A class's probability stands under its name with the task not told, and again told."""
    classes = stages[-1].classes
    names = [classes.name(number) for number in range(len(classes))]
    pairs = dict(enumerate(classes.pairs)) | {NO_CLASS: (None, None)}
    for part in parts:
        untold, told, target = part.modes["class_il"], part.modes["task_il"], TARGETS[part.target]
        for row, name in enumerate(told.ids.tolist()):
            task, truth = classes.pairs[told.truth[row]]
            line: dict[str, Any] = {"update": stages[part.update].name, "slide_id": name}
            line |= {"case_id": str(part.cases[row]), "task": task}
            if isinstance(target, ValueTarget):
                line |= zip(target.outcome_names, told.outcomes[row].tolist(), strict=True)
                yield line | {"value": float(told.values[row])}
                continue
            line["truth"] = truth
            line["answer_task"], line["answer"] = pairs[untold.choices[row]]
            line["answer_told"] = pairs[told.choices[row]][1]
            line |= zip(names, untold.probabilities[row].tolist(), strict=True)
            for number in classes.members(classes.task_of[told.truth[row]]):
                line[f"told: {names[number]}"] = float(told.probabilities[row, number])
            yield line
