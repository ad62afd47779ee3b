"""An evaluation as one HTML file that needs no other."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from histocl.data.classes import Classes
from histocl.report import figures, wording
from histocl.report.rendering import render
from histocl.scoring.metrics import reliability
from histocl.scoring.verdicts import Verdicts


def evaluation_page(
    evaluation: Mapping[str, Any],
    verdicts: Mapping[str, Sequence[Verdicts]],
    classes: Classes,
    about: Mapping[str, str],
    notes: Sequence[str],
) -> str:
    """``verdicts`` are each task's, not told and told. ``about`` has model, table and noun."""
    pooled = [Verdicts.join(both[mode] for both in verdicts.values()) for mode in (0, 1)]
    return render(
        "evaluation.html",
        evaluation=evaluation,
        about=about,
        notes=notes,
        wording=wording,
        curves={task: _curves(both, classes) for task, both in verdicts.items()},
        calibration=figures.diagnostics({}, _calibration(pooled)),
    )


def _curves(both: Sequence[Verdicts], classes: Classes) -> bytes:
    panels = {
        f"ROC, task {title}": {
            classes.pairs[c][1]: roc_curve(v.truth == c, v.probabilities[:, c])[:2]
            for c in np.unique(v.truth)
            if (v.truth != c).any()
        }
        for title, v in zip(wording.MODE_TITLES.values(), both, strict=True)
    }
    return figures.diagnostics(
        {t: lines for t, lines in panels.items() if lines}, _calibration(both)
    )


def _calibration(both: Sequence[Verdicts]) -> dict[str, tuple[np.ndarray, ...]]:
    return {
        f"task {title}": reliability(v.probabilities.max(1), v.probabilities.argmax(1) == v.truth)
        for title, v in zip(wording.MODE_TITLES.values(), both, strict=True)
    }
