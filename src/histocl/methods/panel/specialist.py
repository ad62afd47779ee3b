"""A small attention network for some of one task's classes, and how it is trained."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from histocl.base.progress import track
from histocl.base.runtime import seeded, to_device
from histocl.data.classes import NO_CLASS
from histocl.data.examples import Example, balancing_weights, in_batches, in_turns, random_tiles
from histocl.data.features.bags import Tiles
from histocl.data.features.coords import FindCoords
from histocl.methods.learner import Tensors, fill, group, nest, take
from histocl.methods.networks.standardiser import Standardiser
from histocl.methods.panel.attention import ALL, GatedAttention, pool, sample_agreement
from histocl.methods.panel.detector import (
    LEAST_TILES,
    Detector,
    find_normal,
    log_odds,
    scores_against,
    tile_levels,
)
from histocl.methods.panel.folds import FOLDS, NO_FOLD
from histocl.methods.panel.random_features import RandomFeatures
from histocl.methods.settings import SpecialistSettings

_STEPS_PER_ROUND = (10, 200)
_TILES_PER_STEP = 64  # at least, so that bags of one do not learn from a handful of tiles a step
_MOST_TILES_PER_STEP, _LEAST_BAGS = 8192, 4  # long bags share a step with fewer others
_CHUNK = 4096
_MOST_CHECKS, _HELD_BYTES = 256, 2**29  # of the held-out bags that stop the training
_PROBES = 32  # bags of each class on which the normal class is sought
_SAMPLE_TILES = 32
_LEAST_AGREEMENT = 0.85  # of small samples with their whole bags, in the class that has least
_AVERAGING = 0.95  # what a step keeps of the running average of the weights
_FOUND = 0.9  # of the loss of guessing. Until then it trains on, since a lesion is found suddenly

_Checks = dict[int, list[tuple[Example, Tensor]]]  # by fold, with their scaled tiles


@dataclass(frozen=True)
class Opinion:
    """A specialist's ``[B, K]`` logits for B bags, and its detector's ``[B, 2, 2]`` measures.

    NaN stands where it has none.
    """

    logits: Tensor
    measures: Tensor

    @classmethod
    def none(cls, bags: int, classes: int) -> "Opinion":
        """All NaN."""
        measures = torch.full((bags, 2, 2), torch.nan, dtype=torch.float64)
        return cls(torch.full((bags, classes), torch.nan), measures)


class Specialist:
    """Tells ``classes``, numbered within the task, apart. ``taught`` counts its examples.

    ``outputs`` has the class of each output of its network. Joined classes have several, and that
    of a retired class has `NO_CLASS`. It has a ``detector`` once it has been taught a class that is
    the lack of a finding.
    """

    def __init__(
        self, outputs: Sequence[int], features: RandomFeatures, settings: SpecialistSettings
    ) -> None:
        inputs, runtime = features.inputs, features.runtime
        self.outputs, self.settings, self.runtime = list(outputs), settings, runtime
        self._normalise = features.normalise
        self.taught = 0
        self.detector: Detector | None = None
        self._normal, self._usual_attention, self._agreement = NO_CLASS, 0.0, 0.0
        s = settings
        self._standardiser = Standardiser(inputs).to(runtime.device)
        self._network = GatedAttention(inputs, len(outputs), s.members, s.width, s.dropout)
        self._network.to(runtime.device).eval()

    @property
    def classes(self) -> list[int]:
        """In the order of its logits."""
        return [label for label in dict.fromkeys(self.outputs) if label != NO_CLASS]

    @property
    def normal(self) -> int:
        """The class that is the lack of a finding, or `NO_CLASS`."""
        return [*self.classes, NO_CLASS][self._normal]

    @property
    def answers_from_samples(self) -> bool:
        """Whether samples of its training bags got the answers of the whole bags."""
        return self._agreement >= _LEAST_AGREEMENT

    @property
    def rank(self) -> tuple[int, float]:
        """Higher if it is better taught. Its weights break a tie, and no order of a merge does."""
        return self.taught, float(self._network.attention.detach().sum())

    def renumber(self, places: Sequence[int]) -> None:
        """Move each class to its place, which may be another's too, or `NO_CLASS`."""
        places = [*places, NO_CLASS]
        normal = places[self.normal]
        self.outputs = [places[label] for label in self.outputs]
        self._normal = self._place(normal)
        if self._normal == NO_CLASS:
            self.detector = None
        elif self.detector:
            self.detector.normal = self._normal

    def learn(
        self,
        train: Sequence[Example],
        folds: Tensor,
        val: Sequence[Example],
        title: str,
        normal: int | None,
    ) -> None:
        """Train on more cases, then average the old and new weights by their numbers of cases.

        Each member leaves out one of the ``[B]`` folds. Those and ``val`` stop the training.
        ``normal`` is the class that the user has named as the lack of a finding.
        """
        if not self.taught:
            most = self.settings.max_tiles
            bags = (random_tiles(example.thinned(most), most) for example in train)
            self._standardiser.fit(map(self._normalise, bags))
        best = self._train(train, folds, val, title)
        probes = [e for c in self.classes for e in [e for e in train if e.label == c][:_PROBES]]
        if normal is not None and self._place(normal) != self._normal:
            self._normal, self.detector = self._place(normal), None
        before = self._normal_scale(probes) if self.detector else None
        self.taught += len(train)
        for name, weight in self._network.state_dict().items():
            # Rounded as they will be stored, so that saving changes no answer.
            weight.copy_(weight.lerp(best[name], len(train) / self.taught).half())
        self._probe(probes, len(train) / self.taught, seek=normal is None)
        if self.detector and before:
            self.detector.follow(before, self._normal_scale(probes))
            return
        lengths = [len(e.load()) for e in probes if self._place(e.label) == self._normal]
        if lengths and fmean(lengths) >= LEAST_TILES:
            spread, centre = self._normal_scale(probes)
            self.detector = Detector(self._normal, centre, spread, fmean(lengths))

    def read(
        self, bag: Tiles, magnitude: Tensor, coords: FindCoords
    ) -> tuple[Opinion, Tensor, float | None]:
        """Of an ``[N, D]`` bag; with its tiles' ``[N, 1 + K]`` readings, and a finding's share."""
        parts = (self._scaled(part, magnitude) for part in bag.split(_CHUNK))
        raw, found = self._read(self._network, parts, len(bag)), Opinion.none(1, len(self.classes))
        found.logits[0], readings, share = self._logits(pool(raw)), self._readings(raw), None
        if self.detector and self.detector.decides:
            scores = self.detector.scores(readings, ALL, coords())
            found.measures[0], share = self.detector.measure(scores), self.detector.share(scores)
        return found, readings.mean(0), share

    def answer(self, examples: Sequence[Example], magnitudes: Tensor, folds: Tensor) -> Opinion:
        """From the members that left out each example's fold, if any did."""
        found = Opinion.none(len(examples), len(self.classes))
        for fold in (fold for fold in folds.unique().tolist() if fold < self.settings.members):
            rows = (folds == fold).nonzero()[:, 0].tolist()
            bags = (self._scaled(examples[row].load(), magnitudes[row]) for row in rows)
            for row, raw in zip(rows, self._read_all(self._network, bags, fold), strict=True):
                found.logits[row] = self._logits(pool(raw))
                if self.detector:
                    coords = examples[row].find_coords()
                    scores = self.detector.scores(self._readings(raw), _members(fold), coords)
                    found.measures[row] = self.detector.measure(scores)
        return found

    def tile_scores(self, readings: Tensor, label: int) -> Tensor:
        """``[N]``: each tile's attention logit, plus its log-odds for the class ``label``.

        The normal class is the lack of a finding, so it is scored against.
        """
        place = self.classes.index(label)
        sign = -1 if place == self._normal else 1
        return readings[:, 0] + sign * log_odds(readings[:, 1:], place)

    def class_tile_scores(self, readings: Tensor) -> Tensor:
        """``[N, K]``: each tile's probabilities, times its attention on a scale from 0 to 1.

        The evidence of a tile that gets no attention was never trained. The normal class is
        the exception: it counts everywhere as it would with the usual attention.
        """
        heeded = (readings[:, :1] - self._usual_attention).sigmoid()
        normal = torch.arange(len(self.classes)) == self._normal
        return readings[:, 1:].softmax(1) * heeded.where(~normal, 0.5)

    def state(self) -> dict[str, Tensor]:
        """Weights in float16, which halves what prediction has to read."""
        network = {name: weight.half() for name, weight in self._network.state_dict().items()}
        return {
            "classes": torch.tensor(self.outputs),
            "taught": torch.tensor(self.taught),
            "background": torch.tensor(self._normal),
            "attention": torch.tensor(self._usual_attention, dtype=torch.float64),
            "agreement": torch.tensor(self._agreement, dtype=torch.float64),
            **nest(network=network, standardiser=self._standardiser.state_dict()),
            **nest(detector=self.detector.state() if self.detector else {}),
        }

    def load_state(self, state: Tensors) -> None:
        """Take back what `state` gave."""
        self.taught = int(take(state, "taught", torch.long, least=1))
        self._normal = int(take(state, "background", torch.long, least=NO_CLASS))
        if own := group(state, "detector"):
            place = range(len(self.classes)).index(self._normal)
            self.detector = Detector.stored(own, place, self.settings.members)
        self._usual_attention = float(take(state, "attention", torch.float64))
        self._agreement = float(take(state, "agreement", torch.float64, least=0))
        fill(self._network, group(state, "network"), torch.float16)
        fill(self._standardiser, group(state, "standardiser"), torch.float32)
        take(state, "standardiser.spread", torch.float32, None, least=1e-38)

    def _logits(self, raw: Tensor) -> Tensor:
        """The network's ``[..., O]`` logits to ``[..., K]``; joined classes' probabilities add."""
        if self.outputs == self.classes:
            return raw
        own = ([o for o, label in enumerate(self.outputs) if label == c] for c in self.classes)
        return torch.stack([raw[..., each].logsumexp(-1) for each in own], -1)

    def _readings(self, raw: Tensor) -> Tensor:
        """The same for tiles' ``[..., 1 + O]`` readings."""
        if self.outputs == self.classes:
            return raw
        return torch.cat([raw[..., :1], self._logits(raw[..., 1:])], -1)

    def _scaled(self, tiles: Tensor, magnitude: Tensor | None = None) -> Tensor:
        return self._standardiser(self._normalise(to_device(tiles, self.runtime.device), magnitude))

    def _thinned(self, example: Example) -> Tensor:
        return self._scaled(example.thinned(self.settings.max_tiles))

    @torch.no_grad()
    def _read(
        self, network: GatedAttention, parts: Iterable[Tensor], count: int, own: slice = ALL
    ) -> Tensor:
        """``[M, N, 1 + O]`` for N scaled tiles, allocated at once to avoid heap fragmentation."""
        readings = torch.empty(len(range(network.members)[own]), count, 1 + len(self.outputs))
        with self.runtime.for_bags(count * len(self._standardiser.mean)).autocast():
            end = 0
            for part in parts:
                start, end = end, end + len(part)
                readings[:, start:end] = network.read_tiles(part, own)
        return readings

    def _read_all(
        self, network: GatedAttention, bags: Iterable[Tensor], fold: int = NO_FOLD
    ) -> Iterator[Tensor]:
        """Each scaled bag's readings, by the members that leave out their ``fold``."""
        for batch in in_batches(bags):
            tiles = torch.cat(batch)
            readings = self._read(network, tiles.split(_CHUNK), len(tiles), _members(fold))
            yield from readings.split([*map(len, batch)], 1)

    def _probe(self, probes: Sequence[Example], share: float, seek: bool) -> None:
        """Move the usual attention, the samples' agreement and the bias by an update's ``share``.

        It may ``seek`` a normal class too.
        """
        logits = torch.empty(len(probes), len(self.classes))
        attention, levels = torch.empty(len(probes)), torch.empty(len(probes), len(self.classes), 3)
        agreements, targets = torch.empty(len(probes)), self._targets(probes)
        for row, raw in enumerate(self._read_all(self._network, map(self._thinned, probes))):
            attention[row], logits[row] = raw[..., 0].mean(), self._logits(pool(raw))
            levels[row] = tile_levels(self._readings(raw).mean(0))
            agreements[row] = sample_agreement(raw, _SAMPLE_TILES)
        least = min(float(agreements[targets == each].mean()) for each in targets.unique())
        self._agreement += share * (least - self._agreement)
        self._usual_attention += share * (float(attention.mean()) - self._usual_attention)
        if seek and self._normal == NO_CLASS:
            found = find_normal(levels, targets)
            self._normal = NO_CLASS if found is None else found
        self._centre(logits, targets == self._normal, share)

    def _centre(self, logits: Tensor, is_normal: Tensor, share: float) -> None:
        """Go to the middle of any gap between the normal bags' ``[B, K]`` logits and the rest.

        Training leaves normal bags just below zero and findings far above, so normal tissue would
        show on a finding's map.
        """
        if is_normal.all() or not is_normal.any():
            return
        against = -log_odds(logits, self._normal)
        highest, lowest = against[is_normal].max(), against[~is_normal].min()
        if lowest > highest.abs():
            own = torch.tensor(self.outputs) == self.classes[self._normal]
            bias = self._network.bias.data
            bias[..., own] = (bias[..., own] + share * float(highest + lowest) / 2).half().float()

    def _normal_scale(self, probes: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """Each member's ``[M]`` spread and mean of tile scores, on the normal bags if any are."""
        own = [e for e in probes if self._place(e.label) == self._normal] or probes
        with seeded("scale"):  # the same tiles before an update and after it
            raw = torch.cat([*self._read_all(self._network, map(self._thinned, own))], 1)
        scores = scores_against(self._readings(raw), self._normal)
        spread, mean = torch.std_mean(scores, 1, correction=0)
        return spread.clamp(min=1e-6), mean

    def _place(self, label: int) -> int:
        return self.classes.index(label) if label in self.classes else NO_CLASS

    def _train(
        self, train: Sequence[Example], folds: Tensor, val: Sequence[Example], title: str
    ) -> Tensors:
        """The running average of the weights, from the round with the best held-out loss."""
        s = self.settings
        network = copy.deepcopy(self._network).train()
        optimiser = torch.optim.AdamW(
            network.parameters(), s.rate, weight_decay=s.weight_decay, fused=True
        )
        average = AveragedModel(self._network, multi_avg_fn=get_ema_multi_avg_fn(_AVERAGING))
        averaged = cast(GatedAttention, average.module).eval()
        steps, batch = self._round(train)
        labels = self._targets(train).tolist()
        present = torch.tensor(labels).bincount(minlength=len(self.classes)) > 0
        checks = self._checks(train, folds, val)
        learns = folds != torch.arange(s.members)[:, None] % FOLDS
        best_loss, best_round, best = math.inf, 0, None
        for number in track(range(s.rounds), f"{title}: training the specialist"):
            for picks in _draw(labels, steps * batch, batch < s.batch).view(steps, batch):
                optimiser.zero_grad()
                drawn = [train[i] for i in picks.tolist()]
                self._loss(network, drawn, learns[:, picks], present).backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 5.0, foreach=True)
                optimiser.step()
                average.update_parameters(network)
            loss = self._held_out_loss(averaged, checks) if checks else -number
            if best is None or loss < best_loss:
                best_loss, best_round, best = loss, number, copy.deepcopy(averaged.state_dict())
            elif number - best_round >= s.patience and best_loss < _FOUND * math.log(present.sum()):
                break
        assert best is not None
        return best

    def _round(self, train: Sequence[Example]) -> tuple[int, int]:
        """A round's steps, and the bags of each."""
        lengths = [len(example.load()) for example in train[:8]]
        batch = max(self.settings.batch, _TILES_PER_STEP // max(lengths))
        steps = min(max(len(train) // batch, _STEPS_PER_ROUND[0]), _STEPS_PER_ROUND[1])
        tiles = fmean(map(self._tiles_kept, lengths))
        return steps, min(batch, max(_LEAST_BAGS, int(_MOST_TILES_PER_STEP / tiles)))

    def _tiles_kept(self, tiles: int) -> int:
        return min(self.settings.max_tiles, math.ceil((1 - self.settings.tile_dropout) * tiles))

    def _loss(
        self, network: GatedAttention, batch: Sequence[Example], learns: Tensor, present: Tensor
    ) -> Tensor:
        """``learns`` ``[M, B]`` says which member learns from which bag."""
        s, device = self.settings, self.runtime.device
        bags = []
        shifts = self._standardiser.slide_shifts(len(batch), s.slide_noise)
        for example, shift in zip(batch, shifts, strict=True):
            bag = example.thinned(s.max_tiles)
            bags.append(self._scaled(random_tiles(bag, self._tiles_kept(len(bag)))).add_(shift))
        with self.runtime.for_bags(sum(bag.numel() for bag in bags)).autocast():
            logits, focus = network(bags)
        logits = self._logits(logits.float()).where(present.to(device), -torch.inf)
        targets = self._targets(batch).to(device).expand(len(logits), -1)
        # Uneven attention is penalised, so that it goes only to tiles that lower the loss.
        losses = F.cross_entropy(logits.transpose(1, 2), targets, reduction="none")
        return ((losses + s.focus_cost * focus) * learns.to(device)).sum() / max(
            1, learns.sum().item()
        )

    def _checks(self, train: Sequence[Example], folds: Tensor, val: Sequence[Example]) -> _Checks:
        """The held-out bags that every round reads. Classes and folds take turns to be picked."""
        pairs = zip(train, folds.tolist(), strict=True)
        held = [(e, fold) for e, fold in pairs if 0 <= fold < self.settings.members]
        held += [(example, NO_FOLD) for example in val]
        checks: _Checks = defaultdict(list)
        size = 0
        for row in in_turns((e.label, fold) for e, fold in held)[:_MOST_CHECKS]:
            example, fold = held[row]
            checks[fold].append((example, bag := self._thinned(example)))
            if (size := size + bag.nbytes) > _HELD_BYTES:
                break
        return checks

    def _held_out_loss(self, network: GatedAttention, checks: _Checks) -> float:
        read = (self._read_all(network, (bag for _, bag in checks[f]), f) for f in checks)
        logits = self._logits(torch.tensor([pool(each).tolist() for own in read for each in own]))
        examples = [example for own in checks.values() for example, _ in own]
        losses = F.cross_entropy(logits, self._targets(examples), reduction="none")
        return float(losses @ balancing_weights([example.label for example in examples]))

    def _targets(self, examples: Sequence[Example]) -> Tensor:
        classes = self.classes
        return torch.tensor([classes.index(example.label) for example in examples])


def _members(fold: int) -> slice:
    """Those that leave out a fold."""
    return ALL if fold == NO_FOLD else slice(fold, None, FOLDS)


def _draw(labels: Sequence[int], count: int, in_turn: bool) -> Tensor:
    """``count`` examples' numbers, with every class equally likely.

    In a small batch the classes take turns, since noise from uneven classes would hide a lesion.
    """
    if not in_turn:
        return balancing_weights(labels).multinomial(count, replacement=True)
    numbers = torch.tensor(labels)
    classes = numbers.unique()
    members = (numbers == classes[torch.randperm(len(classes)), None]).float()
    return members.multinomial(math.ceil(count / len(classes)), True).T.flatten()[:count]
