"""The panel as a `Learner`: p(class) = p(task, from the router) x p(class, from the task)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import torch
from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.base.runtime import Runtime, seeded
from histocl.data.classes import Classes
from histocl.data.examples import Update
from histocl.data.features.bags import Tiles
from histocl.data.targets import ValueTarget, find_target
from histocl.methods.learner import Answer, Learner, State, Tensors
from histocl.methods.panel.calibration import Calibration, softened
from histocl.methods.panel.class_task import ClassTask
from histocl.methods.panel.random_features import RandomFeatures, Summary
from histocl.methods.panel.solving import Linear, discriminant
from histocl.methods.panel.sums import ClassStatistics
from histocl.methods.panel.task import Reading, TaskPanel
from histocl.methods.panel.value_task import ValueTask
from histocl.methods.settings import PanelSettings, TriageSettings

_HALF_WEIGHT = 20  # slides; beyond a few dozen, every task shapes the covariance alike
# A task's specialists are not asked below these odds to the likeliest task, before softening.
_OUTSIDER = 1e-3
_OTHER_UNIT = 8  # times as large; millimetres and centimetres differ by 10


@dataclass(frozen=True)
class Router:
    """Log-odds for each class of some tasks, task by task. ``sizes`` counts each task's classes."""

    linear: Linear
    sizes: list[int]

    @classmethod
    def solve(cls, tasks: Sequence[TaskPanel], settings: TriageSettings) -> Self:
        """One linear model over all classes: the same to the last bit for any order of tasks."""
        sizes = [task.classes for task in tasks]
        if len(tasks) == 1:
            zeros = torch.zeros(tasks[0].features.size, sizes[0])
            return cls(Linear(zeros, zeros[0].clone()), sizes)
        order = sorted(range(len(tasks)), key=lambda n: sorted(tasks[n].sums.means.sum(1).tolist()))
        sums, sites = _side_by_side([tasks[number] for number in order])
        found = discriminant(sums, sites, settings.ridge, not settings.tile_weight, routing=True)
        columns = torch.arange(sum(sizes)).split(sizes)
        back = torch.cat([columns[number] for number in order]).argsort()
        return cls(Linear(found.weights[:, back], found.bias[back]), sizes)

    @classmethod
    def stored(cls, state: Tensors, size: int, sizes: list[int]) -> Self:
        """From what `state` gave."""
        linear = Linear.stored(state, size, sum(sizes))
        if "trust" in state:  # format 1 kept the temperature apart
            calibration = Calibration([12.0], spread=0.5)
            calibration.load_state(state)
            factor = float(calibration.factors())
            linear = Linear(factor * linear.weights, factor * linear.bias)
        return cls(linear, sizes)

    def state(self) -> dict[str, Tensor]:
        """All of it."""
        return dict(vars(self.linear))

    def shares(self, units: Tensor, tails: float | None, remoteness: float) -> list[float]:
        """Each task's probability, given a bag's ``[F]`` units. A remote bag's are more even."""
        columns = (softened(self.linear(units), tails) / remoteness).softmax(0)
        return [float(own.sum()) for own in columns.split(self.sizes)]


def _side_by_side(tasks: Sequence[TaskPanel]) -> tuple[ClassStatistics, Tensor]:
    """The sums of all tasks' classes, and their sites' directions."""
    own, directions = zip(*(task.across_sites() for task in tasks), strict=True)
    views, width, _ = own[0].scatter.shape
    sums, sites = ClassStatistics(width, views), []
    sums.means = torch.cat([each.means for each in own])
    sums.counts = torch.cat([each.counts for each in own])
    weights = [each.total / (each.total + _HALF_WEIGHT) for each in own]
    for each, offsets, weight in zip(own, directions, weights, strict=True):
        share = weight / sum(weights)
        sums.scatter.add_(each.scatter, alpha=share * sums.total / each.total)
        sites.append(offsets * share**0.5)
    return sums, torch.cat(sites)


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
