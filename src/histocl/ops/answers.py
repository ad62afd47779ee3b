"""A learner's answer, in the user's terms."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from histocl.base.errors import HistoclError
from histocl.data.classes import Classes

if TYPE_CHECKING:
    from pandas import DataFrame

    from histocl.data.features.coords import TileCoords
    from histocl.methods.learner import Answer

COLUMNS = ("slide_id", "task", "label", "probability", "status")


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """One task's answer for one input. ``probabilities`` has every class, by (task, label).

    A number or survival task has a ``value`` in place of a label and probabilities. An
    ``unfamiliar`` input, one whose ``strangeness`` is above 1, still has its best guess; an
    ``error`` has only the ``error`` message. ``tile_scores`` is ``[N]``, and so is each label's
    entry in ``class_tile_scores``. ``coords`` are the tiles' ``[N, 2]`` top-left corners in level-0
    pixels. What a method or a file does not give is None.
    """

    slide_id: str
    status: Literal["ok", "unfamiliar", "error"]
    task: str | None = None
    label: str | None = None
    probability: float | None = None
    probabilities: dict[tuple[str, str], float] = field(default_factory=dict)
    strangeness: float | None = None
    tile_scores: np.ndarray | None = field(default=None, repr=False, compare=False)
    coords: np.ndarray | None = field(default=None, repr=False, compare=False)
    error: str | None = None
    value: float | None = None
    class_tile_scores: dict[str, np.ndarray] | None = field(default=None, repr=False, compare=False)


class PredictionList(list[Prediction]):
    """Predictions of a model of these ``classes``."""

    classes: Classes

    def table(self) -> list[list[object]]:
        """The header, then a row for each prediction, with a column a class and one for values."""
        pairs, valued = self.classes.answerable.values(), bool(self.classes.targets)
        rows: list[list[object]] = [[*COLUMNS, *map("/".join, pairs), *["value"] * valued]]
        for found in self:
            plain = (getattr(found, column) for column in COLUMNS)
            rows.append([*plain, *map(found.probabilities.get, pairs), *[found.value] * valued])
        return rows

    def frame(self) -> "DataFrame":
        """`table`, with NaN for a number that a row does not have."""
        import pandas as pd

        header, *rows = self.table()
        texts = {COLUMNS.index(name) for name in ("slide_id", "task", "label", "status")}
        columns = {
            place: list(cells) if place in texts else np.array(cells, dtype=float)
            for place, cells in enumerate(zip(*rows, strict=True))
        }
        return pd.DataFrame(columns).set_axis(header, axis=1)


def describe(
    slide_id: str, answer: "Answer", classes: Classes, coords: "TileCoords | None"
) -> Prediction:
    """Refuses an answer that names no class."""
    numbers = answer.probabilities, answer.tile_scores
    finite = all(each.isfinite().all() for each in numbers if each is not None)
    if not (finite and np.isfinite(answer.value or 0)):
        raise HistoclError(
            f"{slide_id}: the features are too large to compute with. Check the file."
        )
    if answer.choice is None:
        raise HistoclError(f"{slide_id}: greedy decoding spelled no class that the model knows.")
    (task, label), shares = classes.pairs[answer.choice], answer.probabilities.tolist()
    of_class, maps = answer.choice in classes.answerable, answer.class_tile_scores
    return Prediction(
        slide_id=slide_id,
        status="unfamiliar" if (answer.strangeness or 0) > 1 else "ok",
        task=task,
        label=label if of_class else None,
        probability=shares[answer.choice] if of_class else None,
        probabilities={pair: shares[n] for n, pair in classes.answerable.items() if of_class},
        strangeness=answer.strangeness,
        tile_scores=None if answer.tile_scores is None else answer.tile_scores.numpy(),
        coords=coords.corners if coords and not coords.in_microns else None,
        value=answer.value,
        class_tile_scores=None
        if maps is None
        else dict(zip(classes.labels(task), maps.numpy().T, strict=True)),
    )
