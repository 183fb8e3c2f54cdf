"""Makes each model request of an OpenAI Agents SDK run a Thought."""

import inspect
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

import agents
from agents import Model, ModelProvider, ModelResponse
from openai.types.responses import Response

from backtrail.engine.models.reply import Reply
from backtrail.events import Json, Usage
from backtrail.events.values import storable
from backtrail.integrations.openai_agents.running import TeamRun, running
from backtrail.integrations.requests import cost_of, count


def recorded_model(model: Model) -> Model:
    """Return a copy whose replies are recorded. Inside a call they are only counted.

    It keeps its class, from which the SDK takes default settings and a key for the prompt cache.
    """
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), get_response=partial(_respond, model))
    return twin


async def _respond(model: Model, *args: Any, **options: Any) -> ModelResponse:
    if not (run := running.get()):
        response = await model.get_response(*args, **options)
        count(_reply(response, name_of(model)))
        return response
    live: list[ModelResponse] = []

    async def work() -> Reply:
        if run.stream:
            live.append(await _streamed(run, model.stream_response(*args, **options)))
        else:
            live.append(await model.get_response(*args, **options))
        # A hook runs again at a resume, and might then draw another random number.
        changes = run.context.changes()
        return _reply(live[0], name_of(model), **({"context": changes} if changes else {}))

    stored = await run.flow.record(f"{run.path}model request", work, asks_model=True)
    run.context.restore(stored.get("context", {}))
    calls = [item for item in stored["output"] if item["type"] == "function_call"]
    handoffs = {handoff.tool_name for handoff in options.get("handoffs", ())}
    run.expect([call["call_id"] for call in calls if call["name"] not in handoffs])
    return live[0] if live else _response(stored)


class RecordedProvider(ModelProvider):
    """Gives the models that agents name as text, each with its replies recorded."""

    def __init__(self, wrapped: ModelProvider) -> None:
        self._wrapped = wrapped

    def get_model(self, model_name: str | None) -> Model:
        """Return the wrapped provider's model, wrapped."""
        return recorded_model(self._wrapped.get_model(model_name))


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


def _reply(response: ModelResponse, model: str, **more: Json) -> Reply:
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
            **more,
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
    reasoning = (counts.get("output_tokens_details") or {}).get("reasoning_tokens")
    usage.output_tokens_details.reasoning_tokens = reasoning or 0
    return usage
