"""What an export must not give away: a statistic of a few patients, or a path on this machine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import torch

from histocl.base.errors import HistoclError, listing
from histocl.data.classes import CLASS, spelling_key
from histocl.data.examples import Example
from histocl.data.fingerprint import Fingerprint
from histocl.data.targets import ValueTarget, find_target
from histocl.methods.panel.sums import SiteSums
from histocl.store.ledger import LedgerRow
from histocl.store.manifest import Manifest, Recipe, UpdateRecord, updates_of

LEAST_PATIENTS = 5

_Taught = list[tuple[str, LedgerRow]]
"""Training rows, each with its patient."""

_SCALINGS = {"network.standardise": True, "ranpac.standardise": True, "triage.scaling": "fitted"}
_FOLDER_SETTINGS = ("network.pretrained", "network.text_encoder", "memory.text_tower")


def refuse_small_statistics(manifest: Manifest, independent: bool) -> None:
    """Refuse a version that stores a mean, or another sum, over fewer than five patients.

    An update that came from an export met the rule at its own hospital.
    """
    small, settings = [], manifest.recipe.settings
    for task in manifest.latest():
        own = updates_of(manifest.updates, task)
        small += [*_classes(own), *_outcomes(own)]
        if settings.get("network.classifier") == "nearest-mean":
            small += _nearest_means(own, manifest)
    faults = [(name, count, "Teach more cases first") for name, count in small]
    afresh = "with `replace=True`" if independent else "to a new model"
    for update in _scaling_updates(manifest, independent):
        name = f"the scaling that {update.task} got in version {update.version}"
        count = len(set(map(spelling_key, update.train.values())))
        faults.append((name, count, f"Teach all the task's cases at once, {afresh}"))
    if faults := [fault for fault in faults if fault[1] < LEAST_PATIENTS]:
        names = listing((f"{name} ({count})" for name, count, _ in faults), 20)
        other = ", or leave the task out with `tasks=`" if independent else ""
        if any("memory" in name for name, *_ in faults):
            other += ". For means of the memory, a new model needs a larger memory.size"
        raise HistoclError(
            f"Fewer than {LEAST_PATIENTS} training patients stand behind {names}, so an export"
            f" would give away nearly one patient's features. {faults[0][2]}{other}."
        )


def _taught(updates: Iterable[UpdateRecord]) -> _Taught:
    return [(spelling_key(c), u.rows[k]) for u in updates for k, c in u.train.items() if u.rows]


def _patients(rows: _Taught) -> int:
    """Copies of one input under several ids count once."""
    return min(len({case for case, _ in rows}), len({row.content or row.digest for _, row in rows}))


def _classes(own: Sequence[UpdateRecord]) -> Iterator[tuple[str, int]]:
    shared = {label for update in own if update.anonymous for label in update.labels}
    # Format 1 kept no patient's label, so the patients with the most rows are taken to have it.
    old, rows = [update for update in own if not update.rows], _taught(own)
    sizes = Counter(spelling_key(case) for update in old for case in update.train.values())
    most = [0, *accumulate(sorted(sizes.values(), reverse=True))]
    for label in dict.fromkeys(c for update in own for c in update.labels if c not in shared):
        wanted = sum(update.labels.get(label, 0) for update in old)
        known = _patients([pair for pair in rows if pair[1].label == label])
        name = f"{own[0].task}/{label}" if own[0].target == CLASS else own[0].task
        yield name, max(known, sum(total < wanted for total in most))


def _outcomes(own: Sequence[UpdateRecord]) -> Iterator[tuple[str, int]]:
    """A regression's weights follow from those whose outcome stands out, and from the events."""
    target = find_target(own[0].target)
    if not isinstance(target, ValueTarget) or any(update.anonymous for update in own):
        return
    rows, names = _taught(own), target.outcome_names
    if "event" in names:
        events = [pair for pair in rows if pair[1].outcome[names.index("event")]]
        yield f"the events of {own[0].task}", _patients(events)
    usual = Counter(row.outcome for _, row in rows).most_common(1)[0][0]
    if unusual := [pair for pair in rows if pair[1].outcome != usual]:
        yield f"the outcomes of {own[0].task} that differ from the commonest", _patients(unusual)


def _nearest_means(own: Sequence[UpdateRecord], manifest: Manifest) -> Iterator[tuple[str, int]]:
    """Such a mean is renewed from the memory, or without one from the class's last update."""
    kept, taught = {spelling_key(case) for _, case in manifest.kept}, _taught(own)
    ids = {key for key, _ in manifest.kept}
    in_memory = {u.rows[key].digest for u in own for key in u.train if key in ids and u.rows}
    for label, last in {label: update for update in own for label in update.labels}.items():
        name = f"the mean of {last.task}/{label}"
        rows = [(case, row) for case, row in taught if row.label == label]
        if stored := [
            p for p in rows if p[1].digest in in_memory or (last.by_patient and p[0] in kept)
        ]:
            yield f"{name} in the memory", _patients(stored)
        elif last.rows:
            yield name, _patients([pair for pair in _taught([last]) if pair[1].label == label])
        elif kept:  # format 1, whose memory is taken to be even
            yield f"{name} in the memory", len(kept) // len(manifest.classes())


def _scaling_updates(manifest: Manifest, independent: bool) -> Iterator[UpdateRecord]:
    """The updates whose mean tile is stored, as the scaling of a network or of a specialist."""
    settings = manifest.recipe.settings
    scaled = any(settings.get(name) == value for name, value in _SCALINGS.items())
    specialists: dict[str, list[set[str]]] = defaultdict(list)
    started = set()
    for update in manifest.updates:
        line, labels = update.task if independent else None, set(update.labels)
        starts = scaled and line not in started
        started.add(line)
        is_new = update.pooled or not any(labels <= known for known in specialists[update.task])
        if "specialist.width" in settings and len(labels) > 1 and is_new:
            specialists[update.task].append(labels)
            starts = True
        if starts and not update.anonymous:
            yield update


def sites_isolate_patients(own: Sequence[UpdateRecord]) -> bool:
    """Whether some sites' sums, less some classes' sums, leave those of one to four patients.

    Patients link their site to their class, and such a difference is a cut through those links.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    sums, links = SiteSums(0), defaultdict(set)
    for update in (update for update in own if not update.anonymous):
        rows = _taught([update])
        if update.by_patient:  # one bag each, of one site
            rows = list(dict(rows[::-1]).items())
        places = sums.expect([Example("", c, 0, torch.Tensor, site=row.site) for c, row in rows])
        sites = [*sums.state()["keys"].tolist(), None]  # the rest is the total less the sites
        for place, (case, row) in zip(places.tolist(), rows, strict=True):
            links[sites[place], row.label].add(case)
    nodes = {name: n for n, name in enumerate(dict.fromkeys(n for pair in links for n in pair))}
    weights = np.zeros((len(nodes), len(nodes)), np.int32)
    for (site, label), cases in links.items():
        weights[nodes[site], nodes[label]] = len(cases)
    graph = csr_array(weights + weights.T)
    cuts = (
        maximum_flow(graph, nodes[site], nodes[label]).flow_value
        for (site, label), cases in links.items()
        if len(cases) < LEAST_PATIENTS
    )
    return any(cut < LEAST_PATIENTS for cut in cuts)


def portable_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, in which each folder or file is named without the way to it."""

    def portable(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [portable(name, each) for each in value]
        if not isinstance(value, str):
            return value
        is_hub_name = len(PureWindowsPath(value).parts) < 3 and not Path(value).exists()
        is_path = _is_rooted(value) or (name in _FOLDER_SETTINGS and not is_hub_name)
        return _last_part(value) if is_path else value

    return {name: portable(name, value) for name, value in settings.items()}


def portable_recipe(recipe: Recipe) -> Recipe:
    """The recipe without a path of this machine."""
    changes = {
        "settings": portable_settings(recipe.settings),
        "features": _portable_features(recipe.features),
    }
    return recipe.model_copy(update=changes)


def portable_update(update: UpdateRecord) -> UpdateRecord:
    """The record without ids, paths or timing, and without the tiles' norm of a few patients."""
    few = not update.anonymous and len(set(update.train.values())) < LEAST_PATIENTS
    changes = {
        "features": update.features and _portable_features(update.features),
        "magnitude": None if few else update.magnitude,
        "seconds": 0.0,
    }
    return update.without_ids().model_copy(update=changes)


def _portable_features(made: Fingerprint) -> Fingerprint:
    """The hash of its weights still identifies the encoder; without one, nothing does."""
    name: str | None = made.encoder
    if name and _is_rooted(name):
        name = _last_part(name) if made.revision else None
    return made.model_copy(update={"encoder": name and name.partition("=")[0]})


def _is_rooted(text: str) -> bool:
    """Whether it is plainly a path, of any operating system."""
    return bool(PureWindowsPath(text).root) or text.startswith(("~", "./", "../", ".\\", "..\\"))


def _last_part(path: str) -> str:
    return f"./{PureWindowsPath(path).name}"
