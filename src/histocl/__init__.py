"""Continual learning for pathology. The names below are the public interface; modules are not."""

from importlib import import_module
from typing import TYPE_CHECKING

from histocl.errors import HistoclError

if TYPE_CHECKING:
    from histocl.api.answers import Prediction
    from histocl.api.evaluation import evaluate
    from histocl.api.extraction import extract
    from histocl.api.learning import learn
    from histocl.api.prediction import predict
    from histocl.api.staining import stain
    from histocl.api.status import Extraction
    from histocl.api.summary import info
    from histocl.bench.grid import benchmark
    from histocl.data.columns import Columns
    from histocl.slides.catalogue import encoders
    from histocl.strategies.base import Strategy
    from histocl.strategies.memory import Replay

__all__ = [
    "Columns",
    "Extraction",
    "HistoclError",
    "Prediction",
    "Replay",
    "Strategy",
    "benchmark",
    "encoders",
    "evaluate",
    "extract",
    "info",
    "learn",
    "predict",
    "stain",
]

# Imported on first use, so that `histocl --help` does not wait for torch.
_HOMES = {
    "Columns": "data.columns",
    "Extraction": "api.status",
    "Prediction": "api.answers",
    "Replay": "strategies.memory",
    "Strategy": "strategies.base",
    "benchmark": "bench.grid",
    "encoders": "slides.catalogue",
    "evaluate": "api.evaluation",
    "extract": "api.extraction",
    "info": "api.summary",
    "learn": "api.learning",
    "predict": "api.prediction",
    "stain": "api.staining",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'histocl' has no attribute '{name}'")
    return getattr(import_module(f"histocl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
