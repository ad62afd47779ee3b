"""`forget` with ``erase``: the patient goes from the model, and then from a case log."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from histocl.base import progress
from histocl.base.errors import HistoclError, listing
from histocl.cases.database import is_case_log
from histocl.cases.log import CaseLog
from histocl.cases.records import Case, patients_of
from histocl.data.classes import spelling_key
from histocl.data.tables.rows import tidy_name
from histocl.ops.erasure import erase
from histocl.ops.forgetting import Forgetting, UnknownPatient, finding, updates_of
from histocl.ops.opened import OpenModel
from histocl.ops.options import EraseOptions
from histocl.store.task import Entry


def erase_everywhere(
    model: OpenModel, patients: Sequence[str], options: EraseOptions
) -> Forgetting:
    """The model or the log may lack a slide's patient, so features link the two."""
    folder = None if options.cases is None else Path(options.cases)
    updates = [u for task in model.folder.require().tasks.values() for u in task.updates]
    sources = {Path(update.source).parent for update in updates if update.source}
    for other in sorted(filter(is_case_log, sources - {folder and folder.absolute()})):
        progress.log.warning(
            "The model has learned from the case log %s, which this erasure leaves as it is. Name"
            " it with `cases=` to erase them there too.",
            other,
        )
    if folder is None:
        return erase(model, patients, options)
    with CaseLog(folder) as log:
        cases, entries = log.cases(), _entries(model)
        in_model, theirs = _find(model, patients, cases, entries)
        theirs += _known_to_the_model(model, in_model, cases, entries, theirs)
        result = Forgetting(
            case=", ".join(patients), removed={}, trained=[], validated=[], untouched=[]
        )
        if in_model:
            result = erase(model, in_model, options)
        if not options.dry_run:
            log.erase(theirs)
    paths = (path for case in theirs for path in (case.stamp and case.slide, case.copied_from))
    in_inbox = sorted({path for path in paths if path and Path(path).exists()})
    return replace(result, logged=sorted({case.id for case in theirs}), in_inbox=in_inbox)


def _find(
    model: OpenModel, patients: Sequence[str], cases: Sequence[Case], entries: set[Entry]
) -> tuple[list[str], list[Case]]:
    """The patients as the model knows them, and the cases that the log has under their names."""
    (owners, guesses), in_model, theirs = patients_of(cases), list[str](), list[Case]()
    for patient in patients:
        key = spelling_key(tidy_name(patient))
        own = [
            case
            for case in cases
            if key in map(spelling_key, [owners[case.id], case.patient or case.slide_id])
        ]
        if guessed := [c.name for c in own if c.id in guesses and spelling_key(c.slide_id) != key]:
            progress.log.warning("By their ids, these are %s's: %s.", patient, listing(guessed, 20))
        hashes = {each for case in own for each in case.hashes}
        in_model += sorted({entry.case for entry in entries if entry.hashes & hashes})
        theirs += own
        try:
            with finding(model.folder, [patient]):
                in_model.append(patient)
        except UnknownPatient as error:
            if not own:
                raise HistoclError(f"{error} The case log has no such patient either.") from error
    return in_model, theirs


def _known_to_the_model(
    model: OpenModel,
    patients: Sequence[str],
    cases: Sequence[Case],
    entries: set[Entry],
    found: Sequence[Case],
) -> list[Case]:
    """The further cases that have the features or, for want of those, the id of a slide of theirs.

    Hospitals may number their slides alike, so an id with other features is only named.
    """
    keys, head = set(map(spelling_key, patients)), model.folder.head()
    own = [entry for entry in entries if spelling_key(entry.case) in keys]
    hashes, ids = {each for entry in own for each in entry.hashes}, {entry.id for entry in own}
    hashed = {entry.id for entry in own if entry.hashes}
    theirs, doubtful = list[Case](), list[Case]()
    for case in (case for case in cases if case not in found):
        if case.hashes & hashes or (patients and head.has_erased_input(*case.hashes)):
            theirs.append(case)
        elif case.slide_id in ids and not case.patient:
            (doubtful if case.hashes and case.slide_id in hashed else theirs).append(case)
    if doubtful:
        progress.log.warning(
            "These cases have the id of one of their slides but other features, and stay in the"
            " log: %s. If they are theirs, erase each by that name too.",
            listing((case.name for case in doubtful), 20),
        )
    return theirs


def _entries(model: OpenModel) -> set[Entry]:
    versions = map(model.folder.require, model.folder.numbers())
    return {entry for update in updates_of(versions) for entry in update.ledger}
