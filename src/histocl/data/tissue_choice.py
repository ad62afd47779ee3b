"""Which of a slide's tissue went into a bag, as far as the bag's file says."""

from collections.abc import Iterable
from typing import Self

from histocl.settings import Record


class TissueChoice(Record):
    """Every way in which some bags' tissue was chosen. Both are empty if no bag says.

    ``rules`` are the numbers of the rules that found the tissue. ``outlined`` says whether only the
    tissue inside outlines was read.
    """

    rules: tuple[int, ...] = ()
    outlined: tuple[bool, ...] = ()

    @classmethod
    def of_bag(cls, rule: int | None, outlined: bool | None) -> Self:
        """None marks what the file does not record, as other tools' files do not."""
        return cls() if rule is None else cls(rules=(rule,), outlined=(bool(outlined),))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """That of all the parts' bags together."""
        distinct = set(parts)
        return cls(
            rules=tuple(sorted({rule for part in distinct for rule in part.rules})),
            outlined=tuple(sorted({way for part in distinct for way in part.outlined})),
        )

    def conflict(self, other: Self) -> tuple[str, str] | None:
        """How the ``other`` bags differ from all of these, and the remedy, in words."""
        if not (self.rules and other.rules):
            return None
        if not set(other.outlined) <= set(self.outlined):
            if True in self.outlined:
                return "from the whole slide, not from within outlines", "Read it with `regions=`"
            return "from within outlines, not from the whole slide", "Read it without `regions=`"
        if strange := set(other.rules) - set(self.rules):
            newer = max(strange) > max(self.rules)
            return (
                f"by rule {max(strange)} for finding tissue, not by rule {max(self.rules)}",
                "Extract the task's slides again and teach it afresh"
                if newer
                else "Extract it again",
            )
        return None
