"""The panel as a `Learner`: p(class) = p(task, from the router) x p(class, from the task)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Self

import torch

from histocl.base.errors import HistoclError
from histocl.base.runtime import Runtime, seeded
from histocl.data.classes import NO_CLASS, Classes
from histocl.data.examples import Revision, Update
from histocl.data.features.bags import Tiles
from histocl.data.features.coords import FindCoords, no_coords
from histocl.data.targets import ValueTarget, find_target
from histocl.methods.learner import Answer, HeldOut, Learner, Reader, State
from histocl.methods.panel.calibration import softened
from histocl.methods.panel.class_task import ClassTask
from histocl.methods.panel.grade_task import GradeTask
from histocl.methods.panel.random_features import RandomFeatures, Summary
from histocl.methods.panel.router import Router, solve_router
from histocl.methods.panel.task import TaskPanel
from histocl.methods.panel.value_task import ValueTask
from histocl.methods.settings import PanelSettings

# A task's specialists are not asked below these odds to the likeliest task, before softening.
_OUTSIDER = 1e-3


class PanelLearner(Learner):
    """Keeps sums and small networks, and no example."""

    tile_score = (
        "A class's map gives each tile's probability of that class, from 0 to 1, lowered where the"
        " model pays the tile little attention. The map of a number or a risk is 0.5 where a tile"
        " speaks for the training mean, and higher where it speaks for more."
    )
    flags_unfamiliar = learns_values = cross_fits = keeps_order = finds_lesions = True

    def __init__(self, settings: PanelSettings, width: int, seed: int, runtime: Runtime) -> None:
        self.settings, self.seed = settings, seed
        self.independent = self.pools_tasks = self.revises = settings.triage.scaling == "fixed"
        self.features = RandomFeatures(width, settings.triage, runtime)
        self.classes = Classes()
        self.tasks: list[TaskPanel] = []
        self._router: Router | None = None
        gap = softened(torch.tensor([_OUTSIDER, 1]).log(), settings.triage.tails).diff()
        self._outsider = float(gap.neg().exp())

    def learn(self, update: Update) -> State:
        if not self.tasks:
            with seeded(self.seed, "standardiser"):
                self.features.fit(update.train)
        routed = self.classes.routed
        self._grow(update.classes)
        for number in update.tasks:
            self.tasks[number].learn(update.within(number), self.seed)
        if routed != self.classes.routed or set(routed) & set(update.tasks):
            self._router = None
        return self._parts(update.tasks)

    def adopt(self, other: Self, task: int, classes: Classes, places: Sequence[int]) -> None:
        ours, theirs = self.features.state(), other.features.state()
        if not all(ours[name].equal(theirs[name]) for name in ours):
            raise HistoclError(
                "The models see features through different random layers or scalings, so their"
                " sums do not add. Teach the task again in a new model."
            )
        self.classes, self._router = classes, None
        coming, number = other.tasks[task], classes.task_of[places[0]]
        coming.features = self.features
        if number == len(self.tasks):
            self.tasks.append(coming)
        else:
            within = [classes.members(number).index(place) for place in places]
            self.tasks[number].pool(coming, within, classes.within(number))

    def revise(self, task: int, revision: Revision, base: tuple[Self, int] | None = None) -> None:
        self.tasks[task].revise(revision, base[0].tasks[base[1]] if base else None, self.seed)

    def read(
        self, items: Sequence[Tiles], tiles: bool = False, coords: Sequence[FindCoords] = ()
    ) -> Reader:
        """Each bag is summarised once, and no task reads it twice."""
        summaries = list(map(self.features.summarise, items))
        places = [cache(find) for find in coords or [no_coords] * len(items)]

        @cache
        def consult(row: int, task: int) -> Answer:
            return self.tasks[task].read(items[row], summaries[row], tiles, places[row])

        return lambda task: [
            self._answer(summary, partial(consult, row), task)
            for row, summary in enumerate(summaries)
        ]

    def held_out(self, task: int) -> HeldOut:
        return self.tasks[task].held_out

    def reversals(self, task: int) -> list[tuple[int, int]]:
        return self.tasks[task].reversals

    def normal_classes(self, task: int) -> set[int]:
        return {each.normal for each in self.tasks[task].specialists} - {NO_CLASS}

    def answers_from_samples(self, task: int) -> bool:
        specialists = self.tasks[task].specialists
        return bool(specialists) and all(each.answers_from_samples for each in specialists)

    def value_spread(self, task: int) -> tuple[float, float]:
        found = self.tasks[task]
        assert isinstance(found, ValueTask)
        return found.mean, found.spread

    def state(self) -> State:
        return self._parts(range(len(self.tasks)))

    def load_state(self, history: Sequence[Classes], state: State, resume: bool) -> None:
        self.features.load_state(state["lens"])
        self._grow(history[-1])
        sizes = [len(self.classes.members(number)) for number in range(len(self.tasks))]
        for number, task in enumerate(self.tasks):
            read_sums = partial(state.__getitem__, f"sums-{number}")
            task.load_state(state[f"task-{number}"], read_sums, sizes[number])
        columns = sum(sizes[number] for number in self.classes.routed)
        self._router = Router.stored(state["triage"], self.features.size, columns)

    def _answer(
        self, summary: Summary, consult: Callable[[int], Answer], task: int | None
    ) -> Answer:
        shares, doubts = self._shares(summary) if task is None else ({task: 1.0}, {task: 0.0})
        probabilities = torch.zeros(len(self.classes), dtype=torch.float64)
        least = self._outsider * max(shares.values())
        for number, share in shares.items():
            quick = share < least
            within = self.tasks[number].guess(summary) if quick else consult(number).probabilities
            probabilities[self.classes.members(number)] = share * within
        owner = self.classes.task_of[choice := int(probabilities.argmax())]
        return replace(
            consult(owner),
            probabilities=probabilities,
            choice=choice,
            strangeness=float(self.tasks[owner].familiarity.strangeness(summary.sketch[None])),
            features=summary.units,
            doubt=doubts[owner],
        )

    def _shares(self, summary: Summary) -> tuple[dict[int, float], dict[int, float]]:
        """The probability of each task that is routed to, and the router's doubt of it.

        A remote bag's probabilities are more even.
        """
        routed = {number: self.tasks[number] for number in self.classes.routed}
        remoteness = min(float(task.remoteness(summary.sketch[None])) for task in routed.values())
        router, sizes = self._solved_router(), [task.classes for task in routed.values()]
        scores = router(summary.units)
        columns = (
            (softened(scores, self.settings.triage.tails) / remoteness).softmax(0).split(sizes)
        )
        shares = {number: float(own.sum()) for number, own in zip(routed, columns, strict=True)}
        return shares, dict(zip(routed, router.doubts(scores, sizes), strict=True))

    def _parts(self, tasks: Iterable[int]) -> State:
        parts = {"lens": self.features.state(), "triage": dict(vars(self._solved_router()))}
        for number in tasks:
            parts[f"task-{number}"] = dict(self.tasks[number].solved)
            parts[f"sums-{number}"] = dict(self.tasks[number].read_sums())
        return parts

    def _solved_router(self) -> Router:
        if self._router is None:
            self._router = solve_router([self.tasks[number] for number in self.classes.routed])
        return self._router

    def _grow(self, classes: Classes) -> None:
        self.classes = classes
        for number in range(len(self.tasks), len(classes.tasks)):
            if isinstance(target := find_target(classes.target_of[number]), ValueTarget):
                self.tasks.append(ValueTask(self.features, self.settings, target))
            else:
                kind = GradeTask if classes.ranks(number) else ClassTask
                self.tasks.append(kind(self.features, self.settings))
