"""Extracting one slide, in whichever process it lands."""

import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from histocl.base.errors import HistoclError
from histocl.base.runtime import Runtime
from histocl.base.writing import refuse_foreign, remove_leftovers, write_png
from histocl.data.fingerprint import Fingerprint, Scale
from histocl.data.paths import require_file
from histocl.slides.discovery import SlideFile
from histocl.slides.encoders.encoder import Encoder
from histocl.slides.feature_file import FeatureFile
from histocl.slides.quality import Quality
from histocl.slides.reader import Slide
from histocl.slides.regions import Regions
from histocl.slides.tiling import find_tiles
from histocl.slides.tissue import TISSUE_RULE

_LOADING = threading.Lock()  # a Dask worker's threads share one encoder


@dataclass(frozen=True)
class EncoderChoice:
    """How any process loads the run's encoder."""

    name: str
    device: str
    precision: str
    batch: int | None
    icc: bool

    @property
    def int8(self) -> bool:
        """Whether the network is quantised."""
        return self.precision == "int8"

    def load(self) -> Encoder:
        """A new one."""
        return Encoder(self.name, Runtime.choose(self.device, self.precision), self.batch, self.icc)


@lru_cache(maxsize=1)
def _encoder(choice: EncoderChoice, run: str) -> Encoder:
    """Kept from slide to slide, but not from ``run`` to run, as a folder's weights may change."""
    return choice.load()


release_encoder = _encoder.cache_clear


@dataclass(frozen=True)
class Order:
    """What all the slides of one run share."""

    out: Path
    scale: Scale
    made: Fingerprint
    choice: EncoderChoice
    run: str
    max_tiles: int | None

    @classmethod
    def place(
        cls, out: Path, scale: Scale, choice: EncoderChoice, max_tiles: int | None, here: bool
    ) -> "Order":
        """Loads the encoder, so that it is checked and downloaded once, before any worker tries."""
        precision = "int8" if choice.int8 else "float32"
        run, on_cpu = uuid.uuid4().hex, replace(choice, device="cpu", precision=precision)
        made = (_encoder(choice, run) if here else on_cpu.load()).fingerprint
        return cls(out.absolute(), scale, made, choice, run, max_tiles)

    def job(self, slide: SlideFile, regions: Regions | None) -> "Job":
        """The order for one slide."""
        require_file(slide.path)
        outlines = regions.digest() if regions else None
        path, how = self.out / f"{slide.id}.h5", (outlines, self.max_tiles, self.choice.int8)
        target = FeatureFile(path, slide.absolute(), self.scale, self.made, *how)
        return Job(target, self, regions)

    def encoder(self) -> Encoder:
        """This process's own."""
        with _LOADING:
            encoder = _encoder(self.choice, self.run)
        if conflict := self.made.conflict(encoder.fingerprint):
            raise HistoclError(
                f"A worker's encoder has {conflict[1]}, and this machine's {conflict[0]}. Give all"
                " machines the same weights."
            )
        return encoder


@dataclass(frozen=True)
class Done:
    """A slide's feature file, and whether this run wrote it."""

    path: Path
    quality: Quality
    fresh: bool


@dataclass(frozen=True, eq=False)
class Job:
    """One slide of an order."""

    target: FeatureFile
    order: Order
    regions: Regions | None

    @property
    def mask(self) -> Path:
        """The mask picture."""
        return self.order.out / "masks" / f"{self.target.source.id}.png"

    @property
    def lock(self) -> Path:
        """Held by whichever process is at work on the slide."""
        return self.order.out / ".locks" / f"{self.target.source.id}.lock"

    @property
    def outdated(self) -> bool:
        """Whether only an older tissue rule keeps the slide's file from being finished."""
        with suppress(HistoclError, OSError):  # the job itself will fail, and say why
            return bool((stored := self.target.stored()) and stored.tissue_rule < TISSUE_RULE)
        return False

    def done_before(self) -> Done | None:
        """Both files are there. The slide is not decoded to find out."""
        quality = self.target.finished()
        return Done(self.target.path, quality, False) if quality and self.mask.is_file() else None

    def tidy(self) -> None:
        """Delete what a killed worker left half written, unless another run is at work on it."""
        with suppress(OSError):
            if self.lock.exists():
                with FileLock(self.lock, timeout=0):
                    _remove_leftovers(self)


def carry_out(job: Job) -> Done:
    """Write whichever of the mask and the features are missing."""
    target, source = job.target, job.target.source
    if not (job.order.out.is_dir() and source.path.exists()):
        raise HistoclError(
            f"{source.path.name}: the worker cannot see the slide or `out=`. Every machine needs"
            " them under the same paths."
        )
    with FileLock(job.lock):
        if done := job.done_before():  # by another run, while this one waited
            return done
        before, stored = target.finished(), target.stored()
        refuse_foreign([job.mask])
        _remove_leftovers(job)
        # A scale that the user gave for the stored file holds for its replacement too.
        given = stored.slide_mpp if stored and not stored.stated_mpp else None
        with Slide(source.path, source.mpp or given, target.made.icc) as slide:
            tiling = find_tiles(slide, target.scale, job.regions)
            if not before:
                write_png(job.mask, tiling.picture())  # now, since it may explain a failure
            quality = before or target.write(slide, tiling, job.order.encoder())
        if before or quality.blurred or quality.damaged or quality.unread:
            corners, blurred, unread = target.tiles()  # which lack the damaged ones
            tiling = replace(tiling, kept=tiling.grid(corners) | tiling.grid(unread))
            write_png(job.mask, tiling.picture(blurred, unread))
    return Done(target.path, quality, fresh=not before)


def _remove_leftovers(job: Job) -> None:
    for path in (job.target.path, job.mask):
        remove_leftovers(path)
