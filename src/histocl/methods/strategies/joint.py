"""Joint training: the upper reference, which needs all earlier data."""

from dataclasses import replace

from histocl.data.examples import Example, Update
from histocl.methods.strategies.base import Strategy


class Joint(Strategy):
    """Trains a fresh network on everything so far."""

    restarts = needs_earlier_data = True

    def material(self, update: Update) -> Update:
        updates = [*update.earlier, update]
        train = [example for each in updates for example in each.train]
        return replace(update, train=train, val=[e for each in updates for e in each.val])

    def typical(self, update: Update) -> list[Example]:
        return list(self.material(update).train)
