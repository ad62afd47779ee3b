"""Reading whether an event happened, and whether a column's title agrees with its stated kind."""

import re
from collections.abc import Callable, Iterable

from histocl.tables.numbers import Unreadable

# A flag answers its column's question. The other words say what happened, in either column.
FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "no", "n"), False),
}
_HAPPENED = {
    **dict.fromkeys(("dead", "deceased", "died", "death", "event", "uncensored"), True),
    **dict.fromkeys(("progressed", "progression", "recurred", "relapsed"), True),
    "recurred/progressed": True,
    **dict.fromkeys(("alive", "living", "censored", "noevent"), False),
    **dict.fromkeys(("diseasefree", "progressionfree"), False),
}
_CODE_AND_WORDS = re.compile(r"(\d+)[\s:=.,()-]+([^\W\d_].*?)\)?")
_IN_TITLE = re.compile(
    r"(?P<negated>\b(?:un|no|not|non) ?)?(?:"
    r"(?P<none>censor|\bcens\b|cnsr|alive|living|surviv(?:ed|or|ing)|free$)"
    r"|event|dea(?:d\b|th)|\bdied|deceased|mortality|recurr|relaps|progress|observed)"
)


def status_reader(column: Iterable[str], of_events: bool) -> Callable[[str], bool]:
    """A reader for the cells of a column of events, or else of censoring. True is an event.

    Of cBioPortal's ``1:DEAD WITH TUMOR`` the code counts, unless all the column's words are known.
    """
    all_known = all(_parts(cell)[1] in _HAPPENED for cell in column if cell)

    def read(cell: str) -> bool:
        code, word = _parts(cell)
        if word in FLAGS and FLAGS.get(code, FLAGS[word]) == FLAGS[word]:
            return FLAGS[word] == of_events
        if word in _HAPPENED and (all_known or not code):
            return _HAPPENED[word]
        if code in FLAGS and word not in FLAGS:
            if not of_events:
                remedy = "Name the column with `Columns(event=)`, or write bare 1 and 0."
                raise Unreadable("a code and words, where 1 usually is an event", remedy, cell)
            if _HAPPENED.get(word, FLAGS[code]) == FLAGS[code]:
                return FLAGS[code]
        remedy = "Use 1 and 0, yes and no, dead and alive, or event and censored."
        raise Unreadable("a status that is neither an event nor none", remedy, cell)

    return read


def one_is_event(title: str) -> bool | None:
    """What a column's title says of a 1, if anything. Its last telling word counts."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", title).casefold()
    if legend := re.search(r"\b1 ?[=:] ?([a-z -]+)", words):
        words = legend[1]
    elif re.search(r"\bor\b|/", words):  # such as dead or alive
        return None
    found = list(_IN_TITLE.finditer(words.replace("-", " ").strip()))
    return bool(found[-1]["none"]) == bool(found[-1]["negated"]) if found else None


def _parts(cell: str) -> tuple[str, str]:
    """The code, if there is one, and the words run together."""
    found = _CODE_AND_WORDS.fullmatch(cell)
    code, words = found.groups() if found else ("", cell)
    return code, words if words.startswith("-") else re.sub(r"[\s_-]", "", words.casefold())
