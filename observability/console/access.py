"""Checks each request's host, origin and token, and adds security headers to the reply."""

import re
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import quote, unquote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from backtrail.errors import BacktrailError
from backtrail.observability.console.api.body_limits import read_body
from backtrail.observability.console.callers import Authenticator
from backtrail.observability.console.errors import is_for_a_program, refusal

_WRONG_TOKEN = "That token is wrong, or has been revoked."
_ONLY_TRACES = "That token has the role ingest, which may only send traces."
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


class AccessMiddleware:
    """Lets a request through only with a valid host, origin, token and body."""

    def __init__(self, app: ASGIApp, authenticator: Authenticator, hosts: Collection[str]) -> None:
        self._app, self._authenticator = app, authenticator
        self._hosts = {"localhost", *map(str.lower, hosts)}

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
        if request.headers.get("x-forwarded-proto") == "https":
            scope["scheme"] = "https"
        try:
            if not (signing_in := self._admit(request)):
                unread.append({"type": "http.request", "body": await read_body(request)})
            app = signing_in or self._app
        except (HTTPException, BacktrailError) as error:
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
        path = request.scope["path"]
        if (request.method, path) == ("POST", "/sign-out"):
            response = RedirectResponse("/", 303)
            response.delete_cookie(self._authenticator.cookie)
            return response
        if reads and "token" in request.query_params:
            return self._sign_in(request, request.query_params["token"].strip())
        if not (caller := self._authenticator.caller(request)):
            raise _unknown(self._why_unknown(request))
        if unquote(headers.get("backtrail-caller", quote(caller.name))) != caller.name:
            raise _unknown(f"This page was not opened by {caller.name}. Reload it.")
        if caller.role == "ingest" and not path.startswith("/v1/"):
            raise HTTPException(403, _ONLY_TRACES)
        request.state.caller = caller
        return None

    def _why_unknown(self, request: Request) -> str:
        if "authorization" in request.headers:
            return _WRONG_TOKEN
        if is_for_a_program(request):
            return "A token is needed. Send `Authorization: Bearer TOKEN`."
        if self._authenticator.cookie in request.cookies:
            return "The token that you signed in with is no longer valid. Enter another."
        return "Enter your token, or open the link that the console printed when it started."

    def _is_ours(self, host: str) -> bool:
        """Guard against DNS rebinding, which works with a name but not with an IP address."""
        name = re.sub(r":\d{1,5}$", "", host)
        with suppress(ValueError):
            return bool(ip_address(name.strip("[]")))
        return name in self._hosts

    def _sign_in(self, request: Request, token: str) -> Response:
        """Swap the token for a cookie, so that it does not stay in the address bar."""
        if not (caller := self._authenticator.holder(token)):
            raise _unknown(_WRONG_TOKEN)
        if caller.role == "ingest":
            raise _unknown(_ONLY_TRACES)
        query = urlencode(
            [each for each in request.query_params.multi_items() if each[0] != "token"]
        )
        path = "/" + request.scope["path"].lstrip("/\\")  # two slashes would name another site
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        secure = request.scope["scheme"] == "https"
        name, session = self._authenticator.cookie, self._authenticator.session(token)
        response.set_cookie(name, session, _COOKIE_SECONDS, httponly=True, secure=secure)
        return response


def _unknown(message: str) -> HTTPException:
    return HTTPException(401, message, {"www-authenticate": "Bearer"})
