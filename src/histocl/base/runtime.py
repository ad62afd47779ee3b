"""Where and how the arithmetic runs: device, precision and random seeds."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

import torch

from histocl.base.errors import UsageError
from histocl.base.progress import log

_LARGE_BAG = 2**20  # numbers: 1,024 tiles of width 1,024
_MOST_PINNED = 2**28  # bytes; torch never gives pinned memory back


@dataclass(frozen=True)
class Runtime:
    """A device, and whether matrix products on it run in bfloat16.

    ``float16``, ``int8`` and ``mps``, Apple's GPU, are for the frozen tile encoder alone. Training
    in float16 would need its loss scaled, and Apple's GPU lacks the float64 in which the panel
    solves.
    """

    device: torch.device
    bfloat16: bool
    automatic: bool = False
    float16: bool = False
    mps: bool = False
    int8: bool = False

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Runtime":
        """Resolve the user's wishes; ``auto`` takes CUDA, and 16 bits where they are fast."""
        found = _find_device(device.lower())
        if precision not in ("auto", "float32", "bfloat16", "float16", "int8"):
            raise UsageError(
                f"Unknown precision '{precision}'. Use auto, float32, bfloat16, float16 or int8."
            )
        if precision == "int8" and found.type != "cpu":
            raise UsageError(
                "`precision='int8'` is for a CPU, and a GPU is faster without it. Leave it out, or"
                " pass `device='cpu'`."
            )
        # Setting the count, as extraction does, changes how MKL splits a sum. Done always, it keeps
        # a model from depending on what its process did before.
        torch.set_num_threads(torch.get_num_threads())
        chosen, mps = _fastest(found) if precision == "auto" else precision, found.type == "mps"
        return cls(
            torch.device("cpu") if mps else found,
            bfloat16=chosen == "bfloat16",
            automatic=precision == "auto",
            float16=chosen == "float16",
            mps=mps,
            int8=chosen == "int8",
        )

    def for_bags(self, numbers: float) -> "Runtime":
        """The runtime for bags of this many numbers.

        A CPU compiles a bfloat16 kernel for each new shape, which only a large bag pays back.
        """
        small = self.automatic and self.device.type == "cpu" and numbers < _LARGE_BAG
        return replace(self, bfloat16=False) if small else self

    def autocast(self) -> torch.autocast:
        """The context in which a forward pass runs."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)


def _find_device(name: str) -> torch.device:
    gpus = [] if name == "cpu" else [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    present = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if torch.mps.is_available():
        present.append("mps")
    if name not in ("auto", *present):
        raise UsageError(f"This machine has no device '{name}'. Use auto, {', '.join(present)}.")
    if name in ("cpu", "mps"):
        return torch.device(name)
    faults = {gpu: gpu_fault(gpu) for gpu in ([name] if name in gpus else gpus)}
    if working := [gpu for gpu, fault in faults.items() if not fault]:
        return torch.device("cuda" if name not in gpus and working == gpus else working[0])
    if fault := next(iter(faults.values()), None):
        if name != "auto":
            raise UsageError(f"{fault} Or pass `device='cpu'`.")
        _warn_once(f"{fault} Until then, histocl runs on the CPU.")
    return torch.device("cpu")


def gpu_fault(gpu: str) -> str | None:
    """Why torch cannot compute on a GPU such as ``cuda:0``, and the remedy; None if it can."""
    if not torch.cuda.is_available():
        return (
            f"{gpu}: CUDA does not start, most likely because the NVIDIA driver is too old for"
            f" torch {torch.__version__}. Update it, or install a torch built for an older CUDA."
        )
    major, minor = torch.cuda.get_device_capability(gpu)
    built = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    for kind, first, second, only in built:
        # Machine code runs on later GPUs of its generation, and PTX on all later ones. The suffix
        # `a` ties either to one GPU, and `f` to one generation.
        least, portable = (int(first), int(second)), kind == "compute" and not only
        later = (major, minor) > least and (portable or major == least[0]) and only != "a"
        if later or (major, minor) == least:
            return None
    if not built:  # such as ROCm's
        return None
    return (
        f"{gpu}: torch {torch.__version__} has no kernels for this GPU, of compute capability"
        f" {major}.{minor}. Install a build of torch that has, from pytorch.org."
    )


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _fastest(device: torch.device) -> str:
    # Emulated bfloat16 is slower than float32, so only native support counts.
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]  # T4 and V100 are 7
        return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    return "bfloat16" if device.type == "cpu" and _cpu_has_bfloat16() else "float32"


def _cpu_has_bfloat16() -> bool:
    features = torch.cpu.get_capabilities()
    # Without AMX, Intel's bfloat16 instructions multiply more slowly than its float32 ones.
    intel = "intel" in str(features.get("cpu_name")).lower()
    return bool(features.get("amx_bf16") or (features.get("avx512_bf16") and not intel))


def in_vector_bfloat16(tensor: torch.Tensor) -> bool:
    """Whether the tensor is bfloat16 on a CPU that multiplies it with AVX-512, and not with AMX."""
    if not tensor.is_cpu or tensor.dtype != torch.bfloat16:
        return False
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") and not features.get("amx_bf16"))


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy to a GPU goes through pinned memory, so that the CPU need not wait for it."""
    if device.type == "cuda" and tensor.is_cpu and tensor.nbytes <= _MOST_PINNED:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def derive_seed(*parts: object) -> int:
    """A 32-bit seed that depends on the parts alone, such as (seed, update, purpose)."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


@contextmanager
def seeded(*parts: object) -> Iterator[None]:
    """Seed torch from the parts inside the block, and give the caller's random state back after."""
    # Choosing a GPU has started CUDA. Starting it here would fail where the driver is too old.
    gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(devices=range(len(gpus)), device_type="cuda"):
        for generator in (torch.default_generator, *gpus):
            generator.manual_seed(derive_seed(*parts))
        yield
