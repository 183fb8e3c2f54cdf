"""OpenAI's Responses API."""

from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar

from backtrail.engine.models.draft import Draft, Piece, Tokens
from backtrail.engine.models.failures import ProviderError
from backtrail.engine.models.settings import Endpoint, Settings
from backtrail.engine.models.turns import ReplyPart, UserTurn, document_text
from backtrail.engine.models.wires import openai_shared as openai
from backtrail.engine.models.wires.base import Options
from backtrail.engine.models.wires.direct import (
    DirectWire,
    Head,
    count,
    encoded,
    head_of,
    without_none,
)
from backtrail.events import Json, ToolSchema
from backtrail.events.attachments import Attachment
from backtrail.events.values import Image, as_text

_ENDINGS = "response.completed", "response.incomplete", "response.failed"


class Responses(DirectWire):
    """Speaks `/responses`. The log holds the history, so OpenAI is asked to keep no copy."""

    history_field = "input"
    sampling_fields: ClassVar = {"temperature": "temperature", "top_p": "top_p"}

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        super().__init__(endpoint, settings, "/responses")
        self._fields = {"model": self.model, "stream": True, "store": False}
        self._fields |= self.sampling(openai.refused_sampling(settings, self.profile))
        if self.profile.get("openai_supports_encrypted_reasoning_content"):
            self._fields["include"] = ["reasoning.encrypted_content"]
        if self.profile.get("supports_thinking") and (
            effort := openai.effort(settings, self.profile)
        ):
            self._fields["reasoning"] = {"effort": effort}

    def headers(self, key: str) -> dict[str, str]:
        return openai.openai_headers(key, self.settings)

    def fields(self, options: Options) -> dict[str, Json]:
        return self._fields | {"max_output_tokens": options.max_tokens}

    def head(self, instructions: str, tools: Sequence[ToolSchema]) -> Head:
        functions = [
            {"type": "function", "name": tool.name, "description": tool.description}
            | {"parameters": self.parameters(tool), "strict": False}
            for tool in tools
        ]
        return head_of({"instructions": instructions, "tools": functions})

    def user(self, turn: UserTurn, is_last: bool) -> list[bytes]:
        items: list[Json] = [
            {"type": "function_call_output", "call_id": result.id}
            | {"output": _content([result.text, *result.attachments])}
            for result in turn.results
        ]
        if said := turn.said():
            items.append({"role": "user", "content": _content(said)})
        return encoded(items)

    def reply(self, parts: list[ReplyPart]) -> list[bytes]:
        items: list[Json] = []
        for (kind, _), alike in groupby(parts, lambda p: (p.stored.kind, p.stored.id)):
            group = list(alike)
            # An item's id is refused without the reasoning that led to it.
            named = any(item.get("type") == "reasoning" for item in items)
            if kind == "thinking":
                items += _reasoning(group)
            else:
                items += [_item(part, part.stored.id if named else None) for part in group]
        return encoded(items)

    def fold(self, draft: Draft) -> "_Fold":
        return _Fold(draft)


def _content(said: Sequence[str | Attachment]) -> Json:
    return said[0] if len(said) == 1 and isinstance(said[0], str) else list(map(_part, said))


def _part(said: str | Attachment) -> Json:
    if isinstance(said, Image):
        return {"type": "input_image", "image_url": openai.data_url(said), "detail": "auto"}
    if isinstance(said, str) or said.is_text:
        text = said if isinstance(said, str) else document_text(said)
        return {"type": "input_text", "text": text}
    return {"type": "input_file"} | openai.file_fields(said)


def _reasoning(group: list[ReplyPart]) -> list[Json]:
    """The stored parts of one item. Without its content, the server would look for its own copy."""
    signature = next(filter(None, (part.stored.signature for part in group)), None)
    raw = [text for part in group for text in part.stored.detail("raw_content") or ()]
    item = {
        "type": "reasoning",
        "id": group[0].stored.id,
        "summary": [{"type": "summary_text", "text": part.text} for part in group if part.text],
        "encrypted_content": signature,
        "content": [{"type": "reasoning_text", "text": text} for text in raw] or None,
    }
    return [without_none(item)] if signature or raw else []


def _item(part: ReplyPart, item_id: str | None) -> Json:
    if part.stored.kind == "call":
        call = {"type": "function_call", "id": item_id, "call_id": part.call_id, "name": part.tool}
        return without_none(call | {"arguments": as_text(part.arguments)})
    message = {"role": "assistant", "content": part.text, "phase": part.stored.detail("phase")}
    if item_id:
        content = [{"type": "output_text", "text": part.text, "annotations": []}]
        message |= {"type": "message", "id": item_id, "status": "completed", "content": content}
    return without_none(message)


class _Fold:
    """An item comes in deltas, then whole, then in the final response. Any may be missing."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._items: dict[object, Json] = {}
        self._deltas: dict[object, list[str]] = {}
        self._shown = Piece("text")

    def add(self, event: Json) -> None:
        kind, index = event.get("type"), event.get("output_index")
        if kind in ("response.output_text.delta", "response.function_call_arguments.delta"):
            self._deltas.setdefault(index, []).append(event["delta"])
            if kind == "response.output_text.delta":
                self._draft.extend(self._shown, event["delta"])
        elif kind == "response.function_call_arguments.done":
            self._deltas[index] = [event["arguments"]]
        elif kind in ("response.output_item.added", "response.output_item.done"):
            item, earlier = event["item"], self._items.get(index)
            if earlier and earlier.get("call_id") != item.get("call_id"):  # the index is used again
                moved = object()
                self._items[moved] = self._items.pop(index)
                self._deltas[moved] = self._deltas.pop(index, [])
            self._items[index] = item
        elif kind == "error":
            raise ProviderError(event)
        elif kind in _ENDINGS or "output" in event:
            self._finish(event.get("response", event))

    def _finish(self, response: Json) -> None:
        draft, usage = self._draft, response.get("usage")
        if response.get("error") or response.get("status") == "failed":
            raise ProviderError(response.get("error") or "no reason was given")
        why = (response.get("incomplete_details") or {}).get("reason")
        draft.stop = why or response.get("status") or "completed"
        draft.model = response.get("model") or ""
        read = count(usage, "input_tokens")
        draft.tokens = Tokens(
            read,
            max(count(usage, "output_tokens"), count(usage, "total_tokens") - read),
            count(usage, "input_tokens_details", "cached_tokens"),
            count(usage, "input_tokens_details", "cache_write_tokens"),
        )
        draft.forget_calls()
        draft.pieces.clear()
        if len(output := response.get("output") or ()) >= max(len(self._items), 1):
            self._items, self._deltas = dict(enumerate(output)), {}
        for index, item in self._items.items():
            self._add_item(item, "".join(self._deltas.get(index, ())))
        if not any(piece.kind == "text" for piece in draft.pieces):
            draft.pieces.insert(0, self._shown)

    def _add_item(self, item: Json, streamed: str) -> None:
        draft, kind, content = self._draft, item.get("type"), item.get("content") or ()
        if kind == "function_call":
            arguments = item.get("arguments") or streamed
            call = draft.call(
                item.get("id") or object(), item.get("call_id"), item["name"], arguments
            )
            call.id = item.get("id")
        elif kind == "message":
            draft.refusal += "".join(part.get("refusal") or "" for part in content)
            text = "".join(part.get("text") or "" for part in content) or streamed
            details = without_none({"phase": item.get("phase")})
            draft.open(Piece("text", [text], item.get("id"), details=details))
            if not self._shown.fragments:
                draft.extend(Piece("text"), text)
        elif kind == "reasoning":
            summaries = [part["text"] for part in item.get("summary") or ()] or [""]
            first, *_ = [draft.open(Piece("thinking", [t], item.get("id"))) for t in summaries]
            first.signature = item.get("encrypted_content")
            first.details = {"raw_content": [part["text"] for part in content]} if content else None

    def end(self, marked: bool) -> None:
        pass
