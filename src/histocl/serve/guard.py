"""What every request must pass before anything of it is read: host, origin, token and size."""

import hmac
import ipaddress
import secrets
import socket
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from histocl.report.pages import render

UPLOADS, DOCS = "/api/cases", "/docs"
_MOST_OTHER_BYTES = 2**16
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_POLICY = (
    "default-src 'self'; script-src 'self' {}; style-src 'self' 'unsafe-inline'; img-src 'self'"
    " data: blob:; base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach the address."""
    return host == "localhost" or (_is_address(host) and ipaddress.ip_address(host).is_loopback)


class Guard:
    """Programs send the ``token`` as a bearer. A browser gives it once, and then has a cookie.

    The server listens on ``host``, and also goes by the ``names``. It sets ``request.state.nonce``,
    without which no script in a page runs.
    """

    def __init__(
        self, app: ASGIApp, token: str, host: str, names: Collection[str], most_bytes: int
    ) -> None:
        self._app, self._token, self._most_bytes = app, token, most_bytes
        self._cookie = hmac.new(token.encode(), b"cookie", "sha256").hexdigest()
        self._is_open = not is_loopback(host)
        own = [socket.gethostname()] if self._is_open else []
        self._names = {_hostname(name) or name for name in (*_LOOPBACK, host, *own, *names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope)
        request.state.nonce = nonce = secrets.token_urlsafe(16)
        # The page of the API's documentation is a library's, and shows nothing of any case.
        scripts = "'unsafe-inline'" if scope["path"] == DOCS else f"'nonce-{nonce}'"
        most, received = self._most_bytes if scope["path"] == UPLOADS else _MOST_OTHER_BYTES, 0
        too_large = HTTPException(413, f"The request is over the limit of {most:,} bytes.")

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = _HEADERS | {"Content-Security-Policy": _POLICY.format(scripts)}
                MutableHeaders(scope=message).update(headers)
            await send(message)

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > most:
                raise too_large
            return message

        refusal = self._refusal(request)
        if not refusal and int(request.headers.get("content-length", 0)) > most:
            refusal = _error(413, too_large.detail)
        await (refusal or self._app)(scope, counted, with_headers)

    def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        name = _hostname(host)
        # Another site can point a name of its own at this server, but not an address.
        if name not in self._names and not (self._is_open and _is_address(name)):
            return _error(400, "The server does not go by this name. Start it with --allow-host.")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            return _error(403, "The request comes from a page of another site.")
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(bearer.strip(), self._token):
            return None
        cookie, reads = f"histocl-{self._cookie[:8]}", request.method in ("GET", "HEAD")
        is_page = reads and not request.scope["path"].startswith("/api/")
        if is_page and _same(request.query_params.get("token", "").strip(), self._token):
            response = RedirectResponse(DOCS if request.scope["path"] == DOCS else "/", 303)
            secure = request.scope["scheme"] == "https"
            response.set_cookie(cookie, self._cookie[8:], httponly=True, secure=secure)
            return response
        if _same(request.cookies.get(cookie, ""), self._cookie[8:]) and (reads or origin):
            return None
        ask = {"WWW-Authenticate": "Bearer"}
        if is_page:
            page = render("token.html", wrong="token" in request.query_params)
            return HTMLResponse(page, 401, ask)
        message = "Send the server's token in the header Authorization: Bearer TOKEN."
        return JSONResponse({"detail": message}, 401, ask)


def _error(status: int, message: str) -> Response:
    return JSONResponse({"detail": message}, status)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        return bool(ipaddress.ip_address(name))
    except ValueError:
        return False
