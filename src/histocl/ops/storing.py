"""Storing a trainer's state, with its report, as a new version."""

from collections.abc import Sequence
from functools import reduce
from importlib.metadata import version as installed

from histocl.data.fingerprint import Fingerprint
from histocl.methods.learner import State
from histocl.ops.reports import Report, report_files
from histocl.ops.training import Trainer
from histocl.store.folder import ModelFolder
from histocl.store.manifest import Change, Head, Manifest, Recipe, UpdateRecord

_LIBRARIES = ("histocl", "torch", "timm", "transformers", "numpy", "scikit-learn")


def describe(trainer: Trainer, version: int, parent: Manifest | None = None) -> Manifest:
    """The manifest for a trainer's state, as yet without its files."""
    return Manifest(
        version=version,
        parent=parent.version if parent else None,
        recipe=_as_recorded(trainer.recipe, trainer.updates),
        libraries={name: installed(name) for name in _LIBRARIES},
        kept=[(example.id, example.case) for example in trainer.learner.kept()],
        updates=trainer.updates,
    )


def store_version(
    folder: ModelFolder,
    trainer: Trainer,
    parent: Manifest | None,
    report: Report | None,
    changed: State | Change,
    head: Head | None = None,
) -> Manifest:
    """Add a version, which is held back if its report says that it harmed a task.

    ``changed`` holds the parts that an update changed, or says how the whole state came about.
    """
    manifest = describe(trainer, folder.next_number(), parent)
    if isinstance(changed, Change):
        manifest, changed = manifest.model_copy(update={"change": changed}), trainer.learner.state()
    elif parent:
        manifest = manifest.model_copy(update={"files": parent.files})
    return add_with_report(folder, manifest, changed, report, head)


def add_with_report(
    folder: ModelFolder,
    manifest: Manifest,
    parts: State,
    found: Report | None,
    head: Head | None = None,
) -> Manifest:
    """`ModelFolder.add`, with what a comparison ``found`` as the version's report."""
    if found is None:
        return folder.add(manifest, parts, {}, head)
    change = manifest.change
    about = (
        change.model_dump(exclude={"created"}) if change else {"task": manifest.updates[-1].task}
    )
    report = {"version": manifest.version, "parent": manifest.parent, **about, **found}
    if change and change.action != "replace":  # only learning is held back, and no repair
        report["harmed"] = []
    manifest = manifest.model_copy(update={"held_back": bool(report["harmed"])})
    return folder.add(manifest, parts, report_files(report), head)


def _as_recorded(recipe: Recipe, updates: Sequence[UpdateRecord]) -> Recipe:
    """A model claims no more of its encoder than the features of its own updates said."""
    recorded = (update.features or recipe.features for update in updates)
    return recipe.model_copy(update={"features": reduce(Fingerprint.completed, recorded)})
