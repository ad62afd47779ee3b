"""`export` and `save`: a version to share, with a model card; or a copy of the whole model."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from histocl.base.errors import HistoclError, listing
from histocl.base.progress import log
from histocl.base.writing import creating_folder, require_empty
from histocl.methods.catalogue import needed_to_predict
from histocl.methods.learner import State
from histocl.ops import disclosure
from histocl.ops.info import write_card
from histocl.ops.opened import OpenModel
from histocl.ops.repair import changed, require_independent
from histocl.ops.upkeep import damaged_files
from histocl.store.files import DamagedFile
from histocl.store.folder import CARD, POINTER, ModelFolder
from histocl.store.manifest import Head
from histocl.store.migration import WHY_IDS_ONLY


def export(
    model: OpenModel, out: Path, version: int | None, tasks: Sequence[str], mergeable: bool
) -> Path:
    """Returns the path of the card."""
    folder = model.folder
    manifest = folder.require(version)
    if manifest.exported and not manifest.mergeable:
        raise HistoclError(f"{folder.path} is an export already. Copy the folder.")
    chosen, report = {manifest.task(name).name for name in tasks}, folder.report(manifest.version)
    require_empty(out)
    state: State = folder.state(manifest)
    if mergeable:
        require_independent(model, manifest, "merge", [])
        if manifest.ids_only:
            raise HistoclError(f"{folder.path} cannot merge: {WHY_IDS_ONLY}. Teach a new model.")
    independent = model.predictor(manifest).learner.independent
    if others := [name for name in manifest.tasks if chosen and name not in chosen]:
        require_independent(model, manifest, "leave a task out", others)
        trainer = changed(model, manifest, dict.fromkeys(others))
        manifest, state = trainer.manifest(manifest.version), trainer.learner.state()
        report = None  # it scored a choice among more tasks
    disclosure.refuse_small_statistics(manifest, independent, mergeable)
    parts = {part: state[part] for part in state if mergeable or needed_to_predict(part)}
    for number, task in enumerate(manifest.tasks.values()):
        sums = parts.get(f"sums-{number}", {})
        if len(sums.get("sites.keys", ())) and disclosure.sites_isolate_patients(task):
            log.warning(
                "%s: the sums of its sites are left out, since they and those of its classes would"
                " single out a few patients. A merge cannot discount these sites' differences.",
                task.name,
            )
            parts[f"sums-{number}"] = {n: t for n, t in sums.items() if not n.startswith("sites.")}
    bare = replace(disclosure.portable(manifest), exported=True, mergeable=mergeable)
    # A merge needs these hashes to keep an erased patient out. None of them is of an id.
    head = Head(withdrawn=folder.head().withdrawn if mergeable else {})
    with new_folder(out) as copy, folder.reading([bare.version]):
        stored = copy.folder.write(bare, parts)
        copy.folder.point(
            head, version=bare.version, card=write_card(copy, stored, report, manifest)
        )
    return out / CARD


def save(folder: ModelFolder, out: Path) -> None:
    """Copy every version, with its report. The copy appears only if all of them are whole."""
    folder.require()
    require_empty(out)
    with new_folder(out) as copy, folder.reading(folder.numbers()):
        pointer = folder.files.read(POINTER)  # first, so that a writer cannot move it past the copy
        for name in filter(folder.files.stamp, [*folder.names_of(folder.numbers()), CARD]):
            copy.folder.files.write(name, folder.files.read(name))
        copy.folder.files.write(POINTER, pointer)
        for path, versions in damaged_files(copy.folder).items():
            if versions and path.parent.name != "reports":
                error = DamagedFile(folder.path / path.relative_to(copy.folder.path))
                raise HistoclError(f"{error} Or prune the versions {listing(versions, 30)}.")


@contextmanager
def new_folder(path: Path) -> Iterator[OpenModel]:
    """A model's folder that appears whole, or not at all."""
    with creating_folder(path) as temporary:
        yield OpenModel(temporary, "cpu")


def filling(out: OpenModel) -> AbstractContextManager[OpenModel]:
    """A model in memory itself, or else its `new_folder`."""
    return nullcontext(out) if out.folder.in_memory else new_folder(out.folder.path)
