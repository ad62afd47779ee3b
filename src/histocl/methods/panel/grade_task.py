"""A task whose classes have an order: one score, which cuts divide into the grades."""

import torch
from torch import Tensor

from histocl.data.classes import Classes
from histocl.data.examples import Update
from histocl.methods.panel.class_task import ClassTask
from histocl.methods.panel.solving import USUAL_FACTOR, Linear, ridge_regression
from histocl.methods.panel.sums import ClassStatistics
from histocl.methods.panel.value_task import SITE_SHARE


class GradeTask(ClassTask):
    """An adjacent-category logit model (Agresti, 2010) on a ridge regression of the rank.

    The log-odds of each grade against the one below rise with the score, so the probabilities
    always fall away to both sides of the answer. All is solved from the class sums.
    """

    _ranks: Tensor

    def _meet(self, classes: Classes) -> None:
        self._ranks = torch.tensor(classes.ranks(0), dtype=torch.float64)

    def _train(self, update: Update, folds: Tensor) -> None:
        """A specialist's answers would not keep the order."""

    def _solve(self) -> None:
        sums, rising = self.sums.first(self.classes), self._ranks.argsort()
        shares = sums.counts / sums.total
        steps, centre = self._ranks - shares @ self._ranks, shares @ sums.means
        self._linear = Linear(torch.zeros_like(sums.means.T).float(), torch.zeros(self.classes))
        if (shares > 0).sum() < 2:
            return
        whole = ClassStatistics(sums.scatter.shape[1], len(sums.scatter))
        whole.counts, whole.means = sums.counts.sum()[None], centre[None]
        whole.scatter += sums.scatter
        whole.widen((sums.means - centre) * sums.counts.sqrt()[:, None])
        cross = (shares * steps / (shares @ steps**2).sqrt()) @ (sums.means - centre)
        sites = self.across_sites()[1] * SITE_SHARE**0.5
        weights = ridge_regression(whole, cross, sites, self.settings.triage.task_ridge)
        means, within = (sums.means - centre) @ weights, sum(self._spreads(weights))
        if not (spread := float(shares @ means**2 + within**2) ** 0.5):
            return
        cuts = _cuts(means[rising] / spread, shares[rising], within / spread)
        places = rising.argsort()
        bias = -torch.cat([cuts.new_zeros(1), cuts.cumsum(0)])[places]
        direction = weights[:, None] / spread * places
        self._linear = Linear(
            (direction / USUAL_FACTOR).float(), ((bias - centre @ direction) / USUAL_FACTOR).float()
        )


def _cuts(means: Tensor, shares: Tensor, within: float) -> Tensor:
    """``[C - 1]`` rising cuts, for grades whose scores are normal about these ``[C]`` means.

    As many slides cross a cut upwards as downwards, so each grade is answered as often as it was
    taught. The likeliest grade would nearly always be a middle one, which costs kappa.
    """
    grid = torch.linspace(means.min() - 3, means.max() + 3, 2048, dtype=torch.float64)
    distances = (grid[:, None] - means) / max(within, 1e-3)
    up, down = (shares.log() + torch.special.log_ndtr(sign * distances) for sign in (-1, 1))
    rising, falling = up.logcumsumexp(1)[:, :-1], down.flip(1).logcumsumexp(1).flip(1)[:, 1:]
    return grid[(rising > falling).sum(0).clamp(max=len(grid) - 1)]
