"""The panel as a `Learner`: p(class) = p(task, from the router) x p(class, from the task)."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Self

import torch

from histocl.data.classes import Classes
from histocl.data.examples import Update
from histocl.errors import HistoclError
from histocl.features.long_bags import Tiles
from histocl.learners.base import Answer, Learner, State
from histocl.learners.panel.calibration import softened
from histocl.learners.panel.class_task import ClassTask
from histocl.learners.panel.random_features import RandomFeatures, Summary
from histocl.learners.panel.router import Router
from histocl.learners.panel.settings import PanelSettings
from histocl.learners.panel.task import Reading, TaskPanel
from histocl.learners.panel.value_task import ValueTask
from histocl.runtime import Runtime, seeded
from histocl.targets import ValueTarget, find_target

# A task's specialists are not asked below these odds to the likeliest task, before softening.
_OUTSIDER = 1e-3
_OTHER_UNIT = 8  # times as large; millimetres and centimetres differ by 10


class PanelLearner(Learner):
    """Keeps sums and small networks, and no example."""

    tile_score = (
        "A class's map gives each tile's probability of that class, from 0 to 1, lowered where the"
        " model pays the tile little attention. The map of a number or a risk is 0.5 where a tile"
        " speaks for the training mean, and higher where it speaks for more."
    )
    flags_unfamiliar = learns_values = True
    validates_values = False

    def __init__(self, settings: PanelSettings, width: int, seed: int, runtime: Runtime) -> None:
        self.settings, self.seed = settings, seed
        self.independent = self.pools_tasks = settings.triage.scaling == "fixed"
        self.features = RandomFeatures(width, settings.triage, runtime)
        self.classes = Classes()
        self.tasks: list[TaskPanel] = []
        self._router: Router | None = None
        gap = softened(torch.tensor([_OUTSIDER, 1]).log(), settings.triage.tails).diff()
        self._outsider = float(gap.neg().exp())

    def learn(self, update: Update) -> None:
        if not self.tasks:
            with seeded(self.seed, "standardiser"):
                self.features.fit(update.train)
        routed = self.classes.routed
        self._grow(update.classes)
        for number in update.tasks:
            self.tasks[number].learn(update.within(number), self.seed)
        if routed != self.classes.routed or set(routed) & set(update.tasks):
            self._router = None

    def adopt(self, other: Self, task: int, classes: Classes) -> None:
        ours, theirs = self.features.state(), other.features.state()
        if not all(ours[name].equal(theirs[name]) for name in ours):
            raise HistoclError(
                "The models see features through different random layers or scalings, so their"
                " sums do not add. Teach the task again in a new model."
            )
        name, coming = other.classes.tasks[task], other.tasks[task]
        _renumber(coming, other.classes.within(task), classes)
        known = {
            classes.require_task(n): t for n, t in zip(self.classes.tasks, self.tasks, strict=True)
        }
        if (number := self.classes.find_task(name)) is None:
            known[classes.require_task(name)], coming.features = coming, self.features
        else:
            _refuse_other_unit(name, self.tasks[number], coming)
            _renumber(self.tasks[number], self.classes.within(number), classes)
            self.tasks[number].absorb(coming)
        self.classes, self._router = classes, None
        self.tasks = [known[number] for number in range(len(classes.tasks))]

    def predict_many(self, items: Sequence[Tiles], task: int | None = None) -> list[Answer]:
        return [self._read(item, tiles=False)(task) for item in items]

    def predict(self, item: Tiles, task: int | None = None) -> Answer:
        return self.read(item)(task)

    def predict_both(self, items: Sequence[Tiles], task: int) -> tuple[list[Answer], list[Answer]]:
        readers = (self._read(item, tiles=False) for item in items)
        pairs = [(answer(None), answer(task)) for answer in readers]
        return [untold for untold, _ in pairs], [told for _, told in pairs]

    def read(self, item: Tiles) -> Callable[[int | None], Answer]:
        return self._read(item, tiles=True)

    def value_spread(self, task: int) -> tuple[float, float]:
        found = self._task(task)
        assert isinstance(found, ValueTask)
        return found.mean, found.spread

    def state(self) -> State:
        return self._parts(range(len(self.tasks)))

    def changed_state(self, update: Update) -> State:
        return self._parts(update.tasks)

    def load_state(self, history: Sequence[Classes], state: State, resume: bool) -> None:
        self.features.load_state(state["lens"])
        self._grow(history[-1])
        sizes = [len(self.classes.members(number)) for number in range(len(self.tasks))]
        for number, task in enumerate(self.tasks):
            sums = state[f"sums-{number}"] if resume else None
            task.load_state(state[f"task-{number}"], sums, sizes[number])
        routed = [sizes[number] for number in self.classes.routed]
        self._router = Router.stored(state["triage"], self.features.size, routed)

    def _read(self, item: Tiles, tiles: bool) -> Callable[[int | None], Answer]:
        """The bag is summarised once, and no task reads it twice."""
        summary = self.features.summarise(item)
        consult = cache(lambda number: self._task(number).read(item, summary, tiles))
        return partial(self._answer, summary, consult)

    def _answer(
        self, summary: Summary, consult: Callable[[int], Reading], task: int | None
    ) -> Answer:
        shares = self._shares(summary) if task is None else {task: 1.0}
        probabilities = torch.zeros(len(self.classes), dtype=torch.float64)
        least = self._outsider * max(shares.values())
        for number, share in shares.items():
            quick = share < least
            within = self._task(number).guess(summary) if quick else consult(number).probabilities
            probabilities[self.classes.members(number)] = share * within
        choice = int(probabilities.argmax())
        owner = self.classes.task_of[choice]
        reading = consult(owner)
        return Answer(
            probabilities,
            choice,
            self._task(owner).familiarity.strangeness(summary.sketch),
            reading.tile_scores,
            summary.units,
            reading.value,
            reading.class_tile_scores,
        )

    def _shares(self, summary: Summary) -> dict[int, float]:
        """The probability of each task that the router chooses among."""
        routed = self.classes.routed
        remoteness = min(float(self._task(n).remoteness(summary.sketch[None])) for n in routed)
        found = self._solved_router().shares(summary.units, self.settings.triage.tails, remoteness)
        return dict(zip(routed, found, strict=True))

    def _parts(self, tasks: Iterable[int]) -> State:
        parts = {"lens": self.features.state(), "triage": self._solved_router().state()}
        for number in tasks:
            parts[f"task-{number}"], parts[f"sums-{number}"] = self._task(number).state()
        return parts

    def _task(self, number: int) -> TaskPanel:
        self.tasks[number].settle()
        return self.tasks[number]

    def _solved_router(self) -> Router:
        if self._router is None:
            tasks = [self._task(number) for number in self.classes.routed]
            self._router = Router.solve(tasks, self.settings.triage)
        return self._router

    def _grow(self, classes: Classes) -> None:
        self.classes = classes
        for target in map(find_target, classes.target_of[len(self.tasks) :]):
            self.tasks.append(
                ValueTask(self.features, self.settings, target)
                if isinstance(target, ValueTarget)
                else ClassTask(self.features, self.settings)
            )


def _refuse_other_unit(name: str, *tasks: TaskPanel) -> None:
    sizes = [task.typical_size() for task in tasks if isinstance(task, ValueTask)]
    if sizes and 0 < _OTHER_UNIT * min(sizes) < max(sizes):
        raise HistoclError(
            f"{name}: the numbers are about {sizes[0]:.3g} in one model and {sizes[1]:.3g} in"
            " another, so they seem to be in two units. Convert one table, and teach the task"
            " afresh there: `histocl.learn()` with `replace=True`."
        )


def _renumber(task: TaskPanel, own: Classes, classes: Classes) -> None:
    """Number a task's classes, which are ``own``, as they stand among ``classes``."""
    wanted = classes.within(classes.require_task(own.tasks[0]))
    places = [place for pair in own.pairs if (place := wanted.find(*pair)) is not None]
    if places != list(range(len(wanted))):
        task.renumber(places, len(wanted))
