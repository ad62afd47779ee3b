"""The pages of a heatmaps folder: the worklist, and a viewer for each slide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

from histocl.base.writing import MARK
from histocl.data.features.coords import TileCoords
from histocl.data.targets import find_target
from histocl.report import heatmap
from histocl.report.deep_zoom import PIECE, Pyramid
from histocl.report.pages import render
from histocl.report.tile_maps import TileMap

LIBRARY, GROUND = "openseadragon.min.js", "slide.jpg"


@dataclass(frozen=True)
class Run:
    """What all pages say: the model's ``version``, the ``told`` tasks, and what scores mean.

    ``targets`` has the target of each task that answers with a value.
    """

    version: int
    meaning: str
    targets: Mapping[str, str] = field(default_factory=dict)
    told: Sequence[str] = ()

    def noun(self, task: str) -> str:
        """What a task's value is called."""
        return find_target(self.targets[task]).noun if task in self.targets else "value"


class Preview(NamedTuple):
    """The map that a task's row shows: its place among the slide's, and its top tile's score."""

    number: int
    label: str
    score: float
    picture: str


@dataclass
class Card:
    """A slide in the worklist, with each task's prediction. Paths start at the worklist's folder.

    ``previews`` are by task.
    """

    name: str
    predictions: Sequence[Mapping[str, Any]]
    notes: list[str] = field(default_factory=list)
    viewer: str | None = None
    overlay: str | None = None
    previews: dict[str, Preview] = field(default_factory=dict)

    @property
    def answered(self) -> bool:
        """Whether at least one task gave an answer."""
        return not all(prediction["error"] for prediction in self.predictions)


@dataclass
class View:
    """What a slide's viewer shows. ``mpp`` is the µm in one unit of ``coords``, if it is known.

    For each map, ``pictures`` names a file beside the viewer, and so does ``strips`` if the top
    tiles could be read.
    """

    coords: TileCoords
    maps: Sequence[TileMap]
    mpp: float | None
    pictures: list[str] = field(default_factory=list)
    strips: list[str] = field(default_factory=list)
    pyramid: Pyramid | None = None


def worklist_page(cards: Sequence[Card], run: Run) -> str:
    """A row for each slide and task."""
    rows = [(card, prediction) for card in cards for prediction in card.predictions]
    strange = sum(any(p["status"] == "unfamiliar" for p in card.predictions) for card in cards)
    return render("slides.html", cards=cards, rows=rows, strange=strange, run=run)


def viewer_page(card: Card, view: View, run: Run) -> str:
    """The page holds its own data, since a browser lets a page on disk fetch none."""
    x, y, width, height = heatmap.extent(view.coords)
    corners = (view.coords.corners - (x, y)).round().astype(int)
    colours = [f"#{bytes(colour).hex()}" for colour in heatmap.palette()]
    data = {
        "size": (width, height),
        "side": float(view.coords.side),
        "mpp": view.mpp,
        "x": corners[:, 0].tolist(),
        "y": corners[:, 1].tolist(),
        "colours": colours,
        "ground": GROUND,
        "maps": list(map(_map_data, view.maps)),
        "first": card.previews[view.maps[0].task].number,
        "pyramid": view.pyramid and _pyramid_data(view.pyramid),
    }
    return render(
        "viewer.html",
        card=card,
        view=view,
        run=run,
        data=data,
        library=LIBRARY,
        gradient=", ".join(colours[::17]),
        opacity=heatmap.OPACITY,
    )


def viewer_library() -> str:
    """OpenSeadragon, below the mark and its licence."""
    folder = files("histocl.report") / "templates" / "openseadragon"
    licence, code = ((folder / name).read_text("utf-8") for name in ("LICENSE.txt", LIBRARY))
    return f"// A copy {MARK}.\n/*\n{licence}*/\n{code}"


def _map_data(shown: TileMap) -> dict[str, list[float]]:
    return {
        "inks": heatmap.inks(shown).tolist(),
        "scores": shown.scores.astype(float).round(2).tolist(),
        "top": shown.top.tolist(),
    }


def _pyramid_data(pyramid: Pyramid) -> dict[str, object]:
    levels = [[f"{column}_{row}" for column, row in sorted(each)] for each in pyramid.levels]
    return {"size": pyramid.size, "shrink": pyramid.shrink, "piece": PIECE, "levels": levels}
