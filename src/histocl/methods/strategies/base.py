"""The hooks through which a method steers the gradient loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.base.records import Record
from histocl.base.runtime import Runtime
from histocl.data.examples import Example, Update, in_batches
from histocl.methods.networks.base import ClassMeans, Network, Output
from histocl.methods.settings import Changes, GradientSettings


@dataclass(frozen=True)
class Lesson:
    """An update and the network that is learning it.

    ``means`` belong to the nearest-mean classifier. ``first`` marks the model's first update.
    """

    update: Update
    network: Network
    runtime: Runtime
    means: ClassMeans
    first: bool

    def read(self, examples: Sequence[Example]) -> tuple[Output, Tensor]:
        """Run the network on B examples. Returns its output and their ``[B]`` class numbers.

        Read new and replayed examples together, so that batch normalisation sees them together.
        """
        labels = torch.tensor([example.label for example in examples])
        tasks = torch.tensor(self.update.classes.task_of)[labels]
        inputs = [self.network.sample(example.load()) for example in examples]
        return self.network(inputs, tasks), labels.to(self.runtime.device)

    @torch.no_grad()
    def survey(self, examples: Sequence[Example], ask: Callable[[Output], Tensor]) -> Tensor:
        """What ``ask`` finds for each example with the task not told, stacked on the CPU."""
        inputs = (self.network.sample(example.load()) for example in examples)
        with self.runtime.autocast():
            return torch.cat([ask(self.network(part)).cpu() for part in in_batches(inputs)])

    def unit_features(self, examples: Sequence[Example]) -> Tensor:
        """``[B, F]`` features of length 1."""
        return self.survey(examples, lambda output: F.normalize(output.features().float()))


class Strategy:
    """A way to resist forgetting. With no hook overridden, it is plain fine-tuning.

    Hooks draw from torch's global generator, which the loop seeds. They never look inside an
    example's input, so one strategy serves every network.
    """

    Options: ClassVar[type[Record]] = Record
    """The strategy's own settings: subclass it, with a default for each."""

    restarts: ClassVar[bool] = False
    """Whether each update trains a fresh network."""

    needs_earlier_data: ClassVar[bool] = False
    """Whether each update must bring all earlier ones again, as ``update.earlier``."""

    def __init__(self, settings: GradientSettings) -> None:
        self.settings = settings
        self.options: Any = self.Options(**settings.strategy)

    @classmethod
    def unfit(cls, settings: Changes) -> str | None:
        """Why it cannot work with these dotted settings, in words that follow its name."""
        return None

    def begin(self, lesson: Lesson) -> None:
        """Called before the network grows, with the network in evaluation mode."""

    def material(self, update: Update) -> Update:
        """What the loop trains and validates on."""
        return update

    def loss(self, lesson: Lesson, batch: Sequence[Example]) -> Tensor:
        """The scalar that one step minimises."""
        output, labels = lesson.read(batch)
        return output.loss(labels)

    def adjust_gradients(self, lesson: Lesson) -> None:
        """Called between the backward pass and the optimiser's step."""

    def after_step(self, lesson: Lesson, batch: Sequence[Example]) -> None:
        """Called after the optimiser's step."""

    def end(self, lesson: Lesson) -> None:
        """Called once the best weights are back in place, with the network in evaluation mode."""

    def typical(self, update: Update) -> Sequence[Example]:
        """The examples from which the nearest-mean classifier renews their classes' means."""
        return [*update.train, *self.kept()]

    def kept(self) -> Sequence[Example]:
        """The examples that the strategy stores."""
        return []

    def state(self) -> dict[str, Tensor]:
        """All that the next update needs, as named tensors."""
        return {}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Take back what `state` gave."""
