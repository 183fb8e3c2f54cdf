"""The seam through which an eval replaces the outside world. Live runs have none."""

from typing import Protocol

from backtrail.engine.agents.agent import Agent
from backtrail.errors import InvalidInput
from backtrail.events import Event, Observation
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState
from backtrail.tools.tool import Arguments, Tool


class World(Protocol):
    """Stands in for an agent's tools and for its user."""

    def isolate(self, agent: Agent, run: RunState) -> Agent:
        """Return the agent with nothing left that could change the real world."""

    async def answer(
        self, agent: Agent, run: RunState, call: OpenCall, tool: Tool, args: Arguments
    ) -> Observation | None:
        """Return a call's result, or None if its tool is to run."""

    async def respond(self, run: RunState, reply: list[Event]) -> list[Event]:
        """Return what the user says after this reply of the model."""


def acting_agent(world: World | None, agent: Agent, run: RunState) -> Agent:
    """Return the agent that drives the run here. Only its eval may drive a run of an eval."""
    if world:
        return world.isolate(agent.for_run(run), run)
    if run.fork and run.fork.eval:
        raise InvalidInput(
            f"Run {run.id!r} belongs to the eval {run.fork.eval}, and cannot go on outside it. "
            "To finish it, run that eval again."
        )
    return agent.for_run(run)
