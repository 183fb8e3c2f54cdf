"""Lean mode: while a tool fails often, the agents that use it lose their optional tools.

Each process measures its own calls, so a healthy one costs no round trip. The first to see a
high rate tells the others through the key-value store.
"""

from collections import defaultdict, deque
from collections.abc import Callable

from backtrail.engine.agents.agent import Agent
from backtrail.engine.resilience.kv_cache import KvCache, Spawn
from backtrail.engine.resilience.periods import is_within
from backtrail.events import TRANSIENT_KINDS, Error, Json, Notice
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.durations import seconds
from backtrail.tools.policy import BREAKER_OPEN
from backtrail.tools.tool import Tool

_SLICES = 20
_TOOLS_FAULT = TRANSIENT_KINDS | {"internal", "auth"}


class _Window:
    """Attempts and failures in slices of time, so that its size does not follow the traffic."""

    def __init__(self) -> None:
        self._slices: deque[list[int]] = deque()
        self.attempts = self.failures = 0
        self.flagged_slice: int | None = None

    def add(self, index: int, failed: bool) -> None:
        if not self._slices or self._slices[-1][0] != index:
            self._slices.append([index, 0, 0])
            # A later slice is from before the clock stepped back, so its age is unknown.
            while not index - _SLICES < self._slices[0][0] <= index:
                _, attempts, failures = self._slices.popleft()
                self.attempts -= attempts
                self.failures -= failures
        self._slices[-1][1] += 1
        self._slices[-1][2] += failed
        self.attempts += 1
        self.failures += failed


class LoadShedder:
    """Measures each tool's failure rate, and says when runs must drop their optional tools."""

    def __init__(self, kv_cache: KvCache, clock: Callable[[], float], spawn: Spawn) -> None:
        self._kv_cache, self._clock, self._spawn = kv_cache, clock, spawn
        self._windows: dict[tuple[str, float], _Window] = defaultdict(_Window)
        self._unstored: dict[str, Json] = {}
        """Flags on their way to the store. They hold here at once, however slow it is."""

    def count(self, agent: Agent, tool: Tool, error: Error | None, tenant: str | None) -> None:
        if not (rule := agent.lean_mode) or not agent.optional_tools:
            return
        if (
            tenant
            and error
            and (error.kind in ("rate_limit", "auth") or error.type == BREAKER_OPEN)
        ):
            return  # it may be this tenant's alone, and must not take tools from the others
        now, span = self._clock(), seconds(rule.window)
        window, index = self._windows[tool.name, span], int(now / span * _SLICES)
        window.add(index, error is not None and error.kind in _TOOLS_FAULT)
        enough = window.attempts >= rule.min_calls
        high = enough and window.failures >= rule.failure_rate * window.attempts
        flagged = index if high else None
        if flagged != window.flagged_slice:
            window.flagged_slice = flagged
            self._unstored[tool.name] = flag = {"since": now, "until": now + span if high else 0}
            self._spawn(self._store(tool.name, flag))

    async def _store(self, tool_name: str, flag: Json) -> None:
        try:
            await self._kv_cache.update(f"lean.{tool_name}", lambda _: flag)
        finally:
            if self._unstored.get(tool_name) is flag:
                del self._unstored[tool_name]

    async def failing(self, tool_name: str) -> bool:
        flag = self._unstored.get(tool_name) or await self._kv_cache.get(f"lean.{tool_name}")
        return bool(flag and is_within(flag.get("since", 0), flag["until"], self._clock()))

    async def notice(self, agent: Agent, state: RunState) -> Notice | None:
        """What to tell the run, if its tools are to change."""
        watched = agent.by_name if agent.lean_mode and agent.optional_tools else ()
        failing = [name for name in watched if await self.failing(name)]
        withdrawn = agent.optional_tools if failing else ()
        if withdrawn == state.withdrawn:
            return None
        if withdrawn:
            text = (
                f"Lean mode is on, because {', '.join(failing)} keeps failing. These tools are "
                f"withdrawn: {', '.join(withdrawn)}. Do without them, and tell the user "
                "what is missing."
            )
        else:
            text = "Lean mode is over, and all tools are available again."
        return Notice(at=self._clock(), topic="lean_mode", text=text, tools=withdrawn)
