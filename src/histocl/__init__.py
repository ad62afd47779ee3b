"""Continual learning for pathology. The names below are the public interface; modules are not."""

from importlib import import_module
from typing import TYPE_CHECKING

from histocl.errors import HistoclError

if TYPE_CHECKING:
    from histocl.api.answers import Prediction
    from histocl.api.checking import check
    from histocl.api.comparison import HeldBack
    from histocl.api.evaluation import evaluate
    from histocl.api.exporting import export
    from histocl.api.extraction import extract
    from histocl.api.forgetting import Forgetting, forget
    from histocl.api.learning import learn
    from histocl.api.prediction import predict
    from histocl.api.staining import stain
    from histocl.api.status import Extraction
    from histocl.api.summary import info
    from histocl.api.versions import prune, rollback, verify
    from histocl.bench.grid import benchmark
    from histocl.data.columns import Columns
    from histocl.data.problems import Problem
    from histocl.slides.catalogue import encoders
    from histocl.strategies.base import Strategy
    from histocl.strategies.memory import Replay

__all__ = [
    "Columns",
    "Extraction",
    "Forgetting",
    "HeldBack",
    "HistoclError",
    "Prediction",
    "Problem",
    "Replay",
    "Strategy",
    "benchmark",
    "check",
    "encoders",
    "evaluate",
    "export",
    "extract",
    "forget",
    "info",
    "learn",
    "predict",
    "prune",
    "rollback",
    "stain",
    "verify",
]

# Imported on first use, so that `histocl --help` does not wait for torch.
_HOMES = {
    "Columns": "data.columns",
    "Extraction": "api.status",
    "Forgetting": "api.forgetting",
    "HeldBack": "api.comparison",
    "Prediction": "api.answers",
    "Problem": "data.problems",
    "Replay": "strategies.memory",
    "Strategy": "strategies.base",
    "benchmark": "bench.grid",
    "check": "api.checking",
    "encoders": "slides.catalogue",
    "evaluate": "api.evaluation",
    "export": "api.exporting",
    "extract": "api.extraction",
    "forget": "api.forgetting",
    "info": "api.summary",
    "learn": "api.learning",
    "predict": "api.prediction",
    "prune": "api.versions",
    "rollback": "api.versions",
    "stain": "api.staining",
    "verify": "api.versions",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'histocl' has no attribute '{name}'")
    return getattr(import_module(f"histocl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
