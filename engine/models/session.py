"""Requests to one model, through pydantic-ai's direct API."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from pydantic_ai import (
    ModelResponse,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolDefinition,
)
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import ModelRequestParameters

from backtrail.engine.models.clients import connect
from backtrail.engine.models.failures import (
    failure_of,
    refuses_schema,
    refuses_streaming,
    refuses_tools,
)
from backtrail.engine.models.history import began_without_thinking, history, mark_stable_prefix
from backtrail.engine.models.json_mode import JsonMode
from backtrail.engine.models.protocol import BadReply, Request
from backtrail.engine.models.reading import read
from backtrail.engine.models.reply import Reply
from backtrail.engine.models.settings import Endpoint, Settings
from backtrail.engine.models.signed import Signer
from backtrail.engine.models.transport import Bypass, bypass
from backtrail.events.values import as_text
from backtrail.projections.prompt.messages import Prompt
from backtrail.tools.classify import ClassifiedError, Failure

_CONTRACT = "Your final answer must be JSON that fits this JSON Schema, with no other text:"
_THINKING_ROOM = 4
"""Thinking counts towards `max_tokens`, so it multiplies the default."""


class Session:
    """Sends requests to one endpoint, and remembers which features its server lacks."""

    def __init__(self, name: str, endpoint: Endpoint, settings: Settings) -> None:
        self._endpoint, self._api, self._settings = endpoint, endpoint.api, settings
        self._model = connect(endpoint)
        self._signer = Signer(name, endpoint)
        self._native = settings.mode != "json"
        self._sends_schema = endpoint.api.compatible
        self._streams = True

    async def reply(self, request: Request) -> Reply | BadReply:
        """Request a reply. A feature that the server rejects is left out from then on."""
        native, sends_schema, streams = self._native, self._sends_schema, self._streams
        try:
            return await (self._natively(request) if native else self._in_json(request))
        except Exception as error:
            failure = failure_of(error, self._endpoint.host)
        if streams and self._api.compatible and refuses_streaming(failure):
            self._streams = False
            return await self.reply(request)
        if native and request.prompt.tools and refuses_tools(failure):
            if self._settings.mode == "auto":
                self._native = False
                return await self.reply(request)
            advice = f'{failure.message} For a model without tool calls, set mode="json".'
            failure = Failure("invalid_input", "ToolsRefused", advice, failure.status)
        elif not native and sends_schema and refuses_schema(failure):
            self._sends_schema = False
            return await self.reply(request)
        elif failure.status in (404, 405) and not self._endpoint.is_default:
            failure = failure._replace(message=f"{failure.message} {self._endpoint.advice}")
        raise ClassifiedError(failure)

    async def _natively(self, request: Request) -> Reply | BadReply:
        prompt = request.prompt
        if request.output_schema is not None:
            # Not as a response format, which keeps many models from calling tools.
            contract = f"{_CONTRACT}\n{as_text(request.output_schema)}"
            prompt = replace(prompt, instructions=f"{prompt.instructions}\n\n{contract}".strip())
        response = await self._exchange(prompt, self._model_settings(request), request.on_text)
        reply = read(response, request, None, self._settings.price)
        if isinstance(reply, Reply):
            reply.provider = self._signer.keep(response.parts)
        return reply

    async def _in_json(self, request: Request) -> Reply | BadReply:
        mode = JsonMode(request.prompt, request.output_schema)
        settings = self._model_settings(request)
        if self._sends_schema:
            schema = {"name": "action", "schema": mode.schema()}
            _add_to_body(settings, response_format={"type": "json_schema", "json_schema": schema})
        answer = mode.answer_stream(request.on_text)
        response = await self._exchange(mode.prompt(), settings, answer.add)
        answer.flush()
        return read(response, request, mode.read, self._settings.price)

    def _model_settings(self, request: Request) -> ModelSettings:
        chosen, settings = self._settings, ModelSettings(timeout=request.timeout)
        room = self._api.max_tokens * (_THINKING_ROOM if chosen.thinking else 1)
        settings["max_tokens"] = chosen.max_tokens or room
        if chosen.temperature is not None:
            settings["temperature"] = chosen.temperature
        if chosen.thinking is not None:
            settings["thinking"] = chosen.thinking
        if not self._streams:
            from openai import omit

            # A stream without its options has no usage, and limits on cost would count nothing.
            _add_to_body(settings, stream=False, stream_options=omit)
        return settings

    def _check_length(self, prompt: Prompt) -> None:
        context = self._settings.context or self._api.context
        if context and prompt.tokens > context:
            message = (
                f"The prompt has about {prompt.tokens:,} tokens, and the context of "
                f"{self._endpoint.model} is taken to be {context:,}. If the server has more, "
                "say so with provider(..., context=TOKENS)."
            )
            raise ClassifiedError(Failure("limit", "ContextWindowExceeded", message))

    async def _exchange(
        self, prompt: Prompt, settings: ModelSettings, on_text: Callable[[str], None]
    ) -> ModelResponse:
        self._check_length(prompt)
        model, parameters = self._model, _parameters(prompt)
        messages = history(prompt, self._signer, model.system)
        if self._api.name == "anthropic":
            mark_stable_prefix(messages)
            # A model that thinks on a budget refuses to start doing so in the middle of a turn.
            adapts = model.profile.get("anthropic_supports_adaptive_thinking")
            if not adapts and began_without_thinking(messages):
                settings.pop("thinking", None)
        bypass.set(shared := Bypass())
        try:
            async with model_request_stream(
                model,
                messages,
                model_settings=settings,
                model_request_parameters=parameters,
                instrument=False,
            ) as stream:
                async for event in stream:
                    if text := _new_text(event):
                        on_text(text)
        except Exception:
            if shared.unstreamed is None:
                raise
            # This only parses the held reply. Under a large max_tokens an SDK would stream again.
            response = await model_request(
                model,
                messages,
                model_settings={"max_tokens": 1},
                model_request_parameters=parameters,
                instrument=False,
            )
            if response.text:
                on_text(response.text)
            return response
        response = stream.get()
        if not (response.finish_reason or "finish_reason" in (response.provider_details or {})):
            raise ConnectionError("the stream ended before the reply did")
        return response


def _add_to_body(settings: ModelSettings, **fields: object) -> None:
    settings["extra_body"] = cast(dict[str, object], settings.get("extra_body", {})) | fields


def _parameters(prompt: Prompt) -> ModelRequestParameters:
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema=tool.parameters,
            strict=False,
        )
        for tool in prompt.tools
    ]
    instructions = [InstructionPart(prompt.instructions)] if prompt.instructions.strip() else []
    return ModelRequestParameters(function_tools=tools, instruction_parts=instructions)


def _new_text(event: object) -> str:
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    return ""
