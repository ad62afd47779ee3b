"""Pictures, each as the bytes of a PNG file."""

import io
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_MARKERS = "os^Dv"
_PANELS_A_ROW = 5

Arguments = ParamSpec("Arguments")


def _as_png(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        picture = io.BytesIO()
        # A user's dollar sign is not mathematics.
        with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
            draw(*args, **kwargs).savefig(
                picture, format="png", dpi=110, metadata={"Software": None}
            )
        return picture.getvalue()

    return drawn


@_as_png
def contact_sheet(tiles: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """``tiles[row's name][column's name]`` is an ``[H, W, 3]`` image."""
    columns = len(next(iter(tiles.values())))
    figure = Figure((1.3 * columns + 0.7, 1.3 * len(tiles) + 0.4), layout="constrained")
    grid = figure.subplots(len(tiles), columns, squeeze=False)
    for row, (name, images) in zip(grid, tiles.items(), strict=True):
        row[0].set_ylabel(textwrap.fill(name, 16))
        for axes, top, (label, image) in zip(row, grid[0], images.items(), strict=True):
            axes.imshow(image)
            axes.set(xticks=[], yticks=[])
            top.set_title(textwrap.fill(label, 16), size=9)
    return figure


@_as_png
def curves(
    panels: Mapping[str, Mapping[str, np.ndarray]], updates: Sequence[str], y: str
) -> Figure:
    """``panels[title][method]`` holds the ``[U]`` scores, in percent, after each update."""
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


@_as_png
def matrices(scores: Mapping[str, np.ndarray]) -> Figure:
    """Each method's ``[U, U]`` scores in percent, with NaN where there is none."""
    figure = Figure(layout="constrained")
    for axes, matrix in zip(_panels(figure, list(scores)), scores.values(), strict=True):
        axes.imshow(matrix, cmap="Blues", vmin=0, vmax=100)
        numbers = range(len(matrix)), [str(n + 1) for n in range(len(matrix))]
        axes.set_xticks(*numbers)
        axes.set_yticks(*numbers)
        for (i, j), score in np.ndenumerate(matrix):
            if len(matrix) <= 10 and not np.isnan(score):
                ink = "white" if score > 60 else "black"
                axes.text(j, i, f"{score:.0f}", ha="center", va="center", color=ink, size=8)
    figure.supxlabel("the update that is scored", size=9)
    figure.supylabel("after the update", size=9)
    return figure


@_as_png
def maps(points: Mapping[str, np.ndarray], groups: Sequence[str]) -> Figure:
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


@_as_png
def diagnostics(
    rocs: Mapping[str, Mapping[str, Sequence[np.ndarray]]],
    calibration: Mapping[str, Sequence[np.ndarray]],
) -> Figure:
    """A panel of each class's (x, y) for each title, then one of (confidence, accuracy, share)."""
    figure = Figure((3.7 * (len(rocs) + 1), 3.6), layout="constrained")
    *firsts, last = row = figure.subplots(1, len(rocs) + 1, squeeze=False)[0]
    for axes, (title, lines) in zip(firsts, rocs.items(), strict=True):
        drawn = [axes.plot(x, y)[0] for x, y in lines.values()]
        axes.legend(
            drawn, [textwrap.fill(name, 32) for name in lines], loc="lower right", fontsize=8
        )
        axes.set(title=title, xlabel="1 - specificity", ylabel="sensitivity")
    for colour, (name, (stated, right, shares)) in zip("km", calibration.items(), strict=False):
        last.plot(stated, right, colour, linewidth=0.6, label=name)
        last.scatter(stated, right, 8 + 200 * shares, colour, alpha=0.5, linewidths=0)
    last.legend(loc="lower right", fontsize=8)
    last.set(title="Calibration", xlabel="top probability", ylabel="share of right answers")
    for axes in row:
        axes.axline((0, 0), slope=1, color="0.7", linestyle=":", zorder=0)
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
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
