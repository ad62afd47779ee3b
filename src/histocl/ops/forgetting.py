"""`forget`: remove a patient's stored examples from every version, and say what remains."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.base.progress import log
from histocl.data.classes import spelling_key
from histocl.data.paths import slide_id
from histocl.data.tables.rows import slide_name, tidy_name
from histocl.store.files import DamagedFile
from histocl.store.folder import ModelFolder, report_names
from histocl.store.manifest import Manifest
from histocl.store.task import Entry, Identity, Role, Task, UpdateRecord


@dataclass(frozen=True, kw_only=True)
class Forgetting:
    """``removed`` has the ids of the examples that each version stored, and no longer does.

    The weights of the versions ``trained`` and ``validated`` still depend on the patient, and the
    ``untouched`` ones never learned from them. That cannot be known for the tasks ``unknown``,
    whose ledger has no patients' ids. The tasks ``inherited`` were taught by the answers of a model
    on another encoder, which had learned from the patient.

    An erasure teaches the tasks ``retaught`` again as a new ``version``, from the ``needed`` inputs
    of each place, and the versions ``deleted`` are gone. ``missing`` has, for each task, the ids of
    the other patients' inputs that it had to do without. ``logged`` has the ids of their cases in a
    case log, which are gone too, and ``in_inbox`` those cases' scans, which are not.
    """

    case: str
    removed: dict[int, list[str]]
    trained: list[int]
    validated: list[int]
    untouched: list[int]
    unknown: list[str] = field(default_factory=list)
    inherited: list[str] = field(default_factory=list)
    retaught: list[str] = field(default_factory=list)
    needed: dict[str, list[str]] = field(default_factory=dict)
    missing: dict[str, list[str]] = field(default_factory=dict)
    deleted: list[int] = field(default_factory=list)
    version: int | None = None
    logged: list[int] = field(default_factory=list)
    in_inbox: list[str] = field(default_factory=list)


class UnknownPatient(HistoclError):
    """No version of the model has met them."""


@dataclass(frozen=True)
class Patients:
    """Some patients as a model spells them, with their slides, and all of the model's versions."""

    cases: list[str]
    theirs: set[Identity]
    versions: list[Manifest]

    def roles(self, versions: Sequence[Manifest]) -> Forgetting:
        """What each of these versions learned from the patients."""
        trained, validated, untouched, unknown = [], [], [], dict[str, None]()
        inherited: dict[str, None] = {}
        for version in versions:
            updates = [(t.name, u) for t in version.tasks.values() for u in t.updates]
            unknown |= (blind := {name: None for name, u in updates if self._may_hide(u)})
            inherited |= (heirs := {n: None for n, u in updates if self.taught(u, ["inherited"])})
            if any(self.taught(update, ["train"]) for _, update in updates):
                trained.append(version.version)
            elif any(self.taught(update) for _, update in updates):
                validated.append(version.version)
            elif not (blind or heirs):
                untouched.append(version.version)
        return Forgetting(
            case=", ".join(self.cases),
            removed={},
            trained=trained,
            validated=validated,
            untouched=untouched,
            unknown=list(unknown),
            inherited=list(inherited),
        )

    def taught(self, update: UpdateRecord, roles: Sequence[Role] = ("train", "val")) -> bool:
        """Whether one of them had one of these roles in the update."""
        return any(entry.identity in self.theirs for entry in update.entries(*roles))

    def kept_in(self, version: Manifest) -> list[str]:
        """The ids of their examples that a version stores."""
        return [key for key, case in version.kept if (key, case) in self.theirs]

    def without_test_rows(self, task: Task) -> Task:
        """The task, less the test and inherited rows of theirs that its ledgers name."""

        def stays(entry: Entry) -> bool:
            return entry.role in ("train", "val") or entry.identity not in self.theirs

        updates = (replace(u, ledger=tuple(filter(stays, u.ledger))) for u in task.updates)
        return replace(task, updates=tuple(updates))

    def hashes(self, case: str) -> set[str]:
        """Those of one patient's inputs, and of the updates that learned from them."""
        theirs, found, others = _rows_of([case], self.theirs, self.versions), set(), set()
        for update in updates_of(self.versions):
            for entry in update.entries("train", "val"):
                if entry.identity in theirs:
                    found |= {*entry.hashes, update.inputs_hash}
                elif entry.identity not in self.theirs:  # a blank tile is many patients'
                    others |= entry.hashes
        return found - others

    def _may_hide(self, update: UpdateRecord) -> bool:
        """Whether it names no patient, so that one of its slides may be theirs."""
        nameless = all(slide_id(entry.case) == entry.id for entry in update.entries("train"))
        named_as_slides = all((case, case) in self.theirs for case in self.cases)
        return update.anonymous or (nameless and not named_as_slides)


def updates_of(versions: Iterable[Manifest]) -> Iterable[UpdateRecord]:
    """Once each, where versions share the very object."""
    return {id(u): u for v in versions for task in v.tasks.values() for u in task.updates}.values()


@contextmanager
def finding(folder: ModelFolder, cases: Sequence[str]) -> Iterator[Patients]:
    """Lock the model, and find the patients in it."""
    if not cases:
        raise UsageError("Name a patient to forget.")
    if folder.require().exported:
        raise HistoclError(
            f"{folder.path} is an export, which holds no example and no patient's id."
        )
    with folder.files.locked():
        try:
            versions = [folder.require(number) for number in folder.numbers()]
            met = {entry.identity for update in updates_of(versions) for entry in update.ledger}
            met |= {pair for v in versions for pair in v.kept}
            reports = filter(None, (folder.report(v.version) for v in versions))
            met |= {(c["id"], c["case_id"]) for report in reports for c in report["changed"]}
            names = list(dict.fromkeys(_spelled(str(case), met, folder) for case in cases))
            yield Patients(names, _rows_of(names, met, versions), versions)
        except DamagedFile as error:
            raise HistoclError(f"{error} Or prune that version, and forget again.") from error


def _rows_of(
    cases: Sequence[str], met: set[Identity], versions: Sequence[Manifest]
) -> set[Identity]:
    """The patients' rows, and their slides where another table named another patient or none.

    Hospitals may number their slides alike, so an id with other features is another slide.
    """
    digests = defaultdict[Identity, set[str]](set)
    for entry in (e for update in updates_of(versions) for e in update.entries("train", "val")):
        digests[entry.identity] |= {entry.digest} - {""}
    keys, slides = set(map(spelling_key, cases)), defaultdict[str, set[str]](set)
    own = {pair for pair in met if spelling_key(pair[1]) in keys}
    for pair in own:
        slides[pair[0]] |= digests[pair]

    def is_same(key: str, case: str) -> bool:
        ours, theirs = slides[key], digests[key, case]
        return bool(ours & theirs) if ours and theirs else key == case or (key, key) in own

    return own | {(key, case) for key, case in met if key in slides and is_same(key, case)}


def forget(folder: ModelFolder, cases: Sequence[str]) -> Forgetting:
    """Weights stay as they are. If the work is cut short, the same call finishes it."""
    with finding(folder, cases) as found:
        if not any(version.kept for version in found.versions):
            folder.sweep()  # of the last examples, if a call was killed just after it removed them
            raise HistoclError(
                f"Nothing was changed, because {folder.path} stores no examples to remove. What it"
                f" holds of {listing(found.cases)} is in its weights and its ledger. Pass"
                " `erase=True` to erase that."
            )
        head = folder.head()
        named = (case for case in found.cases if not head.has_forgotten(case))
        folder.point(forgotten=sorted({*head.forgotten, *named}))
        for version in found.versions:
            drop_from_report(found.theirs, version.version, folder)
        removed = {v.version: ids for v in found.versions if (ids := found.kept_in(v))}
        for version in (each for each in found.versions if each.version in removed):
            _drop_examples(found.theirs, version, folder)
        folder.sweep()
    return replace(found.roles(found.versions), removed=removed)


def drop_from_report(patients: Collection[Identity], version: int, folder: ModelFolder) -> None:
    """Remove the patients' lines from a version's report."""
    from histocl.report.pages import update_page

    if (report := folder.report(version)) is None:
        # What cannot be read cannot be cleared of a name.
        for name in filter(folder.files.stamp, report_names(version)):
            log.warning("Deleting %s, which may name the patient.", folder.path / name)
            folder.files.delete(name)
        return
    changed = [c for c in report["changed"] if (c["id"], c["case_id"]) not in patients]
    if changed != report["changed"] or not folder.files.stamp(report_names(version)[1]):
        report["changed"] = changed
        folder.write_report(version, report, update_page(report))


def _spelled(case: str, met: set[tuple[str, str]], folder: ModelFolder) -> str:
    """The patient as the model knows them. A slip of the finger must not look like success."""
    head = folder.head()
    known = sorted({*(owner for _, owner in met), *head.forgotten})
    if found := [name for name in known if spelling_key(tidy_name(case)) == spelling_key(name)]:
        return found[0]
    if head.has_forgotten(tidy_name(case)):
        return tidy_name(case)
    if owners := sorted({owner for key, owner in met if key == slide_name(case)}):
        raise UnknownPatient(f"{case} is a slide. Name its patient: {listing(owners)}.")
    such = f" Its patients have ids such as {listing(known, 3)}." if known else ""
    if any(update.anonymous for update in updates_of([folder.require()])):
        such += " Merged exports name no patient: erase at the hospital, export, and merge again."
    raise UnknownPatient(
        f"No version of {folder.path} has met a patient '{case}', so there is nothing to"
        f" forget.{such}"
    )


def _drop_examples(patients: Collection[Identity], version: Manifest, folder: ModelFolder) -> None:
    """Rewrite a version's memory. The old file stays until the sweep."""
    from histocl.methods.strategies.memory import holds_memory, without_examples

    state = folder.state(version)["strategy"]
    if not holds_memory(state, version.kept):
        raise HistoclError(
            f"Version {version.version} stores the patient's examples in a layout of"
            f" {version.recipe.method}'s own, which histocl cannot edit. `histocl.export()` writes"
            " a model without them."
        )
    theirs = [pair for pair in version.kept if pair in patients]
    kept = [pair for pair in version.kept if pair not in patients]
    folder.write(replace(version, kept=kept), {"strategy": without_examples(state, theirs)})
