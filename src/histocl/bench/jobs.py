"""The runs that a benchmark asks for, each complete in itself."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from histocl.bench.config import Config, Scenario, Variant
from histocl.bench.scenarios import Stage, cut
from histocl.bench.study import Files, Study
from histocl.errors import HistoclError, listing
from histocl.intake.encoding import DEFAULT_TILE_ENCODER
from histocl.learners.methods import PANEL, is_file
from histocl.learners.presets import learns_pixels, resolve_settings

_ONE_PASS: dict[str, Any] = {
    "training.epochs": 1,
    "training.min_steps": 1,
    "training.balanced": False,
    "training.patience": None,
    "training.cuts": [],
}


@dataclass(frozen=True)
class Cell:
    """A run's place in the tables."""

    scenario: str
    method: str
    split: str
    seed: int


@dataclass(frozen=True)
class Job:
    """One learner through one scenario. ``point`` is the part of ``settings`` from the grid."""

    cell: Cell
    point: dict[str, Any]
    method: str
    settings: dict[str, Any]
    encoder: str | None
    stages: list[Stage] = field(repr=False)
    files: Files
    with_map: bool
    device: str
    precision: str

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the result, so that a changed config reruns what changed."""
        code = Path(self.method).read_bytes() if is_file(self.method) else self.method
        parts = (version("histocl"), code, sorted(self.settings.items()), self.encoder)
        rest = (self.stages, self.files.stamp, self.cell.seed, self.with_map, self.precision)
        return hashlib.sha256(repr((parts, rest)).encode()).hexdigest()[:20]


def plan_jobs(
    config: Config, study: Study, home: Path, device: str, precision: str
) -> dict[Cell, list[Job]]:
    """For each cell, a job for each point of its grid. Strategy files start from ``home``."""
    jobs: dict[Cell, list[Job]] = {}
    unused = {*config.settings, *(name for s in config.scenario for name in s.settings)}
    repeats = list(product(config.split_columns(), config.seeds))
    for (split, seed), scenario in product(repeats, config.scenario):
        stages = cut(study.rows(split, seed, scenario.column), scenario, seed)
        for name in config.methods_of(scenario):
            variant = config.method.get(name, Variant())
            method = variant.method or name
            method = str((home / method).resolve()) if is_file(method) else method.lower()
            pixels = learns_pixels(method, study.files.of_tiles, variant.encoder)
            if variant.encoder and not study.files.of_tiles:
                raise HistoclError(f"{name}: an encoder is for tiles, and the data is slides.")
            encoder = variant.encoder or DEFAULT_TILE_ENCODER
            cell = Cell(scenario.title, name, split or "split", seed)
            jobs[cell] = [
                Job(
                    cell,
                    point,
                    method,
                    settings,
                    encoder if study.files.of_tiles and not pixels else None,
                    stages,
                    study.files,
                    (split, seed) == repeats[0],
                    device,
                    precision,
                )
                for point, settings in _grid(config, scenario, variant, method, pixels)
            ]
            unused -= jobs[cell][0].settings.keys()
    if unused:
        raise HistoclError(f"No method here has the setting {listing(sorted(unused))}.")
    return jobs


def _grid(
    config: Config, scenario: Scenario, variant: Variant, method: str, pixels: bool
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each point, with the complete settings that follow from it."""
    preset = variant.preset or ("default" if method == PANEL else config.preset)
    known = resolve_settings(method, preset, {}, pixels)

    def its_own(settings: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name in known}

    changes = its_own(config.settings) | variant.settings
    if scenario.told:
        linear = (known | changes).get("network.head") == "linear"
        changes |= its_own({"network.task_hint": True})
        changes |= {"network.head": "per-task"} if linear else {}
    changes |= its_own((_ONE_PASS if scenario.online else {}) | scenario.settings)
    for values in product(*variant.grid.values()):
        point = dict(zip(variant.grid, values, strict=True))
        yield point, resolve_settings(method, preset, changes | point, pixels)
