"""The hooks through which a method steers the gradient loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from histocl.data.examples import Example, Update
from histocl.networks.base import Network, Output
from histocl.runtime import Runtime
from histocl.settings import GradientSettings, Record


@dataclass(frozen=True)
class Lesson:
    """An update, and the network that is learning it."""

    update: Update
    network: Network
    runtime: Runtime

    def read(self, examples: Sequence[Example]) -> tuple[Output, Tensor]:
        """Run the network on B examples. Returns its output and their ``[B]`` class numbers."""
        labels = torch.tensor([example.label for example in examples])
        tasks = torch.tensor(self.update.classes.task_of)[labels]
        inputs = [self.network.sample(example.load()) for example in examples]
        return self.network(inputs, tasks), labels.to(self.runtime.device)


class Strategy:
    """A way to resist forgetting. With no hook overridden, it is plain fine-tuning.

    Hooks draw from torch's global generator, which the loop seeds. They never look inside an
    example's input, so one strategy serves every network.
    """

    Options: ClassVar[type[Record]] = Record

    def __init__(self, settings: GradientSettings) -> None:
        self.settings = settings
        self.options: Any = self.Options(**settings.strategy)

    def begin(self, lesson: Lesson) -> None:
        """Called before the network grows."""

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

    def scores(self, output: Output, allowed: Tensor | None) -> Tensor:
        """``[B, C]`` log-probabilities for prediction."""
        return output.scores(allowed)

    def kept(self) -> Sequence[Example]:
        """The examples that the strategy stores."""
        return []

    def state(self) -> dict[str, Tensor]:
        """All that the next update needs, as named tensors."""
        return {}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Take back what `state` gave."""
