"""A learner's answers as a model gives them: by group, and at each task's operating point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from histocl.base.progress import track
from histocl.data.classes import Classes
from histocl.data.examples import Example, in_batches
from histocl.data.features.bags import Tiles
from histocl.methods.learner import Answer, Learner
from histocl.scoring.operating_points import OperatingPoint


@dataclass(frozen=True)
class Predictor:
    """A learner that knows ``classes``. ``points`` are the operating points, by task."""

    learner: Learner
    classes: Classes
    points: Mapping[str, OperatingPoint] = field(default_factory=dict)

    def answers(self, item: Tiles, told: Sequence[int]) -> list[Answer]:
        """One for each told task. With none told, one for each task of the group that is picked."""
        answer = self.learner.read(item)
        if told:
            return [self._decided(answer(task)) for task in told]
        untold = answer(None)
        if untold.choice is None:
            return [untold]
        tasks = self.classes.grouped_with(self.classes.task_of[untold.choice])
        if not tasks[1:]:
            return [self._decided(untold)]
        return [self._decided(self._as_seen_by(task, untold, answer(task))) for task in tasks]

    def ask(self, examples: Sequence[Example], title: str) -> tuple[list[Answer], list[Answer]]:
        """The answer for each example with its task not told, and with it told."""
        untold: list[Answer] = []
        told: list[Answer] = []
        for task, run in groupby(track(examples, title), lambda e: self.classes.task_of[e.label]):
            for batch in in_batches(example.load() for example in run):
                for free, own in zip(*self.learner.predict_both(batch, task), strict=True):
                    untold.append(self._decided(self._as_seen_by(task, free, own)))
                    told.append(self._decided(own))
        return untold, told

    def choose(self, probabilities: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """``[B]`` choices, moved within their task where its operating point says so."""
        for positive, negative, threshold in self._thresholds:
            pair = probabilities[:, [positive, negative]]
            called = np.where(pair[:, 0] >= threshold * pair.sum(1), positive, negative)
            choices = np.where(np.isin(choices, (positive, negative)), called, choices)
        return choices

    def _as_seen_by(self, task: int, untold: Answer, told: Answer) -> Answer:
        """The tasks of a group do not compete: each divides all of the group's probability."""
        if not (group := self.classes.grouped_with(task))[1:]:
            return untold
        members = [number for each in group for number in self.classes.members(each)]
        probabilities = untold.probabilities.clone()
        share = probabilities[members].sum()
        probabilities[members] = 0
        probabilities += share * told.probabilities
        return replace(told if untold.choice in members else untold, probabilities=probabilities)

    def _decided(self, answer: Answer) -> Answer:
        if answer.choice is None or not self._thresholds:
            return answer
        (choice,) = self.choose(answer.probabilities.numpy()[None], np.array([answer.choice]))
        return replace(answer, choice=int(choice))

    @cached_property
    def _thresholds(self) -> list[tuple[int, int, float]]:
        found = []
        for task, point in self.points.items():
            members = self.classes.members(self.classes.require_task(task))
            positive = self.classes.find(task, point.positive)
            if point.threshold is not None and positive is not None and len(members) == 2:
                found.append((positive, sum(members) - positive, point.threshold))
        return found
