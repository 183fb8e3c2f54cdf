"""What a worker does about one wake-up.

Invariant: a wake-up is acknowledged only when its run has ended, or waits for something that will
bring another. While anyone holds the run it stays queued, and so outlives that holder.
"""

import asyncio
import logging
import math
from collections.abc import Sequence

from backtrail.engine.agents.agent import Agent
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.nats.wakeups import WakeUp
from backtrail.engine.runtime.claims import Claims
from backtrail.engine.runtime.loading import refresh
from backtrail.engine.runtime.services import Services
from backtrail.engine.workers import queue_consumer
from backtrail.engine.workers.registry import refer
from backtrail.engine.workers.slots import Share
from backtrail.events import Position
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState

logger = logging.getLogger("backtrail.worker")

_LONGEST_BACKOFF = 1.0
"""A longer backoff becomes a timer, and frees its slot."""
_SOON = 0.2
_TRIES_TO_FIND = 8


def slots_needed(state: RunState, limit: int, concurrency: int) -> int:
    """Return how many slots a run takes: more as it loses workers, and all for its last chance.

    So a run that reaches the crash limit was alone when its worker died.
    """
    deaths = state.crashes + (state.worker is not None)
    chances = limit - deaths
    if deaths == 0 or chances <= 0 or (deaths == 1 and chances > 1):
        return 1
    return math.ceil(concurrency * 0.25 ** (chances - 1)) or 1


class WakeUpHandler:
    """Loads the run that a wake-up names, claims it and drives it."""

    def __init__(
        self, services: Services, log: JetStreamLog, agents: Sequence[Agent], concurrency: int
    ) -> None:
        self._services, self._log, self._concurrency = services, log, concurrency
        self._agents = {agent.name: agent for agent in agents}
        # Separate from the engine's claims, so that a drain does not stop `engine.run`.
        self.claims = Claims(services)
        self._draining = False

    def drain(self) -> None:
        self._draining = True
        self.claims.drain()

    async def handle(self, wake_up: WakeUp, share: Share, tries: int) -> float | None:
        """Drive the run if it can go on. Return the seconds until the next try, if any."""
        found = await self._services.open_runs.get(wake_up.run) or await self._find(wake_up.run)
        if found is None or found[1].seq < wake_up.seq:
            # A former leader may have answered. If it stays so, the run was erased or rolled back.
            if tries < _TRIES_TO_FIND:
                return queue_consumer.ACK_WAIT
            if found is None:
                return None
        state, end = found
        if state.fork and state.fork.eval:
            return None  # only its eval has the recorded world
        if state.ended or not (agent := self._agents.get(state.agent)):
            return None
        if await self._refer(agent.for_run(state), state, wake_up):
            return queue_consumer.ACK_WAIT
        while share.count < (
            needed := slots_needed(state, agent.limits.crashes, self._concurrency)
        ):
            if state.worker and await self._services.presence.holds(state.worker):
                return queue_consumer.ACK_WAIT
            logger.warning(
                "Run %r keeps losing workers, so fewer runs may share its worker.", state.id
            )
            await share.grow(needed)
            state, end = await refresh(self._log, state, end)
        watch = (
            asyncio.create_task(self._release_after_step(state, end, share))
            if share.count > 1
            else None
        )
        try:
            state, _ = await self.claims.advance(agent, state, end, _LONGEST_BACKOFF)
        finally:
            if watch:
                watch.cancel()
        return self._redeliver_after(wake_up, state)

    async def _find(self, id_digest: str) -> tuple[RunState, Position] | None:
        if found := await self._log.find_run(id_digest):
            run_id, (events, end) = found
            return fold(RunState(run_id), events), end
        return None

    def _redeliver_after(self, wake_up: WakeUp, state: RunState) -> float | None:
        if state.ended:
            return None
        if self._draining:
            return 0
        if state.worker:
            return queue_consumer.ACK_WAIT
        if wake_up.at and state.wake_at == wake_up.at:  # the clock was set back meanwhile
            return max(wake_up.at - self._services.clock(), _SOON)
        return None

    async def _refer(self, agent: Agent, state: RunState, wake_up: WakeUp) -> bool:
        """In a deploy, pass a run to a worker that still has a tool which this one lacks."""
        if all(agent.tool_for(call) for call in state.calls.values()):
            return False
        mine = await self._services.definitions.store(agent, self._services.clock())
        if state.definition == mine:
            return False
        return await refer(self._log.requester, state.agent, state.definition, wake_up)

    async def _release_after_step(self, state: RunState, end: Position, share: Share) -> None:
        """Give back the extra slots once the run is past the step on which workers died."""
        crashed = state.worker
        while state.crashes or state.worker == crashed:
            await asyncio.sleep(_SOON)
            state, end = await refresh(self._log, state, end)
        share.shrink(1)
