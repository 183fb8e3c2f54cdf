"""Keeps a flow's coroutine in step with its run: first what the log holds, then one new turn.

Invariants:
- The coroutine gets one work's result or one step's results at a time, and only once it has
  settled. A resume gives them in the same order, so concurrent branches meet the same results.
- A Thought with an error is no turn of the flow. The coroutine that led to it is dropped.
- A call that is in a step always gives its result. A coroutine that stops waiting for one, as at
  an `asyncio.timeout`, is dropped, and the next one gets the result at once.
- Only what is new in the run is read, so a step costs the same however many came before.
"""

import asyncio
import logging
from collections.abc import Callable, Container, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from backtrail.engine.core.reply_events import MAX_CALLS
from backtrail.engine.flows.coroutine import Body, Coroutine
from backtrail.engine.flows.failures import ModelFailed, Unusable, causes, crashed, error_note
from backtrail.engine.flows.record import (
    ASIDE,
    AwaitedAnswer,
    AwaitedCall,
    AwaitedWork,
    FlowChanged,
    Note,
    Turn,
    call_text,
    is_aside,
    notes_of,
)
from backtrail.engine.models.reply import Reply
from backtrail.events import Action, Message, Then, Thought
from backtrail.events.values import storable
from backtrail.projections.run.state import Remark, RunState, Step
from backtrail.tools.context import ToolContext
from backtrail.tools.function import in_flow

logger = logging.getLogger("backtrail")

_T = TypeVar("_T")

_SECONDS_FOR_RECORDED = 0.5
"""A flow that waits for something else gets this long to ask for what the log has next."""
_SECONDS_FOR_EXPECTED = 0.02
"""A framework may refuse some of a reply's calls, or make them one by one."""
_ABANDONED = (
    "Run %s stopped waiting for %s, as at an asyncio.timeout. That cannot be recorded, so the "
    "flow gets the call's result. Use the tool's own `timeout`."
)


@dataclass(frozen=True)
class RecordedTurn:
    """In a replay, the turn that the run took here, if any, and how to refuse a model request."""

    thought: Thought | None
    actions: Sequence[Action]
    refuse: Callable[[str], Exception]


class Execution:
    """One pass of a flow through its run. After an exception, it must be replaced."""

    def __init__(self, body: Body, run: RunState, deps: Any, context: Context) -> None:
        self.flow = Coroutine(body, run, deps, context.copy())
        self._context, self._corrections = context, run.uncorrected
        self._steps = self._remarks = 0
        """How many steps the flow has the results of, and how many remarks after those."""
        self._asked: list[AwaitedCall] | None = None
        """The calls of the next turn, once the flow has taken it."""
        self._model_error: Exception | None = None

    def fits(self, run: RunState) -> bool:
        """Whether the run still holds all that the flow has seen. A conflict can drop a turn."""
        if run.uncorrected is not self._corrections or len(run.steps) < self._steps:
            return False
        if abandoned := _abandoned(self._asked or ()):
            logger.warning(_ABANDONED, run.id, abandoned.call.tool)
        if abandoned or self.flow.task.done():
            return False
        remarks, step = self._next_in(run)
        if self._asked is None:
            return len(remarks) + len(run.unread) >= self._remarks
        turn = remarks[self._remarks] if self._remarks < len(remarks) else step and step.reply
        return isinstance(turn, Thought) and not turn.error

    async def catch_up(self, run: RunState) -> None:
        """Give the flow all that the log holds. Raises `FlowChanged` if it goes another way."""
        while True:
            remarks, step = self._next_in(run)
            for remark in remarks[self._remarks :] if step else self._unheard(run):
                self._remarks += 1
                if isinstance(remark, Message):
                    self.flow.messages.append(remark.text)
                elif isinstance(remark, Thought) and not remark.error:
                    await self._follow(run, remark, ())
                    self._asked = None
                    if not remark.then:
                        answer = partial(self.flow.first, AwaitedAnswer)
                        (await self._recorded(run, answer, "an answer")).result.set_result(None)
            if step is None:
                return
            asked = await self._follow(run, step.reply, step.actions)
            if len(step.observations) < len(step.actions):
                return
            if abandoned := _abandoned(asked):  # it would go on as if the call had not been made
                raise FlowChanged(run.id, step.number, str(abandoned), ["no longer waits for it"])
            for awaited, seen in zip(asked, step.observations, strict=True):
                awaited.result.set_result(seen)
            self._steps, self._remarks, self._asked = self._steps + 1, 0, None

    async def perform(self, ctx: ToolContext, args: dict[str, Any]) -> object:
        """Make an attempt at an open call, where its framework waits for it."""
        ids = [action.call_id for action in ctx.run.steps[-1].actions]
        awaited = (self._asked or [])[ids.index(ctx.call_id)]
        assert awaited.perform
        return await _task(partial(awaited.perform, ctx, args), self._joined(awaited.context))

    async def take_turn(self, run: RunState, recorded: RecordedTurn | None = None) -> Reply:
        """Let the flow go on until it waits for calls, asks a model again, or ends."""
        flow, turn = self.flow, Turn()
        if recorded and recorded.thought:
            await self._reuse(run, recorded.thought, turn)
            if is_aside(recorded.thought):
                return self._aside(turn, turn.reply)
        flow.replaying, flow.refuse = False, recorded.refuse if recorded else None
        while True:
            if flow.asides and not (turn.asked_model or recorded):
                return self._aside(turn, flow.asides.pop(0))
            if flow.first(object) is None and not flow.task.done():
                await flow.news()
            if not self._start_work(turn, recorded):
                return self._going_on(turn)
            works, answer = flow.first(AwaitedWork), flow.first(AwaitedAnswer)
            if works and not (flow.task.done() or answer or _ended(flow)):
                await flow.news()
                continue
            await flow.settle()
            if flow.asides and not (turn.asked_model or recorded):
                continue
            if flow.task.done():
                return self._failed(turn)
            if answer := self.flow.first(AwaitedAnswer):
                self._asked = []
                return turn.finished(answer=answer.value)
            if flow.first(AwaitedWork):
                if (work := _ended(flow)) and not self._note(work, turn):
                    return self._going_on(turn)
            elif calls := await self._step(recorded):
                self._asked = calls
                return turn.finished(calls=[each.call for each in calls])

    def _joined(self, context: Context) -> Context:
        """Return a context of the flow with what the engine has set since, such as a span."""
        context = context.copy()
        for variable, value in copy_context().items():
            if self._context.get(variable) is not value:
                context.run(variable.set, value)
        return context

    def _next_in(self, run: RunState) -> tuple[Sequence[Remark], Step | None]:
        if self._steps == len(run.steps):
            return run.said, None
        step = run.steps[self._steps]
        return step.before, step

    def _unheard(self, run: RunState) -> Sequence[Remark]:
        return run.said[self._remarks :] + run.unread[max(self._remarks - len(run.said), 0) :]

    async def _follow(
        self, run: RunState, thought: Thought, actions: Sequence[Action]
    ) -> list[AwaitedCall]:
        """Take the flow through a recorded turn, unless it took that turn itself."""
        if self._asked is not None:
            return self._asked
        self.flow.replaying = True
        for note in notes_of(thought):
            await self._give(run, note)
        await self.flow.settle()
        edited = run.fork is not None and run.fork.step == thought.step
        asked: dict[AwaitedCall, None] = {}

        for action in actions:
            find = partial(self._call_for, action, actions, asked, edited)
            asked[await self._recorded(run, find, partial(call_text, action.tool, action.args))] = (
                None
            )
        self._asked = list(asked)
        return self._asked

    def _call_for(
        self, action: Action, step: Sequence[Action], taken: Container[object], edited: bool = False
    ) -> AwaitedCall | None:
        """Find an action's call. Arguments count first, since parallel agents may share ids."""

        def is_same(call: AwaitedCall) -> bool:
            return call not in taken and call.is_recorded_as(action)

        def is_alike(call: AwaitedCall) -> bool:
            may_differ = call not in taken and call.is_named_as(action) and (edited or call.call.id)
            return bool(may_differ) and (edited or not any(map(call.is_recorded_as, step)))

        return self.flow.first(AwaitedCall, is_same) or self.flow.first(AwaitedCall, is_alike)

    async def _give(self, run: RunState, note: Note) -> None:
        await self.flow.settle()
        find = partial(self.flow.first, AwaitedWork, lambda work: work.is_recorded_as(note))
        (await self._recorded(run, find, note["key"])).result.set_result(note)

    async def _recorded(
        self, run: RunState, find: Callable[[], _T | None], text: str | Callable[[], str]
    ) -> _T:
        """Wait until the flow asks for what the log has next."""
        flow = self.flow
        while (found := find()) is None:
            others = [each for each in flow.waiting(object) if each not in (self._asked or ())]
            if flow.task.done():
                others = [f"an error: {_exception(flow.task)!r:.300}"]
            elif await flow.news(_SECONDS_FOR_RECORDED if others else None):
                continue
            recorded = text if isinstance(text, str) else text()
            raise FlowChanged(run.id, self._steps + 1, recorded, others)
        return found

    async def _reuse(self, run: RunState, thought: Thought, turn: Turn) -> None:
        """In a replay, give the flow the turn's recorded work. Its own failed work runs again."""
        turn.reply = Reply(
            thought.text, model=thought.model, usage=thought.usage, cost=thought.cost
        )
        self.flow.replaying = True
        for note in notes_of(thought):
            if "error" in note and thought.error and not note.get("model"):
                return
            try:
                await self._give(run, note)
            except FlowChanged:
                return  # the turn that it takes instead shows the difference
            turn.notes.append(note)
            turn.asked_model |= "model" in note

    def _start_work(self, turn: Turn, recorded: RecordedTurn | None) -> bool:
        """Start all new work. Return False if the turn must be stored first."""
        new = self.flow.unstarted()
        asking = [work for work in new if work.asks_model]
        goes_on = recorded and recorded.thought and recorded.thought.then
        if (turn.asked_model and asking) or (new and (goes_on or turn.is_due)):
            return False
        if recorded and asking:
            raise recorded.refuse(f"makes a request that is not on record: {asking[0]}")
        for work in new:
            work.task = _task(work.work, self._joined(work.context))
            work.task.add_done_callback(self.flow.wake)
            work.task.add_done_callback(_exception)  # nobody asks for it if the flow is dropped
        return True

    def _note(self, work: AwaitedWork, turn: Turn) -> bool:
        """Give the flow a work's result. Return False if it belongs in the next turn."""
        assert work.task
        error = _exception(work.task)
        result = None if error else work.task.result()
        asked = work.asks_model or isinstance(result, Reply) or isinstance(error, ModelFailed)
        if asked and turn.asked_model:
            return False
        turn.asked_model |= asked
        turn.is_due |= work.ends_turn and not asked
        note: Note = {"key": work.key, **({"model": True} if asked else {})}
        if isinstance(error, ModelFailed) and isinstance(error.__cause__, Exception):
            error = error.__cause__
        if isinstance(error, Unusable):
            turn.reply = error.paid
        if isinstance(result, Reply):
            turn.reply, result = result, result.answer
        try:
            note |= error_note(error, "flow") if error else {"value": storable(result)}
        except ValueError as unstorable:
            note |= error_note(error := unstorable, "flow")
        if asked and error:
            self._model_error = error
            turn.reply = replace(
                turn.reply, thought=f"The model failed: {note['error']['message']}"
            )
        turn.notes.append(note)
        work.result.set_result(error or note)
        return True

    async def _step(self, recorded: RecordedTurn | None) -> list[AwaitedCall]:
        """Return the calls that make the next step, or none if the flow is still adding some."""
        flow = self.flow
        calls = flow.waiting(AwaitedCall)
        if as_recorded := [a for a in recorded.actions if a.provider_id] if recorded else []:
            found: dict[AwaitedCall | None, None] = {}
            for action in as_recorded:
                found[self._call_for(action, as_recorded, found)] = None
            if calls and None in found and await flow.news(_SECONDS_FOR_RECORDED):
                return []
            others = [each for each in calls if each not in found] if None in found else []
            return [*filter(None, found), *others][:MAX_CALLS]
        places = {each: place for place, each in enumerate(flow.expected)}
        is_partial = calls and places.keys() - {each.call.id for each in calls}
        if is_partial and await flow.news(_SECONDS_FOR_EXPECTED):
            return []
        calls = sorted(calls, key=lambda each: places.get(each.call.id, len(places)))[:MAX_CALLS]
        made = {each.call.id for each in calls}
        flow.expected = [each for each in flow.expected if each not in made]
        return calls

    def _aside(self, turn: Turn, reply: Reply) -> Reply:
        return self._going_on(Turn([*turn.notes, ASIDE], reply))

    def _going_on(self, turn: Turn) -> Reply:
        self._asked = []
        return turn.finished(then=Then(do="continue"))

    def _failed(self, turn: Turn) -> Reply:
        """A model's error that the flow let through is raised, so that the engine may ask again."""
        error = _exception(self.flow.task)
        assert error
        if not (self._model_error and self._model_error in causes(error)):
            return turn.finished(error=crashed(error))
        if done := list(takewhile(lambda note: "model" not in note, turn.notes)):
            # A failed turn keeps no notes, so these are stored first, and a new pass asks again.
            return Turn(done).finished(then=Then(do="continue"))
        raise self._model_error


def _task(function: Callable[[], Any], context: Context) -> "asyncio.Task[object]":
    """Run what the log records as a whole, where a tool is again a plain function."""

    async def run() -> object:
        in_flow.set(None)
        try:
            return await function()
        except SystemExit as error:  # it would stop the event loop
            raise RuntimeError(f"the function raised {error!r}") from error

    return asyncio.create_task(run(), context=context)


def _abandoned(calls: Sequence[AwaitedCall]) -> AwaitedCall | None:
    return next((each for each in calls if each.result.cancelled()), None)


def _ended(flow: Coroutine) -> AwaitedWork | None:
    return flow.first(AwaitedWork, lambda work: bool(work.task and work.task.done()))


def _exception(task: "asyncio.Task[Any]") -> Exception | None:
    if task.cancelled():
        return RuntimeError("a task of the flow was cancelled")
    error = task.exception()
    return error if error is None or isinstance(error, Exception) else RuntimeError(repr(error))
