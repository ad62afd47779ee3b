"""The web application: the routes behind their guard, and the status of each kind of error."""

import errno
from importlib import metadata

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline

from histocl.base.errors import HistoclError, printable
from histocl.base.progress import log
from histocl.cases.log import Conflict, NoSuchCase
from histocl.serve.api import api_routes
from histocl.serve.guard import DOCS, Guard
from histocl.serve.pages import page_routes
from histocl.serve.service import FAULTS, QueueFull, Service
from histocl.serve.uploads import TooLarge, Unsupported

_STATUSES = {NoSuchCase: 404, Conflict: 409, TooLarge: 413, Unsupported: 415, QueueFull: 429}


def make_app(service: Service, token: str) -> FastAPI:
    """Its documentation is served from files of its own, so it needs no network."""
    options = service.options
    app: FastAPI = FastAPIOffline(
        title="histocl",
        summary="Answers for slides, and reviews of them. For research, not for diagnosis.",
        version=metadata.version("histocl"),
        docs_url=DOCS,
        redoc_url=None,
    )
    app.include_router(api_routes(service))
    app.include_router(page_routes(service))
    for kind in (HistoclError, OSError):
        app.add_exception_handler(kind, _refused)
    app.add_exception_handler(RequestValidationError, _malformed)
    limits = {"names": options.allow_host or (), "most_bytes": int(options.max_upload * 1e9)}
    app.add_middleware(Guard, token=token, host=options.host, **limits)  # type: ignore[arg-type]
    return app


def _refused(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, FAULTS):
        log.error("%s", error)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return JSONResponse({"detail": "The server's disk is full. Nothing was kept."}, 507)
        message = "The server cannot use its model or its log. Its own output says why."
        return JSONResponse({"detail": message}, 503)
    status = _STATUSES.get(type(error), 422)
    later = {"Retry-After": "60"} if status == 429 else None
    return JSONResponse({"detail": printable(str(error))}, status, later)


def _malformed(_: Request, error: Exception) -> JSONResponse:
    """One sentence like every other error's, which does not repeat the input."""
    assert isinstance(error, RequestValidationError)
    faults = {str(each["loc"][:2][-1]): each["msg"] for each in reversed(error.errors())}
    message = " ".join(f"{name}: {fault}." for name, fault in reversed(faults.items()))
    return JSONResponse({"detail": printable(message)}, 422)
