"""A flow as a model: it maps a run to its next reply, and keeps the coroutine between turns."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import replace
from time import time
from typing import Any

from backtrail.engine.agents.agent import Agent, Limits
from backtrail.engine.flows.coroutine import Body
from backtrail.engine.flows.execution import Execution, RecordedTurn
from backtrail.engine.flows.failures import Unusable
from backtrail.engine.flows.live_text import LiveText
from backtrail.engine.flows.record import CHANGED, FlowChanged
from backtrail.engine.flows.waits import WAITS
from backtrail.engine.models.protocol import BadReply, Program
from backtrail.engine.models.reply import Reply
from backtrail.errors import InvalidInput
from backtrail.events import Action, Event, Then, Thought
from backtrail.events.errors import make_error
from backtrail.events.round_trip import Readers
from backtrail.projections.run.state import RunState
from backtrail.tools.classify import ClassifiedError, Failure, classify
from backtrail.tools.context import ToolContext
from backtrail.tools.tool import Tool

DEFAULT_STEPS = 10_000

_held: ContextVar["_Held | None"] = ContextVar("held", default=None)
_recorded: ContextVar[RecordedTurn | None] = ContextVar("recorded", default=None)


class Flow(Program):
    """A model whose replies are what an async function awaits."""

    def __init__(self, body: Body, input: Readers | None = None) -> None:
        self.body, self._input = body, input
        self.origin = self
        """A copy with another model or prompt shares this flow's tools, and so its origin."""

    def agent(
        self, name: str, tools: Sequence[Tool], *, limits: Limits | None = None, **options: Any
    ) -> Agent:
        """Return the agent that runs this flow. The options are those of `Agent`."""
        for option in options.keys() & {"instructions", "fallback_models"}:
            raise InvalidInput(f"{name} asks its models itself, so it takes no `{option}`.")
        # No model sees the engine's prompt or its warning about a loop, and code may repeat a call.
        limits = replace(limits or Limits(steps=DEFAULT_STEPS), repeats=None, prompt_tokens=None)
        model: Any = self  # unlike a model function, it may give a BadReply
        return Agent(name, model, tools=[*tools, *WAITS], limits=limits, **options)

    def checked_input(self, input: object) -> object:
        """Return the input, unless a model in it would not reach the function whole."""
        return self._input.checked(input) if self._input else input

    def tool_named(self, name: str) -> Tool | None:
        """Return None, since the agent lists all of a plain flow's tools."""
        return None

    @asynccontextmanager
    async def session(self, run: RunState, deps: Any) -> AsyncIterator[None]:
        """Keep the run's coroutine while this process holds the run, and no longer."""
        held = _Held(self, run.id, deps)
        outer = _held.set(held)
        try:
            yield
        except GeneratorExit:
            held.execution = None  # the event loop is gone, so nothing can be awaited
            raise
        finally:
            with suppress(ValueError):  # an abandoned coroutine is closed in another context
                _held.reset(outer)
            await held.drop()

    async def __call__(
        self,
        run: RunState,
        clock: Callable[[], float] = time,
        stream: Callable[[], Any] | None = None,
    ) -> Reply | BadReply:
        async with self._holding(run) as held:
            try:
                execution = await held.caught_up(run)
            except FlowChanged as changed:
                error = make_error("flow", "internal", CHANGED, str(changed))
                return Reply(error=error, then=Then(do="pause"))
            text = LiveText(stream)
            execution.flow.clock, execution.flow.on_text = clock, text.add
            held.is_sound = False
            try:
                reply = await execution.take_turn(run, _recorded.get())
            except Unusable as unusable:
                return unusable.reply
            finally:
                await text.close()
            held.is_sound = not reply.error
            return reply

    async def perform(self, ctx: ToolContext, args: dict[str, Any]) -> object:
        """Make an attempt at a call whose tool only runs inside the flow."""
        async with self._holding(ctx.run) as held:
            try:
                execution = await held.caught_up(ctx.run)
            except FlowChanged as changed:
                failure = Failure("internal", CHANGED, str(changed), end="nothing_done")
                raise ClassifiedError(failure) from None
            except Exception as error:
                raise ClassifiedError(classify(error)._replace(end="nothing_done")) from None
            return await execution.perform(ctx, args)

    @asynccontextmanager
    async def _holding(self, run: RunState) -> AsyncIterator["_Held"]:
        if (held := _held.get()) and (held.flow.origin, held.run_id) == (self.origin, run.id):
            yield held
            return
        held = _Held(self, run.id, None)  # called like any model function, outside an engine
        try:
            yield held
        finally:
            await held.drop()


@contextmanager
def offline_turn(events: Sequence[Event], refuse: Callable[[str], Exception]) -> Iterator[None]:
    """Answer a flow's model requests from these events of one turn, and refuse any other."""
    thought = next((event for event in events if isinstance(event, Thought)), None)
    actions = [event for event in events if isinstance(event, Action)]
    outer = _recorded.set(RecordedTurn(thought, actions, refuse))
    try:
        yield
    finally:
        _recorded.reset(outer)


class _Held:
    """A run in this process's hands. Its execution starts when it is first needed."""

    def __init__(self, flow: Flow, run_id: str, deps: Any) -> None:
        self.flow, self.run_id, self._deps = flow, run_id, deps
        self.execution: Execution | None = None
        self.is_sound = False
        """False while the execution is being advanced, so one that was cut short is replaced."""
        self._context, self._lock = copy_context(), asyncio.Lock()

    async def caught_up(self, run: RunState) -> Execution:
        async with self._lock:  # parallel attempts all come here first
            if not (self.execution and self.is_sound and self.execution.fits(run)):
                await self.drop()
                self.execution = Execution(self.flow.body, run, self._deps, self._context)
            self.is_sound = False
            await self.execution.catch_up(run)
            self.is_sound = True
            return self.execution

    async def drop(self) -> None:
        execution, self.execution = self.execution, None
        if execution:
            await execution.flow.close()
