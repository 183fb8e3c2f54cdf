"""Who acts for a run. A claim is an event, so taking a run also fences its last holder."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from itertools import count
from secrets import token_hex

from backtrail.engine.agents.agent import Agent
from backtrail.engine.core.commands import Idle
from backtrail.engine.core.decide import decide
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict
from backtrail.engine.runtime import vault
from backtrail.engine.runtime.call_gates import refuse_claim_after_loss
from backtrail.engine.runtime.interventions import tell_parent
from backtrail.engine.runtime.loading import refresh
from backtrail.engine.runtime.reused_ids import refuse_if_different
from backtrail.engine.runtime.runner import Runner
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.shielding import Caller
from backtrail.engine.runtime.subagent_updates import untold_news
from backtrail.engine.runtime.world import acting_agent
from backtrail.events import Claimed, Event, Journal, Position
from backtrail.projections.run.evolve import evolve, fold
from backtrail.projections.run.state import RunState

logger = logging.getLogger("backtrail")

_ASK_HOLDER_EVERY = 0.5


class Claims:
    """Takes runs for this process, and drives each with a Runner."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._process, self._numbers = token_hex(8), count(1)
        self._held: set[str] = set()
        self._runners: dict[Runner, str] = {}
        self._draining = False

    async def drive_until_idle(
        self,
        agent: Agent,
        state: RunState,
        end: Position,
        patience: float,
        caller: Caller | None = None,
    ) -> RunState:
        """Drive the run, or follow whoever does, until it ends or waits."""
        while True:
            state, end = await self.advance(agent, state, end, patience, caller)
            if state.status != "running" or self._lets_go(caller):
                return state
            holder, pause, waited = state.worker, 0.005, 0.0
            while holder and state.worker == holder and waited < _ASK_HOLDER_EVERY:
                await asyncio.sleep(pause)
                waited, pause = waited + pause, min(2 * pause, 0.1)
                state, end = await refresh(self._services.log, state, end)

    async def advance(
        self,
        agent: Agent,
        state: RunState,
        end: Position,
        patience: float,
        caller: Caller | None = None,
    ) -> tuple[RunState, Position]:
        """Drive the run if it can go on. If another worker holds it, `state.worker` says so."""
        refuse_if_different(state, agent.name)
        only_waits = partial(self._only_waits, patience=patience)
        while not (state.ended or self._lets_go(caller)):
            if state.worker and await self._is_held(state.worker):
                break
            news = await untold_news(self._services, agent, state, only_waits)
            if not (state.worker or news) and only_waits(agent, state):
                break
            try:
                return await self.drive(agent, state, end, patience, news, caller)
            except Conflict:
                state, end = await refresh(self._services.log, state, end)
        return state, end

    async def drive(
        self,
        agent: Agent,
        state: RunState,
        end: Position,
        patience: float,
        first: Sequence[Event] = (),
        caller: Caller | None = None,
    ) -> tuple[RunState, Position]:
        """Claim the run, in one commit with `first`, and drive it. `Conflict` if it has moved.

        A sub-agent's run is given its parent's `caller`, so that the two stop together.
        """
        if caller is None:
            shielded = partial(self.drive, agent, state, end, patience, first)
            return await self._services.shields.run(shielded)
        services = self._services
        agent = acting_agent(services.world, agent, fold(state, first))
        await refuse_claim_after_loss(services.log, agent, state.id, end)
        await services.presence.announce(self._process, self._held.__contains__)
        definition = await services.definitions.store(agent, services.clock())
        claim = f"{self._process}.{next(self._numbers)}"
        claimed = Claimed(
            at=services.clock(), worker=claim, version=agent.version, definition=definition
        )
        encoded = [encode(event) for event in (*first, claimed)]
        state = await services.conversations.joined(fold(state, (event for event, _ in encoded)))
        state = agent.typed(state)
        self._held.add(claim)
        runner = None
        try:
            with services.open_runs.appending(state.id):
                end = await services.log.append(Journal(state.id), end, [b for _, b in encoded])
            drive_child = partial(self.drive_until_idle, patience=patience, caller=caller)
            runner = Runner(services, agent, state, end, patience, drive_child, caller)
            self._runners[runner] = state.id
            if self._draining:
                runner.drain()
            with services.traced(state):
                await vault.driving(services, agent, state, runner.drive)
                logger.debug("The run is %s.", runner.writer.state.status)
            state, end = runner.writer.state, runner.writer.position
        finally:
            self._held.remove(claim)
            if runner:
                del self._runners[runner]
        services.open_runs.keep(state, end)
        if state.parent and state.parent.run_id not in self._runners.values():
            await tell_parent(services, state)
        return state, end

    def drain(self) -> None:
        """Take no more runs, and let go of each one once its calls under way have ended."""
        self._draining = True
        for runner in self._runners:
            runner.drain()

    def on_nudge(self, data: bytes) -> None:
        run_id = data.decode()
        for runner in [runner for runner, held in self._runners.items() if held == run_id]:
            runner.nudge()

    def _lets_go(self, caller: Caller | None) -> bool:
        return self._draining or (caller is not None and caller.done())

    async def _is_held(self, claim: str) -> bool:
        if claim.partition(".")[0] == self._process:
            return claim in self._held
        return await self._services.presence.holds(claim)

    def _only_waits(self, agent: Agent, state: RunState, patience: float) -> bool:
        """Whether a claim would do nothing but record the same waits again."""
        if state.status != "waiting":
            return False
        now = self._services.clock()
        match decide(agent.for_run(state), evolve(state, Claimed(at=now, worker="")), now):
            case [Idle() as idle]:
                same = (idle.waits, idle.wake_at) == (state.waiting, state.wake_at)
                return same and not idle.is_brief(now, patience)
        return False
