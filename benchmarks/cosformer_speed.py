"""COSFormer at the paper's size beside the plain build, on a synthetic bag of 8,192 x 1,024."""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from plain_cosformer import TILES, WIDTH, PlainCosformer, paper_learner
from timing import describe_machine, gigaflops, side_by_side
from timm.optim import Lookahead
from torch import Tensor
from torch.nn import functional as F

from histocl.methods.gradient import GradientLearner
from histocl.methods.loop import make_optimiser

LABEL = 10
WARM_STEPS = 5  # RAdam's first steps are cheaper than the rest
KINDS = {
    "matrix products": ("::mm", "::addmm", "::bmm", "::baddbmm"),
    "fused attention": ("attention",),
    "the convolution of the values": ("conv",),
    "the optimiser": ("adam", "_foreach", "Optimizer"),
}
REST = "passes over memory: norms, sums, copies"


def our_logits(learner: GradientLearner, bag: Tensor) -> Tensor:
    """``[S, V]``, teacher-forced."""
    with learner.runtime.autocast():
        labels = torch.tensor([LABEL], device=learner.runtime.device)
        return learner.network([bag]).logits(labels)[0][0]


def our_answer(learner: GradientLearner, bag: Tensor) -> int:
    """The class, with the task not told."""
    return learner.read([bag])(None)[0].choice


def plain_logits(plain: PlainCosformer, bag: Tensor) -> Tensor:
    """The same."""
    return plain.decode(plain.phrase(LABEL)[:-1], plain.encode(bag))


def stepper(
    logits: Callable[[Tensor], Tensor], targets: Tensor, optimiser: torch.optim.Optimizer
) -> Callable[[Tensor], None]:
    """A whole training step on one bag."""

    def step(bag: Tensor) -> None:
        optimiser.zero_grad()
        F.cross_entropy(logits(bag), targets, reduction="sum").backward()
        optimiser.step()

    for _ in range(WARM_STEPS):
        step(torch.randn(512, WIDTH))
    return step


def profile(step: Callable[[], None]) -> None:
    """Print where a step's CPU time goes, by kind of operation."""
    step()
    with torch.profiler.profile(record_shapes=True) as found:
        for _ in range(3):
            step()
    kinds: Counter[str] = Counter()
    for event in found.key_averages(group_by_input_shape=True):
        kind = next(
            (kind for kind, parts in KINDS.items() if any(p in event.key for p in parts)), REST
        )
        if kind == "matrix products" and [8, 256, 256] in (event.input_shapes or []):
            kind = "the pseudo-inverse's products, always in float32"
        kinds[kind] += event.self_cpu_time_total
    for kind, spent in kinds.most_common():
        print(f"  {spent / kinds.total():4.0%} {kind}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--profile", action="store_true", help="break a step down, and time nothing"
    )
    wanted = parser.parse_args()
    rates = describe_machine()
    learners = {precision: paper_learner(precision) for precision in rates}
    plain, bag = PlainCosformer(learners["float32"]), torch.randn(TILES, WIDTH)
    with torch.no_grad():
        expected = plain_logits(plain, bag)
        for precision, learner in learners.items():
            error = (our_logits(learner, bag) - expected).abs().max() / expected.abs().max()
            print(f"{precision}: logits differ by {error:.1e} of the largest")
    targets = plain.phrase(LABEL)[1:]
    optimiser = Lookahead(torch.optim.RAdam(plain.parameters(), 1e-5))
    steps = {"plain": stepper(partial(plain_logits, plain), targets, optimiser)}
    for precision, learner in learners.items():
        weights = dict(learner.network.named_parameters())
        optimiser = make_optimiser(weights, (), learner.settings.training)
        steps[precision] = stepper(partial(our_logits, learner), targets, optimiser)
    if wanted.profile:
        for precision in learners:
            print(f"A training step in {precision}:")
            profile(partial(steps[precision], bag))
        return
    predictions = {"plain": plain.predict}
    predictions |= {name: partial(our_answer, learner) for name, learner in learners.items()}
    for title, rivals in ("prediction", predictions), ("training step", steps):
        seconds = side_by_side({name: partial(work, bag) for name, work in rivals.items()}, 9)
        for name, work in rivals.items():
            share = (
                gigaflops(partial(work, bag)) / seconds[name] / rates.get(name, rates["float32"])
            )
            print(
                f"{title}, {name}: {seconds[name]:.2f} s, {seconds['plain'] / seconds[name]:.2f}"
                f" times the plain build, {share:.0%} of the product rate"
            )


if __name__ == "__main__":
    main()
