"""Running independent jobs: here, on local processes or on a Dask cluster."""

import math
import os
import queue
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from loky import BrokenProcessPool, ProcessPoolExecutor

from histocl.base.errors import HistoclError, UsageError, check_count, counted
from histocl.base.process import THREAD_COUNTS, exit_on_sigterm, usable_cores, user_set_threads
from histocl.base.progress import log

Job = TypeVar("Job")
Result = TypeVar("Result")

_CONNECT_SECONDS, _POLL_SECONDS = 10, 5
_WAIT, _WAIT_MINUTES = "HISTOCL_WAIT_MINUTES", "60"  # for a cluster that has no workers
_IDLE_SECONDS = 30  # a worker whose command was killed then ends by itself
_DIED = "Its worker died, probably for lack of memory. Use fewer workers, or give them more."


class Workers:
    """Where jobs run: in this process if ``count`` is 1, in so many others, or on a cluster.

    By default there is one process, or one for each GPU.
    """

    def __init__(self, count: int | None, scheduler: str | None, device: str, precision: str):
        from histocl.base.runtime import Runtime  # a worker needs torch only if its jobs do

        if count is not None and scheduler:
            raise UsageError("Pass either `scheduler=`, or `workers=`.")
        check_count(count, "workers")
        found = Runtime.choose("cpu" if scheduler else device, precision).device
        self._gpus: list[str] = (
            _working_gpus() if found.type == "cuda" and ":" not in device else []
        )
        self._minutes = _minutes_to_wait() if scheduler else math.inf
        self._count = count or max(1, len(self._gpus))
        self._scheduler = scheduler
        self._client: Any = None
        self._endings = ExitStack()
        self.here = not scheduler and self._count == 1

    @contextmanager
    def connected(self) -> Iterator[None]:
        """The block in which `run` may be called. However it ends, local workers end with it."""
        with exit_on_sigterm(), self._endings:
            if self._scheduler:
                self._client = self._endings.enter_context(_connect(self._scheduler))
            yield

    def run(
        self, work: Callable[[Job], Result], jobs: Sequence[Job]
    ) -> Iterator[tuple[Job, Result | HistoclError]]:
        """Each job as it finishes, with its result or the reason why it failed."""
        attempt = partial(_attempt, work)
        if self.here:
            return ((job, attempt(job)) for job in jobs)
        if self._scheduler:
            return self._on_cluster(attempt, jobs)
        return self._endings.enter_context(
            closing(_on_processes(self.environments(), attempt, jobs))
        )

    def environments(self) -> list[dict[str, str]]:
        """Each local process gets its share of the cores, and sees one GPU."""
        cores = usable_cores(physical=True)
        threads, given = str(max(1, cores // self._count)), os.environ if user_set_threads() else {}
        shared = {name: given.get(name, threads) for name in THREAD_COUNTS}
        gpus = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in self._gpus] or [{}]
        return [shared | gpus[number % len(gpus)] for number in range(self._count)]

    def _on_cluster(
        self, work: Callable[[Job], Result], jobs: Sequence[Job]
    ) -> Iterator[tuple[Job, Result | HistoclError]]:
        """Dask gives a lost worker's jobs to the others, and gives up on one that keeps killing."""
        running = dict(zip(self._client.map(work, jobs, pure=False), jobs, strict=True))
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in running:
            future.add_done_callback(finished.put)
        while running:
            future = self._wait_for(finished.get, len(running))
            # A result lies on its worker, and is computed again if that has gone since.
            outcome = self._wait_for(partial(_outcome, future), len(running))
            yield running.pop(future), outcome
            future.release()  # or else Dask would run it again when its worker goes

    def _wait_for(self, fetch: Callable[..., Any], left: int) -> Any:
        """What ``fetch(timeout=)`` gives, unless the cluster stays without workers for too long."""
        since = None
        while True:
            with suppress(queue.Empty, TimeoutError):
                return fetch(timeout=_POLL_SECONDS)
            if self._client.status == "running" and self._client.nthreads():
                since = None
            elif since is None:
                since = time.monotonic()
                log.warning(
                    "%s has no workers. Waiting up to %g minutes.", self._scheduler, self._minutes
                )
            elif time.monotonic() - since > 60 * self._minutes:
                raise HistoclError(
                    f"{self._scheduler}: the cluster has had no workers for {self._minutes:g}"
                    f" minutes, with {counted(left, 'job')} left. Their walltime may be over. Start"
                    f" workers and run this again for what is left; or raise {_WAIT}."
                )


def _outcome(future: Any, timeout: float) -> Any:
    from distributed import KilledWorker

    try:
        return future.result(timeout)
    except TimeoutError:
        raise
    except KilledWorker:
        return HistoclError(_DIED)
    except Exception as error:  # noqa: BLE001 (such as a worker that cannot load the job)
        return as_failure(error)


def _minutes_to_wait() -> float:
    given = os.environ.get(_WAIT) or _WAIT_MINUTES
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given)
    raise UsageError(f"{_WAIT} is '{given}'. Give a number of minutes, or inf.")


def _working_gpus() -> list[str]:
    """As ``CUDA_VISIBLE_DEVICES`` names them."""
    import torch

    from histocl.base.runtime import gpu_fault

    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    numbers = [n for n in range(torch.cuda.device_count()) if not gpu_fault(f"cuda:{n}")]
    return [named.split(",")[number] if named else str(number) for number in numbers]


def _attempt(work: Callable[[Job], Result], job: Job) -> Result | HistoclError:
    try:
        return work(job)
    except Exception as error:  # noqa: BLE001 (whatever a library raises costs this job alone)
        return as_failure(error)


def as_failure(error: BaseException) -> HistoclError:
    """Any error as one job's outcome, without the traceback, which holds the job's memory."""
    if isinstance(error, HistoclError):
        return HistoclError(str(error))
    if isinstance(error, OSError):  # a file that may not be read, a name too long, a full disk
        return HistoclError(f"{error}.")
    log.debug("A job failed.", exc_info=error)
    cause = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".: ")
    return HistoclError(f"The work failed with {cause}.")


def _on_processes(
    environments: Sequence[dict[str, str]], work: Callable[[Job], Result], jobs: Sequence[Job]
) -> Generator[tuple[Job, Result | HistoclError], None, None]:
    """Each process is a pool of its own, so that a death costs its own job alone."""

    def new_pool(number: int) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, env=environments[number])

    def feed(number: int) -> None:
        if waiting:
            job = waiting.pop()
            running[pools[number].submit(work, job)] = job, number

    # loky renews a worker that has grown, between two jobs. Nothing is lost, so it is no news.
    warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
    waiting, pools = list(jobs)[::-1], [new_pool(number) for number in range(len(environments))]
    running: dict[Future[Result], tuple[Job, int]] = {}
    try:
        for number in range(len(pools)):
            feed(number)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, number = running.pop(future)
                if isinstance(error := future.exception(), BrokenProcessPool):
                    pools[number], error = new_pool(number), HistoclError(_DIED)
                feed(number)
                yield job, as_failure(error) if error else future.result()
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=bool(running))


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise HistoclError("`scheduler=` needs Dask: pip install distributed.") from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HistoclError(
            f"{address}: no Dask scheduler answers there. Give its address as tcp://HOST:PORT."
        ) from error
