"""Reads a reply's body as JSON values: one for each server-sent event, or one for all of it."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator

import httpx
from pydantic_core import from_json

from backtrail.events import Json

MAX_REPLY_BYTES = 256 * 2**20
DONE = "[DONE]"


class EventReader:
    """Takes a body in chunks, and yields each value once it is whole."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._lines: list[bytes] = []
        """Of an event whose data is spread over several."""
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
        if self._streams and b"\n" in chunk:
            *lines, rest = bytes(self._pending).split(b"\n")
            self._pending = bytearray(rest)
            yield from self._values(lines)

    def end(self) -> Iterator[Json]:
        """Yield what is left, which is all of it if the server ignored `stream`."""
        if self._streams:
            yield from self._values([bytes(self._pending), b""])
        elif self._pending.strip():
            whole = parsed(bytes(self._pending))
            yield from whole if isinstance(whole, list) else [whole]

    def _values(self, lines: list[bytes]) -> Iterator[Json]:
        for line in lines:
            if line.startswith(b"data:"):
                if not self._lines:
                    try:  # at once, since some servers leave out the blank line after an event
                        yield from_json(line[5:])
                        continue
                    except ValueError:
                        pass
                if (data := line[5:].strip()) == b"[DONE]" and not self._lines:
                    yield DONE
                elif data:
                    self._lines.append(data)
            elif self._lines and not line.strip():
                event, self._lines = b"\n".join(self._lines), []
                yield parsed(event)


def parsed(data: bytes) -> Json:
    """Parse JSON that may hold raw line breaks, lone surrogates or invalid UTF-8."""
    try:
        return json.loads(data.decode(errors="replace"), strict=False)
    except (ValueError, RecursionError):
        start = data[:60].decode(errors="replace")
        raise httpx.RemoteProtocolError(f"expected JSON, but found {start!r}") from None
