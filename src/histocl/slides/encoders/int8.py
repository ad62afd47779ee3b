"""A vision transformer with 8-bit matrix products, run by ONNX Runtime."""

import hashlib
import logging
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, nn
from torch.nn import functional as F

from histocl.base.errors import HistoclError
from histocl.base.progress import log
from histocl.base.writing import remove_leftovers, replacing
from histocl.slides.encoders.loading import Loaded

_RECIPE = 1  # raised whenever the network is prepared otherwise, so that no cached one is used
_OPSET = 23  # the first with one operator for attention


class Int8Network:
    """Takes normalised ``[B, 3, side, side]`` images to ``[B, D]``.

    Each image runs alone, because the range of its numbers sets their rounding. So a tile's
    features do not depend on its batch.
    """

    def __init__(self, name: str, loaded: Loaded) -> None:
        try:
            import onnxruntime
            import onnxscript  # noqa: F401 (torch's exporter needs it)
        except ImportError as error:
            raise HistoclError(
                "`precision='int8'` needs ONNX Runtime: pip install onnxruntime onnxscript."
            ) from error
        linear = sum(layer.weight.numel() for layer in _linear_layers(loaded.model))
        if 2 * linear < sum(weight.numel() for weight in loaded.model.parameters()):
            raise HistoclError(
                f"{name}: `precision='int8'` is for vision transformers, and 8 bits would distort"
                " this encoder's convolutions. Leave it out."
            )
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        path = _cache_path(loaded)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                log.info("Preparing %s for int8. This is done once, and kept in %s.", name, path)
                _prepare(name, loaded, path)
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no type
            raise HistoclError(
                f"{path}: the prepared network is damaged. Delete it, and it is made again."
            ) from error

    def __call__(self, images: Tensor) -> Tensor:
        def run(image: Tensor) -> Tensor:
            return torch.from_numpy(self._session.run(None, {"images": image.numpy()})[0])

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return torch.cat(list(threads.map(run, images.contiguous().split(1))))


def _cache_path(loaded: Loaded) -> Path:
    from huggingface_hub import cached_assets_path

    network = loaded.revision, loaded.buffers, loaded.pooling, loaded.side, loaded.model
    settings = getattr(loaded.model, "config", None)
    key = repr((_RECIPE, metadata.version("onnxruntime"), network, settings))
    name = hashlib.sha256(key.encode()).hexdigest()[:24]
    return cached_assets_path("histocl", "int8", "networks") / f"{name}.onnx"


class _Pooled(nn.Module):
    def __init__(self, loaded: Loaded) -> None:
        super().__init__()
        self.model, self._pool = loaded.model, loaded.pool

    def forward(self, images: Tensor) -> Tensor:
        return self._pool(images)


def _prepare(name: str, loaded: Loaded, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    remove_leftovers(path)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, replacing(path) as temporary:
        exact, image = Path(scratch, "float32.onnx"), torch.zeros(1, 3, loaded.side, loaded.side)
        try:
            with _smoothed(loaded), _silenced():
                network = _Pooled(loaded).eval()
                torch.onnx.export(network, (image,), exact, opset_version=_OPSET, verbose=False)
                # Without a spare bit, AVX2's sums saturate and processors would disagree.
                quantize_dynamic(exact, temporary, ["MatMul"], per_channel=True, reduce_range=True)
        except OSError:
            raise
        except Exception as error:  # the exporter raises almost anything
            cause = str(error).strip().partition("\n")[0]
            raise HistoclError(
                f"{name}: the encoder cannot be converted ({cause}). Leave out `precision='int8'`."
            ) from error


@contextmanager
def _smoothed(loaded: Loaded) -> Iterator[None]:
    """Move the scale of each layer's outlying inputs into its weights, as SmoothQuant does.

    The inputs are measured on seeded noise, so the network is the same whatever slide comes first.
    The factors are powers of two, which leave the float32 network exactly as it was.
    """
    sizes: dict[nn.Linear, Tensor] = {}

    def measure(layer: nn.Linear, inputs: tuple[Tensor, ...]) -> None:
        sizes[layer] = _excess(inputs[0])

    with ExitStack() as hooks:
        for layer in _linear_layers(loaded.model):
            hooks.enter_context(layer.register_forward_pre_hook(measure))
        loaded.pool(_noise(loaded.side))
    with ExitStack() as undo:
        for layer, size in sizes.items():
            factors = (size / _excess(layer.weight)).sqrt().log2().round().exp2()
            layer.weight.mul_(factors)
            undo.callback(layer.weight.div_, factors)
            undo.enter_context(
                layer.register_forward_pre_hook(lambda _, inputs, by=factors: inputs[0] / by)
            )
        yield


def _excess(values: Tensor) -> Tensor:
    """``[..., C]`` to each column's root mean square over the median one's, and at least 1."""
    sizes = values.flatten(0, -2).square().mean(0).sqrt()
    return (sizes / sizes.median()).nan_to_num(1, 1).clamp(min=1)


def _noise(side: int) -> Tensor:
    """``[2, 3, side, side]``, with coarse and fine structure."""
    chance = torch.Generator().manual_seed(0)
    grids = (torch.randn(2, 3, cells, cells, generator=chance) for cells in (7, 28, 112))
    return torch.stack([F.interpolate(grid, side, mode="bicubic") for grid in grids]).sum(0) / 2


def _linear_layers(model: nn.Module) -> list[nn.Linear]:
    return [module for module in model.modules() if isinstance(module, nn.Linear)]


@contextmanager
def _silenced() -> Iterator[None]:
    """The exporter and the quantiser advise their own programmers, partly on the root logger."""
    root, before = logging.getLogger(), logging.root.manager.disable
    root.addHandler(placeholder := logging.NullHandler())  # or they would set it up for good
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
        root.removeHandler(placeholder)
