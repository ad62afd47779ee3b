"""Whether a part of a slide's tiles is enough for an answer.

The part is dealt into ten groups, each spread over the whole slide, and each is answered alone.
Suppose that a group gives any one wrong answer at most half of the time. Then all ten give it at
most once in 1,024 times, and over ten tries that is less than once in a hundred. This is a sign
test, so it needs no model of the scores and covers the label, the status and the decision alike.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from histocl.data.features.bags import Tiles
from histocl.methods.learner import SAMPLE_TILES, Answer
from histocl.scoring.answers import Predictor

_GROUPS, _TRIES = 10, 10

SIZES = tuple(_GROUPS * SAMPLE_TILES * 2**step for step in range(_TRIES))
"""The numbers of tiles after which it is tried."""


class PartAnswers:
    """The ``answers`` for a part of a slide, of the ``told`` tasks or of the likeliest group."""

    def __init__(
        self, model: Predictor, told: Sequence[int], tiles: Tiles, answers: Sequence[Answer]
    ) -> None:
        self._model, self._told, self._tiles, self._answers = model, told, tiles, answers

    def are_settled(self) -> bool:
        """Whether every group is answered as the part is, and no answer needs all of the slide."""
        if any(map(self._model.calls_normal, self._answers)):
            return False
        if any(answer.value is not None for answer in self._answers):  # each tile moves a number
            return False
        outcome = list(map(_outcome, self._answers))
        return all(list(map(_outcome, own)) == outcome for own in self._of_groups())

    def vouched(self) -> list[Answer]:
        """The answers, of which one is accepted only if each group's agrees with it.

        The track record does not cover the luck of the sample.
        """
        if not any(answer.accepted for answer in self._answers):
            return list(self._answers)
        groups, enough = list(self._of_groups()), len(self._tiles) >= _GROUPS
        return [
            answer
            if enough and all(any(_agree(answer, each) for each in own) for own in groups)
            else replace(answer, accepted=False)
            for answer in self._answers
        ]

    def _of_groups(self) -> Iterator[list[Answer]]:
        for first in range(min(_GROUPS, len(self._tiles))):
            rows = torch.arange(first, len(self._tiles), _GROUPS)
            yield self._model.answer(self._tiles[rows], self._told, False, None)


def _outcome(answer: Answer) -> tuple[int, bool, bool]:
    return answer.choice, answer.accepted, (answer.strangeness or 0) > 1


def _agree(answer: Answer, other: Answer) -> bool:
    gap = abs((answer.value or 0) - (other.value or 0))
    return answer.choice == other.choice and gap <= (answer.margin or 0)
