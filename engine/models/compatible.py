"""Mend a Chat Completions reply from any make of server into the stream that OpenAI would send.

Text passes at once. Calls and usage are gathered, and sent whole once the reply has ended.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field

import httpx

from backtrail.engine.models import lenient
from backtrail.engine.models.transport import Chunks
from backtrail.events import Json

_TEXT_FIELDS = "content", "reasoning", "reasoning_content", "refusal"
_FINISH_REASONS = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    "content_filter": "content_filter",
}
_LINGER_SECONDS = 0.1


async def mend(chunks: Chunks) -> Chunks:
    """Yield a server's reply as a well-formed Chat Completions event stream."""
    reply = _Reply()
    async for data in _payloads(chunks):
        if data == b"[DONE]":
            reply.finish = reply.finish or "stop"
            await _drain(chunks)
            break
        try:
            passed = reply.add(json.loads(data.decode(errors="replace"), strict=False))
        except (ValueError, AttributeError, TypeError, LookupError, RecursionError) as error:
            found = data[:60].decode(errors="replace")
            message = f"expected a Chat Completions reply, but found one that starts {found!r}"
            raise httpx.RemoteProtocolError(message) from error
        if passed:
            yield _event(passed)
    if reply.finish:
        yield _event(reply.ending())


async def _payloads(chunks: Chunks) -> AsyncIterator[bytes]:
    """The data of each event, or the whole body if the server ignored `stream`."""
    pending, streams = bytearray(), None
    async for chunk in chunks:
        pending += chunk
        if streams is None and pending.strip():
            streams = not pending.lstrip().startswith((b"{", b"<"))
        if streams and b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and (data := line[5:].strip()):
                    yield bytes(data)
    if rest := bytes(pending.removeprefix(b"data:").strip()):
        yield rest


async def _drain(chunks: Chunks) -> None:
    """Read the reply to its end, or its connection could not be used again."""
    with suppress(TimeoutError, httpx.TransportError):
        async with asyncio.timeout(_LINGER_SECONDS):
            async for _ in chunks:
                pass


def _event(payload: Json) -> bytes:
    return f"data: {json.dumps(payload)}\n\n".encode()


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra_content: Json = None
    """Where Gemini's compatible API keeps a signature."""

    def is_followed_by(self, call_id: str, name: str, piece: str) -> bool:
        """Whether a fragment starts a new call. Servers may reuse an index, or repeat a name."""
        if not (name and self.name):
            return False
        if name != self.name:
            return True
        opens = not piece or piece.lstrip().startswith(("{", '"{', "```"))
        return opens and (bool(call_id and self.id and call_id != self.id) or self._is_whole(piece))

    def _is_whole(self, next_piece: str) -> bool:
        if not (next_piece and self.pieces and self.pieces[-1].rstrip().endswith(("}", '"', "`"))):
            return False
        return isinstance(lenient.arguments("".join(self.pieces)), dict)

    def add(self, call_id: str, name: str, piece: str) -> None:
        self.id, self.name = self.id or call_id, self.name or name
        if self.pieces == ["{}"] and piece.strip():  # it stood in for the arguments to come
            self.pieces.clear()
        if piece:
            self.pieces.append(piece)


class _Reply:
    def __init__(self) -> None:
        self.finish = ""
        self._model = ""
        self._usage: dict[str, Json] = {}
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}

    def add(self, chunk: Json) -> Json:
        """Take in a chunk, and return the part of it that can be passed on at once."""
        if chunk.get("error"):
            return {"error": chunk["error"]}
        self._model = chunk.get("model") or self._model
        self._usage = dict(chunk.get("usage") or self._usage)  # a repeat is a running total
        if not chunk.get("choices"):
            return None
        choice = chunk["choices"][0]
        is_whole = "message" in choice and not choice.get("delta")
        if reason := choice.get("finish_reason") or (is_whole and "stop"):
            if reason == "error":
                return {"error": choice.get("error") or "the server gave up on the reply"}
            self.finish = _FINISH_REASONS.get(reason, "stop")
        delta = choice.get("message" if is_whole else "delta") or {}
        for fragment in delta.get("tool_calls") or ():
            self._add_call(fragment, is_whole)
        texts = {name: delta[name] for name in _TEXT_FIELDS if delta.get(name)}
        return self._chunk(texts) if texts else None

    def _add_call(self, fragment: Json, is_whole: bool) -> None:
        function = fragment.get("function") or fragment
        call_id, name = str(fragment.get("id") or ""), str(function.get("name") or "")
        given = function.get("arguments")
        piece = given if isinstance(given, str) else "" if given is None else json.dumps(given)
        call = None if is_whole else self._by_index.get(fragment.get("index"))
        if call is None or call.is_followed_by(call_id, name, piece):
            call = self._by_index[fragment.get("index")] = _Call()
            self._calls.append(call)
        call.add(call_id, name, piece)
        call.extra_content = fragment.get("extra_content") or call.extra_content

    def ending(self) -> Json:
        calls = [
            {
                "index": index,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name or "unnamed", "arguments": "".join(call.pieces)},
                "extra_content": call.extra_content,
            }
            for index, call in enumerate(self._calls)
            if call.name or call.pieces
        ]
        counts = {name: count for name, count in self._usage.items() if count is not None}
        usage = {"completion_tokens": 0, "prompt_tokens": 0} | counts if counts else None
        return self._chunk({"tool_calls": calls}, self.finish) | {"usage": usage}

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"object": "chat.completion.chunk", "model": self._model, "choices": [choice]}
