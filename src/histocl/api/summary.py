"""`info`: what a model is, what it has learned and what it holds."""

from collections import Counter
from pathlib import Path
from typing import Any

from histocl.api.paths import PathLike
from histocl.store.folder import ModelFolder
from histocl.store.manifest import Manifest, UpdateRecord


def info(model: PathLike) -> dict[str, Any]:
    """The current version's recipe, tasks, history and size, as plain values fit for JSON."""
    folder = ModelFolder(Path(model))
    manifest = folder.require()
    return {
        "format": manifest.format,
        "version": manifest.version,
        **manifest.recipe.model_dump(),
        "tasks": {task: _task(manifest, task) for task in manifest.classes().tasks},
        "updates": [_update(update) for update in manifest.updates],
        "memory": len(manifest.kept),
        "bytes": folder.sizes(manifest),
        "libraries": manifest.libraries,
    }


def _task(manifest: Manifest, task: str) -> dict[str, Any]:
    labels: Counter[str] = Counter()
    for update in manifest.updates:
        if update.task == task:
            labels.update(update.labels)
    scale = manifest.scales().get(task)
    return {
        "labels": dict(labels),
        "cases": len(set(manifest.trained_on(task).values())),
        "scale": scale.model_dump() if scale else None,
    }


def _update(update: UpdateRecord) -> dict[str, Any]:
    shown = update.model_dump(include={"version", "created", "task", "labels", "seconds"})
    return {**shown, "train": sum(update.labels.values()), "val": len(update.val)}
