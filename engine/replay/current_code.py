"""Runs parts of the agent's current code offline, for a replay."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import NoReturn

from backtrail.engine.agents.agent import Agent
from backtrail.engine.core.arguments import arguments, invalid_arguments, recorded_args
from backtrail.engine.flows.model import Flow, offline_turn
from backtrail.engine.log.encode import encode
from backtrail.engine.models.protocol import Provider
from backtrail.engine.replay.differences import in_definition
from backtrail.engine.replay.offline import Ban, OffRecord, offline
from backtrail.engine.replay.results import Divergence
from backtrail.engine.runtime.backend import Backend
from backtrail.engine.runtime.model_call import call_model
from backtrail.engine.runtime.services import Services
from backtrail.engine.runtime.session import Session
from backtrail.engine.runtime.working_data import invoke_with_data
from backtrail.engine.workflows.workflow import Workflow
from backtrail.errors import InvalidInput
from backtrail.events import AgentDefined, Definition, Event, Fork, Json, Observation
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState
from backtrail.tools.callbacks import call_like_tool
from backtrail.tools.context import ToolContext, current_deps
from backtrail.tools.execution.durations import seconds
from backtrail.tools.function import FunctionTool
from backtrail.tools.invoke import Outcome
from backtrail.tools.tool import Tool


class CurrentCode:
    """The agent as it is now, and which of its tools and model a replay may run."""

    def __init__(self, agent: Agent, tools: Collection[str] = (), model: bool = False) -> None:
        """`tools` are the names of those that run. With `model`, the model function runs too.

        A workflow or a flow always does: it is the agent's code, and no model's judgement.
        """
        self.agent, self.tools = agent, frozenset(tools)
        self.model = model or all(isinstance(each, Workflow | Flow) for each in agent.models)
        self._changes: dict[tuple[str, tuple[str, ...]], list[Divergence]] = {}
        if unknown := sorted(self.tools - runnable(agent).keys()):
            raise InvalidInput(
                f"The agent {agent.name!r} has no @tool function {unknown[0]!r} to replay. "
                f"It has: {', '.join(runnable(agent)) or 'none'}."
            )
        if model and not has_function_model(agent):
            raise InvalidInput(
                f"The model of {agent.name!r} is no plain function, and a replay calls no "
                "provider. To ask it again, fork the run."
            )

    @cached_property
    def definition(self) -> Definition:
        """The agent's definition, masked as the log would store it."""
        _, data = encode(AgentDefined(at=0, definition=self.agent.definition))
        return AgentDefined.model_validate_json(data).definition

    def changes_since(self, recorded: Definition, state: RunState) -> list[Divergence]:
        """Return how the definition differs from the state's `recorded` one. It is cached."""
        if (key := (state.definition, state.withdrawn)) not in self._changes:
            self._changes[key] = list(in_definition(recorded, self.definition, state.withdrawn))
        return self._changes[key]

    def in_fork(self, fork: Fork | None) -> "CurrentCode":
        agent = self.agent.in_fork(fork)
        if agent is self.agent:
            return self
        return CurrentCode(agent, self.tools, self.model and has_function_model(agent))

    def for_run(self, state: RunState) -> "CurrentCode":
        """Return the code of the agent that has the run, which differs after a handoff."""
        agent = self.agent.for_run(state) if state.handed_to else self.agent
        return (
            self
            if agent is self.agent
            else CurrentCode(agent, self.tools, self.model and has_function_model(agent))
        )

    async def call_model(
        self, seen: RunState, now: float, recorded: Sequence[Event] = ()
    ) -> list[Event]:
        """Run one turn of a model function. Raises `OffRecord` if it reaches outside."""
        services = Services(Backend(clock=lambda: now))
        with offline() as ban, offline_turn(recorded, ban.refuse):
            events = await call_model(
                services, self.agent, replace(seen, version=self.agent.version)
            )
        if ban.refusals:
            raise OffRecord(f"the model {ban.refusals[0]}")
        return events

    async def run_tool(
        self, state: RunState, call: OpenCall, recorded: Observation
    ) -> tuple[Outcome, Json]:
        """Run a tool, and return its outcome and its changes to the working data.

        Raises `OffRecord` if the tool needs more than the recorded attempt's exchanges.
        """
        from backtrail.engine.replay.exchanges import RecordedServer  # httpx is slow to import

        tool = self.agent.tool_for(call)
        assert isinstance(tool, FunctionTool)
        try:
            args = arguments(tool, recorded_args(tool, call.action))
        except Exception as cause:
            return Outcome(error=invalid_arguments(tool.name, cause), happened=False), None
        with offline() as ban:
            server = RecordedServer(recorded.exchanges, ban)
            ctx = ToolContext(
                run_id=state.id,
                call_id=call.action.call_id,
                attempt=call.attempt + 1,
                run_started_at=state.started_at,
                timeout=seconds(tool.timeout),
                transport=server.transport,
                run=state,
                engine=_NoEngine(ban),
            )
            here = _in_this_process(tool)
            async with Session(self.agent) as session:
                if tool.takes_context:
                    await session.open(state)
                if error := session.failure():
                    raise OffRecord(f"{tool.name} has no dependencies: {error.message}")
                ctx.deps = (current_deps.get() or (None,))[0]
                outcome, data = await invoke_with_data(self.agent.data, here, ctx, args)
        if ban.refusals:
            raise OffRecord(f"{tool.name} {ban.refusals[0]}")
        was, now = recorded.error, outcome.error
        if server.broke and was and now and was.kind == now.kind:
            return outcome_of(recorded), None  # only the class of a transport's error is recorded
        return outcome, data


@lru_cache(maxsize=256)
def _in_this_process(tool: FunctionTool[..., object]) -> Tool:
    """Return the tool without its process pool, since the ban cannot reach another process."""
    return replace(tool, run=partial(call_like_tool, tool.function, pool=tool.name))


class _NoEngine:
    def __init__(self, ban: Ban) -> None:
        self._ban = ban

    def __getattr__(self, name: str) -> NoReturn:
        raise self._ban.refuse("uses ctx.engine")


def outcome_of(seen: Observation) -> Outcome:
    """Return the outcome that an Observation recorded."""
    declined = seen.write_outcome == "declined"
    return Outcome(seen.output, seen.error, seen.happened, declined, seen.retry_after)


def runnable(agent: Agent) -> dict[str, Tool]:
    """Return the function tools by name. A program's or a server's traffic is not on record."""
    offered = (tool for member in (*agent.team.values(), agent) for tool in member.tools)
    tools = (each for tool in offered for each in (tool, *tool.fallbacks.values()))
    return {tool.name: tool for tool in tools if isinstance(tool, FunctionTool)}


def has_function_model(agent: Agent) -> bool:
    """Return whether all the agent's models are plain functions, and none a provider."""
    return not any(isinstance(model, Provider) for model in agent.models)
