"""Starting and stopping a server: its socket, its token and its threads."""

import contextvars
import os
import secrets
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from histocl.base.errors import HistoclError, UsageError
from histocl.base.progress import log
from histocl.cases.log import INCOMING
from histocl.serve.options import ServeOptions

if TYPE_CHECKING:
    from histocl.serve.service import Service

TOKEN = "HISTOCL_TOKEN"
_LEAST_LETTERS = 16
_SECONDS_TO_STOP = 5


def run_server(options: ServeOptions, say: Callable[..., None]) -> None:
    """Until the process is told to end."""
    try:
        import uvicorn

        from histocl.serve.app import make_app
    except ModuleNotFoundError as error:
        raise HistoclError(
            f"A server needs {error.name}. Install histocl with its extra: histocl[serve]."
        ) from error
    from histocl.serve.guard import is_loopback
    from histocl.serve.service import Service

    token = (given := os.environ.get(TOKEN, "").strip()) or secrets.token_urlsafe(24)
    is_local = is_loopback(options.host)
    if not token.isascii() or not (is_local or len(token) >= _LEAST_LETTERS):
        raise UsageError(f"{TOKEN} needs {_LEAST_LETTERS} ASCII characters or more.")
    with _listening(options.host, options.port) as listener:
        service = Service(options)
        with service.log.alone(), working(service) as threads:
            tempfile.tempdir = str(options.cases / INCOMING)  # uploads may outgrow the system's
            app = make_app(service, token)
            host = f"[{options.host}]" if ":" in options.host else options.host
            address = f"http://{host}:{listener.getsockname()[1]}/"
            say(f"Serving version {service.current().version} of {options.model} at {address}")
            if given:
                say(f"The token is that of {TOKEN}.")
            else:
                say(f"Token: {token}", f"Open {address}?token={token}")
            sys.stdout.flush()
            if not is_local:
                log.warning(
                    "Other machines can connect, and nothing is encrypted. Put TLS in front."
                )
            config = uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_level="warning",  # a line for each request would hold the token and names
                server_header=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=_SECONDS_TO_STOP,
            )
            with suppress(KeyboardInterrupt, SystemExit):
                uvicorn.Server(config).run([listener])
    if any(thread.is_alive() for thread in threads):
        os._exit(0)  # a slide takes minutes, and stays in the queue for the next start


@contextmanager
def working(service: "Service") -> Iterator[list[threading.Thread]]:
    """The queue and the inbox are worked on inside the block. A busy thread may outlast it."""
    from histocl.serve.inbox import Inbox
    from histocl.serve.worker import Worker

    stop, jobs = threading.Event(), [Worker(service).run]
    if inbox := service.options.inbox:
        inbox.mkdir(parents=True, exist_ok=True)
        jobs.append(Inbox(service, inbox).run)
    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(job, stop), daemon=True)
        for job in jobs
    ]
    for thread in threads:
        thread.start()
    try:
        yield threads
    finally:
        stop.set()
        service.queued.set()
        for thread in threads:
            thread.join(_SECONDS_TO_STOP)
        service.log.database.close()


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise HistoclError(
            f"Cannot listen on {host}, port {port} ({os.strerror(error.errno or 0)}). Choose"
            " another `host=` or `port=`."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms
    return listener
