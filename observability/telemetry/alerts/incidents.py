"""Alerts that follow from new events. The memo holds counts and log positions, never content."""

from collections.abc import Iterator

from backtrail.engine.engine import Engine
from backtrail.engine.runtime.cursors import Entry
from backtrail.errors import DamagedLog, RunNotFound
from backtrail.events import (
    TRANSIENT_KINDS,
    Json,
    Notice,
    Observation,
    RunEnded,
    Suspended,
    Thought,
)
from backtrail.events.commit import decode_commit
from backtrail.observability.telemetry.alerts import trends
from backtrail.observability.telemetry.alerts.webhook import Alert, Webhook
from backtrail.observability.telemetry.changes import Change, writes_in_doubt
from backtrail.projections.report.text import duration, one_line, plural
from backtrail.projections.run.state import RunState
from backtrail.tools.policy import BREAKER_OPEN

_MOST_NAMES, _NAME_CHARS = 200, 100
_DOUBTS_KEPT, _DOUBTS_NAMED = 200, 5
_OPENS_WITHIN = 30.0


class Incidents:
    """Alerts on open breakers, slow tools, writes in doubt, bursts of failures and policies."""

    def __init__(self, engine: Engine, webhook: Webhook, memo: dict[str, Json]) -> None:
        self._engine, self._webhook, self._memo = engine, webhook, memo

    async def check_commit(self, entry: Entry, commit: list[Change]) -> None:
        for change in commit:
            if not change.is_inherited:
                for alert in self._alerts(entry, change, commit[-1].after):
                    await self._webhook.send(alert)

    async def check_current_state(self) -> None:
        """Send the alerts that depend on the present: open breakers and unsettled writes."""
        services = self._engine.services
        for name, suspect in list(self._memo.get("suspects", {}).items()):
            if await services.breakers.open_until(name):
                await self._webhook.send(_breaker_open(name))
            if services.clock() > suspect["until"]:
                del self._memo["suspects"][name]
        for tool, doubts in list(self._memo.get("doubts", {}).items()):
            # Doubts that arise during a cooldown are reported after it: each needs a person.
            if await self._webhook.is_due("write_in_doubt", tool):
                if alert := await self._in_doubt(tool, doubts["commits"]):
                    await self._webhook.send(alert)
                del self._memo["doubts"][tool]

    def _alerts(self, entry: Entry, change: Change, run: RunState) -> Iterator[Alert]:
        match event := change.event:
            case _ if run.fork and run.fork.eval:
                pass  # its errors are recorded ones, and its breakers its own
            case Observation() | Thought() if event.error:
                name = event.tool if isinstance(event, Observation) else event.model
                if event.error.type == BREAKER_OPEN:
                    yield _breaker_open(name)
                elif name and event.error.kind in TRANSIENT_KINDS:
                    until = self._engine.services.clock() + _OPENS_WITHIN
                    self._memo_for("suspects", name)["until"] = until
            case Observation(seconds=float(seconds)):
                if slowed := trends.slowdown(self._memo_for("paces", event.tool), seconds):
                    yield _slow(event.tool, *slowed)
            case Suspended():
                earlier = change.suspended.waits if change.suspended else ()
                known = {wait.call_id for wait in earlier if wait.reason == "in_doubt"}
                for call in writes_in_doubt(change.after):
                    if call.action.call_id not in known or call.observed[-1].source == "tool":
                        commits = self._memo_for("doubts", call.tool).setdefault("commits", [])
                        commits[:] = [*commits[-_DOUBTS_KEPT:], [entry.partition, entry.seq]]
            case Notice(topic="alert"):
                about, details = f"{run.id} {change.after.events}", {"run_id": run.id}
                text = f"{one_line(event.text, 280)} Run: {one_line(run.id, 100)}"
                yield Alert("policy", about, text, event.severity, details, once=True)
            case RunEnded() if not run.fork and run.status != "cancelled":
                minutes = self._memo_for("endings", run.agent)
                if found := trends.burst(minutes, event.at, run.outcome == "failed"):
                    yield _burst(run, *found)

    def _memo_for(self, topic: str, name: str) -> dict[str, Json]:
        """Return the memo on one tool or agent. Only the most recently used names are kept."""
        memo, name = self._memo.setdefault(topic, {}), name[:_NAME_CHARS]
        own: dict[str, Json] = memo.pop(name, {})
        if len(memo) >= _MOST_NAMES:
            del memo[next(iter(memo))]
        memo[name] = own
        return own

    async def _in_doubt(self, tool: str, commits: list[list[int]]) -> Alert | None:
        runs = {run.id: run for place in commits if (run := await self._run_at(*place))}
        writes = [
            {"run_id": run.id, "call_id": call.action.call_id}
            for run in runs.values()
            for call in writes_in_doubt(run)
            if call.tool[:_NAME_CHARS] == tool
        ]
        if not writes:
            return None
        lines = [
            f"{plural(len(writes), 'write')} by {tool} may or may not have happened. "
            "Settle each with: backtrail resolve RUN CALL --happened or --did-not-happen",
            *(f"Run {one_line(w['run_id'], 200)}, call {w['call_id']}" for w in writes),
        ]
        text = "\n".join(lines[: 1 + _DOUBTS_NAMED])
        return Alert("write_in_doubt", tool, text, "critical", {"tool": tool, "writes": writes})

    async def _run_at(self, partition: int, seq: int) -> RunState | None:
        found = [
            item async for batch in self._engine.log.scan(partition, seq - 1, seq) for item in batch
        ]
        try:
            return await self._engine.load(decode_commit(found[0][1]).name) if found else None
        except (RunNotFound, DamagedLog):
            return None


def _breaker_open(name: str) -> Alert:
    text = f"The circuit breaker of {name} is open: it keeps failing, so its calls are refused."
    return Alert("breaker_open", name, text, "critical", {"name": name})


def _slow(tool: str, usual: float, latest: float) -> Alert:
    text = (
        f"{tool} still succeeds, but has become slow: a median of {duration(latest)} over its "
        f"last {trends.SLOW_CALLS} calls, where {duration(usual)} is usual."
    )
    details = {"tool": tool, "usual_seconds": usual, "seconds": latest}
    return Alert("slow_tool", tool, text, details=details)


def _burst(run: RunState, failed: int, ended: int) -> Alert:
    text = (
        f"{failed} of {ended} runs of {run.agent} failed in {trends.BURST_MINUTES} minutes. "
        f"The latest: {one_line(run.id, 200)}"
    )
    details = {"agent": run.agent, "failed": failed, "ended": ended, "run_id": run.id}
    return Alert("failure_burst", run.agent, text, "critical", details)
