"""A circuit breaker for each tool, shared by all workers.

Closed, it counts failed calls. Open, it refuses calls until its time is up. Then the one caller
that wins a compare-and-set, which moves that time on, is the probe.
"""

from collections.abc import Callable

from backtrail.engine.guards.mirror import Mirror
from backtrail.events import TRANSIENT_KINDS, Error, Json
from backtrail.tools.durations import seconds
from backtrail.tools.invoke import Outcome, problem
from backtrail.tools.policy import BREAKER_OPEN
from backtrail.tools.tool import Tool

_CLOSED: Json = {}


class Breakers:
    def __init__(self, mirror: Mirror, clock: Callable[[], float]) -> None:
        self._mirror, self._clock = mirror, clock

    async def open_until(self, tool_name: str) -> float | None:
        state = await self._mirror.get(f"breaker.{tool_name}")
        return state.get("open_until") if state else None

    async def admit(self, tool: Tool) -> Outcome | bool:
        """The refusal, or whether this attempt is the probe."""
        if not tool.breaker or (until := await self.open_until(tool.name)) is None:
            return False
        # While the probe runs, no other may start, however short the cooldown.
        probe_for = max(seconds(tool.breaker.cooldown), seconds(tool.timeout))

        def take_probe(state: Json) -> Json:
            due = state and state.get("open_until", float("inf")) <= self._clock()
            return {"open_until": self._clock() + probe_for} if due else None

        if until <= self._clock():
            if await self._mirror.update(f"breaker.{tool.name}", take_probe):
                return True
            if (until := await self.open_until(tool.name)) is None:
                return False
        message = f"{tool.name} was not called: it keeps failing, so its circuit breaker is open."
        return Outcome(
            error=problem("tool", "unavailable", BREAKER_OPEN, message),
            happened=False,
            retry_after=min(until - self._clock(), seconds(tool.breaker.cooldown)),
        )

    async def report(self, tool: Tool, error: Error | None, gave_up: bool, probe: bool) -> None:
        breaker, key = tool.breaker, f"breaker.{tool.name}"
        failed = error is not None and error.kind in TRANSIENT_KINDS
        if not breaker or not (failed or await self._mirror.get(key)):
            return
        if failed and not (gave_up or probe):
            return

        def change(state: Json) -> Json:
            if state and "open_until" in state and not probe:
                return None  # this call began before it opened
            if not failed:
                return _CLOSED if state else None
            failures = (state or {}).get("failures", 0) + 1
            if probe or failures >= breaker.failures:
                return {"open_until": self._clock() + seconds(breaker.cooldown)}
            return {"failures": failures}

        await self._mirror.update(key, change)
