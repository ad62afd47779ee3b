"""Whether a part of a slide's tiles is enough for an answer.

The part is cut in two at random, many times, and each half is answered alone. A half's scores
stray from the part's about as far as the part's stray from the whole slide's (McCarthy's
half-samples). So the whole slide's answer is like that of one more half, and the chance that it
alone differs from 200 of them is about 1 in 200. That needs no model of the scores, and covers the
label, the status and the decision alike. It cannot speak for tissue so rare that the part has none.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from histocl.data.features.bags import Tiles
from histocl.methods.learner import Answer
from histocl.scoring.answers import Predictor

SIZES = (320, 640, 1280, 2560, 5120)
"""The numbers of tiles after which it is tried."""

_HALVES_TO_STOP, _HALVES_TO_ACCEPT = 200, 20
_LEAST_FOR_REVIEW = 1280  # tiles; fewer look stranger than their slide, and get less confidence
_LEAST_TO_ACCEPT = 10


class PartAnswers:
    """The ``answers`` for a part of a slide, of the ``told`` tasks or of the likeliest group."""

    def __init__(
        self, model: Predictor, told: Sequence[int], tiles: Tiles, answers: Sequence[Answer]
    ) -> None:
        self._model, self._told, self._tiles, self._answers = model, told, tiles, answers

    def are_settled(self) -> bool:
        """Whether every half is answered as the part is, and no answer needs all of the slide."""
        if not all(map(self._model.may_rest_on_a_part, self._answers)):
            return False
        if any(answer.value is not None for answer in self._answers):  # each tile moves a number
            return False
        if len(self._tiles) < _LEAST_FOR_REVIEW and not all(a.accepted for a in self._answers):
            return False
        outcome = list(map(_outcome, self._answers))
        return all(list(map(_outcome, own)) == outcome for own in self._of_halves(_HALVES_TO_STOP))

    def vouched(self) -> list[Answer]:
        """The answers, of which one is accepted only if each half's agrees with it.

        The track record does not cover the luck of the sample.
        """
        if not any(answer.accepted for answer in self._answers):
            return list(self._answers)
        enough = len(self._tiles) >= _LEAST_TO_ACCEPT
        halves = list(self._of_halves(_HALVES_TO_ACCEPT)) if enough else []
        return [
            answer
            if enough
            and self._model.may_rest_on_a_part(answer)
            and all(any(_agree(answer, each) for each in own) for own in halves)
            else replace(answer, accepted=False)
            for answer in self._answers
        ]

    def _of_halves(self, count: int) -> Iterator[list[Answer]]:
        chance = torch.Generator().manual_seed(0)
        for _ in range(count // 2):
            for rows in torch.randperm(len(self._tiles), generator=chance).chunk(2):
                yield self._model.answer(self._tiles[rows], self._told, False, None)


def _outcome(answer: Answer) -> tuple[int, bool, bool]:
    return answer.choice, answer.accepted, (answer.strangeness or 0) > 1


def _agree(answer: Answer, other: Answer) -> bool:
    gap = abs((answer.value or 0) - (other.value or 0))
    return answer.choice == other.choice and gap <= (answer.margin or 0)
