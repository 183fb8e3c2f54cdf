"""Google's Gemini API."""

from collections.abc import Sequence
from typing import ClassVar, Literal
from urllib.parse import quote

from backtrail.engine.models import lenient
from backtrail.engine.models.draft import Draft, Tokens
from backtrail.engine.models.failures import ProviderError
from backtrail.engine.models.settings import Endpoint, Settings
from backtrail.engine.models.turns import ReplyPart, UserTurn
from backtrail.engine.models.wires.base import PDF, PICTURES, Options
from backtrail.engine.models.wires.direct import (
    RESTARTED,
    DirectWire,
    Head,
    count,
    encoded,
    head_of,
)
from backtrail.events import Json, ToolSchema
from backtrail.events.attachments import Attachment, Document

_UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
"""Google's stand-in signature, for calls that another model made."""
_LEVELS = "minimal", "low", "medium", "high"
_BUDGETS = {"minimal": 128, "low": 2048, "medium": 8192, "high": 24_576}
_API_RULES: dict[str, dict[str, Json]] = {
    "gemini-2.5-flash": {"thinking_always_enabled": True},
    "gemini-2.5-flash-lite": {"google_minimal_thinking_budget": 512},
}
"""Limits of Google's own API, which Pydantic AI keeps in its model class and not in a profile."""


class Gemini(DirectWire):
    """Speaks `streamGenerateContent`."""

    history_field = "contents"
    sampling_fields: ClassVar = {
        "temperature": "temperature",
        "top_p": "topP",
        "seed": "seed",
        "stop": "stopSequences",
    }
    media_types = *PICTURES, "image/heic", "image/heif", PDF

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        name = endpoint.model if "/" in endpoint.model else f"models/{endpoint.model}"
        path = f"/v1beta/{quote(name)}:streamGenerateContent?alt=sse"
        super().__init__(endpoint, settings, path)
        self.profile = {**self.profile, **_API_RULES.get(self.model, {})}
        self._config = self.sampling()
        if settings.thinking is not None and self.profile.get("supports_thinking"):
            self._config["thinkingConfig"] = self._thinking(settings.thinking)

    def _thinking(self, wanted: bool | str) -> dict[str, Json]:
        knows, shown = self.profile.get, {"includeThoughts": True} if wanted else {}
        if wanted is True:
            return {"includeThoughts": True}
        level = "minimal" if wanted is False else wanted if wanted in _LEVELS else "high"
        if not knows("google_supports_thinking_level", True):
            budget = _BUDGETS[level]
            if level == "minimal":
                budget = knows("google_minimal_thinking_budget", budget)
            is_off = not (wanted or knows("thinking_always_enabled"))
            return shown | {"thinkingBudget": 0 if is_off else budget}
        if wanted is False and knows("google_disables_thinking_with_zero_budget"):
            return {"thinkingBudget": 0}
        usual = _LEVELS if knows("google_supports_minimal_thinking_level", True) else _LEVELS[1:]
        accepted = {each.lower() for each in knows("google_thinking_levels") or usual}
        known = (each for each in _LEVELS if each in accepted)
        nearest = min(known, key=lambda each: abs(_LEVELS.index(each) - _LEVELS.index(level)))
        return shown | {"thinkingLevel": nearest.upper()}

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def fields(self, options: Options) -> dict[str, Json]:
        return {"generationConfig": self._config | {"maxOutputTokens": options.max_tokens}}

    def head(self, instructions: str, tools: Sequence[ToolSchema]) -> Head:
        functions = [
            {"name": _name(tool.name), "description": tool.description}
            | {"parametersJsonSchema": self.parameters(tool)}
            for tool in tools
        ]
        return head_of(
            {
                "systemInstruction": instructions.strip() and {"parts": [{"text": instructions}]},
                "tools": functions and [{"functionDeclarations": functions}],
            }
        )

    def user(self, turn: UserTurn) -> list[bytes]:
        results = []
        for call_id, tool, text, is_error, _ in turn.results:
            response = {"error" if is_error else "return_value": text}
            results.append(
                {"functionResponse": {"id": call_id, "name": _name(tool), "response": response}}
            )
        said = [_part(each) for each in turn.after_results()]
        return encoded({"role": "user", "parts": parts} for parts in (results, said) if parts)

    def reply(self, parts: list[ReplyPart]) -> list[bytes]:
        written, has_call = [], False
        for stored, text, call_id, tool, arguments in parts:
            signature = stored.detail("thought_signature") or stored.signature
            part: dict[str, Json] = {"text": text}
            if stored.kind == "call":
                part = {"functionCall": {"id": call_id, "name": _name(tool), "args": arguments}}
                signature, has_call = signature or (None if has_call else _UNSIGNED), True
            elif stored.kind == "thinking":
                part["thought"] = True
            if signature:
                part["thoughtSignature"] = signature
            if text.strip() or signature or stored.kind == "call":
                written.append(part)
        return encoded([{"role": "model", "parts": written}])

    def fold(self, draft: Draft) -> "_Fold":
        return _Fold(draft)


def _name(tool: str) -> str:
    """Gemini wants a name to start with a letter or an underscore."""
    return tool if tool[0].isalpha() or tool[0] == "_" else f"_{tool}"[:64]


def _part(said: str | Attachment) -> Json:
    if isinstance(said, str):
        return {"text": said}
    kind = "text/plain" if isinstance(said, Document) and said.is_text else said.media_type
    return {"inlineData": {"mimeType": kind, "data": said.base64}}


class _Fold:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._usage: dict[str, Json] = {}
        self._ids: list[object] = []
        self._calls: set[str] = set()
        self._has_ended = False

    def add(self, chunk: Json) -> None:
        draft = self._draft
        draft.model = chunk.get("modelVersion") or draft.model
        self._usage |= {name: n for name, n in (chunk.get("usageMetadata") or {}).items() if n}
        if reply_id := chunk.get("responseId"):
            # Some gateways give each chunk an id of its own.
            if len(self._ids) == 2 and self._ids[0] == self._ids[1] != reply_id and not draft.stop:
                raise ConnectionError(RESTARTED)
            self._ids = [*self._ids[-1:], reply_id]
        if (chunk.get("promptFeedback") or {}).get("blockReason"):
            draft.stop_for("content_filter")
        for candidate in (chunk.get("candidates") or ())[:1]:
            draft.stop_for(candidate.get("finishReason"))
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._add_part(part)
        self._has_ended = bool(draft.stop)

    def _add_part(self, part: Json) -> None:
        draft, signature = self._draft, part.get("thoughtSignature")
        if call := part.get("functionCall"):
            if call.get("willContinue") or call.get("partialArgs"):
                raise ProviderError("streamFunctionCallArguments must be off", 400)
            # Equal calls with no id may be two, unless they share a signature or one comes late.
            seen = lenient.canonical([call, signature])
            if seen in self._calls and (self._has_ended or signature not in (None, _UNSIGNED)):
                return
            self._calls.add(seen)
            name = call.get("name")
            if name not in draft.tools:
                name = next((tool for tool in draft.tools if _name(tool) == name), name)
            piece = draft.call(call.get("id") or object(), call.get("id"), name, call.get("args"))
        elif part.get("text") or signature:
            kind: Literal["thinking", "text"] = "thinking" if part.get("thought") else "text"
            piece = draft.write(kind, part.get("text") or "")
        else:
            return
        if signature:
            piece.details = {"thought_signature": signature}

    def end(self, marked: bool) -> None:
        usage = self._usage
        self._draft.tier = usage.get("serviceTier")
        self._draft.tokens = Tokens(
            count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
            count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount"),
            count(usage, "cachedContentTokenCount"),
        )
