"""A learner's answers as a model gives them: by group, at its thresholds, and with decisions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, islice, tee
from typing import Literal, Self

import numpy as np

from histocl.base.progress import track
from histocl.data.classes import NO_CLASS, Classes, may_say_normal, says_normal
from histocl.data.examples import Example, in_batches
from histocl.data.features.bags import Tiles
from histocl.data.features.coords import TileCoords
from histocl.data.grades import kappa
from histocl.data.targets import TARGETS, ValueTarget
from histocl.methods.learner import Answer, Learner, Reader
from histocl.scoring import metrics
from histocl.scoring.decisions import Rule
from histocl.scoring.operating_points import OperatingPoint

Mode = Literal["class_il", "task_il"]
MODES: tuple[Mode, ...] = ("class_il", "task_il")
"""With the task not told, and with it told."""


@dataclass(frozen=True)
class Answers:
    """The answers for B labelled examples whose targets are of one kind.

    ``probabilities`` is ``[B, C]``, ``outcomes`` ``[B, K]``, and the rest ``[B]``. ``strangeness``,
    ``values`` and ``margins`` are NaN where there is none.
    """

    ids: np.ndarray
    cases: np.ndarray
    truth: np.ndarray
    outcomes: np.ndarray
    choices: np.ndarray
    probabilities: np.ndarray
    strangeness: np.ndarray
    values: np.ndarray
    accepted: np.ndarray
    margins: np.ndarray

    @classmethod
    def of(cls, examples: Mapping[str, Example], answers: Sequence[Answer]) -> Self:
        """From the examples by their ids, and an answer for each."""
        return cls(
            np.array(list(examples)),
            np.array([example.case for example in examples.values()]),
            np.array([example.label for example in examples.values()]),
            np.array([example.outcome for example in examples.values()], dtype=float),
            np.array([answer.choice for answer in answers]),
            np.stack([answer.probabilities.numpy() for answer in answers]),
            np.array([answer.strangeness for answer in answers], dtype=float),
            np.array([answer.value for answer in answers], dtype=float),
            np.array([answer.accepted for answer in answers]),
            np.array([answer.margin for answer in answers], dtype=float),
        )

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """All the parts' answers in one."""
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def only(self, chosen: np.ndarray) -> "Answers":
        """The answers that ``[B]`` booleans, or some row numbers, pick."""
        return Answers(*(column[chosen] for column in vars(self).values()))

    def by_patient(self, model: "Predictor") -> "Answers":
        """One answer for each patient and truth, from the mean of their probabilities or values."""
        keys = np.c_[np.unique(self.cases, return_inverse=True)[1], self.truth, self.outcomes]
        _, first, groups, sizes = np.unique(
            keys, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        means = np.zeros((len(first), self.probabilities.shape[1] + 1))
        np.add.at(means, groups.ravel(), np.c_[self.probabilities, self.values])
        means /= sizes[:, None]
        shares = means[:, :-1]
        choices = model.choose(shares, np.where(sizes == 1, self.choices[first], shares.argmax(1)))
        return replace(self.only(first), choices=choices, probabilities=shares, values=means[:, -1])

    def scores(
        self, target: str, weights: np.ndarray, ranks: Sequence[float] = ()
    ) -> metrics.Estimates:
        """Each of a target's scores ``[R]``, with rows counted as ``weights`` ``[R, B]`` say.

        Grades have the ``ranks`` of `Classes.ranks`.
        """
        if isinstance(kind := TARGETS[target], ValueTarget):
            return kind.scores(self.values, self.outcomes, weights)
        found = metrics.class_scores(self.truth, self.choices, self.probabilities, weights)
        return (
            {"kappa": kappa(ranks, self.truth, self.choices, weights), **found} if ranks else found
        )

    def wrong(self) -> np.ndarray:
        """``[B]``: whether it is another class or task, or its interval misses the truth."""
        off = (
            np.abs(self.values - self.outcomes[:, 0]) > self.margins
            if self.outcomes.size
            else False
        )
        return (self.choices != self.truth) | off

    def confidence(self) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's top probability, and whether that class is the right one."""
        return self.probabilities.max(1), self.probabilities.argmax(1) == self.truth


ByMode = dict[Mode, Answers]


def only(both: ByMode, chosen: np.ndarray) -> ByMode:
    """`Answers.only`, in both modes."""
    return {mode: answers.only(chosen) for mode, answers in both.items()}


@dataclass(frozen=True)
class Predictor:
    """A learner that knows ``classes``. ``rules`` say how each task decides, by its name."""

    learner: Learner
    classes: Classes
    rules: Mapping[str, Rule] = field(default_factory=dict)

    @cached_property
    def points(self) -> dict[str, OperatingPoint | None]:
        """The operating points, by task."""
        return {task: rule.point for task, rule in self.rules.items()}

    def answer(
        self, item: Tiles, told: Sequence[int], tiles: bool, coords: TileCoords | None
    ) -> list[Answer]:
        """One for each told task. With none told, one for each task of the group that is picked."""
        read = self.learner.read([item], tiles, [lambda: coords])
        if told:
            return [self._decided(read(task)[0], told=True) for task in told]
        (untold,) = read(None)
        tasks = self.classes.grouped_with(self.classes.task_of[untold.choice])
        if untold.choice == NO_CLASS or not tasks[1:]:
            return [self._decided(untold)]
        return [self._decided(self._within_group(task, untold, *read(task))) for task in tasks]

    def calls_normal(self, answer: Answer) -> bool:
        """Whether it says that there is no finding, which only all of a slide's tiles can show."""
        if answer.choice == NO_CLASS:
            return False
        task = self.classes.task_of[answer.choice]
        return (
            answer.choice == self.classes.normal_of(task)
            or says_normal(self.classes.pairs[answer.choice][1])
            or self.classes.members(task).index(answer.choice) in self.learner.normal_classes(task)
        )

    def needs_every_tile(self, answer: Answer) -> bool:
        """Whether it `calls_normal`, or may do so by its label."""
        label = "" if answer.choice == NO_CLASS else self.classes.pairs[answer.choice][1]
        return self.calls_normal(answer) or may_say_normal(label)

    def may_rest_on_a_part(self, answer: Answer) -> bool:
        """Not in a task with a normal class, whose strongest tiles a sample does not estimate."""
        if answer.choice == NO_CLASS or self.needs_every_tile(answer):
            return False
        members = self.classes.members(self.classes.task_of[answer.choice])
        return not any(self.calls_normal(replace(answer, choice=each)) for each in members)

    def ask(self, examples: Mapping[str, Example], title: str) -> ByMode:
        """The answers for labelled examples, which are given by their ids."""
        untold, told, task_of = list[Answer](), list[Answer](), self.classes.task_of
        for task, run in groupby(track([*examples.values()], title), lambda e: task_of[e.label]):
            for read in self._readers(run):
                for free, own in zip(read(None), read(task), strict=True):
                    untold.append(self._decided(self._within_group(task, free, own)))
                    told.append(self._decided(own, told=True))
        return {"class_il": Answers.of(examples, untold), "task_il": Answers.of(examples, told)}

    def told(self, examples: Mapping[str, Example]) -> Answers:
        """The answers for labelled examples of one task, with that task told."""
        task, found = self.classes.task_of[next(iter(examples.values())).label], []
        for read in self._readers(examples.values()):
            found += [self._decided(answer, told=True) for answer in read(task)]
        return Answers.of(examples, found)

    def choose(self, probabilities: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """``[B]`` choices, moved within their task where its operating point says so."""
        for positive, negative, threshold in self._thresholds:
            pair = probabilities[:, [positive, negative]]
            called = np.where(pair[:, 0] >= threshold * pair.sum(1), positive, negative)
            choices = np.where(np.isin(choices, (positive, negative)), called, choices)
        return choices

    def _readers(self, examples: Iterable[Example]) -> Iterator[Reader]:
        loaded, placed = tee(examples)
        for batch in in_batches(example.load() for example in loaded):
            yield self.learner.read(
                batch, coords=[e.find_coords for e in islice(placed, len(batch))]
            )

    def _within_group(self, task: int, untold: Answer, told: Answer) -> Answer:
        """The tasks of a group do not compete: each divides all of the group's probability."""
        if not (group := self.classes.grouped_with(task))[1:]:
            return untold
        members = [number for each in group for number in self.classes.members(each)]
        probabilities = untold.probabilities.clone()
        share = probabilities[members].sum()
        probabilities[members] = 0
        probabilities += share * told.probabilities
        chosen = told if untold.choice in members else untold
        return replace(chosen, probabilities=probabilities, doubt=untold.doubt)

    def _decided(self, answer: Answer, told: bool = False) -> Answer:
        shares, classes = answer.probabilities.numpy(), self.classes
        (choice,) = self.choose(shares[None], np.array([answer.choice])).tolist()
        answer = replace(answer, choice=choice, features=None)
        if choice == NO_CLASS or not (rule := self.rules.get(classes.pairs[choice][0])):
            return answer
        members = classes.members(classes.task_of[choice])
        label, share, margin = members.index(choice), float(shares[members].sum()), None
        routed = not told and len(classes.routed) > 1
        if not share > 0:  # as when the features overflow
            return answer
        doubt = max(answer.doubt, 1 - share) if routed else 0.0
        if answer.value is not None:
            accepted = (margin := rule.margin(doubt)) is not None
            margin = margin if accepted else rule.margin()
        elif routed and not self.learner.cross_fits:
            accepted = rule.accepts_not_told(label, shares[choice])
        else:
            accepted = rule.accepts(label, shares[choice] / share, doubt)
        return replace(answer, accepted=accepted and (answer.strangeness or 0) <= 1, margin=margin)

    @cached_property
    def _thresholds(self) -> list[tuple[int, int, float]]:
        found = []
        for task, point in self.points.items():
            members = self.classes.members(self.classes.require_task(task))
            if point and point.threshold is not None and len(members) == 2:
                positive = members[self.classes.find(task, point.positive) == members[1]]
                found.append((positive, sum(members) - positive, point.threshold))
        return found
