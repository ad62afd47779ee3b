"""Running independent jobs: here, on local processes or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from joblib import Parallel, delayed

from histocl.errors import HistoclError, UsageError
from histocl.progress import log

Job = TypeVar("Job")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10


class Runner(Protocol):
    """Yields each job's result as it finishes."""

    def __call__(self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]: ...


@contextmanager
def runner(workers: int, scheduler: str | None) -> Iterator[Runner]:
    """Local ``workers`` share the cores between them; one is this process itself."""
    if workers < 1 or (scheduler and workers > 1):
        raise UsageError("Pass either --scheduler, or --workers with a number from 1 up.")
    if not scheduler:
        pool = Parallel(workers, return_as="generator_unordered", batch_size=1)
        yield lambda work, jobs: iter(pool(delayed(work)(job) for job in jobs))
        return
    with _connect(scheduler) as client:
        if not client.nthreads():
            log.warning("%s has no workers yet. Waiting for some.", scheduler)
        yield lambda work, jobs: _on_cluster(client, work, jobs)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise HistoclError("--scheduler needs Dask: pip install 'histocl[dask]'.") from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HistoclError(
            f"{address}: no Dask scheduler answers there. Give its address as tcp://HOST:PORT."
        ) from error


def _on_cluster(
    client: Any, work: Callable[[Job], Result], jobs: Sequence[Job]
) -> Iterator[Result]:
    from distributed import KilledWorker, as_completed

    for future in as_completed(client.map(work, jobs, pure=False), loop=client.loop):
        try:
            yield future.result()
        except KilledWorker as error:
            raise HistoclError(
                "A job keeps killing its worker, probably for lack of memory. Give the workers"
                " more, and run the command again."
            ) from error
