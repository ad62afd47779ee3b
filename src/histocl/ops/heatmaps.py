"""A folder of heatmaps: which files it has, and that none of the user's is replaced."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histocl.base.errors import UsageError, counted, listing
from histocl.base.progress import log
from histocl.base.writing import refuse_foreign, write_text
from histocl.data.features.coords import TileCoords
from histocl.methods.learner import Learner
from histocl.ops.answers import Prediction
from histocl.ops.intake.inputs import ReadInput
from histocl.ops.slide_drawing import SlideDrawing, SlideFiles
from histocl.report.slides_page import LIBRARY, Card, Run, viewer_library, worklist_page
from histocl.slides.selection import Input
from histocl.store.manifest import Manifest


class Heatmaps:
    """Checks first that it will replace nothing of the user's."""

    def __init__(
        self,
        folder: Path,
        model: Manifest,
        learner: Learner,
        inputs: Sequence[Input],
        deep_zoom: bool = True,
    ) -> None:
        if model.recipe.inputs == "tiles":
            raise UsageError("`heatmaps=` is for slides, but the model learned tiles.")
        if not learner.tile_score:
            raise UsageError(
                "This model scores no tiles. `heatmaps=` needs the panel, the word decoder or"
                " attention pooling."
            )
        if folder.is_file():
            raise UsageError(f"{folder}: this is a file. `heatmaps=` names a folder.")
        self._folder, self._page, self._deep_zoom = folder, folder / "index.html", deep_zoom
        self._run = Run(model.version, learner.tile_score, dict(model.classes().targets))
        self._files = [SlideFiles(folder, stem) for stem in _stems([each.id for each in inputs])]
        self._cards: list[Card] = []
        named = (path for files in self._files for path in files.named())
        refuse_foreign([self._page, folder / LIBRARY, *named])
        folder.mkdir(parents=True, exist_ok=True)

    def add_case(
        self, inputs: Sequence[Input], answers: Sequence[Prediction], read: Sequence[ReadInput]
    ) -> None:
        """Draw the next slide, or each of a patient's. ``read`` is empty if one of them failed."""
        start = 0
        for place, found in enumerate(inputs):
            tiles = slice(start, start := start + (len(read[place].tiles) if read else 0))
            own = [_of_tiles(answer, tiles) for answer in answers]
            self._add(found, own, read[place].coords if read else None)

    def _add(
        self, found: Input, predictions: Sequence[Prediction], coords: TileCoords | None
    ) -> None:
        """Draw the next input, for each task that answered."""
        if not self._cards:
            self._page.unlink(missing_ok=True)  # it would lead old answers to new pictures
            write_text(self._folder / LIBRARY, viewer_library())
        files = self._files[len(self._cards)]
        card = SlideDrawing(files, found, predictions, self._run).draw(coords, self._deep_zoom)
        for note in card.notes:
            log.warning("%s: %s", found.id, note)
        self._cards.append(card)

    def finish(self, told: Sequence[str]) -> None:
        """Write the worklist."""
        write_text(self._page, worklist_page(self._cards, replace(self._run, told=told)))
        if earlier := SlideFiles.stems_in(self._folder) - {files.stem for files in self._files}:
            log.warning(
                "%s also holds an earlier run's heatmaps of %s. The page leaves them out.",
                self._folder,
                listing(sorted(earlier)),
            )
        drawn = sum(card.viewer is not None for card in self._cards)
        log.info("Drew the heatmaps of %s. Open %s.", counted(drawn, "slide"), self._page)


def _of_tiles(answer: Prediction, tiles: slice) -> Prediction:
    """The answer with the scores of these tiles alone."""
    scores, maps = answer.tile_scores, answer.class_tile_scores
    return replace(
        answer,
        tile_scores=None if scores is None else scores[tiles],
        class_tile_scores=maps and {label: own[tiles] for label, own in maps.items()},
    )


def _stems(ids: Sequence[str]) -> list[str]:
    """File names for the ids. Slides of one name, in different folders, get a number."""
    names = [name if name.strip(".") else "_" for name in ids]  # ".." would name another folder
    taken, stems = {name.casefold(): False for name in names}, []
    for name in names:
        stem, number = name, 1
        while taken.get(stem.casefold()) or (number > 1 and stem.casefold() in taken):
            number += 1
            stem = f"{name}-{number}"
        taken[stem.casefold()] = True
        stems.append(stem)
    return stems
