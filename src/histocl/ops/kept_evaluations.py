"""`evaluate` with ``keep``: scores on a user's table that stay with each task, for its card."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from histocl.base.errors import HistoclError, counted
from histocl.base.progress import log
from histocl.data.classes import spelling_key
from histocl.ops.info import write_card
from histocl.ops.opened import OpenModel
from histocl.store.files import ChangedMeanwhile
from histocl.store.manifest import Manifest, now
from histocl.store.task import KeptEvaluation

_DETAILS = ("classes", "by", "by_patient", "operating_point", "thresholds", "risk_groups")


def keep_evaluation(
    model: OpenModel, scored: Manifest, evaluation: Mapping[str, Any], name: str
) -> None:
    """Add it to the version that was ``scored``, whose answers and hash stay as they are.

    It takes the place of an earlier one of that name.
    """
    if leaked := sum(evaluation["leaked"].values()):
        raise HistoclError(
            f"The model has learned {counted(leaked, 'row')} of these, so the scores cannot go on"
            " its card. Leave out `allow_leaks=True`."
        )
    folder = model.folder
    with folder.files.locked():
        if (manifest := folder.require(scored.version)).hash != scored.hash:
            raise ChangedMeanwhile(folder.path)
        tasks = dict(manifest.tasks)
        for task, found in ((tasks[each], own) for each, own in evaluation["tasks"].items()):
            scores = {
                key: own for key, own in found.get("task_il", found).items() if key not in _DETAILS
            }
            scores |= {
                "count": found["count"],
                "patients": found["by_patient"]["count"],
                "accepted": {key: found["accepted"][key] for key in ("share", "error")},
            }
            new = KeptEvaluation(
                name=name,
                created=now(),
                updates=len(task.updates),
                threshold=task.threshold,
                scores=scores,
            )
            others = (e for e in task.evaluations if spelling_key(e.name) != spelling_key(name))
            tasks[task.name] = replace(task, evaluations=(*others, new))
        manifest = folder.write(replace(manifest, tasks=tasks), {})
        if manifest.exported and manifest.version == folder.head().version:
            folder.point(card=None)
            folder.point(card=write_card(model, manifest))
    log.info("The scores are kept as '%s' with version %d.", name, manifest.version)
