"""Which losses hold an update back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from histocl.base.errors import UsageError
from histocl.data.classes import CLASS
from histocl.data.targets import find_target
from histocl.scoring.predictions import MODES
from histocl.scoring.scorecards import ROUTED

# With no task told, a new task must take some slides from the old ones that look like it.
_LARGE_LOSS = {"task_il": 0.10, "class_il": 0.20}
_CERTAIN_SHARE = 0.5  # of a large loss, which the whole interval must exceed
_LEAST_PATIENTS = 10  # with fewer, resampling gives far too narrow an interval
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Gate:
    """Stops a loss of more than ``max_drop``; by default, one that is large and beyond doubt."""

    max_drop: float | None = None

    def __post_init__(self) -> None:
        if self.max_drop is not None and not 0 <= self.max_drop <= 1:
            raise UsageError(
                f"`max_drop=` is {self.max_drop:g}. Give a fraction: 0.05 is 5 points, and 1"
                " accepts any loss."
            )

    @property
    def is_set(self) -> bool:
        """Whether the user gave a limit, which then needs rows to be checked on."""
        return self.max_drop is not None and self.max_drop < 1

    def losses(self, entry: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Each guarded score of a report's entry that fell too far."""
        for mode, name in ((mode, name) for mode in MODES[::-1] for name in entry["guarded"]):
            change = entry[mode].get(name, {}).get("change")
            if change and self._is_too_large(change, mode, entry["patients"]):
                before, after = (entry[mode][name][step]["value"] for step in ("before", "after"))
                found = {"task": entry["task"], "score": name, "mode": mode}
                yield {**found, "before": before, "after": after}

    def _is_too_large(self, change: Mapping[str, Any], mode: str, patients: int) -> bool:
        if self.max_drop is not None:
            return self.is_set and -change["value"] > self.max_drop + _ROUNDING
        if patients < _LEAST_PATIENTS or not change["interval"]:
            return False
        large = _LARGE_LOSS[mode]
        return -change["value"] > large and -change["interval"][1] > _CERTAIN_SHARE * large


NO_GATE = Gate(max_drop=1)


def guarded_scores(target: str, measure: str | None, moved: bool) -> list[str]:
    """``measure`` is that of the task's operating point, and ``moved`` says that the user set it.

    A threshold that is moved on purpose trades one class against the other, which is no loss.
    """
    if moved:
        return ["auroc"]
    own = [ROUTED] if target != CLASS else [measure] if measure else []
    return [*find_target(target).guarded, *own]
