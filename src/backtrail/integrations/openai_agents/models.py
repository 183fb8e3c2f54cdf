"""Makes each model request of an OpenAI Agents SDK run a Thought."""

import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import agents
from agents import Model, ModelProvider, ModelResponse, ModelSettings
from openai.types.responses import Response

from backtrail.engine.models.reply import Reply
from backtrail.events import Json, Usage
from backtrail.events.values import storable
from backtrail.integrations.requests import cost_of, count
from backtrail.integrations.wrapped_agent import Running


@dataclass
class TeamRun(Running):
    """The Backtrail run that the code of an agent and its handoffs is in."""

    stream: bool | Callable[[Any], object] = False
    connections: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Keeps the MCP servers that the run has used connected."""
    servers: set[int] = field(default_factory=set)
    replies: int = 0
    asked: set[str] = field(default_factory=set)
    """The ids of the calls in the latest reply."""


running: ContextVar[TeamRun | None] = ContextVar("running", default=None)


class RecordedModel(Model):
    """A model whose replies are recorded. Inside a tool or a guardrail they are only counted."""

    def __init__(self, wrapped: Model) -> None:
        self._wrapped = wrapped

    def get_default_model_settings(self) -> ModelSettings | None:
        """Return the wrapped model's."""
        return self._wrapped.get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        """Return the wrapped model's."""
        return self._wrapped.get_retry_advice(request)

    def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[Any]:
        """Stream the wrapped model's reply. Only a run inside a tool asks for this."""
        return self._wrapped.stream_response(*args, **options)

    async def get_response(self, *args: Any, **options: Any) -> ModelResponse:
        """Return the recorded reply, or else ask for it."""
        if not (run := running.get()):
            response = await self._wrapped.get_response(*args, **options)
            count(_reply(response, name_of(self._wrapped)))
            return response
        live: list[ModelResponse] = []

        async def work() -> Reply:
            if run.stream:
                live.append(await _streamed(run, self._wrapped.stream_response(*args, **options)))
            else:
                live.append(await self._wrapped.get_response(*args, **options))
            return _reply(live[0], name_of(self._wrapped))

        stored = await run.flow.record("model request", work, asks_model=True)
        calls = [item for item in stored["output"] if item["type"] == "function_call"]
        handoffs = {handoff.tool_name for handoff in options.get("handoffs", ())}
        run.flow.expected = [call["call_id"] for call in calls if call["name"] not in handoffs]
        run.asked, run.replies = set(run.flow.expected), run.replies + 1
        return live[0] if live else _response(stored)


class RecordedProvider(ModelProvider):
    """Gives the models that agents name as text, each with its replies recorded."""

    def __init__(self, wrapped: ModelProvider) -> None:
        self._wrapped = wrapped

    def get_model(self, model_name: str | None) -> Model:
        """Return the wrapped provider's model, wrapped."""
        return RecordedModel(self._wrapped.get_model(model_name))


def find_model(name: str) -> Model:
    """Return the SDK's model for one of Backtrail's names. Others than OpenAI's need LiteLLM."""
    provider, _, model = name.partition(":")
    if provider in ("openai", "openai-chat"):
        return agents.OpenAIProvider(use_responses=provider == "openai").get_model(model)
    provider = "gemini" if provider == "google" else provider
    return agents.MultiProvider().get_model(f"litellm/{provider}/{model}")


def name_of(model: object) -> str:
    """Return the name that a model is priced by."""
    return model if isinstance(model, str) else str(getattr(model, "model", ""))


def count_the_rest(used: agents.Usage, counted: Sequence[Reply], model: object) -> None:
    """Count what a tool's agent has used beyond the replies that were seen one by one."""
    seen = [each.usage for each in counted if each.usage]
    if used.requests > len(seen):
        usage = Usage(
            input_tokens=max(used.input_tokens - sum(u.input_tokens for u in seen), 0),
            output_tokens=max(used.output_tokens - sum(u.output_tokens for u in seen), 0),
            cached_tokens=0 if seen else used.input_tokens_details.cached_tokens,
        )
        count(Reply(model=name_of(model), usage=usage, cost=cost_of(name_of(model), usage)))


async def _streamed(run: TeamRun, events: AsyncIterator[Any]) -> ModelResponse:
    whole = None
    async for event in events:
        if event.type == "response.output_text.delta":
            run.flow.on_text(event.delta)
        elif event.type == "response.completed":
            whole = event.response
        if callable(run.stream) and inspect.isawaitable(handled := run.stream(event)):
            await handled
    if whole is None:
        raise agents.ModelBehaviorError("The model's stream ended without a complete reply.")
    return ModelResponse(whole.output, _usage(storable(whole.usage) or {}), whole.id)


def _reply(response: ModelResponse, model: str) -> Reply:
    output = [
        item.model_dump(mode="json", exclude_unset=True, warnings=False) for item in response.output
    ]
    for item, original in zip(output, response.output, strict=True):
        item["type"] = original.type
    counts = storable(response.usage)
    messages = (item for item in output if item["type"] == "message")
    usage = Usage(
        input_tokens=counts["input_tokens"],
        output_tokens=counts["output_tokens"],
        cached_tokens=counts["input_tokens_details"]["cached_tokens"],
    )
    return Reply(
        "".join(part.get("text", "") for item in messages for part in item["content"]),
        answer={
            "output": output,
            "usage": counts,
            "id": response.response_id,
            "end_turn": response.end_turn,
        },
        model=model,
        usage=usage,
        cost=cost_of(model, usage),
    )


def _response(stored: Json) -> ModelResponse:
    output = Response.construct(output=stored["output"]).output  # as leniently as it first came
    return ModelResponse(output, _usage(stored["usage"]), stored["id"], end_turn=stored["end_turn"])


def _usage(counts: Json) -> agents.Usage:
    totals = "input_tokens", "output_tokens", "total_tokens"
    tokens: Json = {name: counts.get(name) or 0 for name in totals}
    usage = agents.Usage(requests=1, **tokens)
    cached = (counts.get("input_tokens_details") or {}).get("cached_tokens")
    usage.input_tokens_details.cached_tokens = cached or 0
    return usage
