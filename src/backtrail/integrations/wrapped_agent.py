"""Another framework's agent as an `Agent`, and one run of it."""

from collections.abc import Awaitable, Callable, Hashable, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

from backtrail.engine.agents.agent import Agent
from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.flows.model import Flow
from backtrail.engine.flows.record import Perform
from backtrail.engine.models.protocol import Setup
from backtrail.engine.models.reply import Call
from backtrail.errors import InvalidInput
from backtrail.events import Json, Observation
from backtrail.events.run import NeededOutput
from backtrail.events.values import storable
from backtrail.integrations.conversation import OWN_CODE
from backtrail.integrations.requests import counted
from backtrail.integrations.wrapped_tools import Declared, ToolsOptions, logged_name, wrapped_tool
from backtrail.tools.tool import Tool


@dataclass
class Running:
    """The Backtrail run that a framework's code is in."""

    flow: Coroutine
    agent: "WrappedAgent"
    gated: set[str] = field(default_factory=set)
    """The ids of the calls that the framework wants approved."""

    async def call(
        self,
        tool: str,
        args: Json,
        call_id: str,
        perform: Perform,
        scope: Hashable = None,
        needs: NeededOutput | None = None,
    ) -> Observation:
        """Make a call that the framework has asked for. `scope` is as for `Coroutine.call`."""
        name = logged_name(tool, self.agent.options.get(tool, {}))
        call = Call(name, args, call_id, approve=call_id in self.gated, needs_output=needs)
        return await self.flow.call(call, counted(self.flow, perform), scope)

    async def call_code(
        self,
        name: str,
        args: Json,
        place: str,
        perform: Perform,
        scope: Hashable = None,
        needs: NeededOutput | None = None,
    ) -> Observation:
        """Run a node or a hook as a call. `place` tells it from the others of its step."""
        return await self.call(name, args, f"{OWN_CODE}{place}", perform, scope, needs)


class WrappedAgent(Flow):
    """Another framework's agent as a model. `find_model` gives the framework's model for a name."""

    def __init__(
        self,
        run: Callable[[Coroutine, "WrappedAgent"], Awaitable[object]],
        find_model: Callable[[str], object],
        tools: ToolsOptions,
        setup: Setup = Flow.setup,
    ) -> None:
        super().__init__(self._body)
        self.setup = setup
        self._run, self._find_model, self.options = run, find_model, tools
        self._found: dict[str, Tool] = {}
        self.new_instructions: str | None = None
        self.new_model: Any = None
        """What a fork or an eval tries in place of the agent's own."""

    def with_tools(
        self, name: str, declared: Mapping[str, Declared], more_may_come: bool, **options: Any
    ) -> Agent:
        """Return the Agent. `more_may_come` if some tools are known only once a run has begun."""
        if not more_may_come and (unknown := self.options.keys() - declared.keys()):
            known = ", ".join(declared) or "none"
            raise InvalidInput(f"Agent {name} has no tool {min(unknown)!r}. It has: {known}.")
        listed = [
            wrapped_tool(
                key, declared.get(key, Declared()), self.options.get(key, {}), self.perform
            )
            for key in {**declared, **self.options}
        ]
        return self.agent(name, tools=listed, **options)

    def tool_named(self, name: str) -> Tool:
        """Return a tool that the framework found during a run, which is a write."""
        if name not in self._found:
            self._found[name] = wrapped_tool(name, Declared(), {}, self.perform)
        return self._found[name]

    def changed(self, instructions: str | None, model: str | None) -> Self:
        """Return a copy that uses these instructions or this model."""
        twin = copy(self)
        twin.body, twin.new_instructions = twin._body, instructions
        if instructions is not None:
            twin.setup = twin.setup._replace(instructions=instructions)
        if model:
            twin.setup = twin.setup._replace(model={"name": model})
        try:
            twin.new_model = model and self._find_model(model)
        except Exception as error:  # each framework has its own, and so has each provider
            raise InvalidInput(f"The agent's framework cannot use {model!r}: {error}") from None
        return twin

    async def _body(self, flow: Coroutine) -> object:
        return await self._run(flow, self)


def model_setup(name: str, settings: Mapping[str, object]) -> Json:
    """Return a model's name with the settings that shape its replies. Others may hold keys."""
    shaping = "temperature", "top_p", "max_tokens", "thinking", "reasoning", "tool_choice"
    kept = {key: storable(settings[key]) for key in shaping if settings.get(key) is not None}
    return {"name": name, **kept}


def tools_options(name: str, tools: ToolsOptions | None) -> ToolsOptions:
    """Return what a user gave as `tools=`, once its shape is checked."""
    if tools is None:
        return {}
    if not (isinstance(tools, Mapping) and all(isinstance(o, Mapping) for o in tools.values())):
        example = '{"lookup": {"effect": "read"}}'
        raise InvalidInput(f"Agent {name}: tools takes options by name, as in {example}.")
    return tools
