"""The Backtrail run that the SDK's code is in."""

from collections.abc import Callable, Hashable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self

from backtrail.engine.flows.record import Perform
from backtrail.events import Json, Observation
from backtrail.events.run import NeededOutput
from backtrail.integrations.conversation import OWN_CODE
from backtrail.integrations.openai_agents.context import ContextData, ContextFields
from backtrail.integrations.wrapped_agent import Running
from backtrail.projections.run.evolve import changed_data
from backtrail.tools.context import ToolContext


@dataclass(kw_only=True)
class TeamRun(Running):
    """A run as an agent and its handoffs see it. An agent that is used as a tool gets a branch."""

    context: ContextFields
    stream: bool | Callable[[Any], object] = False
    connections: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Keeps the MCP servers that the run has used connected."""
    servers: set[int] = field(default_factory=set)
    path: str = ""
    """The calls that lead to this branch. Parallel branches find their own records by it."""
    turn: object = None
    """Stands for the latest reply. Within one, the SDK may invoke a call twice."""

    def branch(self, call_id: str) -> Self:
        """Return the run of the agent that this call delegates to."""
        self.flow.expected = [each for each in self.flow.expected if each != self.id_of(call_id)]
        return replace(self, path=f"{self.path}{call_id}/", stream=False)

    def id_of(self, call_id: str) -> str:
        """Return a call's id in the log. A later turn's history leaves out those of a branch."""
        return f"{OWN_CODE}{self.path}{call_id}" if self.path else call_id

    def expect(self, call_ids: list[str]) -> None:
        """Note the calls of a reply, which make one step with those of parallel branches."""
        others = self.flow.expected if self.path else ()
        self.flow.expected = [*others, *map(self.id_of, call_ids)]
        self.turn = object()

    async def call(
        self,
        tool: str,
        args: Json,
        call_id: str,
        perform: Perform,
        scope: Hashable = None,
        needs: NeededOutput | None = None,
    ) -> Observation:
        """Make a call, and record with its result what it has set in the context."""

        async def attempt(ctx: ToolContext, args: dict[str, Json]) -> object:
            running.set(None)  # an agent that this code runs is a part of the call
            if not isinstance(ctx.data, ContextData):
                return await perform(ctx, args)
            self.context.restore(ctx.data.context)  # by the earlier calls of this step
            result = await perform(ctx, args)
            self.context.changes()
            ctx.data.context.update(self.context.latest)
            return result

        if call_id in self.gated:
            self.gated.add(self.id_of(call_id))
        seen = await super().call(tool, args, self.id_of(call_id), attempt, scope, needs)
        self.context.restore(changed_data({"context": {}}, seen.data or {})["context"])
        return seen


running: ContextVar[TeamRun | None] = ContextVar("running", default=None)
