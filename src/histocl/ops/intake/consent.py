"""Keeping out the patients whom a model was told to forget."""

from collections.abc import Sequence
from dataclasses import replace

from histocl.base.errors import counted, listing
from histocl.data.classes import spelling_key
from histocl.data.problems import Problem, warning
from histocl.data.tables.rows import Row, tidy_value
from histocl.ops.intake.labels import TaskRows
from histocl.ops.intake.sources import Source
from histocl.store.manifest import Head


class Consent:
    """Knows a forgotten patient by their id, and an erased one also by their features.

    The ``renewed`` patients have consented again.
    """

    def __init__(self, head: Head, renewed: Sequence[str] = ()) -> None:
        self._head, self._renewed = head, {spelling_key(tidy_value(c)): c for c in renewed}
        self._back: dict[str, set[str]] = {}

    def admit(self, found: TaskRows, source: Source) -> TaskRows:
        """A task's rows without those of forgotten patients, who are named in a warning."""
        if not (self._head.forgotten or self._head.erased):
            return found
        out = {row for row in found.rows if self._is_withdrawn(row, source)}
        if not out:
            return found
        cases = sorted({source.identity(row)[1] for row in out})
        message = (
            f"{found.task}: left out {counted(len(out), source.noun)} of {listing(cases)}, whom the"
            " model was told to forget. Take them out of the table, or name a patient who has"
            " consented again with `renewed_consent=`."
        )
        rows = [row for row in found.rows if row not in out]
        return replace(found, rows=rows, problems=[*found.problems, warning(message, cases)])

    def unused(self) -> list[Problem]:
        """A warning of renewed patients who were not among the rows, or never forgotten."""
        names = [case for key, case in self._renewed.items() if key not in self._back]
        message = f"`renewed_consent=` {listing(names)}: no forgotten patient here has this id."
        return [warning(message, names, "low")] if names else []

    def head_after(self) -> Head | None:
        """The head without the marks of the renewed patients who were admitted, if any were."""
        inputs = [each for hashes in self._back.values() for each in hashes]
        return self._head.without_marks(self._back, inputs) if self._back else None

    def _is_withdrawn(self, row: Row, source: Source) -> bool:
        case, head = source.identity(row)[1], self._head
        hashes = source.hashes(row) if head.erased and source.has(row) else set()
        marked = head.has_forgotten(case) or head.has_erased_input(*hashes)
        if marked and spelling_key(case) in self._renewed:
            self._back.setdefault(spelling_key(case), set()).update(hashes)
            return False
        return marked
