"""Online elastic weight consolidation (Schwarz et al., 2018)."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from histocl.methods.strategies.ewc import Ewc


class OnlineEwc(Ewc):
    """Pulls towards the latest weights only, with a Fisher diagonal in which old updates fade."""

    class Options(Ewc.Options):
        decay: Annotated[float, Field(ge=0, le=1)] = 0.9

    def _merge(self, name: str, fisher: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self.options.decay * self.fisher[name] + fisher, weight
