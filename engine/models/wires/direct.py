"""What the APIs that Backtrail speaks itself have in common: a JSON request, and a stream back."""

import asyncio
import logging
from abc import abstractmethod
from base64 import b64encode
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import ClassVar, NamedTuple, Protocol

import aiohttp
import httpx
from pydantic_ai import UserError
from pydantic_core import to_json

from backtrail.engine.models.draft import Draft
from backtrail.engine.models.failures import ProviderError
from backtrail.engine.models.settings import Endpoint, Settings
from backtrail.engine.models.wires.base import Options, Wire
from backtrail.engine.models.wires.event_stream import DONE, EventReader, error_body, unexpected
from backtrail.engine.models.wires.profiles import model_profile
from backtrail.engine.models.wires.schemas import accepted_schema
from backtrail.engine.models.wires.transport import Response, Transport
from backtrail.events import Json, ToolSchema
from backtrail.events.values import as_text

_THINKING_ROOM = 4
"""Thinking counts towards `max_tokens`, so it multiplies the default."""
_SAMPLING = "temperature", "top_p", "seed", "stop"
_LINGER_SECONDS = 0.1
_ERROR_BYTES = 2**20
_HEADERS = {
    "content-type": "application/json",
    "user-agent": "backtrail",
    "accept-encoding": "identity",  # a proxy that compresses a stream holds it back
}
RESTARTED = "another reply began in the middle of this one"
"""A gateway that loses its provider may ask again, and join the streams. Both may hold a call."""

logger = logging.getLogger("backtrail")


class Fold(Protocol):
    """Adds one API's events to a draft."""

    def add(self, event: Json) -> bool | None:
        """Take the next event. Return True if it is known to be the last."""

    def end(self, marked: bool) -> None:
        """The body is over. `marked` says that the server marked its end, as with `[DONE]`."""


class Head(NamedTuple):
    """The instructions and tools, already encoded."""

    fields: bytes
    """Members of the request's object, each followed by a comma."""
    items: list[bytes]
    """What opens the history."""


class DirectWire(Wire[bytes]):
    """Keeps each turn as its JSON, so a request is joined from bytes and not encoded again."""

    history_field: str
    sampling_fields: ClassVar[Mapping[str, str]]
    """The API's name for each sampling setting that it has."""

    def __init__(self, endpoint: Endpoint, settings: Settings, path: str) -> None:
        api = endpoint.api
        self.model, self.url, self.settings = endpoint.model, endpoint.url, settings
        self.vendor = api.name.removesuffix("-chat")
        self.profile = model_profile(self.vendor, self.model)
        self.max_tokens = api.max_tokens * (_THINKING_ROOM if settings.thinking else 1)
        url = httpx.URL(endpoint.url + path)
        self._transport = Transport(url.copy_with(userinfo=b""))
        self._headers = {name.lower(): value for name, value in settings.headers.items()}
        if url.userinfo:
            login = b64encode(f"{url.username}:{url.password}".encode()).decode()
            self._headers.setdefault("authorization", f"Basic {login}")

    @abstractmethod
    def fields(self, options: Options) -> dict[str, Json]:
        """Return the request's fields, apart from its instructions, tools and history."""

    @abstractmethod
    def headers(self, key: str) -> dict[str, str]:
        """Return the API's own headers, with names in lower case."""

    @abstractmethod
    def fold(self, draft: Draft) -> Fold:
        """Return a reader for one reply."""

    def sampling(self, refused: Sequence[str] = ()) -> dict[str, Json]:
        """Return the sampling settings in the API's names, and warn of those it would refuse."""
        given = without_none({n: getattr(self.settings, n) for n in _SAMPLING})
        taken = {n: v for n, v in given.items() if n in self.sampling_fields and n not in refused}
        if left_out := ", ".join(name for name in given if name not in taken):
            logger.warning("%s takes no %s here, so that is not sent.", self.model, left_out)
        return {self.sampling_fields[name]: value for name, value in taken.items()}

    def parameters(self, tool: ToolSchema) -> Json:
        """Return a tool's schema without the keywords that this model refuses."""
        schema = tool.parameters
        if transformer := self.profile.get("json_schema_transformer"):
            with suppress(UserError):  # it cannot inline a recursive schema
                schema = transformer(schema, strict=False).walk()
        return accepted_schema(schema)

    async def exchange(
        self, head: Head, items: list[bytes], options: Options, draft: Draft
    ) -> None:
        fields = _merged(self.fields(options), self.settings.extra_body)
        opening = b'%s,%s"%s":[' % (to_json(fields)[:-1], head.fields, self.history_field.encode())
        history = [*head.items, *items]
        history[0] = opening + history[0]
        history[-1] += b"]}"
        headers = _HEADERS | self.headers(options.key) | self._headers
        async with (
            asyncio.timeout(options.timeout),
            self._transport.post(headers, b",".join(history)) as response,
        ):
            if response.status >= 300:
                raise await _refusal(response)
            await _read(response.chunks, self.fold(draft))


def head_of(fields: dict[str, Json], items: Iterable[Json] = ()) -> Head:
    """Encode the fields that hold something, and the items."""
    members = to_json({name: value for name, value in fields.items() if value})[1:-1]
    return Head(members and members + b",", encoded(items))


def encoded(items: Iterable[Json]) -> list[bytes]:
    """Return the JSON of each item."""
    return [to_json(item) for item in items]


def without_none(fields: dict[str, Json]) -> dict[str, Json]:
    """Return the fields that are set."""
    return {name: value for name, value in fields.items() if value is not None}


def count(usage: Json, *path: str) -> int:
    """Return a number of tokens from a server's usage, or 0 if it gave none."""
    for name in path:
        usage = usage.get(name) if isinstance(usage, dict) else None
    return int(usage) if isinstance(usage, int | float) and 0 < usage < 1e15 else 0


def _merged(own: Json, extra: Json) -> Json:
    if not (isinstance(own, dict) and isinstance(extra, dict)):
        return extra
    return own | {name: _merged(own.get(name), value) for name, value in extra.items()}


async def _refusal(response: Response) -> ProviderError:
    data = bytearray()
    async for chunk in response.chunks:
        data += chunk
        if len(data) > _ERROR_BYTES:
            break
    return ProviderError(error_body(bytes(data)), response.status, httpx.Headers(response.headers))


async def _read(chunks: AsyncIterator[bytes], fold: Fold) -> None:
    reader, marked = EventReader(), False
    async for chunk in chunks:
        if marked := _add(reader.feed(chunk), fold):
            await _drain(chunks)
            break
    fold.end(marked or _add(reader.end(), fold))


def _add(events: Iterable[Json], fold: Fold) -> bool:
    """Fold the events. Return whether the stream's end marker was among them."""
    for event in events:
        if event is DONE:
            return True
        if not event:
            continue
        try:
            if error := event.get("error"):
                raise ProviderError(error)
            if event.get("type") == "error" or event.get("object") == "error":
                raise ProviderError(event)
            if fold.add(event):
                return True
        except (AttributeError, TypeError, LookupError, ValueError) as cause:
            raise unexpected("a reply", as_text(event)) from cause
    return False


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """Read the reply to its end, or its connection could not be used again."""
    with suppress(OSError, aiohttp.ClientError, httpx.TransportError):
        async with asyncio.timeout(_LINGER_SECONDS):
            async for _ in chunks:
                pass
