"""The loop that drives one claimed run: decide, perform, record."""

import asyncio
from contextlib import suppress

from backtrail.engine.agents.agent import Agent
from backtrail.engine.core import limits
from backtrail.engine.core.commands import Attempt, CallModel, Idle, Reconcile, Record
from backtrail.engine.core.decide import decide
from backtrail.engine.core.reply_events import reply_events
from backtrail.engine.log.protocol import Wake
from backtrail.engine.models.protocol import BadReply
from backtrail.engine.runtime.interventions import stop_children
from backtrail.engine.runtime.model_call import call_model
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.session import Session, instructions_for
from backtrail.engine.runtime.shielding import Caller
from backtrail.engine.runtime.subagents import DriveChild
from backtrail.engine.runtime.tool_call import ToolCalls
from backtrail.engine.runtime.writer import Writer
from backtrail.errors import LostCommits
from backtrail.events import Error, Json, Notice, Position, Suspended
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.cancel_scopes import CancelGroup, CancelScope, cut_all

# A run gets only this far ahead of the disk, so work pauses while the log is away.
_EVENTS_AHEAD = 64
_SECONDS_AHEAD = 1.0


class Runner:
    """Performs the commands of `decide` for one run."""

    def __init__(
        self,
        services: Services,
        agent: Agent,
        state: RunState,
        position: Position,
        patience: float,
        drive_child: DriveChild,
        caller: Caller,
    ) -> None:
        """A backoff of up to `patience` seconds is sat out; a longer one suspends the run."""
        self._services, self._agent, self._patience = services, agent, patience
        self._now, self._caller = services.clock, caller
        self.writer = Writer(services.log, state, position, self._on_news, caller.done)
        self._interruptible: CancelGroup = {}
        """What a cancellation or a deadline may cut short: model calls and reads, never writes."""
        self._session = Session(agent)
        self._tool_calls = ToolCalls(
            services, agent, self.writer, self._interruptible, drive_child, self._session
        )
        self._busy: dict[str, asyncio.Task[None]] = {}
        self._news = asyncio.Event()
        self._draining = self._nudged = self._stop_passed_on = False

    async def drive(self) -> None:
        """Return when the run has ended, waits, has lost its caller, or is another worker's."""
        async with self._session:
            await self._drive()

    async def _drive(self) -> None:
        self._caller.add_done_callback(self._on_news)
        try:
            while self.writer.state.worker and not self.writer.fenced:
                await self._step()
            await asyncio.gather(*self._busy.values())  # after its result, a call tells its breaker
            if self.writer.fenced:
                await self._tool_calls.hand_over_results()
        except asyncio.CancelledError:  # the event loop itself is shutting down
            self._cancel_calls()
            with suppress(Exception):  # keep what is finished, if the log will take it
                async with asyncio.timeout(2):
                    await self.writer.flush()
            raise
        finally:
            self._caller.remove_done_callback(self._on_news)
            self._cancel_calls()
            self.writer.close()

    def drain(self) -> None:
        """Finish what is under way, then leave the run to another worker."""
        self._draining = True
        self._news.set()

    def nudge(self) -> None:
        """Someone has appended to the run: read that now, and in any case before the next step."""
        self._nudged = True
        self._services.spawn(self.writer.catch_up())

    @property
    def _lets_go(self) -> bool:
        return self._draining or self._caller.done()

    async def _step(self) -> None:
        writer = self.writer
        if self._nudged:
            self._nudged = False
            await writer.catch_up()
            return
        writer.check()
        if (writer.state.cancel or writer.state.fatal) and not self._stop_passed_on:
            await self._pass_stop_on()
            return
        if self._session.needs_opening and not self._busy:
            await self._session.open(writer.state)
        self._news.clear()
        for call_id, task in list(self._busy.items()):
            if task.done():
                self._busy.pop(call_id).result()
        commands = decide(self._agent, writer.state, self._now(), self._busy)
        for command in commands:
            if isinstance(command, Record):
                await writer.commit(command.events)
            elif isinstance(command, Idle):
                await self._idle(command)
            elif self._lets_go:
                await self._idle(Idle((), None))
                break
            elif isinstance(command, CallModel):
                await self._call_model()
            elif len(commands) == 1 and self._is_alone(command.call):
                await self._perform(command)  # no task, so a whole step can share one commit
            else:
                task = asyncio.create_task(self._perform(command, writer.rebases))
                task.add_done_callback(lambda _: self._news.set())
                self._busy[command.call.action.call_id] = task

    def _is_alone(self, call: OpenCall) -> bool:
        """Whether nothing else can go on during this call. Undos are made one at a time."""
        state = self.writer.state
        is_only = len(state.calls) == 1 or (state.undo is not None and call.phase == "ready")
        return is_only and not (self._busy or call.action.child)

    async def _perform(self, command: Attempt | Reconcile, decided_at: int | None = None) -> None:
        if decided_at not in (None, self.writer.rebases) or self._caller.done():
            return
        if isinstance(command, Attempt):
            try:
                await self._tool_calls.attempt(command.call, self._time_left())
            except LostCommits:
                self.drain()  # the next claim is refused, and says why
        else:
            await self._tool_calls.reconcile(command.call)

    async def _pass_stop_on(self) -> None:
        """Nobody else tells sub-agents of a failure, and whoever cancelled may have died."""
        self._stop_passed_on = True
        if any(call.has_child for call in self.writer.state.calls.values()):
            await self.writer.flush()
            if not self.writer.fenced:
                await stop_children(self._services, self.writer.state)
                await self.writer.catch_up()

    async def _call_model(self) -> None:
        writer, began = self.writer, self._now()
        oldest = writer.oldest_unacknowledged
        late = oldest and began - oldest > _SECONDS_AHEAD
        if late or writer.unacknowledged > _EVENTS_AHEAD or writer.is_tentative:
            await writer.flush()
            return
        if notice := await self._services.lean_mode.notice(self._agent, writer.state):
            writer.add([notice])
            return
        if self._caller.done():
            return
        with CancelScope(self._time_left(), self._interruptible):
            if error := self._session.failure() or await self._instruct():
                failed = BadReply(error.model_copy(update={"layer": "thought"}))
                writer.add(reply_events(self._agent, writer.state, failed, began, self._now()))
            else:
                reply = await call_model(self._services, self._agent, writer.state)
                if world := self._services.world:
                    reply += await world.respond(writer.state, reply)
                writer.add(reply)

    async def _instruct(self) -> Error | None:
        """Record the instructions that the next model call gets, if they have changed."""
        text = await instructions_for(self._agent, self.writer.state)
        if isinstance(text, Error):
            return text
        if text != self.writer.state.instructions:
            about: Json = {"topic": "instructions", "for_model": False, "severity": "info"}
            self.writer.add([Notice(at=self._now(), text=text, **about)])
        return None

    async def _idle(self, idle: Idle) -> None:
        now = self._now()
        if self._busy or (idle.is_brief(now, self._patience) and not self._lets_go):
            if self._services.skip_to and idle.wake_at and not self._busy:
                self._services.skip_to(idle.wake_at)
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(idle.wake_at and max(idle.wake_at - now, 0.001)):
                    await self._news.wait()
            return
        wake = (
            Wake(self.writer.state.agent, idle.wake_at) if idle.wake_at or not idle.waits else None
        )
        if self._caller.done() and all(wait.reason == "timer" for wait in idle.waits):
            idle, wake = Idle((), None), None  # a worker would start what the caller has called off
        await self.writer.commit([Suspended(at=now, waits=idle.waits, wake_at=idle.wake_at)], wake)

    def _time_left(self) -> float | None:
        deadline = limits.deadline(self._agent, self.writer.state)
        return None if deadline is None else max(deadline - self._now(), 0.001)

    def _on_news(self, _: object = None) -> None:
        self._news.set()
        if self.writer.state.cancel or self.writer.fenced or self._caller.done():
            cut_all(self._interruptible)

    def _cancel_calls(self) -> None:
        for task in self._busy.values():
            task.cancel()
