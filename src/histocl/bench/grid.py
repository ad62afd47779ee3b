"""`benchmark`: run what is missing, choose settings on validation rows, and write the results."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from filelock import FileLock, Timeout
from pydantic import ValidationError

from histocl.base.errors import HistoclError, counted
from histocl.base.progress import log
from histocl.base.workers import Workers
from histocl.base.writing import require_empty, write_text
from histocl.bench.answers import Outcome, Part, load_answers, main_score, save_answers
from histocl.bench.config import Config, read_config
from histocl.bench.files import write_files
from histocl.bench.jobs import Cell, Job, inequalities, plan_jobs
from histocl.bench.results import Run, gather_results, main_mode
from histocl.bench.run import carry_out, refuse_unfit
from histocl.bench.study import Study
from histocl.data.paths import PathLike

_LOCK = ".histocl-bench"


class Records:
    """Outcomes by key, or why a run failed: from the folder, or else by running the job."""

    def __init__(self, folder: Path, pool: Workers) -> None:
        self._folder, self._pool = folder, pool
        self.found: dict[str, Outcome | str] = {}
        self._done = self._to_do = 0

    def announce(self, jobs: Iterable[Job], choices: Iterable[Sequence[Job]]) -> None:
        """Say how many runs are coming: the ``jobs``, and later one of each of the ``choices``."""
        runs = {(job.key,) for job in jobs} | {tuple(job.key for job in own) for own in choices}
        self._to_do = sum(not any(map(self._recall, keys)) for keys in runs)
        finished = len(runs) - self._to_do
        log.info(
            "This benchmark makes %s%s.",
            counted(len(runs), "run"),
            f": {finished} finished, {self._to_do} to do" if finished else "",
        )

    def complete(self, jobs: Iterable[Job]) -> None:
        """Run those that have no record. One that fails is named, and the others go on."""
        missing: dict[str, Job] = {}
        for job in jobs:
            if not self._recall(job.key):
                missing.setdefault(job.key, job)
        if not missing:
            return
        self._to_do = max(self._to_do, self._done + len(missing))
        for job, result in self._pool.run(carry_out, list(missing.values())):
            self._done += 1
            point = (f"{name}={value}" for name, value in job.point.items())
            name = "; ".join([*list(vars(job.cell).values())[:3], f"seed {job.cell.seed}", *point])
            if isinstance(result, HistoclError):
                self.found[job.key] = str(result)
                log.warning("%d of %d failed (%s): %s", self._done, self._to_do, name, result)
                continue
            outcome, answers = result
            self.found[job.key] = outcome
            save_answers(self._folder / f"{job.key}.npz", answers)
            write_text(self._folder / f"{job.key}.json", outcome.model_dump_json())
            log.info("%d of %d: %s (%.0f s)", self._done, self._to_do, name, outcome.seconds)

    def answers(self, job: Job) -> list[Part]:
        """A finished run's last answers on its test rows."""
        return load_answers(self._folder / f"{job.key}.npz")

    def _recall(self, key: str) -> bool:
        if key not in self.found and is_zipfile(self._folder / f"{key}.npz"):
            try:
                stored = (self._folder / f"{key}.json").read_bytes()
                self.found[key] = Outcome.model_validate_json(stored)
            except (FileNotFoundError, ValidationError):
                return False
        return key in self.found


def benchmark(
    config: PathLike,
    out: PathLike,
    *,
    data: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, Any]:
    """Run the benchmark in the TOML file ``config``; return what ``out/results.json`` holds.

    The config's data paths start from ``data``, by default its own folder. Runs go to ``workers``
    local processes or to the Dask ``scheduler``. A second call does only the runs that are missing.
    """
    path, folder = Path(config), Path(out).absolute()
    settings = read_config(path)
    pool = Workers(workers, scheduler, device, precision)
    if not (folder / "runs").is_dir():
        require_empty(Path(out))
    try:
        (folder / "runs").mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK, timeout=0).acquire()
    except Timeout as error:
        raise HistoclError(f"{out}: another benchmark is running here.") from error
    except OSError as error:
        raise HistoclError(
            f"{out}: it cannot be written ({error.strerror}). Name another."
        ) from error
    with lock, pool.connected():
        study = Study(settings, Path(path.parent if data is None else data).absolute(), folder)
        jobs = plan_jobs(settings, study, path.parent, device, precision)
        refuse_unfit(jobs.values())
        runs, failed = _choose(settings, jobs, Records(folder / "runs", pool))
        return write_files(gather_results(settings, runs, failed, study.positives), runs, folder)


def _choose(
    config: Config, jobs: dict[Cell, list[Job]], records: Records
) -> tuple[list[Run], dict[Cell, str]]:
    """The chosen runs, and the cells that failed. Each split searches with the first seed."""
    searched = {cell: own for cell, own in jobs.items() if cell.seed == config.seeds[0]}
    at_once = [job for cell, own in jobs.items() if cell in searched or not own[1:] for job in own]
    records.announce(
        at_once, [own for cell, own in jobs.items() if cell not in searched and own[1:]]
    )
    for section in dict.fromkeys(cell.scenario for cell in jobs):
        tries = ((own[0], len(own)) for cell, own in jobs.items() if cell.scenario == section)
        for sentence in inequalities(tries):
            log.warning("%s: %s", section, sentence)
    records.complete(at_once)
    modes = {name: main_mode(scenario) for name, (scenario, _) in config.sections().items()}

    def validation(job: Job) -> float | None:
        outcome = records.found[job.key]
        if isinstance(outcome, str) or not outcome.validation:
            return None
        return main_score(outcome.validation[modes[job.cell.scenario]], config.score)

    scores = {cell: [validation(job) for job in own] for cell, own in searched.items()}
    chosen = {}
    for cell, own in jobs.items():
        found = scores[replace(cell, seed=config.seeds[0])]
        search = list(zip((job.point for job in own), found, strict=True))
        ranks = [-math.inf if score is None else score for score in found]
        chosen[cell] = own[ranks.index(max(ranks))], search if own[1:] else []
    records.complete(job for job, _ in chosen.values())
    runs, failed = [], {}
    for cell, (job, search) in chosen.items():
        if isinstance(outcome := records.found[job.key], str):
            failed[cell] = outcome
        else:
            runs.append(Run(job, outcome, records.answers(job), search))
    return runs, failed
