"""Which of a slide's tissue went into its bag, as far as the bag's file says."""

from histocl.settings import Record


class TissueChoice(Record):
    """None marks what is not recorded, as in other tools' files.

    ``rule`` is the number of the rule that found the tissue. ``outlined`` says whether only the
    tissue inside outlines was read.
    """

    rule: int | None = None
    outlined: bool | None = None
