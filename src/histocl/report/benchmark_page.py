"""The benchmark's report: one HTML file that needs no other."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from histocl.report import figures
from histocl.report.rendering import render
from histocl.report.wording import MODE_TITLES

_MODES = {mode: f"task {title}" for mode, title in MODE_TITLES.items()}


def benchmark_page(results: Mapping[str, Any]) -> str:
    """The page for the content of a ``results.json``."""
    sections = [_section(s, results) for s in results["scenarios"] if s["methods"]]
    return render("benchmark.html", results=results, sections=sections)


def _section(scenario: Mapping[str, Any], results: Mapping[str, Any]) -> dict[str, Any]:
    own = [run for run in results["runs"] if run["scenario"] == scenario["name"]]
    runs = {method: [r for r in own if r["method"] == method] for method in scenario["methods"]}
    first, score = own[0], results["score"]
    # With one task, telling it changes nothing.
    modes = _MODES if first["tasks"] > 1 else {scenario["mode"]: "all classes"}
    alike = all(run["updates"] == first["updates"] for run in own)
    updates = first["updates"] if alike else [str(n + 1) for n in range(len(first["updates"]))]
    matrices = {
        title: {method: _mean_matrix(found, mode, score) for method, found in runs.items()}
        for mode, title in modes.items()
    }
    so_far = {
        title: {method: np.nanmean(_learned(matrix), 1) for method, matrix in each.items()}
        for title, each in matrices.items()
    }
    points = {
        f"{run['method']}\nsilhouette {run['figures']['silhouette']:z.2f}": np.array(run["points"])
        for run in own
        if run["points"]
    }
    y = f"{score.replace('_', ' ')} on the updates so far (%)"
    return {
        **scenario,
        "modes": modes,
        "updates": updates,
        "names": list(dict.fromkeys(name for run in own for name in run["updates"])),
        "grouped_by": "task" if first["tasks"] > 1 else "class",
        "curves": figures.curves(so_far, updates, y),
        "matrices": {title: figures.matrices(each) for title, each in matrices.items()},
        "maps": figures.maps(points, first["groups"]) if points else None,
        "searched": [r for r in own if r["search"] and r["seed"] == results["config"]["seeds"][0]],
    }


def _mean_matrix(runs: Sequence[Mapping[str, Any]], mode: str, score: str) -> np.ndarray:
    """``[U, U]`` in percent, with NaN where a run has no score."""
    each = [[[e[score] if e else np.nan for e in row] for row in r["matrix"][mode]] for r in runs]
    return 100 * np.mean(each, 0)


def _learned(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.tri(len(matrix), dtype=bool), matrix, np.nan)
