"""`forget` with ``erase``: the patient goes from the model, and then from a case log."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histocl.base import progress
from histocl.base.errors import HistoclError
from histocl.cases.database import is_case_log
from histocl.cases.log import CaseLog
from histocl.cases.records import Case, patients_of
from histocl.data.classes import spelling_key
from histocl.data.tables.rows import tidy_name
from histocl.ops.erasure import erase
from histocl.ops.forgetting import Forgetting, UnknownPatient, finding
from histocl.ops.opened import OpenModel
from histocl.ops.options import InputOptions
from histocl.store.task import Entry


def erase_everywhere(
    model: OpenModel,
    folder: Path | None,
    patients: Sequence[str],
    inputs: InputOptions,
    skip_missing: bool,
    dry_run: bool,
) -> Forgetting:
    """The log is in the ``folder``. Either may lack a slide's patient, so features link the two."""
    updates = [u for task in model.folder.require().tasks.values() for u in task.updates]
    sources = {Path(update.source).parent for update in updates if update.source}
    for other in sorted(filter(is_case_log, sources - {folder and folder.absolute()})):
        progress.log.warning(
            "The model has learned from the case log %s, which this erasure leaves as it is. Name"
            " it with `cases=` to erase them there too.",
            other,
        )
    if folder is None:
        return erase(model, patients, inputs, skip_missing, dry_run)
    with CaseLog(folder) as log:
        cases = log.cases()
        owners, entries = patients_of(cases), _learned(model)
        in_model, theirs = list[str](), dict[int, Case]()
        for patient in patients:
            key = spelling_key(tidy_name(patient))
            own = [case for case in cases if spelling_key(owners[case.id]) == key]
            hashes = {each for case in own for each in case.hashes}
            in_model += sorted({entry.case for entry in entries if entry.hashes & hashes})
            theirs |= {case.id: case for case in own}
            try:
                with finding(model.folder, [patient]):
                    in_model.append(patient)
            except UnknownPatient as error:
                if not own:
                    raise HistoclError(f"{error} {folder} has no such patient either.") from error
        keys, head = set(map(spelling_key, in_model)), model.folder.head()
        hashes = {h for entry in entries if spelling_key(entry.case) in keys for h in entry.hashes}
        for case in cases:
            if case.hashes & hashes or (in_model and head.has_erased_input(*case.hashes)):
                theirs[case.id] = case
        result = Forgetting(
            case=", ".join(patients), removed={}, trained=[], validated=[], untouched=[]
        )
        if in_model:
            result = erase(model, in_model, inputs, skip_missing, dry_run)
        if not dry_run:
            log.erase(theirs.values())
    scans = [case.slide for case in theirs.values() if case.stamp and Path(case.slide).exists()]
    return replace(result, logged=sorted(theirs), in_inbox=scans)


def _learned(model: OpenModel) -> set[Entry]:
    versions = map(model.folder.require, model.folder.numbers())
    updates = {id(u): u for v in versions for task in v.tasks.values() for u in task.updates}
    return {entry for update in updates.values() for entry in update.entries("train", "val")}
