"""What a version records, apart from its tensors."""

from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from histocl.data.classes import Classes
from histocl.data.fingerprint import Fingerprint, Scale
from histocl.settings import Record
from histocl.store.ledger import Identity
from histocl.tables.columns import Columns

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
PartName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9-]+$")]


class Head(Record):
    """The current ``version``, the ``last`` number used, and the patients named to `forget`."""

    version: int | None = None
    last: int = 0
    forgotten: list[str] = []


class StoredReport(Record):
    """An update's report, which is plain values."""

    report: dict[str, Any]


class Recipe(Record):
    """What is fixed when a model is created. ``settings`` are complete, so presets may change."""

    method: str
    preset: str
    seed: int
    settings: dict[str, Any]
    inputs: Literal["slides", "tiles"]
    features: Fingerprint


class UpdateRecord(Record):
    """One update. ``train``, ``val`` and ``test`` map ids to cases; an export has only counts.

    ``labels`` counts training examples, ``validated`` validation examples, and ``patients`` all
    that the task has been trained on so far.
    """

    version: int
    created: str
    task: str
    labels: dict[str, int]
    scale: Scale | None
    columns: Columns = Columns()
    patients: int
    validated: int
    train: dict[str, str]
    val: dict[str, str]
    test: dict[str, str]
    seconds: float


class Manifest(Record):
    """A version: its recipe, the updates that led to it, and the hash of each tensor file.

    ``kept`` lists the examples that the version stores for replay.
    """

    version: int
    parent: int | None
    held_back: bool = False
    exported: bool = False
    recipe: Recipe
    libraries: dict[str, str]
    files: dict[PartName, Digest] = {}
    kept: list[Identity]
    updates: list[UpdateRecord]

    def history(self) -> list[Classes]:
        """The classes known after each update."""
        steps = [Classes()]
        for update in self.updates:
            steps.append(steps[-1].extended(update.task, update.labels))
        return steps[1:]

    def classes(self) -> Classes:
        """The classes that this version knows."""
        return self.history()[-1]

    def scales(self) -> dict[str, Scale]:
        """The scale of each task whose features recorded one."""
        return {update.task: update.scale for update in self.updates if update.scale}

    def ledger(self) -> dict[str, list[Identity]]:
        """Who was met in each role, on the way to this version."""
        roles = ("train", "val", "test")
        return {r: [pair for u in self.updates for pair in getattr(u, r).items()] for r in roles}

    def trained_on(self, task: str | None = None) -> dict[str, str]:
        """The ids that a task, or any task, has learned, with their cases."""
        updates = [update for update in self.updates if task in (None, update.task)]
        return {key: case for update in updates for key, case in update.train.items()}

    def validated_on(self, task: str) -> set[str]:
        """The ids that a task was validated on."""
        return {key for update in self.updates if update.task == task for key in update.val}
