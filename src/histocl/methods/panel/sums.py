"""Running sums over one task's examples, by class and by site, from which triage is solved."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor

from histocl.base.errors import HistoclError
from histocl.data.examples import Example
from histocl.data.sites import site_key
from histocl.methods.learner import Tensors, take

_LEVELS = 2**15 - 1
LEAST_RIDGE = 3e-3  # of the mean variance; above the rounding of stored sums
_ONLY_ROUNDING = 1e-3  # of a scatter, when nearly all of it has been subtracted
_LARGEST = 1e30


class ClassStatistics:
    """Class ``counts`` ``[C]`` and ``means`` ``[C, V * H]``, and the ``scatter`` about them.

    The scatter is ``[V, H, H]``: one matrix for each of the V summaries. All three are the same
    however the examples were cut into updates.
    """

    def __init__(self, width: int, views: int = 1) -> None:
        self.counts = torch.zeros(0, dtype=torch.float64)
        self.means = torch.zeros(0, views * width, dtype=torch.float64)
        self.scatter = torch.zeros(views, width, width)

    @property
    def total(self) -> float:
        """The number of examples."""
        return float(self.counts.sum())

    def covariance(self) -> Tensor:
        """``[V, H, H]``, within the classes."""
        return self.scatter / self.total

    def renumber(self, places: Sequence[int], classes: int) -> None:
        """Move each class to its place among ``classes``; the others have no examples yet."""
        self.counts, self.means = (moved(t, places, classes) for t in (self.counts, self.means))

    def join(self, places: Sequence[int], classes: int) -> None:
        """As `renumber`, where several classes may share a place and so become one."""
        rows = torch.tensor(places)
        counts = moved(self.counts, places, classes)
        shares = self.counts / counts[rows].clamp(min=1)
        means = moved(shares[:, None] * self.means, places, classes)
        self.widen((self.means - means[rows]) * self.counts.sqrt()[:, None])
        self.counts, self.means = counts, means

    def first(self, classes: int) -> Self:
        """The first so many classes alone, with the covariance of all. Not for adding to."""
        found = copy.copy(self)
        if classes < len(self.counts):
            found.counts, found.means = self.counts[:classes], self.means[:classes]
            found.scatter = self.covariance() * found.total
        return found

    def add(self, rows: Tensor, labels: Tensor, sign: int = 1) -> None:
        """Take in ``[B, V * H]`` examples with ``[B]`` classes; with a ``sign`` of -1, out."""
        counts = labels.bincount(minlength=len(self.counts)).double()
        means = torch.zeros_like(self.means).index_add_(0, labels, rows.double())
        means /= counts.clamp(min=1)[:, None]
        before = self.scatter.diagonal(0, 1, 2).sum(1)
        self.widen(rows - means[labels], sign)
        self._move_means(counts, means, sign)
        self.scatter[self.scatter.diagonal(0, 1, 2).sum(1) < _ONLY_ROUNDING * before] = 0

    def absorb(self, other: Self) -> None:
        """Take in the sums of other examples, whose classes are numbered alike."""
        self.scatter += other.scatter
        self._move_means(other.counts, other.means)

    def widen(self, offsets: Tensor, sign: int = 1) -> None:
        """Add offsets of the first v summaries, ``[B, v * H]``, to their scatter."""
        views = offsets.float().split(self.scatter.shape[1], 1)
        for scatter, own in zip(self.scatter, views, strict=False):
            scatter.addmm_(own.T, own, alpha=sign)

    def state(self) -> dict[str, Tensor]:
        """The scatter is stored as the lower half of its correlations, in 16 bits."""
        spread = self.scatter.diagonal(0, 1, 2).clamp(min=0).sqrt()
        unit = spread.where(spread > 0, 1.0)
        correlation = (self.scatter / unit[:, None] / unit[..., None]).flatten(1)[:, self._lower()]
        return {
            "counts": self.counts,
            "means": self.means,
            "spread": spread,
            "correlation": (correlation.clamp(-1, 1) * _LEVELS).round().short(),
        }

    def load_state(self, state: Tensors, classes: int) -> None:
        """Take back what `state` gave."""
        views, width, _ = self.scatter.shape
        self.counts = take(state, "counts", torch.float64, classes, least=1)
        self.means = take(state, "means", torch.float64, classes, views * width)
        half = width * (width + 1) // 2
        spread = take(state, "spread", torch.float32, views, width, least=0)
        correlation = take(state, "correlation", torch.int16, views, half) / _LEVELS
        self.scatter = self.mirrored(correlation).mul_(spread[:, None] * spread[..., None])
        if not all(t.abs().amax() < _LARGEST for t in (self.scatter, self.means**2, self.counts)):
            raise ValueError("the sums are larger than any slides give")

    def _move_means(self, counts: Tensor, means: Tensor, sign: int = 1) -> None:
        """Chan's merge: the step between the old and the new means joins the scatter."""
        steps, total = means - self.means, self.counts + sign * counts
        share = counts / total.clamp(min=1)
        self.widen(steps * (self.counts * share).sqrt()[:, None], sign)
        self.counts = total
        self.means = (self.means + sign * steps * share[:, None]).where(total[:, None] > 0, 0)

    def _lower(self) -> Tensor:
        """The places of a flattened matrix's lower half."""
        width = self.scatter.shape[1]
        rows, columns = torch.tril_indices(width, width)
        return rows * width + columns

    def mirrored(self, halves: Tensor) -> Tensor:
        """``[V, H, H]`` symmetric matrices, from their flattened lower halves."""
        lower = torch.zeros_like(self.scatter)
        lower.flatten(1)[:, self._lower()] = halves
        return lower + lower.tril(-1).mT


def cholesky(covariance: Tensor, added: float) -> Tensor:
    """The lower root of an ``[H, H]`` covariance with so much ``added`` to its diagonal."""
    ridged = covariance.clone()
    ridged.diagonal().add_(added)
    root, failed = torch.linalg.cholesky_ex(ridged)
    if failed:
        raise HistoclError("The running sums are not those of any slides. Restore the model.")
    return root


def moved(rows: Tensor, places: Sequence[int], length: int) -> Tensor:
    """``[length, ...]`` zeros, with each of the rows added at its place."""
    found = rows.new_zeros(length, *rows.shape[1:])
    return found.index_add_(0, torch.tensor(places, dtype=torch.long), rows)


class SiteSums:
    """For each of S sites, its ``[C]`` class counts and the sum of its slides' ``[F]`` units.

    A site is known by a hash of its name, so later updates and other models add to its sums.
    """

    def __init__(self, size: int) -> None:
        self._keys = torch.zeros(0, dtype=torch.long)
        self._counts, self._totals = torch.zeros(0, 0), torch.zeros(0, size)

    def renumber(self, places: Sequence[int], classes: int) -> None:
        """Move each class to its place among ``classes``."""
        self._counts = moved(self._counts.T, places, classes).T

    join = renumber

    def expect(self, examples: Sequence[Example]) -> Tensor:
        """Make room for some examples. Returns each one's ``[B]`` row, or -1 where it has none."""
        return self._rows([example.site_sum for example in examples])

    def holds(self, examples: Sequence[Example], total: float) -> bool:
        """Whether these, of the task's ``total`` examples, can stand where they are said to."""
        said = SiteSums(0)
        said._keys, said._counts = self._keys, torch.zeros_like(self._counts)
        said._totals = torch.zeros(len(self._keys), 0)
        labels = torch.tensor([example.label for example in examples], dtype=torch.long)
        said.add(said.expect(examples), labels, torch.zeros(len(labels), 0))
        if not said._keys.equal(self._keys):
            return False
        others = self._counts - said._counts
        return bool((others >= 0).all() and others.sum() <= total - len(examples))

    def move(self, moves: Mapping[str, str], sums: ClassStatistics) -> None:
        """Add the whole sum of each site to another's. The empty name stands for all the rest."""
        sources, targets = self._rows([*moves, *moves.values()]).view(2, -1)
        rest = sums.counts - self._counts.sum(0), sums.counts @ sums.means - self._totals.sum(0)
        places = torch.arange(len(self._keys) + 1)
        places[sources] = targets % len(places)
        self._counts, self._totals = (
            moved(torch.cat([own, last[None].float()]), places.tolist(), len(places))[:-1]
            for own, last in zip((self._counts, self._totals), rest, strict=True)
        )

    def add(self, rows: Tensor, labels: Tensor, units: Tensor, sign: int = 1) -> None:
        """Take in, or out, ``[B, F]`` units with their ``[B]`` rows from `expect` and classes."""
        known, step = rows >= 0, torch.tensor(float(sign))
        self._counts.index_put_((rows[known], labels[known]), step, accumulate=True)
        self._totals.index_add_(0, rows[known], units[known], alpha=sign)

    def absorb(self, other: Self) -> None:
        """Take in the sums of other examples of the same classes."""
        self._include(other._keys.tolist())
        rows = torch.searchsorted(self._keys, other._keys)
        self._counts[rows] += other._counts
        self._totals[rows] += other._totals

    def directions(self, means: Tensor) -> Tensor:
        """``[S, F]``, whose outer products sum to the covariance of the sites' offsets.

        An offset is the mean of a site's residuals from the ``[C, F]`` class means. It is not taken
        from the site's own mean, which would remove the label where a site holds one class.
        """
        if self._counts.any(1).sum() < 2:
            return self._totals[:0]
        sizes = self._counts.sum(1, keepdim=True)
        residuals = self._totals - self._counts.double() @ means
        return (residuals / (sizes.clamp(min=1) * sizes.sum()).sqrt()).float()

    def state(self) -> dict[str, Tensor]:
        """The sums of the sites that have slides."""
        used = self._counts.any(1)
        return {
            "keys": self._keys[used],
            "counts": self._counts[used],
            "totals": self._totals[used],
        }

    def load_state(self, state: Tensors, counts: Tensor) -> None:
        """Take back what `state` gave, for classes with these counts. It may be empty."""
        classes = len(counts)
        self._counts = torch.zeros(0, classes)
        if state:
            self._keys = keys = take(state, "keys", torch.long, None)
            self._counts = take(state, "counts", torch.float32, len(keys), classes, least=0)
            self._totals = take(state, "totals", torch.float32, len(keys), self._totals.shape[1])
            if not keys.equal(keys.unique()) or (self._counts.sum(1) < 1).any():
                raise ValueError("a site is out of order or has no slides")
            if (self._counts.sum(0) > counts).any():
                raise ValueError("the sites have more slides than the task")

    def _rows(self, sites: Sequence[str]) -> Tensor:
        keys = {site: site_key(site) for site in set(sites) if site}
        self._include(list(keys.values()))
        places = {key: row for row, key in enumerate(self._keys.tolist())}
        return torch.tensor([places[keys[s]] if s else -1 for s in sites], dtype=torch.long)

    def _include(self, keys: Sequence[int]) -> None:
        known = torch.cat([self._keys, torch.tensor(keys, dtype=torch.long)]).unique()
        rows = torch.searchsorted(known, self._keys).tolist()
        self._keys = known
        self._counts, self._totals = (
            moved(t, rows, len(known)) for t in (self._counts, self._totals)
        )
