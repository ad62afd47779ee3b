"""From runs to figures: what results.json holds."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from statistics import fmean, stdev
from typing import Any

from histocl.bench.answers import (
    MAIN_VALUE_SCORES,
    WORD_ACCURACY,
    Outcome,
    Part,
    figures,
    main_score,
)
from histocl.bench.comparisons import Resamples, chance_levels, figure_name
from histocl.bench.config import Config, Scenario
from histocl.bench.jobs import Cell, Job, inequalities
from histocl.bench.roc import against_the_rest
from histocl.data.classes import spelling_key
from histocl.scoring import metrics
from histocl.scoring.answers import MODES, Mode

_PLAIN = (
    *("task_errors", "errors_within_task", "silhouette", "seconds"),
    *("cpu_seconds", "examples_kept", "bytes_kept", "model_bytes"),
)


@dataclass(frozen=True)
class Run:
    """A cell's chosen job, its outcome and last answers, and each try's validation score."""

    job: Job
    outcome: Outcome
    answers: Sequence[Part]
    search: list[tuple[dict[str, Any], float | None]]

    @property
    def tries(self) -> int:
        """How many settings were tried."""
        return len(self.search) or 1


def main_mode(scenario: Scenario) -> Mode:
    """The mode by which a scenario is judged."""
    return "task_il" if scenario.told else "class_il"


def gather_results(
    config: Config, runs: Sequence[Run], failed: Mapping[Cell, str], positives: Mapping[str, str]
) -> dict[str, Any]:
    """The content of results.json. ``positives`` has the label that the user named for a task."""
    described = {run.job.cell: _describe(run, config.score) for run in runs}
    summaries = []
    for name, (scenario, by) in config.sections().items():
        own = [run for run in runs if run.job.cell.scenario == name]
        head: dict[str, Any] = {
            "name": name,
            "scenario": scenario.title,
            "folds": by,
            "mode": main_mode(scenario),
        }
        head["continual"] = continual = any(len(run.job.stages) > 1 for run in own)
        head["title"] = scenario.title if continual else scenario.name or config.design
        summaries.append(head | _summarise(config, scenario, own, described, positives))
    return {
        "title": config.title,
        "histocl": version("histocl"),
        "score": config.score,
        "scenarios": summaries,
        "failed": [{**asdict(cell), "error": error} for cell, error in failed.items()],
        "runs": list(described.values()),
        "config": config.model_dump(mode="json"),
    }


def _describe(run: Run, score: str) -> dict[str, Any]:
    outcome = run.outcome
    found: dict[str, float | None] = {}
    main = {
        mode: [[main_score(entry or {}, score) for entry in row] for row in outcome.matrix[mode]]
        for mode in MODES
    }
    for mode in MODES:
        found |= {figure_name(mode, n): value for n, value in figures(run.answers, mode).items()}
        found[f"{mode}_calibration_error"] = outcome.calibration_error[mode]
        # Nothing is known of an untrained model's numbers or risks.
        pairs = zip(outcome.untrained[mode], outcome.matrix[mode][-1], strict=True)
        untrained = [
            a.get(score) if a and b and b.get(score) is not None else None for a, b in pairs
        ]
        transfer = metrics.transfer(main[mode], untrained)
        found |= {f"{mode}_{name}": value for name, value in transfer.items()}
    return {
        **asdict(run.job.cell),
        "figures": found | outcome.model_dump(include=set(_PLAIN)),
        **outcome.model_dump(exclude={*_PLAIN, "calibration_error"}),
        "main_matrix": main,
        "chosen": run.job.point,
        "search": [{"settings": point, "validation": each} for point, each in run.search],
        "tries": run.tries,
        "settings": run.job.settings,
        "encoder": run.job.encoder,
        "inputs": run.job.inputs,
    }


def _summarise(
    config: Config,
    scenario: Scenario,
    runs: Sequence[Run],
    described: Mapping[Cell, Any],
    positives: Mapping[str, str],
) -> dict[str, Any]:
    """Each method's mean, spread and interval over its splits and seeds, and their differences."""
    if not runs:
        return {
            "methods": {},
            "chance": {},
            "main": [],
            "classes": [],
            "comparisons": [],
            "inequalities": [],
        }
    each = {
        name: [r for r in runs if r.job.cell.method == name] for name in config.methods_of(scenario)
    }
    each = {name: own for name, own in each.items() if own}
    resamples = Resamples(
        {
            name: {(run.job.cell.split, run.job.cell.seed): run.answers for run in own}
            for name, own in each.items()
        }
    )
    methods = {
        name: _averaged([described[run.job.cell] for run in own], resamples.intervals(name))
        for name, own in each.items()
    }
    modes = MODES if runs[0].outcome.tasks > 1 else [main_mode(scenario)]  # or else they are alike
    wanted = [*(figure_name(mode, config.score) for mode in modes), *MAIN_VALUE_SCORES]
    pairs = runs[0].job.stages[-1].classes.answerable.values()
    if config.score == "accuracy" and len({spelling_key(label) for _, label in pairs}) < len(pairs):
        wanted.append(WORD_ACCURACY)  # tasks share labels, so it differs from the accuracy
    main = [name for name in wanted if name in resamples.intervals(runs[0].job.cell.method)]
    classes = []
    if config.score == "auroc" or len(runs[0].job.stages) == 1:
        answered = {
            name: [(run.job.stages[-1].classes, run.answers) for run in own]
            for name, own in each.items()
        }
        classes = against_the_rest(answered, positives, resamples.patients)
    return {
        "methods": methods,
        "main": main,
        "chance": chance_levels(runs[0].answers, runs[0].job.stages[-1].classes, main),
        "classes": classes,
        "comparisons": resamples.differences(main),
        "inequalities": inequalities((run.job, run.tries) for run in runs),
    }


def _averaged(runs: Sequence[Any], intervals: Mapping[str, list[float] | None]) -> dict[str, Any]:
    last: dict[str, dict[str, list[float]]] = {mode: {} for mode in MODES}
    for run in runs:
        for mode in MODES:
            for name, score in zip(run["updates"], run["main_matrix"][mode][-1], strict=True):
                last[mode].setdefault(name, []).append(score)
    return {
        "runs": len(runs),
        "tries": runs[0]["tries"],
        "inputs": runs[0]["inputs"],
        "figures": {n: _spread([run["figures"][n] for run in runs]) for n in runs[0]["figures"]},
        "intervals": intervals,
        "updates": {mode: {name: _spread(v) for name, v in last[mode].items()} for mode in MODES},
    }


def _spread(values: Sequence[float | None]) -> dict[str, float | None]:
    defined = [value for value in values if value is not None]
    return {
        "mean": fmean(defined) if defined else None,
        "sd": stdev(defined) if defined[1:] else None,
    }
