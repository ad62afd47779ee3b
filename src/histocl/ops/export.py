"""`export` and `save`: a version to share, with a model card; or a copy of the whole model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from histocl.base.errors import HistoclError, listing
from histocl.base.progress import log
from histocl.base.writing import creating_folder, require_empty
from histocl.data.classes import spelling_key
from histocl.methods.learner import State, needed_to_predict
from histocl.ops import disclosure
from histocl.ops.info import info
from histocl.ops.opened import OpenModel
from histocl.ops.repair import require_independent, without_tasks
from histocl.ops.reports import Report, read_report
from histocl.ops.storing import describe
from histocl.ops.versions import damaged_files
from histocl.report.pages import model_card
from histocl.slides.encoders.catalogue import ENCODERS, split_name
from histocl.store.checksums import DamagedFile, sha256
from histocl.store.folder import CARD, POINTER, ModelFolder
from histocl.store.manifest import Head, Manifest, updates_of


def export(
    model: OpenModel, out: Path, version: int | None, tasks: Sequence[str], mergeable: bool
) -> Path:
    """Returns the path of the card."""
    folder = model.folder
    manifest = folder.require(version)
    if manifest.exported and not manifest.mergeable:
        raise HistoclError(f"{folder.path} is an export already. Copy the folder.")
    classes, report = manifest.classes(), read_report(folder, manifest.version)
    chosen = {classes.tasks[classes.require_task(task)] for task in tasks} or {*classes.tasks}
    require_empty(out)
    state: State = folder.state(manifest)
    if mergeable:
        require_independent(model, manifest, "merge", [])
        if manifest.began_in_format_1:
            raise HistoclError(
                f"{folder.path} began in format 1, so it cannot merge. Teach a new model."
            )
    independent = model.predictor(manifest).learner.independent
    head = _shared_head(folder, manifest, chosen) if mergeable else Head()
    if others := [task for task in classes.tasks if task not in chosen]:
        require_independent(model, manifest, "leave a task out", others)
        trainer = without_tasks(model, manifest, others)
        manifest, state = describe(trainer, manifest.version), trainer.learner.state()
        report = None  # it scored a choice among more tasks
    disclosure.refuse_small_statistics(manifest, independent)
    bare = manifest.model_copy(
        update={
            "exported": True,
            "mergeable": mergeable,
            "held_back": False,
            "change": None,
            "files": {},
            "kept": [],
            "updates": list(map(disclosure.portable_update, manifest.updates)),
            "recipe": disclosure.portable_recipe(manifest.recipe),
        }
    )
    parts = {part: state[part] for part in state if mergeable or needed_to_predict(part)}
    with new_folder(out) as copy, folder.reading([bare.version]):
        stored = copy.folder.write(bare, _without_telling_sites(parts, manifest))
        copy.folder.point(head, version=bare.version, card=write_card(copy, stored, report))
    return out / CARD


def _shared_head(folder: ModelFolder, manifest: Manifest, tasks: set[str]) -> Head:
    """What a merge needs to keep out a duplicate or an erased patient. None of it is an id."""
    head = folder.with_lineages(folder.head()).with_lineages(manifest.updates)
    lineages = {spelling_key(task): head.lineage(task) for task in sorted(tasks)}
    return Head(withdrawn=head.withdrawn, lineages=lineages)


def _without_telling_sites(parts: State, manifest: Manifest) -> State:
    found = dict(parts)
    for number, task in enumerate(manifest.classes().tasks):
        sums = found.get(f"sums-{number}", {})
        if len(sums.get("sites.keys", ())) and disclosure.sites_isolate_patients(
            updates_of(manifest.updates, task)
        ):
            log.warning(
                "%s: the sums of its sites are left out, since they and those of its classes would"
                " single out a few patients. A merge cannot discount these sites' differences.",
                task,
            )
            found[f"sums-{number}"] = {n: t for n, t in sums.items() if not n.startswith("sites.")}
    return found


def write_card(model: OpenModel, manifest: Manifest, report: Report | None) -> str:
    """Write the card of an export's version, with the scores of the ``report``; give its hash."""
    known = split_name(manifest.recipe.features.encoder or "")[0]
    learner = model.predictor(manifest).learner
    facts = {**info(model.folder, manifest.version), "report": report}
    card = model_card(facts, known and ENCODERS[known].licence, learner).encode(errors="replace")
    model.folder.files.write(CARD, card)
    return sha256(card)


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
            if path.suffix == ".safetensors" or path.parent.name == "versions":
                error = DamagedFile(folder.path / path.relative_to(copy.folder.path))
                raise HistoclError(f"{error} Or prune the versions {listing(versions, 30)}.")


@contextmanager
def new_folder(path: Path) -> Iterator[OpenModel]:
    """A model's folder that appears whole, or not at all."""
    with creating_folder(path) as temporary:
        yield OpenModel(temporary, "cpu")
