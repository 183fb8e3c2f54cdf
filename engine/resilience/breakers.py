"""A circuit breaker for each tool and model, shared by all workers.

Closed, it counts failed calls. Open, it refuses calls until its time is up. Then the one caller
that wins a compare-and-set, which moves that time on, is the probe.

A tenant's rate limits are its own, so each tenant has a further breaker that counts only those.
"""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

from backtrail.engine.log.protocol import digest
from backtrail.engine.resilience.kv_cache import KvCache
from backtrail.engine.resilience.periods import is_within
from backtrail.events import TRANSIENT_KINDS, Json, Observation, Thought
from backtrail.events.errors import make_error
from backtrail.tools.execution.durations import Seconds, seconds
from backtrail.tools.invoke import Outcome
from backtrail.tools.limits import Breaker
from backtrail.tools.policy import BREAKER_OPEN

_CLOSED: Json = {}
_FIRST_ATTEMPTS_PER_FAILURE = 4


class Guarded(Protocol):
    """What a breaker protects: a tool or a model."""

    @property
    def name(self) -> str: ...
    @property
    def breaker(self) -> Breaker | None: ...
    @property
    def timeout(self) -> Seconds: ...


@lru_cache(maxsize=1024)
def _key(name: str) -> str:
    return f"breaker.{digest(name)}"


def breaker_names(tool: str, tenant: str | None) -> tuple[str, ...]:
    """Name the breakers that a call passes. The tenant's own comes first."""
    return (tool,) if tenant is None else (f"{tool}\n{tenant}", tool)


class Breakers:
    """Admits or refuses calls, and counts their failures."""

    def __init__(self, kv_cache: KvCache, clock: Callable[[], float]) -> None:
        self._kv_cache, self._clock = kv_cache, clock
        self._succeeded_at: dict[str, float] = {}
        self._failing: Counter[str] = Counter()

    async def open_until(self, tool_name: str) -> float | None:
        """When the next probe is due, or None if the breaker is closed."""
        return self._probe_due(await self._kv_cache.get(_key(tool_name)))

    async def admit(self, tool: Guarded, tenant: str | None = None) -> Outcome | tuple[str, ...]:
        """Return the refusal, or else the breakers for which this attempt is the probe."""
        probes: tuple[str, ...] = ()
        for name in breaker_names(tool.name, tenant):
            if isinstance(found := await self._admit(tool, name), Outcome):
                return found
            probes += (name,) * found
        return probes

    async def report(
        self,
        tool: Guarded,
        attempt: Observation | Thought,
        gave_up: bool,
        probe: tuple[str, ...],
        tenant: str | None = None,
    ) -> None:
        """Count an attempt. With `gave_up`, its call has no further attempt coming."""
        kind, names = attempt.error and attempt.error.kind, breaker_names(tool.name, tenant)
        blamed = names[0 if kind == "rate_limit" else -1] if kind in TRANSIENT_KINDS else None
        for name in names:
            await self._count(tool.breaker, name, attempt, name == blamed, gave_up, name in probe)

    async def _admit(self, tool: Guarded, name: str) -> Outcome | bool:
        if not tool.breaker or (until := await self.open_until(name)) is None:
            return False
        # While the probe runs, no other may start, however short the cooldown.
        probe_for = max(seconds(tool.breaker.cooldown), seconds(tool.timeout))

        def take_probe(state: Json) -> Json:
            due = self._probe_due(state)
            return self._open_for(probe_for) if due is not None and due <= self._clock() else None

        if until <= self._clock():
            if await self._kv_cache.update(_key(name), take_probe):
                return True
            if (until := await self.open_until(name)) is None:
                return False
        message = f"{tool.name} was not called: it keeps failing, so its circuit breaker is open."
        return Outcome(
            error=make_error("tool", "unavailable", BREAKER_OPEN, message),
            happened=False,
            retry_after=min(until - self._clock(), seconds(tool.breaker.cooldown)),
        )

    async def _count(
        self,
        breaker: Breaker | None,
        name: str,
        attempt: Observation | Thought,
        failed: bool,
        gave_up: bool,
        probe: bool,
    ) -> None:
        key = _key(name)
        if not failed:
            self._succeeded_at[name], self._failing[name] = attempt.at, 0
        if not breaker or not (failed or await self._kv_cache.get(key)):
            return
        # Timeouts end late and together. They are not in a row if others succeeded meanwhile.
        began = attempt.at - (attempt.seconds or 0)
        overtaken = began < self._succeeded_at.get(name, 0) <= self._clock()
        if failed and overtaken and not probe:
            return
        # A busy tool need not wait for any call's last attempt to know that it is down.
        self._failing[name] += failed and isinstance(attempt, Observation) and attempt.attempt == 1
        swamped = self._failing[name] >= _FIRST_ATTEMPTS_PER_FAILURE * breaker.failures
        if failed and not (gave_up or probe or swamped):
            return

        def change(state: Json) -> Json:
            if state and "open_until" in state and not probe:
                return None  # this call began before it opened
            if not failed:
                return _CLOSED if state else None
            failures = (state or {}).get("failures", 0) + 1
            if probe or swamped or failures >= breaker.failures:
                return self._open_for(seconds(breaker.cooldown))
            return {"failures": failures}

        await self._kv_cache.update(key, change)

    def _open_for(self, span: float) -> Json:
        now = self._clock()
        return {"since": now, "open_until": now + span}

    def _probe_due(self, state: Json) -> float | None:
        if not state or "open_until" not in state:
            return None
        now, until = self._clock(), float(state["open_until"])
        return until if is_within(state.get("since", until), until, now) else min(until, now)
