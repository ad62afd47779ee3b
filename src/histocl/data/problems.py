"""Faults in a table or its files, gathered so that the user hears of all at once."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from histocl.base.errors import HistoclError, counted, spelled
from histocl.base.progress import log

SKIP_MISSING, SKIP_LEARNED, ALLOW_LEAKS = "--skip-missing", "--skip-learned", "--allow-leaks"
ALLOW_LOSS, ALLOW_SHIFT = "--allow-loss", "--allow-shift"
_ARGUMENTS = {
    waiver: waiver.removeprefix("--").replace("-", "_")
    for waiver in (SKIP_MISSING, SKIP_LEARNED, ALLOW_LEAKS, ALLOW_LOSS, ALLOW_SHIFT)
}
_MOST_SHOWN = 12

Harm = Literal["high", "medium", "low"]


@dataclass(frozen=True, kw_only=True)
class Problem:
    """An ``error`` stops `learn`, unless the option named by ``waiver`` is given.

    ``ids`` has every slide, patient, label or line that it concerns; ``message`` names a few.
    The ``harm`` is ``high`` if a model or its scores may be wrong, ``medium`` if rows are lost or
    something is in doubt, and ``low`` for a remark.
    """

    severity: Literal["error", "warning"] = "error"
    message: str
    remedy: str = ""
    waiver: str | None = None
    ids: tuple[str, ...] = ()
    harm: Harm = "high"

    @property
    def leaves_out(self) -> bool:
        """Whether its waiver leaves rows out, and so does not accept them."""
        return self.waiver in (SKIP_MISSING, SKIP_LEARNED)

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}".rstrip()


def error(message: str, remedy: str, ids: Iterable[object], waiver: str | None = None) -> Problem:
    """A problem that stops the work. The remedy goes on to name the waiver."""
    if waiver:
        remedy = f"{remedy.removesuffix('.')}, or pass `{_ARGUMENTS[waiver]}=True`."
    return Problem(
        message=spelled(message), remedy=spelled(remedy), waiver=waiver, ids=tuple(map(str, ids))
    )


def warning(message: str, ids: Iterable[str] = (), harm: Harm = "medium") -> Problem:
    """A problem that the work goes on after."""
    return Problem(severity="warning", message=spelled(message), ids=tuple(ids), harm=harm)


def by_harm(problems: Iterable[Problem]) -> list[Problem]:
    """Each problem once: the errors first, and then the warnings from the gravest."""
    return sorted(dict.fromkeys(problems), key=lambda p: (p.severity, get_args(Harm).index(p.harm)))


def waivers_of(options: object) -> list[str]:
    """The waivers whose arguments, such as ``skip_missing``, are true in a record of options."""
    return [waiver for waiver, name in _ARGUMENTS.items() if getattr(options, name, False)]


def after_waivers(problems: Iterable[Problem], options: object) -> list[Problem]:
    """The problems, of which those that the options waive have become warnings."""
    waived = waivers_of(options)
    return [
        warning(p.message, p.ids, "medium" if p.leaves_out else "high") if p.waiver in waived else p
        for p in problems
    ]


def raise_errors(problems: Iterable[Problem], waivers: Collection[str] = ()) -> None:
    """As `raise_or_warn`, for problems whose warnings are given elsewhere."""
    raise_or_warn((problem for problem in problems if problem.severity == "error"), waivers)


def raise_or_warn(problems: Iterable[Problem], waivers: Collection[str] = ()) -> None:
    """Refuse with every error that is not waived; if there is none, warn of the rest."""
    problems = by_harm(problems)
    errors = [str(p) for p in problems if p.severity == "error" and p.waiver not in waivers]
    if len(errors) > _MOST_SHOWN:
        shown = [*errors[:_MOST_SHOWN], "... and more. `histocl.check()` lists them all."]
    else:
        shown = errors
    if len(errors) > 1:
        shown = [f"The input has {counted(len(errors), 'problem')}.", *shown]
    if errors:
        raise HistoclError("\n  ".join(shown))
    for problem in problems:
        log.warning("%s%s", problem.message, " Leaving them out." if problem.leaves_out else "")
