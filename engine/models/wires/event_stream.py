"""Reads a reply's body as JSON values: one for each server-sent event, or all of it at once."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator

import httpx
from pydantic_core import from_json

from backtrail.engine.models.failures import ProviderError
from backtrail.events import Json
from backtrail.tools.secrets.masking import MAX_LENGTH, mask

MAX_REPLY_BYTES = 256 * 2**20
DONE = "[DONE]"

_DECODER = json.JSONDecoder(strict=False)  # servers leave raw line breaks in strings
_BETWEEN = re.compile(r"(?:\s|data:)*")
_KEEP_ALIVE = re.compile(rb"(?i)[\W_]*(?:ping|keep.?alive|heartbeat)\b.{0,60}")


class EventReader:
    """Takes a body in chunks, and yields each value once it is whole. An error event raises."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._name = b""
        self._lines: list[bytes] = []
        """Of an event whose data is not one JSON value on one line."""
        self._size = 0
        self._streams: bool | None = None

    def feed(self, chunk: bytes) -> Iterator[Json]:
        """Yield the values that this chunk completes."""
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise httpx.DecodingError(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
        self._pending += chunk
        if self._streams is None and len(start := self._pending.lstrip(BOM_UTF8 + b" \r\n")) > 0:
            self._pending, self._streams = start, not start.startswith((b"{", b"[", b"<"))
        if self._streams and (b"\n" in chunk or b"\r" in chunk):
            lines = bytes(self._pending).splitlines(keepends=True)
            # A last \r may be half of \r\n.
            self._pending = bytearray(b"" if lines[-1].endswith(b"\n") else lines.pop())
            yield from self._values(lines)

    def end(self) -> Iterator[Json]:
        """Yield what is left, which is all of it if the server ignored `stream`."""
        if self._streams:
            yield from self._values([bytes(self._pending), b""])
        else:
            for whole in parsed(bytes(self._pending)):
                yield from whole if isinstance(whole, list) else [whole]

    def _values(self, lines: list[bytes]) -> Iterator[Json]:
        for line in lines:
            if line.startswith(b"data:"):
                if not self._lines:
                    try:  # at once, since some servers leave out the blank line after an event
                        value = from_json(line[5:])
                    except ValueError:
                        pass
                    else:
                        yield self._named(value) if self._name else value
                        continue
                self._hold(line[5:])
            elif not line.strip():
                if self._lines:
                    yield from self._held()
                self._name = b""
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.startswith(b"error:"):  # llama.cpp's
                self._name, self._lines = b"error", [line[6:]]
            elif not line.startswith((b":", b"id:", b"retry:")) and (
                self._lines or line.startswith(b"{")
            ):
                self._lines.append(line.rstrip(b"\r\n"))  # data without its field's name
            if self._lines == [b"[DONE]"]:
                yield from self._held()

    def _hold(self, data: bytes) -> None:
        data = data.strip()
        is_keep_alive = not data.startswith(b"{") and (
            _KEEP_ALIVE.fullmatch(data) or _KEEP_ALIVE.fullmatch(self._name)
        )
        if data and (self._lines or not is_keep_alive):
            self._lines.append(data)

    def _held(self) -> Iterator[Json]:
        data, self._lines = b"\n".join(self._lines), []
        if self._name == b"error":
            raise ProviderError(error_body(data))
        yield from map(self._named, parsed(data))

    def _named(self, value: Json) -> Json:
        """Return an event's value, with the event's name as its type if it has none."""
        name, self._name = self._name, b""
        if name == b"error":
            raise ProviderError(value.get("error") or value if isinstance(value, dict) else value)
        if name and isinstance(value, dict) and "type" not in value:
            value["type"] = name.decode(errors="replace")
        return value


def parsed(data: bytes) -> Iterator[Json]:
    """Yield JSON values that may be run together, or hold lone surrogates or invalid UTF-8."""
    text, at = data.decode(errors="replace"), 0
    while (between := _BETWEEN.match(text, at)) and (at := between.end()) < len(text):
        if text.startswith(DONE, at):
            yield DONE
            return
        try:
            value, at = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError):
            raise unexpected("JSON", text[at:]) from None
        yield value


def unexpected(expected: str, found: str) -> httpx.RemoteProtocolError:
    """Return an error that quotes the start of what a server sent."""
    start = mask(found[: 2 * MAX_LENGTH])[:60]  # a key that is cut in two would not be masked
    return httpx.RemoteProtocolError(f"expected {expected}, but found {start!r}")


def error_body(data: bytes) -> Json:
    """Return an error's JSON, or else its text."""
    try:
        return from_json(data)
    except ValueError:
        return data.decode(errors="replace").strip()
