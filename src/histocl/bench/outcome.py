"""What one run measured. It is stored as JSON, which is how a benchmark resumes."""

from histocl.base.records import Record
from histocl.scoring.predictions import Mode

Figures = dict[str, float | None]
"""``accuracy``, ``balanced_accuracy`` and ``auroc``, and any scores of other targets."""


class Outcome(Record):
    """``matrix[mode][i][j]`` scores update j's test rows after update i.

    An entry is None while none of those rows' classes is known. ``untrained`` scores each update
    before any training, and ``validation`` is the last model's mean over the validation rows. The
    errors and ``word_accuracy`` are means over updates, with the task not told. ``points`` are
    t-SNE's x and y of test rows, with the number of their entry in ``groups``.
    """

    updates: list[str]
    tasks: int
    matrix: dict[Mode, list[list[Figures | None]]]
    untrained: dict[Mode, list[Figures | None]]
    validation: dict[Mode, Figures] | None
    task_errors: float | None
    errors_within_task: float | None
    word_accuracy: float | None
    calibration_error: dict[Mode, float | None]
    seconds: float
    cpu_seconds: float
    examples_kept: int
    bytes_kept: int
    model_bytes: int
    text_tower: str | None
    silhouette: float | None
    groups: list[str]
    points: list[tuple[float, float, int]]
