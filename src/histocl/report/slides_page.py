"""The worklist and each slide's viewer, in a folder of heatmaps or from a server."""

import base64
import gzip
import io
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from histocl.base.writing import MARK
from histocl.data.features.coords import TileCoords
from histocl.data.targets import find_target
from histocl.report import heatmap
from histocl.report.deep_zoom import PIECE, Pyramid
from histocl.report.pages import render
from histocl.report.tile_maps import TileMap
from histocl.report.verdicts import Verdict

LIBRARY, GROUND = "openseadragon.min.js", "slide.jpg"
OVERLAY_SCRIPT = "overlay.js"


@dataclass(frozen=True)
class Run:
    """What all pages say: the model's ``version``, the ``told`` tasks, and what scores mean.

    ``targets`` has the target of each task that answers with a value, and ``thresholds`` a task's
    positive class with the probability from which it is the answer. ``choices`` has the labels that
    a review of each task may give, which are none for a number. A served page has a ``nonce``.
    ``verdicts`` say how good each task is.
    """

    version: int
    meaning: str
    targets: Mapping[str, str] = field(default_factory=dict)
    told: Sequence[str] = ()
    model: str = ""
    model_hash: str = ""
    created: str = ""
    thresholds: Mapping[str, tuple[str, float]] = field(default_factory=dict)
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    nonce: str = ""
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)

    @property
    def served(self) -> bool:
        """Whether the page comes from a server, and not from a folder."""
        return bool(self.nonce)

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

    ``previews`` are by task, and so are the ``priorities`` in the queue for review. It is
    ``sampled`` if it is in that queue whatever its answers.
    """

    name: str
    predictions: Sequence[Mapping[str, Any]]
    notes: list[str] = field(default_factory=list)
    viewer: str | None = None
    overlay: str | None = None
    previews: dict[str, Preview] = field(default_factory=dict)
    priorities: dict[str | None, float | None] = field(default_factory=dict)
    sampled: bool = False
    tiles: int = 0

    @property
    def answered(self) -> bool:
        """Whether at least one task gave an answer."""
        return not all(prediction["error"] for prediction in self.predictions)


@dataclass
class View:
    """What a slide's viewer shows. ``mpp`` is the µm in one unit of ``coords``, if it is known.

    For each map, ``pictures`` names a file beside the viewer, and so does ``strips`` if the top
    tiles could be read. The map ``first`` is shown at the start.
    """

    coords: TileCoords
    maps: Sequence[TileMap]
    mpp: float | None
    pictures: list[str] = field(default_factory=list)
    strips: list[str] = field(default_factory=list)
    pyramid: Pyramid | None = None
    first: int = 0


@dataclass(frozen=True, kw_only=True)
class ListRow:
    """A slide and one task's ``answer``. ``keys`` are what else the page's script needs of it."""

    name: str
    answer: Mapping[str, Any]
    notes: Sequence[str]
    viewer: str | None
    keys: Mapping[str, Any]
    preview: Preview | None = None


def worklist_page(cards: Sequence[Card], run: Run) -> str:
    """A row for each slide and task."""
    rows = [_row(card, prediction) for card in cards for prediction in card.predictions]
    strange = sum(any(p["status"] == "unfamiliar" for p in card.predictions) for card in cards)
    given: dict[str, set[str]] = {}
    for answer in (row.answer for row in rows if row.answer["task"]):
        given.setdefault(answer["task"], set()).update({answer["label"]} - {None})
    statuses = sorted({row.answer["status"] for row in rows})
    facts = {"cards": cards, "strange": strange, "given": given, "statuses": statuses}
    return render("slides.html", rows=rows, run=run, **facts)


def served_worklist(given: Mapping[str, Sequence[str]], states: Mapping[str, int], run: Run) -> str:
    """Without rows, which it fetches. ``given`` has each task's answers so far."""
    statuses = ["error", "ok", "queued", "unfamiliar"]
    return render("slides.html", rows=[], run=run, given=given, states=states, statuses=statuses)


def _row(card: Card, answer: Mapping[str, Any]) -> ListRow:
    preview = card.previews.get(answer["task"]) if card.viewer else None
    keys = {
        "patient": "" if answer["slide_id"] == card.name else answer["slide_id"],
        "priority": card.priorities.get(answer["task"]),
        "sampled": card.sampled,
        "tiles": card.tiles,
        "taskNow": answer["task"],
    }
    link = preview and f"{quote(os.fsencode(str(card.viewer)))}#{preview.number}"
    return ListRow(
        name=card.name, answer=answer, notes=card.notes, viewer=link, keys=keys, preview=preview
    )


def overlay_script(overlay: Path) -> str:
    """The overlay's file, packed. A page on disk can neither download a file nor fetch one."""
    packed = io.BytesIO()
    with overlay.open("rb") as file, gzip.GzipFile(None, "wb", 3, packed, mtime=0) as packing:
        shutil.copyfileobj(file, packing)
    text = base64.b64encode(packed.getvalue()).decode()
    return f'// A copy {MARK}.\nwindow.packedOverlay = "{text}";\n'


def viewer_page(card: Card, view: View | None, run: Run) -> str:
    """The page holds its own data, since a browser lets a page on disk fetch none."""
    if view is None:
        return render("unmapped.html", card=card, run=run)
    x, y, width, height = heatmap.extent(view.coords)
    corners = (view.coords.of_tissue() - (x, y)).round().astype(int)
    colours = [f"#{bytes(colour).hex()}" for colour in heatmap.palette()]
    data = {
        "size": (width, height),
        "side": float(view.coords.side),
        "mpp": view.mpp,
        "x": corners[:, 0].tolist(),
        "y": corners[:, 1].tolist(),
        "colours": colours,
        "unread": f"#{bytes(heatmap.UNREAD).hex()}",
        "ground": GROUND,
        "overlayScript": None if run.served else OVERLAY_SCRIPT,
        "maps": list(map(_map_data, view.maps)),
        "first": view.first,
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
