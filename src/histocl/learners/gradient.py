"""The gradient learner: any network with any strategy, through the one training loop."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from histocl.data.classes import Classes
from histocl.data.examples import Example, Update
from histocl.errors import HistoclError
from histocl.learners.base import Answer, Learner, State
from histocl.learners.loop import train
from histocl.networks.bag_network import BagNetwork
from histocl.networks.base import NO_CLASS
from histocl.networks.text import class_vector, load_text_model
from histocl.runtime import Runtime, seeded
from histocl.settings import GradientSettings
from histocl.strategies.base import Lesson, Strategy


class GradientLearner(Learner):
    """Grows its network for each update, trains it, and lets the strategy keep what it needs."""

    def __init__(
        self,
        strategy: Strategy,
        settings: GradientSettings,
        width: int,
        seed: int,
        runtime: Runtime,
    ) -> None:
        self.strategy, self.settings, self.seed, self.runtime = strategy, settings, seed, runtime
        self.width = width
        self.history: list[Classes] = []
        with seeded(seed, "network"):
            self.network = BagNetwork(settings.network, width, settings.training.max_tiles)

    def fetch(self) -> None:
        network, memory = self.settings.network, self.settings.memory
        if network.text_encoder and network.head == "words":
            load_text_model(network.text_encoder)
        if memory.text_tower and memory.selector == "clustered":
            width = len(class_vector(memory.text_tower, "task", "label"))
            if width != self.width:
                raise HistoclError(
                    f"{memory.text_tower}: its text vectors have width {width}, and the features"
                    f" {self.width}. Set memory.text_tower to the model that embedded the tiles."
                )

    def learn(self, update: Update) -> None:
        typical = fmean(example.load().numel() for example in update.train[:8])
        lesson = Lesson(update, self.network, self.runtime.for_bags(typical))
        number = len(self.history)
        with seeded(self.seed, number, "begin"):
            self.strategy.begin(lesson)
        old = {name for name, _ in self.network.named_parameters() if number}
        self._grow(update.classes)
        with seeded(self.seed, number, "train"):
            self.network.prepare(update, first=number == 0)
            train(lesson, self.strategy, self.settings.training, old)
        with seeded(self.seed, number, "end"):
            self.strategy.end(lesson)

    @torch.no_grad()
    def predict(self, item: Tensor, task: int | None = None) -> Answer:
        allowed = None if task is None else self.history[-1].mask(task)
        with self.runtime.for_bags(item.numel()).autocast():
            output = self.network([item], None if task is None else torch.tensor([task]))
            scores = self.strategy.scores(output, allowed)
            choice = int(output.choices(scores, allowed))
        return Answer(scores[0].cpu().double().softmax(0), None if choice == NO_CLASS else choice)

    def state(self) -> State:
        return {"network": self.network.state_dict(), "strategy": self.strategy.state()}

    def load_state(self, history: Sequence[Classes], state: State, resume: bool) -> None:
        for classes in history:
            self._grow(classes)
        self.network.load_state_dict(state["network"])
        if resume:
            self.strategy.load_state(state["strategy"])

    def kept(self) -> Sequence[Example]:
        return self.strategy.kept()

    def _grow(self, classes: Classes) -> None:
        with seeded(self.seed, len(self.history), "grow"):
            self.network.grow(classes)
        self.network.to(self.runtime.device).eval()
        self.history.append(classes)
