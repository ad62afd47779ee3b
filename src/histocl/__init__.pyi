from .base.errors import HeldBack, HistoclError
from .bench.grid import benchmark
from .data.problems import Problem
from .data.tables.sheet import Columns
from .methods.strategies.base import Strategy
from .methods.strategies.memory import Replay
from .model import (
    Model,
    check,
    drop,
    evaluate,
    export,
    forget,
    info,
    learn,
    merge,
    predict,
    prune,
    rename,
    rollback,
    switch_encoder,
    threshold,
    verify,
)
from .ops.answering import Prediction
from .ops.forgetting import Forgetting
from .ops.stain import stain
from .slides.encoders.catalogue import encoders
from .slides.extract import Extraction, extract

__all__ = [
    "Columns",
    "Extraction",
    "Forgetting",
    "HeldBack",
    "HistoclError",
    "Model",
    "Prediction",
    "Problem",
    "Replay",
    "Strategy",
    "benchmark",
    "check",
    "drop",
    "encoders",
    "evaluate",
    "export",
    "extract",
    "forget",
    "info",
    "learn",
    "merge",
    "predict",
    "prune",
    "rename",
    "rollback",
    "stain",
    "switch_encoder",
    "threshold",
    "verify",
]
