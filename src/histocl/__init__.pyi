from .api.check import check
from .api.evaluate import evaluate
from .api.export import export
from .api.extract import extract
from .api.extract.status import Extraction
from .api.forget import Forgetting, forget
from .api.info import info
from .api.learn import learn
from .api.learn.comparison import HeldBack
from .api.predict import predict
from .api.predict.answers import Prediction
from .api.stain import stain
from .api.versions import prune, rollback, verify
from .bench.grid import benchmark
from .errors import HistoclError
from .slides.encoders.catalogue import encoders
from .strategies.base import Strategy
from .strategies.memory import Replay
from .tables.columns import Columns
from .tables.problems import Problem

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
