"""`ctx.http`: httpx clients that record their exchanges.

Each call has its own clients, so no cookie or header passes between calls. Only connections do.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Self

import httpx

from backtrail.events import Exchange
from backtrail.tools.http.connections import send, send_sync
from backtrail.tools.http.recorder import BODY_LIMIT, Recorder
from backtrail.tools.secrets.truncation import Capture

_LATE_REPLY_SECONDS = 60.0


class Clients:
    """The sync and async HTTP clients of one attempt, each made when first used."""

    def __init__(
        self,
        exchanges: list[Exchange],
        timeout: float,
        mock: httpx.MockTransport | None,
        traceparent: str,
    ) -> None:
        self.headers = {"traceparent": traceparent} if traceparent else {}
        self.transport = _Transport(Recorder(exchanges), mock)
        # The tool's timeout governs. This one lets a late reply in, yet frees an abandoned thread.
        self.timeout = min(timeout + _LATE_REPLY_SECONDS, 1e9)  # sockets refuse infinity

    def for_caller(self) -> httpx.Client | httpx.AsyncClient:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return self._sync
        return self._async

    @cached_property
    def _async(self) -> httpx.AsyncClient:
        return _AsyncClient(transport=self.transport, timeout=self.timeout, headers=self.headers)

    @cached_property
    def _sync(self) -> httpx.Client:
        return _Client(transport=self.transport, timeout=self.timeout, headers=self.headers)


class _Client(httpx.Client):
    """A client that owns no connection, so `with ctx.http` is harmless however often used."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class _AsyncClient(httpx.AsyncClient):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


class _Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self, recorder: Recorder, mock: httpx.MockTransport | None) -> None:
        self.recorder = recorder
        self.mock = mock

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        recording = _Recording(self.recorder, request)
        with recording.noting_errors():
            if self.mock:
                return recording.tapped(self.mock.handle_request(recording.request))
            return recording.tapped(*send_sync(recording.request))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        recording = _Recording(self.recorder, request)
        with recording.noting_errors():
            if self.mock:
                return recording.tapped(await self.mock.handle_async_request(recording.request))
            return recording.tapped(*await send(recording.request))


class _Recording:
    """One exchange, recorded stage by stage, because the tool may time out at any of them."""

    def __init__(self, recorder: Recorder, request: httpx.Request) -> None:
        self.recorder = recorder
        self.index = recorder.begin(request)
        self.request = request
        sent = partial(recorder.sent, self.index)
        if not isinstance(request.stream, httpx.ByteStream):
            self.request = httpx.Request(
                request.method,
                request.url,
                headers=request.headers,
                stream=_Tap(request.stream, self, sent),
                extensions=request.extensions,
            )
        elif content := request.read():
            sent(Capture(BODY_LIMIT, content), True)

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.recorder.failed(self.index, error)
            raise

    def tapped(
        self, response: httpx.Response, release: Callable[[], Awaitable[None] | None] | None = None
    ) -> httpx.Response:
        self.recorder.answered(self.index, response)
        received = partial(self.recorder.received, self.index, headers=response.headers)
        return httpx.Response(
            response.status_code,
            headers=response.headers,
            stream=_Tap(response.stream, self, received, release),
            extensions=response.extensions,
        )


class _Tap(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Passes a body through, and reports its first bytes once it has ended or been dropped."""

    def __init__(
        self,
        stream: Any,
        recording: _Recording,
        report: Callable[[Capture, bool], None],
        release: Callable[[], Any] | None = None,
    ) -> None:
        self.stream = stream
        self.recording = recording
        self.report = report
        self.release = release
        self.body = Capture(BODY_LIMIT)
        self.reported = False

    def __iter__(self) -> Iterator[bytes]:
        with self.recording.noting_errors():
            for chunk in self.stream:
                self.body.add(chunk)
                yield chunk
        self._end(whole=True)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self.recording.noting_errors():
            async for chunk in self.stream:
                self.body.add(chunk)
                yield chunk
        self._end(whole=True)

    def close(self) -> None:
        self._end(whole=False)
        self.stream.close()
        if self.release:
            self.release()

    async def aclose(self) -> None:
        self._end(whole=False)
        await self.stream.aclose()
        if self.release:
            await self.release()

    def _end(self, whole: bool) -> None:
        if not self.reported:
            self.reported = True
            self.report(self.body, whole)
