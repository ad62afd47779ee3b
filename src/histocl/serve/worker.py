"""Working through the queue of scans, one at a time."""

import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from histocl.base.errors import HistoclError
from histocl.base.progress import log
from histocl.base.workers import as_failure
from histocl.cases.log import NoSuchCase
from histocl.cases.records import Case
from histocl.ops.intake.reader import InputReader
from histocl.ops.options import PredictOptions
from histocl.serve.inbox import scan_of
from histocl.serve.options import MOST_TRIES
from histocl.serve.service import FAULTS, Service

_SECONDS_AFTER_FAULT = 10


class Worker:
    """It has an encoder of its own, so that feature files are answered meanwhile."""

    def __init__(self, service: Service) -> None:
        self._service, self._log, self._model = service, service.log, service.open_model()
        self._log.retry_failed(MOST_TRIES)  # the server may have other options now

    def run(self, stop: threading.Event) -> None:
        """Until ``stop`` and the service's ``queued`` are set."""
        while not stop.is_set():
            self._service.queued.clear()
            try:
                if not self.step() and not stop.is_set():
                    self._service.queued.wait()
            except Exception as error:  # noqa: BLE001 (a full disk must not end the thread)
                log.error("The queue waits: %s", error)
                stop.wait(_SECONDS_AFTER_FAULT)

    def step(self) -> bool:
        """Answer the next case, or fail it. Returns whether there was one."""
        self._service.current()  # a model that cannot be opened costs no case a try
        if (case := self._log.next_queued()) is None:
            return False
        with suppress(NoSuchCase), self._log.incoming() as folder:  # or it was erased meanwhile
            try:
                case = self._extracted(case, path := folder / f"{case.name}.h5")
                self._log.finish(case, path, self._service.answer(case, path))
                log.info("Case %d is answered.", case.id)
            except (NoSuchCase, *FAULTS):
                raise
            except Exception as error:  # noqa: BLE001 (it costs this slide alone)
                message = str(as_failure(error))
                self._log.finish(replace(case, state="failed", error=message), None, [])
                log.error("Case %d has failed: %s", case.id, message)
        return True

    def _extracted(self, case: Case, path: Path) -> Case:
        if case.tries > MOST_TRIES:
            raise HistoclError(
                f"{case.slide_id}: the work on it was cut short {MOST_TRIES} times. The server may"
                " lack memory or disk space. Send it again once that is mended."
            )
        gone = HistoclError(f"{case.slide_id}: its file has changed or gone before it was read.")
        if (scan := scan_of(case, self._service)) is None:
            raise gone
        options = PredictOptions([scan.path], encoder=self._service.options.encoder)
        tasks = [case.asked] if case.asked else []
        reader = InputReader(self._model, self._model.folder.require(), tasks, options)
        quality = reader.extract(scan, path)
        if scan_of(case, self._service) is None:
            raise gone
        return replace(self._service.with_hashes(case, path), notes=" ".join(quality.doubts()))
