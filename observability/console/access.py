"""Checks each request's host, origin and token, and adds security headers to the reply."""

import hmac
import os
import re
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from secrets import token_urlsafe
from tempfile import NamedTemporaryFile
from urllib.parse import unquote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from backtrail.errors import InvalidInput
from backtrail.observability.console.api.body_limits import read_body
from backtrail.observability.console.errors import refusal

TOKEN_VARIABLE = "BACKTRAIL_CONSOLE_TOKEN"

_OPEN_PATHS = "/static/", "/healthz"
_COOKIE_SECONDS = 30 * 86_400
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def home_token(home: Path) -> str:
    """Return the console's token. A home keeps the same one, since scripts are set up with it."""
    path = home / "console.token"
    if not (token := os.environ.get(TOKEN_VARIABLE)) and not path.exists():
        with NamedTemporaryFile("w", dir=home) as draft, suppress(FileExistsError):
            print(token_urlsafe(32), file=draft, flush=True)
            os.link(draft.name, path)
    source, token = (TOKEN_VARIABLE, token) if token else (path, path.read_text().strip())
    if not re.fullmatch(r"[!-~]{16,}", token):
        raise InvalidInput(f"{source} must hold a token of 16 or more ASCII characters, no spaces.")
    return token


class AccessMiddleware:
    """Lets a request through only with a valid host, origin, token and body."""

    def __init__(self, app: ASGIApp, token: str, hosts: Collection[str]) -> None:
        self._app, self._token = app, token
        self._hosts = {"localhost", *map(str.lower, hosts)}
        # Cookies ignore ports, so each console on a machine needs a name of its own.
        self._cookie, self._session = f"backtrail_{self._derived('name')[:8]}", self._derived("key")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        # Routes see the path still encoded, because a run's id may hold a slash.
        scope["path"] = scope["raw_path"].decode("latin-1")
        request, unread = Request(scope, receive), []
        try:
            if not (signing_in := self._admit(request)):
                unread.append({"type": "http.request", "body": await read_body(request)})
            app = signing_in or self._app
        except HTTPException as error:
            app = refusal(request, error)
        except ClientDisconnect:
            return None
        return await app(scope, receive_again, send_guarded)

    def _admit(self, request: Request) -> Response | None:
        headers, reads = request.headers, request.method in ("GET", "HEAD")
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._is_ours(host):
            advice = "Start it with --allow-host NAME if that is its name."
            raise HTTPException(403, f"This console does not answer as {host!r}. {advice}")
        if origin is not None and origin.partition("://")[2] != host:
            raise HTTPException(403, f"A page at {origin!r} may not use this console.")
        if reads and request.scope["path"].startswith(_OPEN_PATHS):
            return None
        if reads and _same(request.query_params.get("token", ""), self._token):
            return self._sign_in(request)
        # Some exporters leave the %20 of OTEL_EXPORTER_OTLP_HEADERS as it is.
        scheme, _, bearer = headers.get("authorization", "").replace("%20", " ").partition(" ")
        if scheme.lower() == "bearer" and any(
            _same(each, self._token) for each in (bearer, unquote(bearer))
        ):
            return None
        if _same(request.cookies.get(self._cookie, ""), self._session) and (reads or origin):
            return None
        raise HTTPException(
            401,
            "The token is missing or wrong. Open the link that `backtrail serve` printed, "
            "or send `Authorization: Bearer TOKEN`.",
            {"www-authenticate": "Bearer"},
        )

    def _is_ours(self, host: str) -> bool:
        """Guard against DNS rebinding, which works with a name but not with an IP address."""
        name = re.sub(r":\d{1,5}$", "", host)
        with suppress(ValueError):
            return bool(ip_address(name.strip("[]")))
        return name in self._hosts

    def _sign_in(self, request: Request) -> Response:
        """Swap the token for a cookie, so that it does not stay in the address bar."""
        query = urlencode(
            [each for each in request.query_params.multi_items() if each[0] != "token"]
        )
        path = "/" + request.scope["path"].lstrip("/\\")  # two slashes would name another site
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        secure = request.scope["scheme"] == "https"
        response.set_cookie(
            self._cookie, self._session, _COOKIE_SECONDS, httponly=True, secure=secure
        )
        return response

    def _derived(self, purpose: str) -> str:
        return hmac.new(self._token.encode(), purpose.encode(), "sha256").hexdigest()


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
