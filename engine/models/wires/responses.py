"""OpenAI's Responses API."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import ClassVar

from backtrail.engine.models.draft import Draft, Piece, Tokens
from backtrail.engine.models.failures import ProviderError
from backtrail.engine.models.settings import Endpoint, Settings
from backtrail.engine.models.turns import ReplyPart, UserTurn, document_text
from backtrail.engine.models.wires import openai_shared as openai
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
from backtrail.events.values import Image, as_text

_ENDINGS = {
    "response.completed": "completed",
    "response.done": "completed",
    "response.incomplete": "incomplete",
    "response.failed": "failed",
    "response.cancelled": "cancelled",
}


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
        if instructions and self.profile.get("openai_responses_stable_instructions_as_input"):
            # These models put `instructions` after the input, where they are never cached.
            return head_of({"tools": functions}, [{"role": "system", "content": instructions}])
        return head_of({"instructions": instructions, "tools": functions})

    def user(self, turn: UserTurn) -> list[bytes]:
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


@dataclass
class _Streamed:
    """An item of the output, and the deltas of its text or its arguments."""

    item: Json
    deltas: list[str] = field(default_factory=list)


class _Fold:
    """An item comes in deltas, then whole, then in the final response. Any may be missing."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._output: list[_Streamed] = []
        self._by_id: dict[object, _Streamed] = {}
        self._by_index: dict[object, _Streamed] = {}
        self._shown = Piece("text")
        self._id: object = None

    def add(self, event: Json) -> bool:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            self._owner(event, "message").deltas.append(text := event.get("delta") or "")
            self._draft.extend(self._shown, text)
        elif kind == "response.function_call_arguments.delta":
            self._owner(event, "function_call").deltas.append(event.get("delta") or "")
        elif kind == "response.output_text.done" and event.get("text"):
            owner = self._owner(event, "message")
            owner.deltas = owner.deltas or [event["text"]]
        elif kind == "response.function_call_arguments.done" and event.get("arguments"):
            self._owner(event, "function_call").deltas = [event["arguments"]]
        elif kind == "response.refusal.delta":
            self._draft.refusal += event.get("delta") or ""
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._place(event["item"], event.get("output_index"), kind.endswith("added"))
        elif kind == "response.created":
            earlier, self._id = self._id, event.get("response", event).get("id")
            if self._output and earlier != self._id:
                raise ConnectionError(RESTARTED)
        elif kind in _ENDINGS or (kind in (None, "response") and "output" in event):
            self._finish(event.get("response", event), _ENDINGS.get(kind, "completed"))
            return True
        return False

    def _owner(self, event: Json, kind: str) -> _Streamed:
        """Return the item of a delta. Servers leave out, reuse or change its id or its index."""
        named = self._by_id.get(event.get("item_id") or event.get("call_id"))
        index = event.get("output_index")
        for found in named, self._by_index.get(index), *self._output[-1:]:
            if found and found.item.get("type") == kind:
                return found
        return self._place({"type": kind, "id": event.get("item_id")}, index, is_new=True)

    def _place(self, item: Json, index: object, is_new: bool) -> _Streamed:
        """Note an item as it starts or ends, and return what is known of it."""
        ids = list(filter(None, (item.get("id"), item.get("call_id"))))
        known = (self._by_index.get(index), *map(self._by_id.get, ids))
        same = (k for k in known if k and _is_same(k.item, item))
        found = next(same, None)
        is_repeat = ids and self._by_index.get(index) is self._by_id.get(ids[0])
        if is_new and found and item.get("type") != "function_call" and is_repeat:
            found.deltas.clear()
        elif is_new or not found:
            self._output.append(found := _Streamed({}))
        found.item = found.item | {name: value for name, value in item.items() if value}
        self._by_index[index] = found
        self._by_id |= dict.fromkeys(ids, found)
        return found

    def _finish(self, response: Json, ending: str) -> None:
        draft, usage = self._draft, response.get("usage")
        if response.get("error") or "failed" in (ending, response.get("status")):
            raise ProviderError(response.get("error") or "no reason was given")
        why = (response.get("incomplete_details") or {}).get("reason")
        for reason in why, response.get("status"), ending:
            draft.stop_for(reason)
        draft.model, draft.tier = response.get("model") or "", response.get("service_tier")
        read = count(usage, "input_tokens")
        draft.tokens = Tokens(
            read,
            max(count(usage, "output_tokens"), count(usage, "total_tokens") - read),
            count(usage, "input_tokens_details", "cached_tokens"),
            count(usage, "input_tokens_details", "cache_write_tokens"),
        )
        for each in self._whole_output(response.get("output") or ()):
            self._add_item(each.item, each.deltas)
        if not any(piece.kind == "text" for piece in draft.pieces):
            draft.pieces.insert(0, self._shown)

    def _whole_output(self, listed: Sequence[Json]) -> list[_Streamed]:
        """Return the final list, with what only the stream told. A shorter list is not trusted."""
        if len(listed) < len(self._output):
            return self._output
        whole = list(map(_Streamed, listed))
        for index, each in enumerate(whole):
            known = self._by_id.get(each.item.get("id")), self._by_index.get(index)
            if earlier := next((k for k in known if k and _is_same(k.item, each.item)), None):
                each.item = earlier.item | {name: v for name, v in each.item.items() if v}
                each.deltas = earlier.deltas
        return whole

    def _add_item(self, item: Json, deltas: list[str]) -> None:
        draft, kind, content = self._draft, item.get("type"), item.get("content") or ()
        streamed = "".join(deltas)
        if item.get("status") == "incomplete":
            draft.stop_for("incomplete")
        if kind == "function_call":
            given = item.get("arguments")
            arguments = streamed if streamed and given in (None, "", "{}") else given
            call = draft.call(
                item.get("id") or object(), item.get("call_id"), item.get("name"), arguments
            )
            call.id = item.get("id")
        elif kind == "message":
            draft.refusal = draft.refusal or "".join(part.get("refusal") or "" for part in content)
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


def _is_same(earlier: Json, item: Json) -> bool:
    """Whether two items under one id or index are one. Only a call's own id is seen to last."""
    call_ids = {earlier.get("call_id"), item.get("call_id")} - {None, ""}
    return earlier.get("type") == item.get("type") and len(call_ids) < 2
