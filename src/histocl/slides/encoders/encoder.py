"""The frozen network that embeds tiles."""

import re
import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from histocl.base.errors import HistoclError, counted
from histocl.base.hub import fetching
from histocl.base.progress import log
from histocl.base.runtime import Runtime, seeded, to_device
from histocl.data.fingerprint import IN_SRGB, Fingerprint, identify
from histocl.slides.encoders.catalogue import ENCODERS, split_name
from histocl.slides.encoders.int8 import Int8Network
from histocl.slides.encoders.loading import load, place_weights

LEAST_COSINE = 0.99
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_NO_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|ALLOC_FAILED")
_FREE_MEMORY = "Free its memory, or choose another `device=` or a smaller encoder."


class Encoder:
    """A short name from the catalogue, ``NAME=FOLDER``, or any model's hub name or folder.

    ``batch`` is the most tiles to embed at once, and halves whenever memory runs out. ``icc`` goes
    into the fingerprint, and tells whoever reads slides for it to apply their ICC profiles.
    """

    def __init__(
        self, name: str, runtime: Runtime, batch: int | None = None, icc: bool = False
    ) -> None:
        self.device = device = torch.device("mps") if runtime.mps else runtime.device
        self._half = (
            torch.float16 if runtime.float16 else torch.bfloat16 if runtime.bfloat16 else None
        )
        self._automatic = runtime.automatic
        self._int8: Int8Network | None = None
        on_cpu = device.type == "cpu"  # where a larger batch outgrows the cache
        self.batch = batch or (128 if not on_cpu else 16 if runtime.bfloat16 else 8)
        name = full_name(name)
        short, source = split_name(name)
        record = ENCODERS[short] if short else None
        self._cropped = record and record.cropped
        where = f"{short}=FOLDER" if short else "FOLDER"
        other_way = f"Or download it elsewhere and pass `encoder='{where}'`."
        if Path(source).is_dir():
            other_way = "If `histocl.encoders()` lists it, pass `encoder='NAME=FOLDER'`."
        with fetching(source, other_way, gated=bool(record and record.gated)), seeded(source):
            self._loaded = loaded = load(source, record)
        try:
            place_weights(loaded.model, device, runtime.bfloat16)
        except RuntimeError as error:
            _require_memory_fault(error)
            raise HistoclError(
                f"{name}: the encoder does not fit {device}. {_FREE_MEMORY}"
            ) from error
        colours = 255 * torch.tensor(loaded.colours, device=device)
        self._mean, self._std = colours[:, None].repeat(1, loaded.side, 1)  # rows vectorise
        # Several batches at once could fill a GPU's memory.
        self._turn = nullcontext() if on_cpu else threading.Lock()
        with fetching(source, other_way):
            probe = self.embed([np.zeros((loaded.side, loaded.side, 3), np.uint8)])
            if probe.ndim != 2:
                raise ValueError("it gives no single vector for an image")
        self._int8 = Int8Network(name, loaded) if runtime.int8 else None
        transform = "bicubic {}, mean {}, std {}".format(loaded.side, *map(list, loaded.colours))
        transform += f", the middle of {self._cropped}" if self._cropped else ""
        self.fingerprint = Fingerprint(
            width=probe.shape[1],
            encoder=name,
            revision=loaded.revision,
            buffers=loaded.buffers,
            pooling=loaded.pooling,
            transform=transform + IN_SRGB * icc,
        )

    def embed(self, tiles: Sequence[np.ndarray]) -> Tensor:
        """B RGB images, ``[H, W, 3]`` uint8 each, to ``[B, D]`` float32 on the CPU."""
        pixels, parts, done = torch.from_numpy(np.stack(list(map(self._sized, tiles)))), [], 0
        while len(part := pixels[done : done + self.batch]):
            try:
                parts.append(self._checked(part))
                done += len(part)
            except (RuntimeError, MemoryError) as error:
                _require_memory_fault(error)
                if len(part) == 1:
                    raise HistoclError(f"One tile fills {self.device}. {_FREE_MEMORY}") from error
                self.batch = min(self.batch, len(part) // 2)
                log.info("Memory ran out, so batches now have %s.", counted(self.batch, "tile"))
        return torch.cat(parts)

    @torch.no_grad()
    def check(self, tiles: Iterable[np.ndarray], name: str) -> None:
        """In int8, refuse to go on if it distorts these tiles of the input ``name``."""
        if not (self._int8 and (sized := list(map(self._sized, tiles)))):
            return
        images = self._normalised(torch.from_numpy(np.stack(sized)))
        exact = torch.cat([self._loaded.pool(part) for part in images.split(self.batch)])
        cosine = float(torch.cosine_similarity(self._int8(images), exact).mean())
        if not cosine >= LEAST_COSINE:
            raise HistoclError(
                f"{name}: 8 bits distort {self.fingerprint.encoder}. Its features have a cosine of"
                f" {cosine:.4f} to those in float32, and the limit is {LEAST_COSINE}. Leave out"
                " `precision='int8'`."
            )

    def _checked(self, pixels: Tensor) -> Tensor:
        """Where float16 was not the user's own choice, an overflow ends it."""
        features = self._forward(pixels, half := self._half)
        if half == torch.float16 and self._automatic and not features.isfinite().all():
            log.warning("The encoder overflows in float16, so it goes on in float32.")
            self._half = None
            return self._forward(pixels, None)
        return features

    @torch.no_grad()
    def _forward(self, pixels: Tensor, half: torch.dtype | None) -> Tensor:
        pixels = to_device(pixels, self.device)
        with self._turn, torch.autocast(self.device.type, half) if half else nullcontext():
            features = (self._int8 or self._loaded.pool)(self._normalised(pixels))
        return features.to("cpu", torch.float32, copy=True)  # a view would hold every token

    def _normalised(self, pixels: Tensor) -> Tensor:
        """``[B, H, W, 3]`` uint8 to ``[B, 3, H, W]``, which stays channels-last in memory."""
        return pixels.float().sub_(self._mean).div_(self._std).permute(0, 3, 1, 2)

    def _sized(self, tile: np.ndarray) -> np.ndarray:
        side = self._loaded.side
        if tile.shape[0] == tile.shape[1] in (side, self._cropped):
            margin = (len(tile) - side) // 2
            return tile[margin : margin + side, margin : margin + side]
        return np.asarray(Image.fromarray(tile).resize((side, side), Image.Resampling.BICUBIC))


def _require_memory_fault(error: Exception) -> None:
    """Raise the error again unless memory ran out. Only CUDA has a type of error for that."""
    if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not _NO_MEMORY.search(
        str(error)
    ):
        raise error


def full_name(name: str) -> str:
    """The name by which any process, in any working folder, finds the same encoder."""
    short, source = split_name(name)
    if short and not ENCODERS[short].needs_record and Path(name, "config.json").is_file():
        short, source = None, name  # a folder that happens to have a short name
    if short and source == ENCODERS[short].source:
        return short
    folder = Path(source).expanduser()
    if (folder / "config.json").is_file():
        return f"{short}={folder.resolve()}" if short else str(folder.resolve())
    if not short and not folder.exists() and _HUB_NAME.fullmatch(source):
        return source
    ours, pooling = identify(name)
    if not short and ours in ENCODERS and pooling in (None, ENCODERS[ours].pooling):
        return full_name(ours + "".join(name.partition("=")[1:]))
    if any(family in ours for family in ("conch", "titan", "musk", "ctranspath")):
        raise HistoclError(
            f"{name}: this encoder needs its makers' own code, which histocl never runs. Extract"
            " with TRIDENT or STAMP, and give their feature files to `histocl.learn()`."
        )
    raise HistoclError(
        f"Unknown encoder '{name}'. Pass `encoder=` a name that `histocl.encoders()` lists, a hub"
        " name such as timm/resnet34.a1_in1k, or a folder with a model's config.json and weights."
    )


def text_tower(fingerprint: Fingerprint) -> str | None:
    """The model whose text vectors share the space of these features, if there is one."""
    if fingerprint.pooling != "projection" or fingerprint.encoder is None:
        return None
    return split_name(fingerprint.encoder)[1]
