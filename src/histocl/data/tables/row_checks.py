"""What can be wrong with a table's rows, whatever their files hold."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations
from unicodedata import normalize

from histocl.base.errors import counted, listing
from histocl.data.classes import spelling_key
from histocl.data.problems import ALLOW_LEAKS, Problem, error, warning
from histocl.data.tables.rows import Row, parse_number
from histocl.data.tables.sheet import Sheet, column_key

_FEW_VALUES, _MANY_VALUES = 10, 30
_WORD = re.compile(
    r"[A-Z]{2,}(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+(?:[.,]\d+)*"  # LuminalB is two words
    r"|[^\s\w./,()-]|-(?!\w)|(?<!\w)-"  # a sign counts, and a hyphen does not
)
_SHORTEST_WORD, _LONGEST_WORD, _MOST_WORDS = 5, 40, 12
_MOST_ALIKE = 4  # more labels than this that differ in one letter are a series of names
# Pairs of terms that differ in one letter, in alphabetical order.
_TWO_TERMS = re.compile(
    r"(.*)a(typi|sympt|vasc|cellul|melano)(.*) \1\2\3"
    r"|(.*)macro(.*) \4micro\5|(.*)inter(.*) \6intra\7"
    r"|(.+?)(?:i+|iv)([a-d]?) \8(?:i+|iv)\9|(.+)[a-d] \10[b-d]"  # stages, and luminal A and B
)
_SAMPLE = re.compile(r"TCGA-\w\w-\w{4}-([01])\d[A-Z]?\b", re.IGNORECASE)
_SECTION = re.compile(r"TCGA-\w\w-\w{4}-\w{3}-\w\w-(DX|[TBM]S)", re.IGNORECASE)
_STATUSES = {"ok", "unfamiliar", "error"}
_ANSWERS = {"label", "value", "probability", "status", "answer", "answernottold"}
_ANSWERS |= {"decision", "decisionnottold", "low", "high"}


def task_problems(rows: Sequence[Row], task: str) -> list[Problem]:
    """Repeated ids among one task's rows."""
    repeated = [name for name, count in Counter(row.id for row in rows).items() if count > 1]
    message = f"{task}: more than one row for {listing(repeated)}."
    return [error(message, "Keep one of each.", repeated)] if repeated else []


def label_problems(rows: Sequence[Row], task: str, known: Iterable[str] = ()) -> list[Problem]:
    """Labels that are unfit to be classes. ``known`` are those that the model has for the task."""
    labels, known = Counter(row.label for row in rows if row.label), list(known)
    is_new = not set(map(spelling_key, labels)) <= set(map(spelling_key, known))
    if is_new and (measured := measurement_problems(labels, task)):
        return measured
    found = near_twins(labels, "labels", task) + misspellings(labels, known, "labels", task)
    for label in sorted(label for label in labels if label.casefold() == "na"):
        message = f"{task}: the label '{label}' counts as a class. If it means unknown, empty it."
        found.append(warning(message, [label]))
    return found


def near_twins(names: Iterable[str], kind: str, where: str) -> list[Problem]:
    """Names that differ only in letter case or spacing."""
    spellings = defaultdict(set)
    for name in names:
        spellings[spelling_key(name)].add(name)
    return [
        error(
            f"{where}: the {kind} {' and '.join(map(repr, twins))} differ only in letter case or"
            " spacing.",
            "Spell them alike, or give them different names.",
            twins,
        )
        for twins in sorted(map(sorted, spellings.values()))
        if len(twins) > 1
    ]


def leaks(rows: Sequence[Row], task: str) -> list[Problem]:
    """Patients on two sides of a task's split."""
    sides = defaultdict(set)
    for row in rows:
        if row.split:
            sides[row.case].add(row.split)
    found = {case: " and ".join(sorted(each)) for case, each in sides.items() if len(each) > 1}
    message = (
        f"{task}: the split has {counted(len(found), 'patient')} on two sides, which inflates"
        f" scores: {listing(f'{case} ({where})' for case, where in found.items())}."
    )
    return [error(message, "Split by patient.", found, ALLOW_LEAKS)] if found else []


def with_near_misses(unmatched: Iterable[str], others: Iterable[str]) -> list[str]:
    """Each id, and beside it any of the ``others`` that a spreadsheet may have turned into it."""
    near = {_loosely(name.partition(".")[0]): name for name in sorted(others)}
    near |= {_loosely(name): name for name in sorted(others)}
    return [
        f"{name} (but there is {near[_loosely(name)]})" if _loosely(name) in near else name
        for name in unmatched
    ]


def _loosely(name: str) -> str:
    return re.sub(r"^0+|\.0$", "", spelling_key(name))


def measurement_problems(counts: Counter[str], task: str) -> list[Problem]:
    """An error if the labels are numbers that take too many values to stand for classes."""
    numbers = [n for label in counts if (n := parse_number(label.strip("<>% "))) is not None]
    if len(numbers) <= max(_FEW_VALUES / 2, 0.8 * len(counts)):
        return []
    whole = all(number.is_integer() for number in numbers)
    rare = counts.total() < 4 * len(counts)
    numbered = whole and min(numbers) in (0, 1) and max(numbers) <= len(numbers)
    if whole:
        measured = (rare and len(numbers) > _FEW_VALUES) or (
            len(numbers) > _MANY_VALUES and not numbered
        )
    else:
        measured = rare or len(numbers) > _FEW_VALUES
    message = (
        f"{task}: the labels are numbers with {len(counts)} different values"
        f" ({listing(counts, 3)}), and each would become a class."
    )
    remedy = "Pass `target='number'` to predict the number. If they are classes, give them names."
    return [error(message, remedy, counts)] if measured else []


def misspellings(
    counts: Counter[str], known: Collection[str], kind: str, where: str
) -> list[Problem]:
    """A warning for each new label or task that differs from another in punctuation or a letter."""
    learned = {spelling_key(label): label for label in known}
    labels = {spelling_key(label): label for label in sorted(counts)} | learned
    alike = defaultdict(set)
    for label in labels.values():
        for form in _forms(label):
            alike[form].add(label)
    pairs = {
        pair
        for group in alike.values()
        if len(group) <= _MOST_ALIKE
        for pair in combinations(sorted(group), 2)
        if not set(pair) <= set(known)
        and not _TWO_TERMS.fullmatch(" ".join(sorted("".join(_words(label)) for label in pair)))
    }

    def told(label: str) -> str:
        seen = "known to the model" if label in known else counted(counts[label], "row")
        return f"'{label}' ({seen})"

    return [
        warning(
            f"{where}: the {kind} {' and '.join(map(told, pair))} count as two. If one is"
            " misspelt, correct it.",
            pair,
        )
        for pair in sorted(pairs)
    ]


def _forms(label: str) -> Iterator[str]:
    """The label's words run together: whole, and with one letter of a long word left out.

    Two labels that share a form differ by a letter that was dropped, changed or moved.
    """
    words = _words(label)
    yield "".join(words)
    for place, word in enumerate(words[:_MOST_WORDS]):
        spoken = len(re.findall("[aeiouy]", word)) > 1  # unlike ccRCC and chRCC
        if spoken and _SHORTEST_WORD <= len(word) <= _LONGEST_WORD:
            for cut in range(len(word)):
                yield "".join([*words[:place], word[:cut], word[cut + 1 :], *words[place + 1 :]])


def _words(label: str) -> list[str]:
    """Words, signs and numbers. ``2,50`` is ``<2.5>``, so that it runs into no other number."""
    words = [word.casefold().replace(",", ".") for word in _WORD.findall(normalize("NFKC", label))]
    return [
        f"<{w.rstrip('0').rstrip('.') if '.' in w else w}>" if w[0].isdigit() else w for w in words
    ]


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
    return [warning(message, ids, "high")]


def answers_as_truth(sheet: Sheet, truths: Iterable[str]) -> list[Problem]:
    """An error for each of these columns that holds a model's answers."""

    def values(name: str) -> set[str]:
        return set(sheet.cells_at(sheet.places[name])) - {""} if sheet.has(name) else set()

    tasks, statuses = values("task"), {status.casefold() for status in values("status")}
    of_classes = {
        column_key(title)
        for title in sheet.header
        if "/" in title and title.removeprefix("not told: ").partition("/")[0] in tasks
    }
    marks = (  # any two, since a user may have deleted some columns
        sheet.has("probability"),
        bool(statuses) and statuses <= _STATUSES,
        bool(of_classes),
        sheet.has("truth") and sheet.has("answer"),
    )
    answers = _ANSWERS - {"label", "value"} if marks[-1] else _ANSWERS
    return [
        error(
            f"{sheet.name} is histocl's own output, and its column {title} holds a model's answers,"
            " not the truth.",
            "Put labels that were checked in a column of another name, and pick that with"
            " `Columns(label=)`.",
            [title],
        )
        for title in truths
        if sum(marks) >= 2 and column_key(title) in answers | of_classes
    ]
