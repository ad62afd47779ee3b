"""Pictures, as the bytes of a file."""

import io
import textwrap
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_UNSIGNED = {"png": {"Software": None}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}

Arguments = ParamSpec("Arguments")


def saved(draw: Callable[[], Figure], *formats: str) -> list[bytes]:
    """A figure as a file in each format: png, pdf or svg. Text stays text where it can."""
    files = [io.BytesIO() for _ in formats]
    # A user's dollar sign is not mathematics.
    with matplotlib.rc_context(
        {"text.parse_math": False, "font.size": 9, "pdf.fonttype": 42, "svg.fonttype": "none"}
    ):
        figure = draw()
        for file, kind in zip(files, formats, strict=True):
            figure.savefig(file, format=kind, dpi=110, metadata=_UNSIGNED[kind])
    return [file.getvalue() for file in files]


def as_png(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    """Makes a function that draws a figure give the bytes of a PNG file."""

    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        return saved(partial(draw, *args, **kwargs), "png")[0]

    return drawn


def unit_square(axes: Axes, title: str, x: str, y: str) -> None:
    """Make both axes run from 0 to 1, with the diagonal."""
    axes.axline((0, 0), slope=1, color="0.7", linestyle=":", zorder=0)
    axes.set(title=title, xlabel=x, ylabel=y, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))


@as_png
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
