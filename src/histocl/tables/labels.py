"""Labels that are unfit to be classes: two spellings of one, or the values of a measurement."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import combinations
from unicodedata import normalize

from histocl.data.classes import spelling_key
from histocl.errors import counted, listing
from histocl.tables.numbers import parse_number
from histocl.tables.problems import Problem, error, warning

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
