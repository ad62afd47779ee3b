"""The benchmark's report, one HTML file that needs no other, and its figures for a paper."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from histocl.report.benchmark_tables import (
    Cell,
    MainTable,
    bare_name,
    benchmark_verdicts,
    class_tables,
    class_title,
    finished,
    has_mode,
    main_tables,
    score_title,
    section_title,
)
from histocl.report.figures import saved, unit_square
from histocl.report.pages import render
from histocl.report.wording import MODE_TITLES, MODES_EXPLAINED, VALUE_TITLES, in_percent

_MODES = {mode: f"task {title}" for mode, title in MODE_TITLES.items()}

Keep = Callable[[str, Callable[[], Figure]], bytes]
_MARKERS = "os^Dv"
_PANELS_A_ROW, _ROCS_A_ROW = 5, 3


def benchmark_page(results: Mapping[str, Any]) -> tuple[str, dict[str, bytes]]:
    """The page for the content of a ``results.json``, and its figures as PDF and SVG, by name."""
    files: dict[str, bytes] = {}

    def keep(scenario: str, folds: str | None, name: str, draw: Callable[[], Figure]) -> bytes:
        number = names.index(scenario) + 1
        stem = f"scenario-{number}-by-{folds}-{name}" if folds else f"scenario-{number}-{name}"
        png, files[f"{stem}.pdf"], files[f"{stem}.svg"] = saved(draw, "png", "pdf", "svg")
        return png

    done = finished(results)
    names = list(dict.fromkeys(each["scenario"] for each in done))
    summaries = [
        (table, keep(name, "", "scores", partial(_draw_intervals, table)))
        for name, table in zip(names, main_tables(results), strict=True)
    ]
    sections = [_section(s, results, partial(keep, s["scenario"], s["folds"])) for s in done]
    modes = MODES_EXPLAINED if any(len(section["modes"]) > 1 for section in sections) else ()
    shown = {"results": results, "summaries": summaries, "sections": sections, "modes": modes}
    return render("benchmark.html", **shown, found_verdicts=benchmark_verdicts(results)), files


def _section(scenario: Mapping[str, Any], results: Mapping[str, Any], keep: Keep) -> dict[str, Any]:
    own = [run for run in results["runs"] if run["scenario"] == scenario["name"]]
    class_scores = sum(map(has_mode, scenario["main"]))
    names = (score_title(n, scenario) for n in scenario["main"] if n != "word_accuracy")
    percent = all(in_percent(bare_name(name)) for name in scenario["main"])
    section = {
        **scenario,
        "factor": 100 if percent else 1,
        "unit": ", in percent" if percent else "",
        "heading": section_title(scenario),
        "score": " or ".join(dict.fromkeys(name.partition(",")[0] for name in names)),
        # With one task, telling it changes nothing.
        "modes": _MODES if class_scores > 1 else {scenario["mode"]: "all rows"},
        "has_classes": bool(class_scores),
        "value_scores": {n: title for n, title in VALUE_TITLES.items() if n in own[0]["figures"]},
        "class_tables": class_tables(scenario),
        "roc": scenario["classes"] and keep("roc", partial(_draw_rocs, scenario["classes"])),
        "differences": [
            (line, score_title(line["score"], scenario), _difference(line))
            for line in scenario["comparisons"]
        ],
        "searched": [r for r in own if r["search"] and r["seed"] == results["config"]["seeds"][0]],
    }
    return section | _update_by_update(section, own, keep) if scenario["continual"] else section


def _update_by_update(
    section: Mapping[str, Any], runs: Sequence[Mapping[str, Any]], keep: Keep
) -> dict[str, Any]:
    """What a section shows only if it has several updates."""
    first, modes, factor = runs[0], section["modes"], section["factor"]
    alike = all(run["updates"] == first["updates"] for run in runs)
    updates = first["updates"] if alike else [str(n + 1) for n in range(len(first["updates"]))]
    each = {method: [r for r in runs if r["method"] == method] for method in section["methods"]}
    matrices = {
        mode: {m: factor * _mean_matrix(own, mode) for m, own in each.items()} for mode in modes
    }
    so_far = {
        modes[mode]: {method: _mean_so_far(matrix) for method, matrix in own.items()}
        for mode, own in matrices.items()
    }
    points = {
        f"{run['method']}\nsilhouette {run['figures']['silhouette']:z.2f}": np.array(run["points"])
        for run in runs
        if run["points"]
    }
    y = f"{section['score']} on the updates so far{section['unit']}"
    return {
        "updates": updates,
        "names": list(dict.fromkeys(name for run in runs for name in run["updates"])),
        "grouped_by": "task" if first["tasks"] > 1 else "class",
        "curves": keep("curves", partial(_draw_curves, so_far, updates, y)),
        "matrices": {
            modes[mode]: keep(f"matrix-{mode}", partial(_draw_matrices, own, factor))
            for mode, own in matrices.items()
        },
        "maps": keep("tsne", partial(_draw_maps, points, first["groups"])) if points else None,
    }


def _difference(line: Mapping[str, Any]) -> str:
    interval = None if line["low"] is None else [line["low"], line["high"]]
    return Cell(line["score"], line["difference"], interval).text("+")


def _mean_matrix(runs: Sequence[Mapping[str, Any]], mode: str) -> np.ndarray:
    """``[U, U]``, with NaN where a run has no score."""
    return np.array([run["main_matrix"][mode] for run in runs], dtype=float).mean(0)


def _mean_so_far(matrix: np.ndarray) -> np.ndarray:
    learned = np.tri(len(matrix), dtype=bool) & ~np.isnan(matrix)
    return np.ma.array(matrix, mask=~learned).mean(1).filled(np.nan)


def _draw_intervals(table: MainTable) -> Figure:
    """A panel for each of the table's columns, with each method's mean and 95% interval."""
    size = 1.8 + 2.6 * len(table.columns), 1.1 + 0.26 * len(table.rows)
    figure = Figure(size, layout="constrained")
    row = figure.subplots(1, len(table.columns), sharey=True, squeeze=False)[0]
    for place, (axes, title) in enumerate(zip(row, table.columns, strict=True)):
        for height, cells in enumerate(table.rows.values()):
            cell = cells[place]
            numbers = np.array([cell.mean, *(cell.interval or ())], dtype=float)
            numbers *= 100 if in_percent(bare_name(cell.name)) else 1
            axes.plot(numbers, [height] * len(numbers), "o-C0", markersize=4, markevery=[0])
        axes.set_title(textwrap.fill(title, 30), size=9)
        axes.grid(alpha=0.3)
    row[0].set_yticks(range(len(table.rows)), [textwrap.shorten(name, 50) for name in table.rows])
    row[0].set_ylim(len(table.rows) - 0.5, -0.5)
    return figure


def _draw_rocs(entries: Sequence[Mapping[str, Any]]) -> Figure:
    """A panel for each class, with each method's mean ROC curve and its pointwise 95% band."""
    columns = min(len(entries), _ROCS_A_ROW)
    rows = math.ceil(len(entries) / columns)
    figure = Figure((4.2 * columns, 4.2 * rows), layout="constrained")
    for place, entry in enumerate(entries, start=1):
        axes, lines, names = figure.add_subplot(rows, columns, place), [], []
        for number, (method, found) in enumerate(entry["methods"].items()):
            if curve := found["roc"]:
                rates, colour = np.linspace(0, 1, len(curve["mean"])), _colour(number)
                axes.fill_between(rates, curve["low"], curve["high"], fc=colour, alpha=0.15)
                lines += axes.plot([0, *rates], [0, *curve["mean"]], color=colour)
                names.append(f"{method}: {Cell('auroc', **found['auroc']).text()}")
        axes.legend(lines, names, title="AUROC", loc="lower right", fontsize=8)
        unit_square(axes, textwrap.fill(class_title(entry), 45), "1 - specificity", "sensitivity")
    return figure


def _draw_curves(
    panels: Mapping[str, Mapping[str, np.ndarray]], updates: Sequence[str], y: str
) -> Figure:
    """``panels[title][method]`` holds the ``[U]`` scores after each update."""
    methods = list(next(iter(panels.values())))
    figure = Figure((3 + 4.5 * len(panels), max(4, 0.2 * len(methods))), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, lines) in zip(row, panels.items(), strict=True):
        for number, scores in enumerate(lines.values()):
            axes.plot(scores, _style(number), color=_colour(number), markersize=4)
        axes.set_xticks(range(len(updates)), [textwrap.fill(name, 12) for name in updates], size=8)
        axes.set(title=title, xlabel="after the update")
        axes.grid(alpha=0.3)
    row[0].set_ylabel(y)
    figure.legend(row[0].lines, methods, loc="outside right upper", frameon=False)
    return figure


def _draw_matrices(scores: Mapping[str, np.ndarray], best: int) -> Figure:
    """Each method's ``[U, U]`` scores, up to ``best``, with NaN where there is none."""
    figure = Figure(layout="constrained")
    for axes, matrix in zip(_panels(figure, list(scores)), scores.values(), strict=True):
        axes.imshow(matrix, cmap="Blues", vmin=0, vmax=best)
        numbers = range(len(matrix)), [str(n + 1) for n in range(len(matrix))]
        axes.set_xticks(*numbers)
        axes.set_yticks(*numbers)
        for (i, j), score in np.ndenumerate(matrix):
            if len(matrix) <= 10 and not np.isnan(score):
                ink = "white" if score > 0.6 * best else "black"
                text, size = (f"{score:.0f}", 8) if best > 1 else (f"{score:.2f}", 6)
                axes.text(j, i, text, ha="center", va="center", color=ink, size=size)
    figure.supxlabel("the update that is scored", size=9)
    figure.supylabel("after the update", size=9)
    return figure


def _draw_maps(points: Mapping[str, np.ndarray], groups: Sequence[str]) -> Figure:
    """Each title's ``[B, 3]`` points: x, y and the number of a group."""
    figure = Figure(layout="constrained")
    for axes, found in zip(_panels(figure, list(points)), points.values(), strict=True):
        colours = [_colour(int(group)) for group in found[:, 2]]
        axes.scatter(found[:, 0], found[:, 1], 5, colours, linewidths=0)
        axes.set(xticks=[], yticks=[])
    dots = [Line2D([], [], marker="o", linestyle="", color=_colour(n)) for n in range(len(groups))]
    across = 2 * min(len(points), 4)
    figure.legend(dots, groups, loc="outside lower center", ncols=across, frameon=False)
    return figure


def _panels(figure: Figure, titles: Sequence[str]) -> Iterator[Axes]:
    columns = min(len(titles), _PANELS_A_ROW)
    rows = math.ceil(len(titles) / columns)
    figure.set_size_inches(2.3 * columns + 0.3, 2.4 * rows + 0.5)
    for number, title in enumerate(titles, start=1):
        axes = figure.add_subplot(rows, columns, number)
        axes.set_title("\n".join(textwrap.fill(line, 30) for line in title.splitlines()), size=9)
        yield axes


def _colour(number: int) -> str:
    return f"C{number % 10}"


def _style(number: int) -> str:
    """Colours repeat after ten lines, so the marker and the dashes change then."""
    turn = number // 10
    return _MARKERS[turn % len(_MARKERS)] + ("-", "--", ":")[turn % 3]
