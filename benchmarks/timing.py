"""What the speed benchmarks share: timers, peak memory and the machine's matrix-product rate."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from histocl.base.runtime import Runtime

# A child's peak memory starts at its parent's, so a small process stands between. Linux only.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def precisions() -> list[str]:
    """float32, and bfloat16 where the device has it."""
    return ["float32", "bfloat16"] if Runtime.choose().bfloat16 else ["float32"]


def side_by_side(rivals: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Median seconds. The rivals take turns, so that a drifting machine treats them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(1 + rounds):
        for name, work in rivals.items():
            start = time.perf_counter()
            work()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(found[1:]) for name, found in seconds.items()}


def product_rate(precision: str) -> float:
    """GFLOP/s of a large matrix product into memory that is ready for it."""
    a, b, out = torch.randn(3, 2048, 2048).to(Runtime.choose().device, getattr(torch, precision))
    (seconds,) = side_by_side({"": lambda: torch.mm(a, b, out=out)}, 9).values()
    return 2 * 2048**3 / seconds / 1e9


def gigaflops(work: Callable[[], object]) -> float:
    """Of the products and convolutions. The counter does not see into a CPU's fused attention."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        work()
    counts = counter.get_flop_counts()["Global"]
    counts.pop(torch.ops.aten.convolution_backward, 0)  # tiny here, but counted without its groups
    return sum(counts.values()) / 1e9


def describe_machine() -> dict[str, float]:
    """Print the hardware, and return `product_rate` by precision."""
    rates = {precision: product_rate(precision) for precision in precisions()}
    name = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    name = name or torch.cpu.get_capabilities().get("cpu_name")
    products = ", ".join(f"{rate:.0f} GFLOP/s in {kind}" for kind, rate in rates.items())
    print(f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}: {products}")
    return rates


def command(words: Sequence[str | Path]) -> dict[str, float]:
    """Run a whole command. Returns its ``seconds``, and the peak ``gigabytes`` of one process."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _PEAK, *words], stdout=subprocess.PIPE, check=True)
    return {"seconds": time.perf_counter() - start, "gigabytes": int(done.stdout) * 1024 / 1e9}
