"""histocl's strategies beside Avalanche's, on the same features with the same settings.

Class-incremental, two classes an update, with one hidden layer and plain SGD. The data folder holds
tiles.csv (label, split) and resnet18.npy, its rows' features. Needs `pip install avalanche-lib`,
best in an environment of its own. A rerun resumes.
"""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.models import IncrementalClassifier
from avalanche.training import supervised as av
from avalanche.training.plugins import EvaluationPlugin
from runs import arguments, once, read_rows
from sklearn.metrics import balanced_accuracy_score
from torch import Tensor, nn
from torch.nn import functional as F

from histocl.base.runtime import Runtime
from histocl.data.classes import Classes
from histocl.data.examples import Example, Update
from histocl.methods.catalogue import METHODS, resolve_settings
from histocl.methods.gradient import GradientLearner
from histocl.methods.networks.base import LinearHead, Network, Output
from histocl.methods.strategies.cope import Cope

HIDDEN, RATE, BATCH, EPOCHS, MEMORY, SEEDS = 128, 0.03, 32, 5, 200, 3
NAMES = [
    *("finetune", "joint", "ewc", "online-ewc", "lwf", "icarl"),
    *("agem", "cope", "gdumb", "er", "er-ace", "derpp"),
]
SHARED = {
    "training.optimiser": "sgd",
    "training.momentum": 0,
    "training.rate": RATE,
    "training.old_rate": 1,
    "training.batch": BATCH,
    "training.epochs": EPOCHS,
    "training.min_steps": 1,
    "training.balanced": False,
    "training.clip": None,
    "training.cuts": None,
    "memory.size": MEMORY,
    "memory.batch": BATCH,
}
OURS = {
    "ewc": {"strategy.strength": 2},  # Avalanche's penalty has no factor of a half
    "online-ewc": {"strategy.strength": 2, "strategy.decay": 0.9},
    "lwf": {"strategy.weight": 1, "strategy.temperature": 2},
    "cope": {
        "training.epochs": 1,
        "strategy.part": BATCH,
        "strategy.temperature": 0.1,
        "strategy.momentum": 0.9,
    },
    "er": {"strategy.replay_weight": 1},
    "er-ace": {"strategy.replay_weight": 1},
    "derpp": {"strategy.logit_weight": 0.1, "strategy.label_weight": 0.5},
}

Data = dict[str, tuple[Tensor, Tensor]]


class Perceptron(Network):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.width, self.body, self.head = HIDDEN, body, LinearHead(HIDDEN)

    def grow(self, classes: Classes) -> None:
        self.head.grow(classes)

    def prepare(self, update: Update, first: bool) -> None:
        pass

    def forward(self, inputs: Sequence[Tensor], tasks: Tensor | None = None) -> Output:
        return self.head.classify(self.body(torch.stack(list(inputs))))


class PerceptronLearner(GradientLearner):
    def new_network(self) -> Network:
        body = _body(self.width)
        return Perceptron(_Embedder(body) if isinstance(self.strategy, Cope) else body)


def _body(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU())


def ours(scratch: Path, data: Data, name: str, seed: int, grow: bool = True) -> list[float]:
    (x, y), (test, truth) = data["train"], data["test"]
    settings = METHODS[name].parse(resolve_settings(name, "default", SHARED | OURS.get(name, {})))
    strategy, runtime = METHODS[name].strategy_class(), Runtime.choose("cpu", "float32")
    learner = PerceptronLearner(strategy, settings, x.shape[1], seed, runtime)
    classes, earlier = Classes(), []
    for pair in y.unique().view(-1, 2):
        classes = classes.extended("tissue", map(str, (pair if grow else y).tolist()))
        rows = torch.isin(y, pair).nonzero()[:, 0].tolist()
        train = [Example(str(row), str(row), int(y[row]), x[row].detach) for row in rows]
        learner.learn(Update(classes, train, [], tuple(earlier)))
        earlier.append(Update(classes, train, []))
    return score(torch.stack([a.probabilities for a in learner.read(list(test))(None)]), truth)


def ours_with_a_fixed_head(scratch: Path, data: Data, name: str, seed: int) -> list[float]:
    """Avalanche's DER++ has every class's output from the start, and stores all their logits."""
    return ours(scratch, data, name, seed, grow=False)


def theirs(scratch: Path, data: Data, name: str, seed: int) -> list[float]:
    torch.manual_seed(seed)
    (x, y), (test, truth) = data["train"], data["test"]
    count = len(y.unique())
    body = _body(x.shape[1])
    head = nn.Linear(HIDDEN, count)  # a growing head does not suit these four
    if name not in ("icarl", "cope", "derpp", "gdumb"):
        head = IncrementalClassifier(HIDDEN, 2, masking=False)
    model = _Embedder(body) if name == "cope" else nn.Sequential(body, head)
    strategy = _strategy(name, model, count)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        for experience in _stream(x, y, name == "cope"):
            strategy.train(experience)
        with torch.no_grad():
            found = strategy.model.eval()(test)
    if name == "cope":
        prototypes = next(p for p in strategy.plugins if hasattr(p, "p_mem")).p_mem
        found = F.normalize(found) @ torch.cat([prototypes[c] for c in range(count)]).T
    return score(found, truth)


class _Embedder(nn.Module):
    """Avalanche's CoPE takes the output of a last linear layer as its features."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body, self.classifier = body, nn.Linear(HIDDEN, HIDDEN)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.body(x))


def _strategy(name: str, model: nn.Module, classes: int) -> av.Naive:
    common = {
        "optimizer": torch.optim.SGD(model.parameters(), RATE),
        "train_mb_size": BATCH,
        "train_epochs": 1 if name == "cope" else EPOCHS,
        "eval_mb_size": 256,
        "evaluator": EvaluationPlugin(),
    }
    if name == "icarl":
        own = {"memory_size": MEMORY, "buffer_transform": None, "fixed_memory": True}
        return av.ICaRL(feature_extractor=model[0], classifier=model[1], **own, **common)
    memory = {"mem_size": MEMORY, "batch_size_mem": BATCH}
    kind, own = {
        "finetune": (av.Naive, {}),
        "joint": (av.Cumulative, {}),
        "ewc": (av.EWC, {"ewc_lambda": 1}),
        "online-ewc": (av.EWC, {"ewc_lambda": 1, "mode": "online", "decay_factor": 0.9}),
        "lwf": (av.LwF, {"alpha": 4, "temperature": 2}),  # its loss lacks the squared temperature
        "agem": (av.AGEM, {"patterns_per_exp": MEMORY // 4, "sample_size": BATCH}),
        "cope": (
            av.CoPE,
            {"mem_size": MEMORY, "n_classes": classes, "p_size": HIDDEN, "alpha": 0.9, "T": 0.1},
        ),
        "gdumb": (av.GDumb, {"mem_size": MEMORY}),
        "er": (av.Replay, {"mem_size": MEMORY}),
        "er-ace": (av.ER_ACE, memory),
        "derpp": (av.DER, {**memory, "alpha": 0.1, "beta": 0.5}),
    }[name]
    return kind(model=model, criterion=nn.CrossEntropyLoss(), **own, **common)


def _stream(x: Tensor, y: Tensor, in_parts: bool) -> list[object]:
    """Avalanche's CoPE takes one step an experience, so it gets an experience for each batch."""
    dataset = torch.utils.data.TensorDataset(x, y)
    dataset.targets = y.tolist()
    benchmark = nc_benchmark(dataset, dataset, len(y.unique()) // 2, False, shuffle=False)
    if not in_parts:
        return list(benchmark.train_stream)
    from avalanche.benchmarks.scenarios.deprecated.generators import data_incremental_benchmark

    return list(data_incremental_benchmark(benchmark, BATCH, shuffle=True).train_stream)


def score(scores: Tensor, truth: Tensor) -> list[float]:
    """Balanced accuracy among all classes, and within the true class's update."""
    own = torch.arange(scores.shape[1]) // 2 == truth[:, None] // 2
    choices = scores.argmax(1), scores.where(own, -torch.inf).argmax(1)
    return [100 * balanced_accuracy_score(truth.numpy(), found.numpy()) for found in choices]


def read(folder: Path) -> Data:
    rows = read_rows(folder / "tiles.csv")
    x = torch.from_numpy(np.load(folder / "resnet18.npy")).float()
    y = torch.from_numpy(np.unique([row["label"] for row in rows], return_inverse=True)[1])
    train = torch.tensor([row["split"] == "train" for row in rows])
    x = (x - x[train].mean(0)) / x[train].std()
    return {"train": (x[train], y[train]), "test": (x[~train], y[~train])}


def main() -> None:
    args = arguments(__doc__, NAMES)
    data = read(args.data)
    print("balanced accuracy, not told and told")
    for name in args.parts:
        for side in (ours, theirs, *[ours_with_a_fixed_head] * (name == "derpp")):
            runs = [
                once(args.out / f"{side.__name__}-{name}-{seed}.json", side, data, name, seed)
                for seed in range(SEEDS)
            ]
            mean, spread = np.mean(runs, 0).round(1), np.std(runs, 0, ddof=1).round(1)
            print(f"{name}, {side.__name__}: {mean} ± {spread}")


if __name__ == "__main__":
    main()
