"""Any Pydantic AI model, through that library's direct API."""

import asyncio
from base64 import b64decode
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

from pydantic_ai import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel

from backtrail.engine.models.draft import Draft, Piece, Tokens
from backtrail.engine.models.settings import Settings
from backtrail.engine.models.turns import ReplyPart, UserTurn, document_text
from backtrail.engine.models.wires.base import Options, Wire
from backtrail.engine.models.wires.schemas import accepted_schema
from backtrail.engine.models.wires.single_request import single_request
from backtrail.events import Json, ToolSchema
from backtrail.events.attachments import Attachment, Document

_MADE_UP_ID = "pyd_ai_"


class Library(Wire[ModelMessage]):
    """Hands turns to a Pydantic AI model. Its own settings hold, unless ours name them."""

    def __init__(
        self, model: Model, settings: Settings, for_key: Callable[[str], Awaitable[Model]]
    ) -> None:
        """`for_key` gives the same model, with a client for this key and event loop."""
        self.model, self.vendor, self.url = model.model_name, model.system, model.base_url or ""
        self._for_key, self._streams = for_key, _can_stream(model)
        self.profile = model.profile
        self.optional = ("thinking",)
        chosen = {
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "seed": settings.seed,
            "stop_sequences": settings.stop,
            "thinking": settings.thinking,
            "extra_headers": settings.headers or None,
            "extra_body": settings.extra_body or None,
            "max_retries": None if "max_retries" in _unwrapped(model).unsupported_settings else 0,
            "cache": (model.settings or {}).get("cache", True),  # Claude caches nothing unasked
        }
        self._settings = {name: value for name, value in chosen.items() if value is not None}
        self.max_tokens = (model.settings or {}).get("max_tokens")

    def head(self, instructions: str, tools: Sequence[ToolSchema]) -> ModelRequestParameters:
        definitions = [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=accepted_schema(tool.parameters),
                strict=False,
            )
            for tool in tools
        ]
        told = [InstructionPart(instructions)] if instructions.strip() else []
        return ModelRequestParameters(function_tools=definitions, instruction_parts=told)

    def user(self, turn: UserTurn) -> list[ModelMessage]:
        parts: list[ModelRequestPart] = [
            ToolReturnPart(tool, text, call_id, outcome="failed" if is_error else "success")
            for call_id, tool, text, is_error, _ in turn.results
        ]
        if said := [_content(each) for each in turn.after_results()]:
            parts.append(UserPromptPart(turn.text if said == [turn.text] else said))
        return [ModelRequest(parts)]

    def reply(self, parts: list[ReplyPart]) -> list[ModelMessage]:
        written: list[ModelResponsePart] = []
        for stored, text, call_id, tool, arguments in parts:
            own: dict[str, Json] = {
                "id": stored.id,
                "provider_name": stored.provider,
                "provider_details": stored.details,
            }
            if stored.kind == "thinking":
                written.append(ThinkingPart(text, signature=stored.signature, **own))
            elif stored.kind == "call":
                written.append(ToolCallPart(tool, arguments, call_id, **own))
            else:
                written.append(TextPart(text, **own))
        return [ModelResponse(written, provider_name=self.vendor)]

    async def exchange(
        self,
        head: ModelRequestParameters,
        items: list[ModelMessage],
        options: Options,
        draft: Draft,
    ) -> None:
        model, settings = await self._for_key(options.key), dict(self._settings)
        if options.max_tokens:
            settings["max_tokens"] = options.max_tokens
        # A Claude that thinks on a budget refuses to start doing so in the middle of a round.
        if (
            not options.may_think
            and self.profile.get("anthropic_supports_adaptive_thinking") is False
        ):
            settings.pop("thinking", None)
        asked: dict[str, Any] = {
            "model_settings": cast(ModelSettings, settings),
            "model_request_parameters": head,
            "instrument": False,
        }
        shown, inner = Piece("text"), _unwrapped(model)
        async with asyncio.timeout(options.timeout):
            with single_request(getattr(inner, "client", None)):
                if self._streams:
                    async with model_request_stream(model, items, **asked) as stream:
                        async for event in stream:
                            draft.extend(shown, _new_text(event))
                    response = stream.get()
                else:
                    response = await model_request(model, items, **asked)
                    draft.extend(shown, response.text or "")
        _fill(draft, response, self._streams, inner)


def _unwrapped(model: Model) -> Model:
    return _unwrapped(model.wrapped) if isinstance(model, WrapperModel) else model


def _can_stream(model: Model) -> bool:
    if isinstance(model, WrapperModel):
        # A wrapper that changes only `request` would be passed by if the reply were streamed.
        kind = type(model)
        changes_request = kind.request is not WrapperModel.request
        changes_stream = kind.request_stream is not WrapperModel.request_stream
        return (changes_stream or not changes_request) and _can_stream(model.wrapped)
    overrides = type(model).request_stream is not Model.request_stream
    return overrides and getattr(model, "stream_function", True) is not None


def _content(said: str | Attachment) -> UserContent:
    if isinstance(said, str):
        return said
    if isinstance(said, Document) and said.is_text:
        return document_text(said)
    return BinaryContent(b64decode(said.base64), media_type=said.media_type)


def _new_text(event: object) -> str:
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    return ""


def _fill(draft: Draft, response: ModelResponse, is_streamed: bool, model: Model) -> None:
    for part in response.parts:
        if isinstance(part, ToolCallPart):
            call_id = "" if part.tool_call_id.startswith(_MADE_UP_ID) else part.tool_call_id
            piece = draft.call(call_id or object(), call_id, part.tool_name, part.args)
        elif isinstance(part, ThinkingPart):
            piece = draft.open(Piece("thinking", [part.content], signature=part.signature))
        elif isinstance(part, TextPart):
            piece = draft.open(Piece("text", [part.content]))
        else:
            continue
        piece.id, piece.provider, piece.details = part.id, part.provider_name, part.provider_details
    details, used = response.provider_details or {}, response.usage
    may_be_cut = is_streamed and response.provider_url
    is_chat_stream = may_be_cut and any(
        c.__name__ == "OpenAIChatModel" for c in type(model).__mro__
    )
    reason = response.finish_reason or details.get("finish_reason")
    if is_chat_stream and "finish_reason" not in details:
        reason = None  # Pydantic AI takes a stream that was cut for one that stopped
    draft.stop = str(reason or ("" if may_be_cut else "stop"))
    draft.refusal, draft.model = str(details.get("refusal") or ""), response.model_name or ""
    draft.tier = details.get("speed") or details.get("service_tier")
    draft.tokens = Tokens(
        used.input_tokens,
        used.output_tokens,
        used.cache_read_tokens,
        used.cache_write_tokens,
        getattr(used, "cache_write_1h_tokens", None),
    )
