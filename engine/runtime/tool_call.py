"""One attempt at a call: the checks before it, its Intent, the tool, and its Observation."""

from typing import Any

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.core.arguments import arguments, invalid_arguments, recorded_args
from backtrail.engine.core.outcome_events import observe
from backtrail.engine.core.reconcile import reconciled
from backtrail.engine.core.settle import SETTLE
from backtrail.engine.runtime import vault
from backtrail.engine.runtime.call_gates import answer_without_tool, renew_credentials
from backtrail.engine.runtime.data_copies import SetAside
from backtrail.engine.runtime.late_results import append_late, wait_for_thread
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.session import Session
from backtrail.engine.runtime.streaming import Progress, send_live
from backtrail.engine.runtime.subagents import DriveChild, run_child
from backtrail.engine.runtime.working_data import invoke_with_data
from backtrail.engine.runtime.writer import Writer
from backtrail.events import Intent, Json, Observation, Source
from backtrail.projections.run.call_lifecycle import RETRIES, OpenCall
from backtrail.tools.callbacks import call_like_tool
from backtrail.tools.context import ToolContext
from backtrail.tools.execution.cancel_scopes import CancelGroup, CancelScope
from backtrail.tools.execution.durations import seconds
from backtrail.tools.invoke import Outcome, attempt_hook
from backtrail.tools.tool import Arguments, Tool

_OF_TOOL = {"layer": "tool"}


class ToolCalls:
    """Makes the attempts at one run's calls."""

    def __init__(
        self,
        services: Services,
        agent: Agent,
        writer: Writer,
        interruptible: CancelGroup,
        drive_child: DriveChild,
        session: Session,
    ) -> None:
        self._services, self._agent, self._session = services, agent, session
        self._writer, self._interruptible = writer, interruptible
        self._now, self._drive_child = services.clock, drive_child
        self._data_aside: SetAside = {}
        self._writes: set[str] = set()
        """Writes begun here. The id of a read that was never stored can be another's write."""

    async def attempt(self, call: OpenCall, time_left: float | None) -> None:
        services, agent, writer = self._services, self._agent, self._writer
        tool, decided_at, tenant = agent.tool_for(call), writer.rebases, writer.state.tenant
        assert tool
        if (error := self._session.failure()) and not call.has_child:
            await self._record(
                call, Outcome(error=error.model_copy(update=_OF_TOOL), happened=False)
            )
            return
        try:
            args = await self._arguments(tool, call)
        except Exception as cause:  # the tool has changed, or is a fallback
            invalid = invalid_arguments(tool.name, cause)
            await self._record(call, Outcome(error=invalid, happened=False))
            return
        if call.action.key is not None and call.attempt == 0:
            # The reservation names the Action, so that comes first. A commit must not be cut short.
            await writer.flush()
            if writer.rebases != decided_at:
                return
        # A sub-agent that has started is seen through, even by a run that is stopping.
        with CancelScope(None if call.action.child else time_left, self._interruptible) as scope:
            instead = await answer_without_tool(services, agent, writer.state, call, tool, args)
            if instead:
                scope.protect()
                if writer.rebases == decided_at:
                    await writer.commit([instead])
                return
            async with services.rate_limiter.slot(tool):
                if tool.effect != "read":
                    await services.log.refuse_after_loss()
                refusal = await renew_credentials(call, tool)
                admission = refusal or await services.breakers.admit(tool, tenant)
                if writer.rebases != decided_at:
                    return  # someone has stepped in meanwhile
                if isinstance(admission, Outcome):
                    scope.protect()
                    services.lean_mode.count(agent, tool, admission.error, tenant)
                    await self._record(call, admission)
                    return
                if tool.effect != "read":
                    scope.protect()
                    if not await writer.commit([self._intent(call)]):
                        return
                    if call.action.effect == "write":
                        self._writes.add(call.action.call_id)
                if isinstance(tool, AgentTool):
                    drive = self._drive_child
                    writer.add([await run_child(services, agent, writer, call, tool, drive)])
                    return
                given = writer.state
                seen = await self._run(call, tool, args)
            goes_on = seen.then and (
                seen.then.do in RETRIES or (tool.reconcile and seen.then.do == "settle")
            )
            await services.breakers.report(tool, seen, not goes_on, admission, tenant)
            await services.result_cache.keep(agent, given, tool, call.action.args, seen)

    async def reconcile(self, call: OpenCall) -> None:
        tool = self._agent.tool_for(call)
        assert tool

        ctx = self._context(call, tool, call.attempt)

        async def ask() -> Any:
            assert tool.reconcile
            args = await self._arguments(tool, call)
            return await call_like_tool(tool.reconcile, ctx, args, pool=f"reconcile {tool.name}")

        error = self._session.failure()
        asked = Outcome(error=error) if error else await attempt_hook(ask, seconds(tool.timeout))
        await vault.save(self._services.log, self._now())
        seen = reconciled(tool, call, asked, self._now(), exchanges=tuple(ctx.exchanges))
        self._writer.add([seen])
        first_verdict = call.observed[-1].then != SETTLE or call.observed[-1].source != "reconcile"
        if seen.error and (seen.final or seen.then == SETTLE) and first_verdict:
            attempt = next(o for o in call.observed if o.attempt == call.attempt)
            await self._services.breakers.report(tool, attempt, True, (), ctx.run.tenant)

    async def hand_over_results(self) -> None:
        """Append the known results of writes as late results, once the run is another's."""
        for event in self._writer.orphans:
            if isinstance(event, Observation) and event.source in ("tool", "fallback"):
                known = event.write_outcome != "in_doubt" if event.error else event.final
                if known and event.call_id in self._writes:
                    await append_late(self._services, self._writer.state.id, event, event)

    async def _arguments(self, tool: Tool, call: OpenCall) -> Arguments:
        recorded = recorded_args(tool, call.action)
        return arguments(tool, await vault.opened(self._services.log, tool, recorded))

    def _intent(self, call: OpenCall) -> Intent:
        return Intent(
            at=self._now(), call_id=call.action.call_id, tool=call.tool, attempt=call.attempt + 1
        )

    async def _run(self, call: OpenCall, tool: Tool, args: Arguments) -> Observation:
        ctx, began = self._context(call, tool, call.attempt + 1), self._now()
        with self._services.traced(ctx.run, ctx.call_id, ctx.attempt) as ctx.traceparent:
            outcome, data = await invoke_with_data(
                self._agent.data, tool, ctx, args, lambda: self._writer.state, self._data_aside
            )
        await vault.save(self._services.log, self._now())
        seen = await self._record(
            call,
            outcome,
            "tool" if tool.name == call.action.tool else "fallback",
            seconds=round(self._now() - began, 6),
            fee=tool.fee,
            data=data,
            exchanges=tuple(ctx.exchanges),
        )
        self._services.lean_mode.count(self._agent, tool, outcome.error, ctx.run.tenant)
        if outcome.unfinished and tool.effect == "write":
            self._services.spawn(
                wait_for_thread(self._services, tool, ctx, seen, outcome.unfinished)
            )
        return seen

    async def _record(
        self, call: OpenCall, outcome: Outcome, source: Source = "engine", **measured: Json
    ) -> Observation:
        agent, services, called = self._agent, self._services, self._agent.called(call.action)
        assert called
        last_good = None
        if outcome.error and called.keeps_last_good:
            last_good = await services.result_cache.get(
                agent, self._writer.state, called, call.action.args
            )
        observed = observe(
            agent, self._writer.state, call, outcome, self._now(), source, last_good, **measured
        )
        self._writer.add([*observed, *services.alerts.raised_by(called, observed[0])])
        return observed[0]

    def _context(self, call: OpenCall, tool: Tool, attempt: int) -> ToolContext:
        state, call_id = self._writer.state, call.action.call_id
        return ToolContext(
            run_id=state.id,
            call_id=call_id,
            attempt=attempt,
            run_started_at=state.started_at,
            timeout=seconds(tool.timeout),
            run=state,
            engine=self._services.owner,
            on_progress=lambda text, fraction: send_live(
                self._services, state.id, Progress, call_id=call_id, text=text, fraction=fraction
            ),
        )
