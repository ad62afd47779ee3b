"""Which answers a pathologist is asked to review, and which reviews are a fair sample of all."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

SAMPLED = 0.1
"""The share of the cases that are queued for review even if their answers are accepted."""


def priority(answer: dict[str, Any], draw: float, share: float) -> float | None:
    """The place of `predict`'s answer in the queue, given its case's ``draw``; None outside it.

    The unfamiliar come first, then the least certain. The sample of accepted answers is spread
    among the others, or a reviewer who runs out of time would never reach it.
    """
    if answer["status"] == "error":
        return None
    if answer["decision"] == "accept":
        return 0.5 + draw / share / 2 if draw < share else None
    certainty = 1.0 if answer["probability"] is None else answer["probability"]
    return float(certainty - (answer["status"] == "unfamiliar"))


class Candidate(NamedTuple):
    """A task's first answer to a ``case``."""

    case: int
    draw: float
    accepted: bool
    priority: float
    reviewed: bool


def fair_sample(answers: Sequence[Candidate], pending: Collection[int]) -> set[int]:
    """Those of the ``pending`` reviewed cases that stand for all the ``answers``.

    The answers are stratified by their certainty. Each stratum's reviews are thinned at random, to
    the share that was reviewed of the least reviewed one. So if all were reviewed, all count.
    """
    overall = sum(answer.reviewed for answer in answers) / max(1, len(answers))
    strata = list(_strata(answers))
    # One more answer of the usual chance, so that a tiny stratum does not rule out all the others.
    chances = [(sum(a.reviewed for a in own) + overall) / (len(own) + 1) for own in strata]
    found = set()
    for own, chance in zip(strata, chances, strict=True):
        if waiting := sorted((a.draw, a.case) for a in own if a.reviewed and a.case in pending):
            found |= {case for _, case in waiting[: round(len(waiting) * min(chances) / chance)]}
    return found


def _strata(answers: Sequence[Candidate]) -> Iterator[list[Candidate]]:
    """The accepted answers, and the less and the more certain half of the others."""
    sides = defaultdict(list)
    for answer in sorted(answers, key=lambda answer: answer.priority):
        sides[answer.accepted].append(answer)
    half = len(sides[False]) // 2
    return filter(None, (sides[True], sides[False][:half], sides[False][half:]))
