"""What a TCGA barcode says of its slide: normal tissue or tumor, frozen or fixed."""

import re
from collections import Counter
from collections.abc import Sequence

from histocl.errors import counted, listing
from histocl.tables.problems import Problem, warning
from histocl.tables.rows import Row

_SAMPLE = re.compile(r"TCGA-\w\w-\w{4}-([01])\d[A-Z]?\b", re.IGNORECASE)
_SECTION = re.compile(r"TCGA-\w\w-\w{4}-\w{3}-\w\w-(DX|[TBM]S)", re.IGNORECASE)


def without_normal_tissue(rows: Sequence[Row], task: str) -> tuple[list[Row], list[Problem]]:
    """The rows, less the samples 10 to 19 that were given a tumor's answer.

    That is their own patient's tumor's, or one that at least as many tumors as normal samples have.
    """
    tumors, normals = list[Row](), list[Row]()
    for row in rows:
        if row.label and (found := _SAMPLE.search(row.id)):
            (normals if found[1] == "1" else tumors).append(row)

    def answer(row: Row) -> str:
        return "" if row.outcome == (0,) else row.label  # normal tissue has a purity of 0

    of_tumors, of_normals = Counter(map(answer, tumors)), Counter(map(answer, normals))
    patients = {(row.case, answer(row)) for row in tumors}
    wrong = {
        row.id: None
        for row in normals
        if (row.case, answer(row)) in patients or of_tumors[answer(row)] >= of_normals[answer(row)]
    }
    message = (
        f"{task}: left out {counted(len(wrong), 'row')} whose barcode says normal tissue, but whose"
        f" label is a tumor's: {listing(wrong, 3)}. To learn from them, give them a label of their"
        " own."
    )
    return [row for row in rows if row.id not in wrong], [warning(message, wrong)] if wrong else []


def frozen_sections(rows: Sequence[Row], task: str) -> list[Problem]:
    """A warning if frozen sections stand beside diagnostic slides, with each class's share."""
    kinds = {r: found[1].upper() for r in rows if r.label and (found := _SECTION.search(r.id))}
    frozen = [row for row, kind in kinds.items() if kind != "DX"]
    if len(frozen) in (0, len(kinds)):
        return []
    sizes, counts = Counter(row.label for row in kinds), Counter(row.label for row in frozen)
    ids = [row.id for row in frozen]
    shares = listing((f"{counts[c]} of {size} in {c}" for c, size in sorted(sizes.items())), 10)
    message = (
        f"{task}: frozen sections (-TS, -BS or -MS) stand beside diagnostic slides (-DX):"
        f" {shares if len(sizes) > 1 else f'{len(frozen)} of {len(kinds)}'}. The model may learn"
        f" the preparation in place of the tissue, so keep one kind. Frozen: {listing(ids, 3)}."
    )
    return [warning(message, ids)]
