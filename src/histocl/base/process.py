"""What holds for the whole process: its threads, and how it ends. Imports no numerical library."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from loky import cpu_count

THREAD_COUNTS = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
_WAITING = "OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"
_OURS = "HISTOCL_DEFAULT_THREADS"  # tells our count from the user's, in child processes too


def set_thread_defaults() -> None:
    """Fill in what the user has not set. Torch and NumPy read it once, when they are imported.

    By default they start a thread for each of the machine's cores, and an idle thread spins. On a
    shared machine it then takes the core that the thread it waits for needs.
    """
    if not any(name in os.environ for name in _WAITING):
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # the least: 2**4 cycles
    if not user_set_threads() and (cores := usable_cores()) < (os.cpu_count() or 1):
        os.environ["OMP_NUM_THREADS"] = os.environ[_OURS] = str(cores)


def user_set_threads() -> bool:
    """Whether the environment gives a number of threads that is not our own default."""
    counts = {os.environ.get(name) for name in THREAD_COUNTS[:2]}
    return bool(counts - {None, "", os.environ.get(_OURS)})


def usable_cores(physical: bool = False) -> int:
    """The cores that this process may keep busy, by its affinity, its CPU quota and SLURM."""
    cores: int = cpu_count(only_physical_cores=physical)
    given = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(cores, int(given))) if given.isdecimal() else cores


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Inside the block SIGTERM raises ``SystemExit(143)``, so that ``finally`` blocks run.

    A handler of the caller's own is left in place.
    """
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def leave(number: int, _: object) -> None:
        signal.signal(number, lambda *_: None)  # a second one must not cut the tidying short
        sys.exit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
