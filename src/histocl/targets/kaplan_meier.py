"""Risk groups, and their Kaplan-Meier curves with the numbers at risk."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from histocl.errors import counted
from histocl.targets.base import Spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"low": "#2166ac", "middle": "#777777", "high": "#b2182b"}


def thresholds(spread: Spread) -> list[float]:
    """The risks that cut the training rows in three, if their risks are normally distributed.

    The rows themselves are gone, but their mean and spread follow from the running sums.
    """
    return [spread[0] + spread[1] * NormalDist().inv_cdf(share) for share in (1 / 3, 2 / 3)]


def risk_groups(risks: np.ndarray, spread: Spread) -> dict[str, np.ndarray]:
    """``[B]`` booleans for each of low, middle and high."""
    levels = np.digitize(risks, thresholds(spread))
    return {name: levels == level for level, name in enumerate(_COLOURS)}


def curve(outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times of ``[B, 2]`` outcomes, and the share that survives each."""
    from scipy.stats import CensoredData, ecdf

    found = ecdf(CensoredData.right_censored(outcomes[:, 0], outcomes[:, 1] == 0)).sf
    return found.quantiles, found.probabilities


def draw(figure: "Figure", groups: Mapping[str, np.ndarray], outcomes: np.ndarray) -> None:
    """A curve for each group, with a tick where a patient was censored, above their numbers."""
    figure.set_size_inches(6.4, 4.6)
    axes, table = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    for name, own in groups.items():
        if own.any():
            times, survival = curve(outcomes[own])
            events = int(outcomes[own, 1].sum())
            colour, label = _COLOURS[name], f"{name} risk ({counted(events, 'event')})"
            axes.step([0, *times], [1, *survival], where="post", color=colour, label=label)
            left = outcomes[own & (outcomes[:, 1] == 0), 0]
            axes.plot(left, survival[np.searchsorted(times, left)], "|", color=colour, ms=5)
    axes.set(ylim=(0, 1.03), ylabel="share without the event")
    axes.legend(loc="lower left", frameon=False)
    marks = [tick for tick in axes.get_xticks() if 0 <= tick <= outcomes[:, 0].max()]
    for place, (name, own) in enumerate(groups.items()):
        for mark in marks:
            count = int((outcomes[own, 0] >= mark).sum())
            table.text(mark, place, count, ha="center", va="center", color=_COLOURS[name])
    table.set_yticks(range(len(groups)), list(groups))
    table.set(ylim=(len(groups) - 0.5, -0.5), xlabel="time", xticks=marks, frame_on=False)
    table.set_title("Patients at risk", loc="left", size=9)
    table.tick_params(length=0)
