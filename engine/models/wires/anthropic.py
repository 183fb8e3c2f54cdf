"""Anthropic's Messages API."""

from base64 import b64decode
from collections.abc import Sequence
from typing import ClassVar

from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP, resolve_anthropic_effort

from backtrail.engine.models.draft import Draft, Piece, Tokens
from backtrail.engine.models.settings import Endpoint, Settings
from backtrail.engine.models.turns import ReplyPart, UserTurn
from backtrail.engine.models.wires.base import Options
from backtrail.engine.models.wires.direct import (
    RESTARTED,
    DirectWire,
    Head,
    count,
    encoded,
    head_of,
    without_none,
)
from backtrail.events import Json, ToolSchema
from backtrail.events.attachments import Attachment
from backtrail.events.values import Image

_CACHED = {"cache_control": {"type": "ephemeral"}}
_END, _CACHED_END = b"}]}", b',"cache_control":{"type":"ephemeral"}}]}'
_VERSION, _VERSION_WITH_SAMPLING = "2026-10-21", "2023-06-01"
_REDACTED = "redacted_thinking"
_LEAST_BUDGET = 1024


class Anthropic(DirectWire):
    """Speaks `/v1/messages`, and asks for the tools, instructions and history to be cached."""

    history_field = "messages"
    sampling_fields: ClassVar = {
        "temperature": "temperature",
        "top_p": "top_p",
        "stop": "stop_sequences",
    }

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        super().__init__(endpoint, settings, "/v1/messages")
        knows = self.profile.get
        refused = []
        if settings.thinking or knows("anthropic_disallows_sampling_settings"):
            refused = ["temperature", "top_p"]
        elif (
            knows("anthropic_disallows_temperature_with_top_p") and settings.temperature is not None
        ):
            refused = ["top_p"]
        self._fields = {"model": self.model, "stream": True} | self.sampling(refused)
        samples = (self._fields | settings.extra_body).keys() & {"temperature", "top_p", "top_k"}
        self._version = _VERSION_WITH_SAMPLING if samples else _VERSION
        cannot_stop = settings.thinking is False and knows("thinking_always_enabled")
        wanted = "low" if cannot_stop else settings.thinking
        if knows("anthropic_supports_effort") and isinstance(wanted, str):
            effort = resolve_anthropic_effort(
                wanted,
                supports_xhigh=knows("anthropic_supports_xhigh_effort", False),
                supports_max=knows("anthropic_supports_max_effort", True),
            )
            self._fields["output_config"] = {"effort": effort}

    def headers(self, key: str) -> dict[str, str]:
        headers = {"anthropic-version": self._version}
        if not key:
            return headers
        if self._version == _VERSION_WITH_SAMPLING:
            return headers | {"x-api-key": key}
        return headers | {"authorization": f"Bearer {key}"}

    def fields(self, options: Options) -> dict[str, Json]:
        most = self.profile.get("anthropic_max_output_tokens")
        limit = min(filter(None, (options.max_tokens, most)))
        thinking = self._thinking(limit if options.may_think else 0)
        return self._fields | without_none({"max_tokens": limit, "thinking": thinking})

    def _thinking(self, room: int) -> Json:
        knows, wanted = self.profile.get, self.settings.thinking
        if wanted is None or (wanted is False and knows("thinking_always_enabled")):
            return None
        if wanted is False:
            if knows("anthropic_disables_thinking_with_between_tools"):
                return {"type": "between_tools"}
            return {"type": "disabled"} if knows("thinking_enabled_by_default") else None
        if knows("anthropic_supports_adaptive_thinking"):
            return {"type": "adaptive", "display": "summarized"}
        # A budget must be below max_tokens, and cannot start in the middle of a round of calls.
        budget = min(ANTHROPIC_THINKING_BUDGET_MAP[wanted], room * 3 // 4)
        on_budget = {"type": "enabled", "budget_tokens": budget, "display": "summarized"}
        return on_budget if budget >= _LEAST_BUDGET else None

    def head(self, instructions: str, tools: Sequence[ToolSchema]) -> Head:
        offered = [
            {"name": t.name, "description": t.description, "input_schema": self.parameters(t)}
            for t in tools
        ]
        system = [_block(instructions)] if instructions.strip() else []
        return head_of({"system": _cached(system), "tools": _cached(offered)})

    def user(self, turn: UserTurn) -> list[bytes]:
        content = [
            {"type": "tool_result", "tool_use_id": result.id, "is_error": result.is_error}
            | {"content": [_block(result.text), *map(_block, result.attachments)]}
            for result in turn.results
        ]
        content += map(_block, turn.said())
        return encoded([{"role": "user", "content": content}])

    def reply(self, parts: list[ReplyPart]) -> list[bytes]:
        content: list[Json] = []
        for stored, text, call_id, tool, arguments in parts:
            if stored.kind == "call":
                content.append(
                    {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
                )
            elif stored.kind == "text":
                content.append(_block(text))
            elif stored.id == _REDACTED:
                content.append({"type": _REDACTED, "data": stored.signature})
            elif stored.signature:
                content.append(
                    {"type": "thinking", "thinking": text, "signature": stored.signature}
                )
        return encoded([{"role": "assistant", "content": content}])

    async def exchange(
        self, head: Head, items: list[bytes], options: Options, draft: Draft
    ) -> None:
        # The cache is searched only 20 blocks back from a mark, and one step may add more. So the
        # turn that ended the previous request is marked too.
        marked = items.copy()
        for at in range(len(items))[-1:-4:-2]:
            marked[at] = items[at].removesuffix(_END) + _CACHED_END
        await super().exchange(head, marked, options, draft)

    def fold(self, draft: Draft) -> "_Fold":
        return _Fold(draft)


def _cached(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], blocks[-1] | _CACHED] if blocks else []


def _block(said: str | Attachment) -> Json:
    if isinstance(said, str):
        return {"type": "text", "text": said}
    source = {"type": "base64", "media_type": said.media_type, "data": said.base64}
    if isinstance(said, Image):
        return {"type": "image", "source": source}
    if said.is_text:
        text = b64decode(said.base64).decode()
        source = {"type": "text", "media_type": "text/plain", "data": text}
    return without_none({"type": "document", "source": source, "title": said.name or None})


class _Fold:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._blocks: dict[object, Piece | None] = {}
        """By index. None is a block that the server deals with itself."""
        self._usage: dict[str, Json] = {}
        self._id: object = None

    def add(self, event: Json) -> bool:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._add_delta(event.get("index"), event["delta"])
        elif kind == "content_block_start":
            self._start(event.get("index"), event["content_block"])
        elif kind == "message_delta":
            self._note(event.get("delta") or {}, event.get("usage"))
        elif kind == "message_start" or "content" in event:
            message = event.get("message", event)
            if self._blocks and self._id != message.get("id"):
                raise ConnectionError(RESTARTED)
            self._id = message.get("id")
            self._draft.model = message.get("model") or ""
            for index, block in enumerate(message.get("content") or ()):
                self._start(index, block)
            self._note(message, message.get("usage"))
        return kind == "message_stop" and bool(self._draft.stop)

    def _start(self, index: object, block: Json) -> None:
        draft, kind, piece = self._draft, block["type"], None
        if kind == "tool_use":
            piece = draft.call(index, block.get("id"), block.get("name"), block.get("input"))
        elif kind in ("text", "thinking"):
            piece = draft.open(Piece(kind, signature=block.get("signature")))
            draft.extend(piece, block.get(kind) or "")
        elif kind == _REDACTED:
            piece = draft.open(Piece("thinking", id=_REDACTED, signature=block["data"]))
        self._blocks[index] = piece

    def _add_delta(self, index: object, delta: Json) -> None:
        draft, kind, piece = self._draft, delta["type"], self._blocks.get(index)
        if kind == "input_json_delta":
            if piece or index not in self._blocks:
                draft.call(index, "", "", delta.get("partial_json"))
        elif kind == "signature_delta" and piece and piece.signature != delta.get("signature"):
            piece.signature = (piece.signature or "") + (delta.get("signature") or "")
        elif kind in ("text_delta", "thinking_delta"):
            name = kind.removesuffix("_delta")
            if piece is None or piece.kind != name:  # a gateway that opens no block for it
                piece = self._blocks[index] = draft.open(Piece(name))
            draft.extend(piece, delta.get(name) or "")

    def _note(self, message: Json, usage: Json) -> None:
        self._draft.stop_for(message.get("stop_reason"))
        self._usage |= {name: value for name, value in (usage or {}).items() if value}

    def end(self, marked: bool) -> None:
        usage = self._usage
        read = count(usage, "cache_read_input_tokens")
        written = count(usage, "cache_creation_input_tokens")
        total = count(usage, "input_tokens") + read + written
        self._draft.tokens = Tokens(total, count(usage, "output_tokens"), read, written)
        self._draft.tier = usage.get("speed")
