"""Turn what passes through `ctx.http` into `Exchange` records: decoded, masked and bounded."""

import codecs
from contextlib import suppress
from threading import Lock

import httpx

from backtrail.events import Exchange, Json
from backtrail.events.values import storable
from backtrail.tools.http.connections import FRAMING
from backtrail.tools.secrets.http_credentials import Scrubber
from backtrail.tools.secrets.truncation import Capture

BODY_LIMIT = 1 << 20
CALL_LIMIT = 8 << 20
"""Bytes of all the bodies of one attempt."""
NO_REPLY = "NoReply"
"""The error of an exchange that was still under way when the attempt ended."""

_DECODING_STEP = 4096


class Recorder:
    """Records the exchanges of one attempt."""

    def __init__(self, exchanges: list[Exchange]) -> None:
        self.exchanges = exchanges
        self.scrubber = Scrubber()
        self.bytes_left = CALL_LIMIT
        self.lock = Lock()  # a sync tool may send from several threads

    def begin(self, request: httpx.Request) -> int:
        """Record a request before it is sent, and return its place in the list."""
        with self.lock:
            exchange = Exchange(
                method=request.method,
                request_headers=self._headers(request.headers),
                url=self.scrubber.text(str(request.url)),
                error=NO_REPLY,
            )
            self.exchanges.append(exchange)
            return len(self.exchanges) - 1

    def sent(self, index: int, body: Capture, whole: bool) -> None:
        self._store_body(index, "request_body", body, whole)

    def answered(self, index: int, response: httpx.Response) -> None:
        with self.lock:
            headers = self._headers(response.headers)
            self._update(index, status=response.status_code, response_headers=headers)

    def received(self, index: int, body: Capture, whole: bool, headers: httpx.Headers) -> None:
        if encoding := headers.get("content-encoding"):
            whole = whole and not body.overflowed
            body = _decoded(bytes(body.kept), encoding)
        self._store_body(index, "response_body", body, whole)
        if self.exchanges[index].error == NO_REPLY:
            self._update(index, error="")

    def failed(self, index: int, error: Exception) -> None:
        self._update(index, error=type(error).__name__)

    def _update(self, index: int, **fields: object) -> None:
        self.exchanges[index] = self.exchanges[index].model_copy(update=fields)

    def _headers(self, headers: httpx.Headers) -> tuple[tuple[str, str], ...]:
        return tuple(
            (name, self.scrubber.header(name, value))
            for name, value in headers.multi_items()
            if name not in FRAMING
        )

    def _store_body(self, index: int, field: str, body: Capture, whole: bool) -> None:
        with self.lock:
            data = self.scrubber.data(body.head())
            cut = not whole or body.truncated or len(data) > self.bytes_left
            data = data[: self.bytes_left]
            self.bytes_left -= len(data)
            cut = cut or self.exchanges[index].truncated
            self._update(index, **{field: _stored(data, cut)}, truncated=cut)


def _decoded(raw: bytes, encoding: str) -> Capture:
    """Decompress a body in steps, because a small one can unpack into a huge one."""
    steps = (raw[at : at + _DECODING_STEP] for at in range(0, len(raw), _DECODING_STEP))
    body = Capture(BODY_LIMIT)
    reply = httpx.Response(200, headers={"content-encoding": encoding}, content=steps)
    with suppress(httpx.DecodingError):
        for chunk in reply.iter_bytes():
            body.add(chunk)
            if body.overflowed:
                break
    return body


def _stored(data: bytes, cut: bool) -> Json:
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(data, final=not cut) or None
    except UnicodeDecodeError:
        return storable(data)
