"""Decoding images in a process of their own, since a damaged file can crash or hang the decoder.

A process pool would not do: Dask's workers may not start one, and it outlives a killed parent.
"""

import atexit
import logging
import mmap
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import pairwise
from typing import Any

from histocl.slides.backends.base import Unreadable

_MOST_SECONDS = 600
_SHARED_BYTES = 2**23


class Crash(Exception):
    """The decoder's process died, or stopped answering."""


class IsolatedDecoder:
    """Calls the methods of a `Decoder` in a child process, which ends when its pipe closes."""

    def __init__(self) -> None:
        path = os.pathsep.join(filter(None, sys.path))
        shared = [os.memfd_create("histocl")] if hasattr(os, "memfd_create") else []
        self._shared = _mapped(shared)
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *map(str, shared)],
            pass_fds=shared,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        )
        for descriptor in shared:
            os.close(descriptor)

    @classmethod
    def borrow(cls) -> "IsolatedDecoder":
        """An idle decoder, or a new one."""
        with suppress(queue.Empty):
            while (idle := _IDLE.get_nowait())._child.poll() is not None:
                idle._end()
            return idle
        return cls()

    def give_back(self) -> None:
        """Close the image, and keep the process for the next one."""
        with suppress(Crash):
            self.call("close")
            _IDLE.put(self)

    def call(self, method: str, *arguments: object) -> Any:
        """The method's result. Raises `Unreadable` as the method does, or `Crash`.

        Arrays in the result may lie in memory that the next call writes to.
        """
        assert self._child.stdin and self._child.stdout
        alarm = threading.Timer(_MOST_SECONDS, self.kill)
        alarm.start()
        try:
            pickle.dump((method, arguments), self._child.stdin)
            self._child.stdin.flush()
            pickled, ends = pickle.load(self._child.stdout)
        except (OSError, ValueError, EOFError, pickle.UnpicklingError) as error:
            self._end()
            raise Crash from error
        except BaseException:  # Ctrl-C or SIGTERM: the unread answer would go to the next call
            self._end()
            raise
        finally:
            alarm.cancel()
        arrays = (self._shared[start:end] for start, end in pairwise(ends))
        if isinstance(result := pickle.loads(pickled, buffers=arrays), Unreadable):
            raise result
        return result

    def kill(self) -> None:
        """From any thread. A call that is under way raises `Crash`."""
        self._child.kill()

    def _end(self) -> None:
        with suppress(OSError), self._child:
            self._child.kill()


_IDLE: queue.SimpleQueue[IsolatedDecoder] = queue.SimpleQueue()


@atexit.register
def _end_idle() -> None:
    while not _IDLE.empty():
        _IDLE.get()._end()


def _mapped(descriptors: list[int]) -> memoryview:
    """Memory that both processes see, which is quicker than the pipe. It is empty outside Linux."""
    if not descriptors:
        return memoryview(b"")
    os.ftruncate(descriptors[0], _SHARED_BYTES)
    return memoryview(mmap.mmap(descriptors[0], _SHARED_BYTES))


def _packed(result: object, shared: memoryview) -> tuple[bytes, list[int]]:
    """The result pickled, less the arrays that fit into ``shared``; and where those end."""
    ends = [0]

    def stays_in_pickle(array: pickle.PickleBuffer) -> bool:
        if (end := ends[-1] + array.raw().nbytes) >= len(shared):
            return True
        shared[ends[-1] : end] = array.raw()
        ends.append(end)
        return False

    return pickle.dumps(result, 5, buffer_callback=stays_in_pickle), ends


def _serve() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # a death by them would pass for a damaged slide
        signal.signal(stop, signal.SIG_IGN)
    from histocl.slides.backends.decoder import (
        Decoder,  # so that only this process loads the codecs
    )

    logging.disable()  # tifffile's remarks on odd files
    shared = _mapped([int(word) for word in sys.argv[1:]])
    decoder, answers = Decoder(shared), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the answers
    with suppress(EOFError, BrokenPipeError), answers:
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                result = getattr(decoder, method)(*arguments)
            except Unreadable as error:
                result = error
            except Exception as error:  # noqa: BLE001 (damaged bytes can raise almost anything)
                result = Unreadable(str(error) or type(error).__name__)
            pickle.dump(_packed(result, shared), answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
