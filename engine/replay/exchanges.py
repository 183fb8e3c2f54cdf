"""Answers a tool's `ctx.http` requests from the exchanges of a recorded attempt."""

import json
import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from threading import Lock

import httpx

from backtrail.engine.replay.offline import Ban
from backtrail.events import Exchange, Json
from backtrail.tools.http.recorder import BODY_LIMIT, NO_REPLY, Recorder
from backtrail.tools.secrets.truncation import Capture

_HIDDEN = re.compile(r"\[(?:secret|masked):[\w.-]+\]")
_LOOPBACK = "127.0.0.1", "localhost", "::1"


class RecordedServer:
    """An httpx transport that uses each exchange once, for the same method, URL and body."""

    def __init__(self, exchanges: Sequence[Exchange], ban: Ban) -> None:
        self._unused: dict[object, list[Exchange]] = defaultdict(list)
        for exchange in exchanges:
            self._unused[_target(exchange)].append(exchange)
        self._ban, self._lock = ban, Lock()
        self.transport = httpx.MockTransport(self._answer)
        self.broke = False
        """Whether a recorded timeout or broken connection was played back."""

    def _answer(self, request: httpx.Request) -> httpx.Response:
        asked = _as_recorded(request)
        target, body = _target(asked), _content(asked)
        with self._lock:
            # A request that got no reply may not have got as far as its body.
            alike = (e for e in self._unused[target] if e.status is None or _content(e) == body)
            if (exchange := next(alike, None)) is None:
                raise self._ban.refuse(
                    f"makes a request that is not in the record: {asked.method} {asked.url} "
                    f"{asked.request_body or ''!s:.300}".rstrip()
                )
            self._unused[target].remove(exchange)
        if exchange.status is None:
            raise self._failure(exchange, request)
        whole = not (exchange.error or exchange.truncated)
        cut = None if whole else partial(self._failure, exchange, request)
        headers = [(name.encode(), value.encode()) for name, value in exchange.response_headers]
        return httpx.Response(
            exchange.status, headers=headers, stream=_Body(_bytes(exchange.response_body), cut)
        )

    def _failure(self, exchange: Exchange, request: httpx.Request) -> Exception:
        if not exchange.error:
            return self._ban.refuse(f"reads more of a reply than was recorded: {exchange.url}")
        self.broke = True
        name = "ReadTimeout" if exchange.error == NO_REPLY else exchange.error
        kind = getattr(httpx, name, None)
        if not (isinstance(kind, type) and issubclass(kind, httpx.RequestError)):
            kind = httpx.TransportError
        return kind(f"{exchange.error}, as recorded", request=request)


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, data: bytes, cut: Callable[[], Exception] | None) -> None:
        self._data, self._cut = data, cut

    def __iter__(self) -> Iterator[bytes]:
        yield self._data
        if self._cut:
            raise self._cut()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk


def _as_recorded(request: httpx.Request) -> Exchange:
    recorder = Recorder([])
    recorder.sent(recorder.begin(request), Capture(BODY_LIMIT, request.content), whole=True)
    return recorder.exchanges[0]


def _target(exchange: Exchange) -> object:
    """Return the method and URL, without credentials or a local server's port, which vary."""
    url = httpx.URL(_HIDDEN.sub("hidden", exchange.url))
    origin = "loopback" if url.host in _LOOPBACK else (url.scheme, url.netloc)
    return exchange.method, origin, url.path, *sorted(url.params.multi_items())


def _content(exchange: Exchange) -> object:
    """Return the body without credentials, a form's random boundary, or the layout of JSON."""
    boundary = dict(exchange.request_headers).get("content-type", "").partition("boundary=")[2]
    body = _bytes(exchange.request_body).replace(boundary.encode(), b"")
    text = _HIDDEN.sub("hidden", body.decode("latin-1"))
    with suppress(ValueError, RecursionError):
        return json.loads(text.encode("latin-1"))
    return text


def _bytes(body: Json) -> bytes:
    return b64decode(body["base64"]) if isinstance(body, dict) else (body or "").encode()
