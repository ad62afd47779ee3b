"""The runs that a benchmark asks for, each complete in itself."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from histocl.base.errors import HistoclError, UsageError, listing
from histocl.bench.config import Config, Scenario, Variant
from histocl.bench.scenarios import Stage, cut
from histocl.bench.study import Files, Study
from histocl.methods.catalogue import (
    PANEL,
    PRESETS,
    find_method,
    is_file,
    learns_pixels,
    resolve_settings,
)
from histocl.methods.settings import Changes, pixel_side
from histocl.ops.opened import DEFAULT_TILE_ENCODER

_ONE_PASS: dict[str, Any] = {
    "training.epochs": 1,
    "training.min_steps": 1,
    "training.balanced": False,
    "training.patience": None,
    "training.cuts": [],
}
_FACTOR = 3.0
_UNSET = 10.0, 1000.0  # the centre and the factor of a setting that the method would choose itself
_DRAWS_A_TRY = 50


@dataclass(frozen=True)
class Cell:
    """A run's place in the tables."""

    scenario: str
    method: str
    split: str
    seed: int


@dataclass(frozen=True)
class Job:
    """One learner through one scenario. ``point`` is the part of ``settings`` that is being tried.

    ``given`` names the settings that the config chose. ``part`` is the scenario's.
    """

    cell: Cell
    point: dict[str, Any]
    settings: dict[str, Any]
    given: tuple[str, ...]
    method: str
    preset: str
    encoder: str | None
    stages: list[Stage] = field(repr=False)
    part: int | None
    files: Files
    with_map: bool
    device: str
    precision: str

    @cached_property
    def key(self) -> str:
        """A hash of all that decides the result, so that a changed config reruns what changed."""
        code = Path(self.method).read_bytes() if is_file(self.method) else self.method
        parts = (version("histocl"), code, sorted(self.settings.items()), self.encoder, self.part)
        tower = "memory.text_tower" in self.given  # or else the encoder's own is taken
        data = (self.stages, self.files.stamp, self.files.key, self.files.by_patient)
        rest = (self.cell.seed, self.with_map, self.precision, tower)
        return hashlib.sha256(repr((parts, data, rest)).encode()).hexdigest()[:20]

    @property
    def inputs(self) -> str:
        """What the learner is given, and the pretraining behind it, in words."""
        if not pixel_side(self.settings):
            return f"features of the frozen {self.encoder}" if self.encoder else "the feature files"
        return f"pixels, from {self.settings['network.pretrained'] or 'scratch'}"


def plan_jobs(
    config: Config, study: Study, home: Path, device: str, precision: str
) -> dict[Cell, list[Job]]:
    """For each cell, a job for each of its tries. Strategy files start from ``home``."""
    jobs: dict[Cell, list[Job]] = {}
    unused = {*config.settings, *(name for s in config.scenario for name in s.settings)}
    for split, seed, scenario in product(config.all_splits(), config.seeds, config.scenario):
        rows, declared = study.rows(split, seed, scenario.column)
        stages, section = cut(rows, scenario, seed, declared), config.section(scenario, split)
        for name in config.methods_of(scenario):
            variant = config.method.get(name, Variant())
            method = variant.method or name
            method = str((home / method).resolve()) if is_file(method) else method.lower()
            if (wanted := variant.encoder or config.encoder) and not study.files.of_tiles:
                raise HistoclError(f"{name}: an encoder is for tiles, and the data is slides.")
            lacks = config.preset in PRESETS and config.preset not in find_method(method).presets
            preset = variant.preset or ("default" if lacks else config.preset)
            pixels = learns_pixels(method, study.files.of_tiles, wanted)
            encoder = (
                (wanted or DEFAULT_TILE_ENCODER) if study.files.of_tiles and not pixels else None
            )
            first = not any((cell.scenario, cell.method) == (section, name) for cell in jobs)
            cell = Cell(section, name, split.name, seed)
            tries, own = list(_tries(config, scenario, name, method, preset, pixels)), stages
            # As in `learn`, the panel sets no row aside, unless its tries must be compared on some.
            if method == PANEL and not (tries[1:] or scenario.volume):
                own = [stage.all_learned(study.set_aside(split, seed)) for stage in stages]
            job = partial(
                Job,
                method=method,
                preset=preset,
                encoder=encoder,
                stages=own,
                part=scenario.part,
                files=study.files,
                with_map=first and len(stages) > 1,
                device=device,
                precision=precision,
            )
            jobs[cell] = [job(cell, *each) for each in tries]
            unused -= jobs[cell][0].settings.keys()
    if unused:
        raise HistoclError(f"No method here has the setting {listing(sorted(unused))}.")
    return jobs


def inequalities(jobs: Iterable[tuple[Job, int]]) -> list[str]:
    """What makes a scenario's comparison unfair, from each job and its number of tries."""
    inputs: dict[object, dict[str, None]] = defaultdict(dict)
    tries: dict[object, dict[str, None]] = defaultdict(dict)
    for job, count in jobs:
        inputs[job.inputs][job.cell.method] = tries[count][job.cell.method] = None
    return [
        f"The methods differ in {what}: "
        + "; ".join(f"{listing(names, 20)}: {value}" for value, names in found.items())
        + "."
        for what, found in {"their inputs": inputs, "their number of tries": tries}.items()
        if len(found) > 1
    ]


def _tries(
    config: Config, scenario: Scenario, name: str, method: str, preset: str, pixels: bool
) -> Iterator[tuple[dict[str, Any], dict[str, Any], tuple[str, ...]]]:
    """Each point, the complete settings that follow from it, and the names of the chosen ones."""
    variant, found = config.method.get(name, Variant()), find_method(method)
    known = resolve_settings(method, preset, {}, pixels)

    def its_own(settings: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name in known}

    changes = its_own(config.settings) | variant.settings
    if scenario.told:
        linear = (known | changes).get("network.head") == "linear"
        changes |= its_own({"network.task_hint": True})
        changes |= {"network.head": "per-task"} if linear else {}
    changes |= its_own((_ONE_PASS if scenario.online else {}) | scenario.settings)

    def complete(point: Changes) -> dict[str, Any]:
        return resolve_settings(method, preset, {**changes, **point}, pixels)

    if variant.grid or not config.tries:
        points = grid_points(variant.grid, config.tries, name)
    else:
        centre = {n: value for n, value in complete({}).items() if n in found.searched}
        centre = {n: value for n, value in centre.items() if n not in changes}
        points = nearby_points(centre, config.tries, complete, name)
    for point in points:
        yield dict(point), complete(point), (*changes, *point)


def grid_points(grid: Mapping[str, Sequence[Any]], tries: int | None, name: str) -> list[Changes]:
    """Every combination of the grid, or ``tries`` of them at random."""
    points: list[Changes] = [dict(zip(grid, each, strict=True)) for each in product(*grid.values())]
    if tries and tries > len(points):
        raise HistoclError(
            f"{name}: tries is {tries}, but its grid has {len(points)} combinations. Widen the"
            " grid, or leave it out."
        )
    return [
        points[n] for n in sorted(random.Random(0).sample(range(len(points)), tries or len(points)))
    ]


def nearby_points(
    centre: Changes, tries: int, check: Callable[[Changes], object], name: str
) -> list[Changes]:
    """No change, then random ones: each value times a log-uniform factor from 1/3 to 3.

    ``check`` raises UsageError for a point that is not valid. More tries keep the earlier ones.
    """
    chance = random.Random(0)
    points: list[Changes] = [{}]
    for _ in range(_DRAWS_A_TRY * tries):
        if len(points) == tries:
            return points
        point = {
            setting: _scaled(value, chance.uniform(-1, 1)) for setting, value in centre.items()
        }
        try:
            check(point)
        except UsageError:
            continue
        if point not in (centre, *points):
            points.append(point)
    raise HistoclError(
        f"{name}: the config leaves too few of its settings open for {tries} tries. Give it a grid."
    )


def _scaled(value: float | None, power: float) -> float:
    centre, factor = _UNSET if value is None else (value, _FACTOR)
    scaled = float(f"{centre * factor**power:.2g}")
    return round(scaled) if isinstance(value, int) else scaled
