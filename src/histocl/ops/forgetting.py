"""`forget`: remove a patient's stored examples from every version, and say what remains."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.base.progress import log
from histocl.data.classes import spelling_key
from histocl.data.tables.rows import slide_name, tidy_name
from histocl.ops.reports import read_report, report_files
from histocl.store.checksums import DamagedFile
from histocl.store.folder import ModelFolder, report_name
from histocl.store.ledger import Identity
from histocl.store.manifest import Manifest, UpdateRecord


@dataclass(frozen=True, kw_only=True)
class Forgetting:
    """``removed`` has the ids of the examples that each version stored, and no longer does.

    The weights of the versions ``trained`` and ``validated`` still depend on the patient, and the
    ``untouched`` ones never learned from them. That cannot be known for the tasks ``unknown``,
    whose ledger has no patients' ids.

    An erasure teaches the tasks ``retaught`` again as a new ``version``, from the ``needed`` inputs
    of each place, and the versions ``deleted`` are gone.
    """

    case: str
    removed: dict[int, list[str]]
    trained: list[int]
    validated: list[int]
    untouched: list[int]
    unknown: list[str] = field(default_factory=list)
    retaught: list[str] = field(default_factory=list)
    needed: dict[str, list[str]] = field(default_factory=dict)
    deleted: list[int] = field(default_factory=list)
    version: int | None = None


@dataclass(frozen=True)
class Patients:
    """Some patients as a model spells them, with their slides, and all of the model's versions."""

    cases: list[str]
    theirs: Collection[Identity]
    versions: list[Manifest]

    def roles(self, versions: Sequence[Manifest]) -> Forgetting:
        """What each of these versions learned from the patients."""
        trained, validated = (
            [v.version for v in versions if any(p in self.theirs for p in v.ledger()[role])]
            for role in ("train", "val")
        )
        # Such an update names no patient, so one of its slides may be theirs.
        blind = {
            v.version: [u.task for u in v.updates if self._may_hide(u.train)] for v in versions
        }
        sure = (number for number, tasks in blind.items() if not tasks)
        return Forgetting(
            case=", ".join(self.cases),
            removed={},
            trained=trained,
            validated=[number for number in validated if number not in trained],
            untouched=[number for number in sure if number not in trained + validated],
            unknown=list(dict.fromkeys(task for tasks in blind.values() for task in tasks)),
        )

    def taught(self, update: UpdateRecord) -> bool:
        """Whether the update was trained or validated on one of them."""
        return any(pair in self.theirs for pair in (update.train | update.val).items())

    def hashes(self, case: str) -> set[str]:
        """Those of one patient's inputs, and of the updates that learned from them."""
        theirs, found, others = _rows_of([case], {*self.theirs}, self.versions), set(), set()
        for update in (update for version in self.versions for update in version.updates):
            for pair in (update.train | update.val).items():
                row = update.rows.get(pair[0])
                own = {row.digest, row.content} if row else set()
                if pair in theirs:
                    found |= {*own, update.inputs_hash}
                elif pair not in self.theirs:  # a blank tile is many patients'
                    others |= own
        return found - others

    def _may_hide(self, train: dict[str, str]) -> bool:
        nameless = all(key == case for key, case in train.items())
        return nameless and not (train and all((case, case) in self.theirs for case in self.cases))


@contextmanager
def finding(folder: ModelFolder, cases: Sequence[str]) -> Iterator[Patients]:
    """Lock the model, and find the patients in it."""
    if not cases:
        raise UsageError("Name a patient to forget.")
    if folder.require().exported:
        raise HistoclError(
            f"{folder.path} is an export, which holds no example and no patient's id."
        )
    with folder.writing():
        try:
            versions = [folder.require(number) for number in folder.numbers()]
            met = {pair for v in versions for role in v.ledger().values() for pair in role}
            met |= {pair for v in versions for pair in v.kept}
            reports = filter(None, (read_report(folder, v.version) for v in versions))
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
    digests = defaultdict(set)
    for update in (update for version in versions for update in version.updates):
        for key, case in (update.train | update.val).items():
            digests[key, case].update([update.rows[key].digest] if key in update.rows else [])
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
        removed = {
            v.version: ids for v in found.versions if (ids := _drop(found.theirs, v, folder))
        }
        folder.sweep()
    return replace(found.roles(found.versions), removed=removed)


def drop_from_report(patients: Collection[Identity], version: int, folder: ModelFolder) -> None:
    """Remove the patients' lines from a version's report."""
    if (report := read_report(folder, version)) is None:
        for suffix in (".json", ".html"):  # what cannot be read cannot be cleared of a name
            if folder.files.stamp(name := report_name(version, suffix)):
                log.warning("Deleting %s, which may name the patient.", folder.path / name)
                folder.files.delete(name)
    elif theirs := [c for c in report["changed"] if (c["id"], c["case_id"]) in patients]:
        report["changed"] = [change for change in report["changed"] if change not in theirs]
        contents = report_files(report)
        # The old page goes first, so that a kill leaves no page that fails its checksum.
        folder.files.delete(report_name(version, ".html"))
        for suffix in (".json", ".html"):
            folder.files.write(report_name(version, suffix), contents[suffix])
    elif not folder.files.stamp(page := report_name(version, ".html")):
        folder.files.write(page, report_files(report)[".html"])


def _spelled(case: str, met: set[tuple[str, str]], folder: ModelFolder) -> str:
    """The patient as the model knows them. A slip of the finger must not look like success."""
    head = folder.head()
    known = sorted({*(owner for _, owner in met), *head.forgotten})
    if found := [name for name in known if spelling_key(tidy_name(case)) == spelling_key(name)]:
        return found[0]
    if head.has_forgotten(tidy_name(case)):
        return tidy_name(case)
    if owners := sorted({owner for key, owner in met if key == slide_name(case)}):
        raise HistoclError(f"{case} is a slide. Name its patient: {listing(owners)}.")
    such = f" Its patients have ids such as {listing(known, 3)}." if known else ""
    if any(update.anonymous for update in folder.require().updates):
        such += " Merged exports name no patient: erase at the hospital, export, and merge again."
    raise HistoclError(
        f"No version of {folder.path} has met a patient '{case}', so there is nothing to"
        f" forget.{such}"
    )


def _drop(patients: Collection[Identity], version: Manifest, folder: ModelFolder) -> list[str]:
    """Rewrite a version's memory. The old file stays until the sweep."""
    if not (theirs := [pair for pair in version.kept if pair in patients]):
        return []
    from histocl.methods.strategies.memory import holds_memory, without_examples

    state = folder.state(version)["strategy"]
    if not holds_memory(state, version.kept):
        raise HistoclError(
            f"Version {version.version} stores the patient's examples in a layout of"
            f" {version.recipe.method}'s own, which histocl cannot edit. `histocl.export()` writes"
            " a model without them."
        )
    kept = [pair for pair in version.kept if pair not in theirs]
    folder.write(
        version.model_copy(update={"kept": kept}), {"strategy": without_examples(state, theirs)}
    )
    return [key for key, _ in theirs]
