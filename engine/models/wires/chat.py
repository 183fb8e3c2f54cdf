"""Chat Completions, which servers of every make speak in their own way."""

from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar

from backtrail.engine.models.draft import Draft, Piece, Tokens
from backtrail.engine.models.failures import ProviderError
from backtrail.engine.models.settings import Endpoint, Settings
from backtrail.engine.models.turns import ReplyPart, UserTurn, document_text
from backtrail.engine.models.wires import openai_shared as openai
from backtrail.engine.models.wires.base import PICTURES, Options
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

_THINKING_FIELDS = "reasoning_content", "reasoning"
_DETAILS = "reasoning_details"
"""Where OpenRouter keeps the signed thinking that Claude and Gemini want back."""
_CACHE_READ_FIELDS = "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens"
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Google's stand-in signature, for calls that another model made."""
_TAKE_STOP = "o1", "o3-mini"
"""OpenAI's later reasoning models refuse it."""
_TAKE_NO_EFFORT = "gpt-3", "gpt-4"
"""By name, since a profile does not tell them from other makers' models, which may take one."""
_OPEN, _CLOSE = "<think>", "</think>"


class Chat(DirectWire):
    """Speaks `/chat/completions`."""

    history_field = "messages"
    sampling_fields: ClassVar = {
        "temperature": "temperature",
        "top_p": "top_p",
        "seed": "seed",
        "stop": "stop",
    }
    optional = "thinking", "no_thinking", "unsigned_calls", "user_after_results", "stream", "schema"

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        super().__init__(endpoint, settings, "/chat/completions")
        # OpenAI's reasoning models refuse `max_tokens`, and many servers know no other name for it.
        reasons = self.vendor == "openai" and self.profile.get("supports_thinking")
        self._limit = "max_completion_tokens" if reasons else "max_tokens"
        refused = openai.refused_sampling(settings, self.profile)
        if self.profile.get("openai_supports_reasoning") and not self.model.startswith(_TAKE_STOP):
            refused += ("stop",)
        self._fields = self.sampling(refused)
        effort = openai.effort(settings, self.profile)
        if effort and not self.model.startswith(_TAKE_NO_EFFORT):  # only Responses takes `max`
            self._fields["reasoning_effort"] = "xhigh" if effort == "max" else effort
        if self.vendor == "ollama":
            self.media_types = PICTURES

    def headers(self, key: str) -> dict[str, str]:
        return openai.openai_headers(key, self.settings)

    def fields(self, options: Options) -> dict[str, Json]:
        fields = {"model": self.model, "stream": options.streams, self._limit: options.max_tokens}
        if options.streams:  # without this a stream has no usage
            fields["stream_options"] = {"include_usage": True}
        if options.response_schema:
            schema = {"name": "action", "schema": options.response_schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        return fields | self._fields

    def head(self, instructions: str, tools: Sequence[ToolSchema]) -> Head:
        functions = (
            {"name": t.name, "description": t.description, "parameters": self.parameters(t)}
            for t in tools
        )
        system = [{"role": "system", "content": instructions}] if instructions.strip() else []
        return head_of({"tools": [{"type": "function", "function": f} for f in functions]}, system)

    def user(self, turn: UserTurn) -> list[bytes]:
        messages: list[Json] = [
            {"role": "tool", "tool_call_id": result.id, "content": result.text}
            for result in turn.results
        ]
        if said := [_content(each) for each in turn.after_results()]:
            only_text = all(part["type"] == "text" for part in said)  # which all servers take
            content = "\n\n".join(part["text"] for part in said) if only_text else said
            if messages and "user_after_results" in self.lacks:  # Mistral's models
                messages.append({"role": "assistant", "content": "OK"})
            messages.append({"role": "user", "content": content})
        return encoded(messages)

    def reply(self, parts: list[ReplyPart]) -> list[bytes]:
        message: dict[str, Json] = {"role": "assistant"}
        texts = []
        for part in parts:
            stored = part.stored
            if stored.kind == "call":
                function = {"name": part.tool, "arguments": as_text(part.arguments)}
                call = {"id": part.call_id, "type": "function", "function": function}
                extra = without_none({"extra_content": stored.detail("extra_content")})
                message.setdefault("tool_calls", []).append(call | extra)
            elif stored.kind == "text":
                texts.append(part.text)
            elif stored.id == _DETAILS:
                message[_DETAILS] = stored.detail(_DETAILS)
            elif stored.id and stored.id in _THINKING_FIELDS:
                message[stored.id] = message.get(stored.id, "") + part.text
            else:
                texts.append(f"{_OPEN}{part.text}{_CLOSE}")
        if "no_thinking" in self.lacks:  # DeepSeek and Kimi
            message.setdefault("reasoning_content", " ")
        if "unsigned_calls" in self.lacks and "tool_calls" in message:
            message["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
        return encoded([message | {"content": "\n\n".join(texts) or None}])

    def fold(self, draft: Draft) -> "_Fold":
        return _Fold(draft, has_alternatives=self.settings.extra_body.get("n", 1) != 1)


def _content(said: str | Attachment) -> dict[str, Json]:
    if isinstance(said, Image):
        return {"type": "image_url", "image_url": {"url": openai.data_url(said)}}
    if isinstance(said, str) or said.is_text:
        return {"type": "text", "text": said if isinstance(said, str) else document_text(said)}
    return {"type": "file", "file": openai.file_fields(said)}


class _Fold:
    def __init__(self, draft: Draft, has_alternatives: bool) -> None:
        """Unless alternatives were asked for, a server's several choices are parts of one reply."""
        self._draft, self._has_alternatives = draft, has_alternatives
        self._previous_id: object = None
        """Of the chunk before, unless that named its role."""
        self._details: list[Json] = []
        self._held: str | None = ""
        """Text that may open or close a `<think>` tag. None once the answer has begun."""
        self._in_tag = self._has_text = False

    def add(self, chunk: Json) -> None:
        draft = self._draft
        draft.model = chunk.get("model") or draft.model
        if usage := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            self._add_usage(usage)
            draft.tier = chunk.get("service_tier") or draft.tier
        listed: list[Json] = []
        for choice in chunk.get("choices") or ():
            if self._has_alternatives and choice.get("index"):
                continue
            delta, reason = choice.get("delta"), choice.get("finish_reason")
            if reason == "error" or choice.get("error"):
                raise ProviderError(choice.get("error") or "no reason was given")
            if (whole := choice.get("message")) and not (delta and _says_something(delta)):
                # A server that ignores `stream`, or that ends one with all of the message.
                if not self._has_text:
                    self._add_texts(whole)
                listed += _calls(whole)
                reason = reason or (None if delta else "stop")
            elif delta:
                self._add_delta(delta, None if reason or usage else chunk.get("id"))
            draft.stop_for(reason)
            if "usage" in choice:
                self._add_usage(choice["usage"])
        if listed:
            draft.forget_calls()
            for index, call in enumerate(listed):
                self._add_call(index, call)

    def _add_usage(self, usage: Json) -> None:
        if (tokens := _tokens(usage)) != Tokens():  # a repeat is a running total
            self._draft.tokens = tokens

    def _add_delta(self, delta: Json, reply_id: object) -> None:
        calls, opens = _calls(delta), delta.get("role")
        # Some servers change the id, or name the role, in every chunk. So it takes both.
        is_new = opens and reply_id and self._previous_id not in (None, reply_id)
        if is_new and not calls and any(p.kind != "thinking" for p in self._draft.pieces):
            raise ConnectionError(RESTARTED)
        self._previous_id = None if opens else reply_id
        self._add_texts(delta)
        for fragment in calls:
            self._add_call(fragment.get("index"), fragment)

    def _add_call(self, index: object, fragment: Json) -> None:
        function = fragment.get("function") or fragment
        arguments = function.get("arguments")
        call = self._draft.call(
            index, fragment.get("id"), function.get("name"), "{}" if arguments == {} else arguments
        )
        if extra := fragment.get("extra_content"):  # where Gemini keeps a signature
            call.details = {"extra_content": extra}

    def _add_texts(self, delta: Json) -> None:
        for name in _THINKING_FIELDS:
            if thinking := delta.get(name):
                self._draft.write("thinking", as_text(thinking), name)
                break
        if details := delta.get(_DETAILS):
            self._details += (each for each in details if isinstance(each, dict))
        if isinstance(content := delta.get("content"), list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        if content:
            self._has_text = True
            self._add_content(content)
        if refusal := delta.get("refusal"):
            self._draft.refusal += refusal

    def _add_content(self, text: str) -> None:
        """Text that opens with a `<think>` tag is thinking, up to the tag's end."""
        draft = self._draft
        if self._held is None:
            draft.write("text", text)
            return
        text = self._held + text
        if not self._in_tag and text.lstrip().startswith(_OPEN):
            self._in_tag, text = True, text.lstrip().removeprefix(_OPEN)
        if self._in_tag and _CLOSE not in text:
            draft.write("thinking", text[: -len(_CLOSE)], "content")
            self._held = text[-len(_CLOSE) :]
        elif self._in_tag:
            thinking, _, answer = text.partition(_CLOSE)
            draft.write("thinking", thinking, "content")
            draft.write("text", answer.lstrip())
            self._held = None
        elif _OPEN.startswith(text.lstrip()):
            self._held = text
        else:
            draft.write("text", text)
            self._held = None

    def end(self, marked: bool) -> None:
        if self._held and not self._in_tag:
            self._draft.write("text", self._held)
        if self._details:
            details = {_DETAILS: _joined(self._details)}
            self._draft.pieces.insert(0, Piece("thinking", id=_DETAILS, details=details))
        if marked:
            self._draft.stop = self._draft.stop or "stop"


def _says_something(delta: Json) -> bool:
    return any(value for name, value in delta.items() if name != "role")


def _joined(fragments: list[Json]) -> list[Json]:
    """Put together the reasoning details that were streamed in pieces."""
    whole = []
    for _, alike in groupby(fragments, lambda f: (f.get("type"), f.get("index"), f.get("data"))):
        group = list(alike)
        detail = {
            name: value for each in group for name, value in each.items() if value not in ("", None)
        }
        for name in {"text", "summary"} & {name for each in group for name in each}:
            detail[name] = "".join(each.get(name) or "" for each in group)
        whole.append(detail)
    return whole


def _calls(message: Json) -> Sequence[Json]:
    if calls := message.get("tool_calls"):
        return list(filter(None, calls)) if isinstance(calls, list) else [calls]
    return [old] if (old := message.get("function_call")) and any(old.values()) else ()


def _tokens(usage: Json) -> Tokens:
    read, written = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
    reasoning = reasoning or count(usage, "reasoning_tokens")
    cached = max(
        count(usage, "prompt_tokens_details", "cached_tokens"),
        *(count(usage, name) for name in _CACHE_READ_FIELDS),
    )
    cache_write = max(
        count(usage, "prompt_tokens_details", "cache_write_tokens"),
        count(usage, "cache_creation_input_tokens"),
    )
    if cached + cache_write > read:  # a gateway that passes on Anthropic's counts as they are
        read += cached + cache_write
    # Some servers count reasoning beside the completion. Then only the total, or its size, tells.
    written = max(written + reasoning * (reasoning > written), count(usage, "total_tokens") - read)
    return Tokens(read, written, cached, cache_write)
