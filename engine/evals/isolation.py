"""Keeps an eval's runs away from the real world, and from all that live runs share."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NoReturn

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.agents.handoffs import Handoff
from backtrail.engine.coordination.memory import MemoryKeyValue, MemorySignals
from backtrail.engine.engine import Engine
from backtrail.engine.evals.trials import Trial
from backtrail.engine.runtime.backend import Backend
from backtrail.engine.runtime.services import Services
from backtrail.events import Event, Observation, Thought
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState, child_id
from backtrail.tools.tool import Arguments, Tool


class RecordedWorld:
    """The `World` of one eval. Its `services` have breakers and caches of their own."""

    def __init__(
        self, engine: Engine, live: Collection[str], on_reply: Callable[[Thought], None]
    ) -> None:
        self.services = Services(private(engine.backend), engine)
        self.services.world = self
        self._live, self._on_reply = live, on_reply
        self._trials: dict[str, Trial] = {}
        self._isolated: dict[tuple[Agent, int], Agent] = {}

    def enter(self, trial: Trial) -> None:
        """Answer for this trial's runs from now on."""
        self._trials[trial.id] = trial

    def leave(self, trial: Trial) -> None:
        """Forget a trial, so that memory follows the trials under way."""
        self._trials = {name: each for name, each in self._trials.items() if each is not trial}

    def isolate(self, agent: Agent, run: RunState) -> Agent:
        """Return the agent with nothing left that could change the real world."""
        original = self._trials[run.id].case.original.state
        # An import holds a whole conversation, where a live run's limit is for one turn of it.
        more_steps = len(original.steps) if original.imported and not run.parent else 0
        if (agent, more_steps) not in self._isolated:
            self._isolated[agent, more_steps] = _isolated(agent, self._live, more_steps)
        return self._isolated[agent, more_steps]

    async def answer(
        self, agent: Agent, run: RunState, call: OpenCall, tool: Tool, args: Arguments
    ) -> Observation | None:
        """Return a call's result, or None if its tool is to run."""
        trial = self._trials[run.id]
        if call.action.child:
            self._trials[child_id(run.id, call.action.call_id)] = trial
        return await trial.answer(agent, run, call, tool, args, self.services.clock())

    async def respond(self, run: RunState, reply: list[Event]) -> list[Event]:
        """Count the reply's cost, and return the recorded user's turn that answers it."""
        assert isinstance(reply[0], Thought)
        self._on_reply(reply[0])
        turn = None if run.parent else await self._trials[run.id].user_turn(run, reply)
        if turn is None or turn.is_last:
            return []
        now = self.services.clock()
        return [
            message.model_copy(update={"at": now, "key": "" if place else turn.key})
            for place, message in enumerate(turn.messages)
        ]


def private(backend: Backend) -> Backend:
    """Return a backend on the same log, with breakers and caches that no live run sees."""
    return replace(backend, kv=MemoryKeyValue(), signals=MemorySignals())


def _isolated(agent: Agent, live: Collection[str], more_steps: int) -> Agent:
    needs_deps = live or any(hasattr(model, "session") for model in agent.models)
    # An eval may rest for days, and nobody is there to end a pause.
    limits = replace(agent.limits, seconds=None, steps=agent.limits.steps + more_steps)
    return replace(
        agent,
        tools=[_disarmed(tool, live) for tool in agent.tools],
        deps=agent.deps if needs_deps else None,
        limits=limits,
        lean_mode=None,
        pause_on_model_failure=False,
    )


def _disarmed(tool: Tool, live: Collection[str]) -> Tool:
    if tool.effect == "read" and tool.name in live:
        return tool
    return replace(
        tool,
        run=tool.run if isinstance(tool, Handoff | AgentTool) else _never,
        approve=False,
        key=None,
        key_space="",
        undo=None,
        reconcile=None,
        on={},
        fallback=(),
        cache=0.0,
    )


def _never(*_: object) -> NoReturn:
    raise AssertionError("An eval tried to run a tool that its record must answer.")
