"""Checking that bags were made alike: by one encoder, and at one scale within a task."""

from collections.abc import Collection

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.data.fingerprint import Fingerprint, Scale
from histocl.data.problems import Problem, warning
from histocl.store.manifest import Manifest

NO_ENCODER = "The model learns from the tiles' pixels. Leave out `encoder=`."


class FeatureCompatibility:
    """What the model and the bags met so far have in common. A later bag may fill in gaps.

    ``doubts`` says what could not be checked.
    """

    def __init__(self, model: Manifest | None) -> None:
        self.fingerprint = model.recipe.features if model else None
        tasks = model.tasks.values() if model else ()
        self.scales = {task.name: task.scale for task in tasks if task.scale}
        self._witness = "the model"
        self._scale_witness: dict[str, str] = {}
        self.doubts: list[Problem] = []

    def admit_encoder(self, name: str, fingerprint: Fingerprint) -> None:
        """Refuse the input ``name`` if another encoder made its features."""
        if self.fingerprint is None:
            self.fingerprint, self._witness = fingerprint, name
        if conflict := self.fingerprint.conflict(fingerprint):
            raise HistoclError(
                f"{name}: the features have {conflict[1]}, but those of {self._witness} have"
                f" {conflict[0]}. Use one encoder for everything that a model sees."
            )
        unchecked = not (fingerprint.encoder and self.fingerprint.encoder)
        one_is_named = fingerprint.encoder or self.fingerprint.encoder
        if unchecked and one_is_named and not self.doubts:
            silent = self._witness if fingerprint.encoder else name
            self.doubts.append(
                warning(
                    f"{silent} records no encoder, so only the features' width was checked. That"
                    f" all came from {one_is_named} is an assumption."
                )
            )
        completed = self.fingerprint.completed(fingerprint)
        if completed != self.fingerprint:
            self.fingerprint, self._witness = completed, name

    def admit_scale(self, name: str, scale: Scale | None, task: str) -> None:
        """Refuse the input ``name`` if the task's other tiles have another scale."""
        if scale is None:
            return
        if task not in self.scales:
            self.scales[task], self._scale_witness[task] = scale, name
        if not self.scales[task].matches(scale):
            witness = self._scale_witness.get(task, f"the task {task}")
            raise HistoclError(
                f"{name}: the bag has {scale}, but {witness} has {self.scales[task]}. Extract it"
                " again with matching `mpp=` and `tile=`."
            )


def remembered_key(model: Manifest | None, tasks: Collection[str]) -> str | None:
    """The name of the array that these tasks last read from their feature files."""
    known = model.tasks if model else {}
    keys = {name: known[name].updates[-1].feature_key for name in tasks if name in known}
    if len(set(keys.values())) > 1:
        each = (f"{task} ({key or 'the usual one'})" for task, key in keys.items())
        raise UsageError(
            f"The tasks read different arrays of a feature file: {listing(each, 20)}. Name one"
            " task, or pick the array with `feature_key=`."
        )
    return next(iter(keys.values()), None)
