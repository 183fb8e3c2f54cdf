"""Backtrail as one of Pydantic AI's durable engines: model requests become Thoughts."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic_ai import (
    AgentStreamEvent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRequestContext,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    ToolCallPart,
    ToolDenied,
    ToolFailed,
)
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    EventStreamHandlerId,
    JournalCallableOperationBackend,
    ModelCompactMessagesId,
    ModelRequestId,
    RoleBasedOperationConfig,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.toolsets import AbstractToolset

from backtrail.engine.flows.waits import wait_for_answer, wait_for_approval, wait_for_time
from backtrail.engine.models.reply import Call, Reply
from backtrail.events import Json
from backtrail.events.values import as_text
from backtrail.integrations.pydantic_ai.toolset import (
    AgentRun,
    RecordedToolset,
    in_step,
    latest_call,
    running,
    tokens_of,
)

_unpriced: set[tuple[str | None, ...]] = set()


class BacktrailDurability(BaseDurabilityCapability[Any]):
    """The capability that `durable` adds. Outside a Backtrail run it does nothing."""

    engine_spec = DurabilityEngineSpec(
        engine_name="Backtrail",
        durable_unit_noun="step",
        durable_container_noun="run",
        codec=JSON_CODEC,
        wrapped_toolset_kinds=frozenset(),  # RecordedToolset takes them all, with or without an id
    )

    def __init__(self, *, stream: bool | EventStreamHandler[Any] = False, **options: Any) -> None:
        """`stream` is as for `durable`. The options are `name` and `models`."""
        handler = partial(_show, stream if callable(stream) else None) if stream else None
        super().__init__(event_stream_handler=handler, **options)
        self._stream = stream
        self._backend = _Backend(
            agent_name="",
            config=RoleBasedOperationConfig(model=None, event=None, capability=None, tool=None),
        )

    @property
    def in_durable_context(self) -> bool:
        """Whether this code runs in a Backtrail run."""
        return running.get() is not None

    def get_durable_operation_backend(self) -> "_Backend":
        """Return what records the agent's model requests and its capabilities' operations."""
        return self._backend

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        """Make each tool call an Action."""
        return RecordedToolset(toolset)

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """Whether the run's events have a reader. The model's text alone needs none of them."""
        return callable(self._stream)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Have the reply streamed, if only its text is wanted."""
        request = await super().prepare_model_request(ctx, request_context)
        if self._stream is True and self.in_durable_context:
            request.model = _Streamed(request.model)
        return request

    async def durable_sleep(self, seconds: float) -> None:
        """Wait on a timer of the run, as between polls of a provider's background job."""
        if run := running.get():
            await run.flow.call(Call(wait_for_time.name, {"seconds": seconds}))

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Wait for a person, wherever no handler of the agent's own has answered."""
        if not (run := running.get()):
            return None
        approvals = asyncio.gather(*(_approval(run, call) for call in requests.approvals))
        answers = asyncio.gather(*(_answer(run, call) for call in requests.calls))
        approved, answered = await asyncio.gather(approvals, answers)
        return DeferredToolResults(approvals=dict(approved), calls=dict(answered))


async def _approval(run: AgentRun, call: ToolCallPart) -> tuple[str, bool | ToolDenied]:
    if call.tool_name in run.tools:  # its own Action waits, so the inbox shows the call itself
        run.gated.add(call.tool_call_id)
        return call.tool_call_id, True
    what = f"{call.tool_name} {as_text(call.args)}"
    seen = await run.flow.call(Call(wait_for_approval.name, {"what": what}, call.tool_call_id))
    return call.tool_call_id, ToolDenied(seen.error.message) if seen.error else True


async def _answer(run: AgentRun, call: ToolCallPart) -> tuple[str, Any]:
    question = {"question": f"What is the result of {call.tool_name} {as_text(call.args)}?"}
    seen = await run.flow.call(Call(wait_for_answer.name, question, call.tool_call_id))
    return call.tool_call_id, ToolFailed(seen.error.message) if seen.error else seen.output


class _Streamed(WrapperModel):
    """Streams each request, in a run that takes whole replies."""

    async def request(self, *args: Any, **options: Any) -> ModelResponse:
        async with self.wrapped.request_stream(*args, **options) as stream:
            async for _ in stream:  # a failure partway is raised here
                pass
        return stream.get()


class _Backend(JournalCallableOperationBackend[None]):
    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        **_: Any,
    ) -> object:
        run = running.get()
        if run is None or in_step.get():
            return await body()
        if isinstance(operation_id, EventStreamHandlerId):
            return None if run.flow.replaying else await body()
        asks_model = isinstance(operation_id, ModelRequestId | ModelCompactMessagesId)

        async def work() -> object:
            in_step.set(True)
            return _reply(await body()) if asks_model else await body()

        # A deploy may change the model, so its name is no part of the key.
        key = "model request" if isinstance(operation_id, ModelRequestId) else name.strip("_")
        # Each call's hooks have keys of their own, since concurrent calls may come in any order.
        ids = [each.tool_call_id for each in cache_key if isinstance(each, RunContext)]
        if not asks_model and (call_id := next(filter(None, ids), latest_call.get())):
            key = f"{key} in {call_id}"
        payload = await run.flow.record(key, work, asks_model)
        if asks_model:
            parts = payload.get("response", payload)["parts"]
            calls = (part for part in parts if part["part_kind"] == "tool-call")
            run.flow.expected = [c["tool_call_id"] for c in calls if c["tool_name"] in run.tools]
        return payload


def _reply(payload: Json) -> Reply:
    response: ModelResponse = JSON_CODEC.load(ModelResponse, payload.get("response", payload))
    cost = _cost(response)
    if cost is not None:  # a price takes long to work out, so the framework gets this one too
        payload.get("response", payload)["usage"]["cost"] = str(cost)
    return Reply(
        response.text or "",
        answer=payload,
        model=":".join(filter(None, (response.provider_name, response.model_name))),
        usage=tokens_of(response.usage),
        cost=None if cost is None else float(cost),
    )


def _cost(response: ModelResponse) -> Decimal | None:
    model = response.provider_url, response.provider_name, response.model_name
    if response.usage.cost is None and model not in _unpriced:
        try:
            return response.cost().total_price
        except LookupError:
            _unpriced.add(model)
        except ValueError:  # the provider reported no usage
            pass
    return response.usage.cost


async def _show(
    handler: EventStreamHandler[Any] | None,
    ctx: RunContext[Any],
    events: AsyncIterable[AgentStreamEvent],
) -> None:
    """Send the model's text to whoever follows the run, and every event to the user's handler."""
    run = running.get()

    async def shown() -> AsyncIterator[AgentStreamEvent]:
        async for event in events:
            if run and isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                run.flow.on_text(event.delta.content_delta)
            elif run and isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                run.flow.on_text(event.part.content)
            yield event

    stream = shown()
    if handler:
        await handler(ctx, stream)
    async for _ in stream:
        pass
