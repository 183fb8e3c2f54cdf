"""Copies an agent, and those that it hands off or delegates to, to record what they do."""

from copy import copy
from functools import cache
from typing import Any, TypeAlias

import agents
from agents import FunctionTool, Handoff, Model

from backtrail.errors import InvalidInput
from backtrail.integrations.openai_agents import calls
from backtrail.integrations.openai_agents.hooks import Hooks, guardrail
from backtrail.integrations.openai_agents.models import recorded_model
from backtrail.integrations.openai_agents.private import agent_of, made_with, with_agent
from backtrail.integrations.openai_agents.running import running
from backtrail.integrations.openai_agents.servers import connected
from backtrail.integrations.wrapped_tools import Declared, ToolsOptions

_Agent: TypeAlias = agents.Agent[Any]
_HOSTED = (
    agents.WebSearchTool,
    agents.FileSearchTool,
    agents.CodeInterpreterTool,
    agents.ImageGenerationTool,
    agents.ToolSearchTool,
)
"""They run inside a model request, and change nothing of the user's."""


class Team:
    """Copies of an agent and of those that it leads to, and what they declare."""

    def __init__(self, options: ToolsOptions) -> None:
        self._options = options
        self.members: dict[int, tuple[_Agent, _Agent]] = {}
        self.declared: dict[str, Declared] = {}
        self.hooks = Hooks(options, self.declared)
        self.is_open = False
        """Whether some tools are known only during a run."""

    def recorded(self, agent: _Agent) -> _Agent:
        """Return the copy of an agent. Raises for what cannot be made durable."""
        if is_recorded(agent):
            return agent
        if id(agent) in self.members:
            return self.members[id(agent)][1]
        kind: Any = type(agent)
        if any(base.__name__ == "SandboxAgent" for base in kind.__mro__):
            raise InvalidInput(f"The sandbox of agent {agent.name} cannot be made durable.")
        for server in (s for s in agent.mcp_servers if getattr(s, "max_retry_attempts", 0)):
            raise InvalidInput(
                f"The MCP server {server.name} would repeat a write that has failed. Leave out its "
                "max_retry_attempts, and declare its reads in tools=, which are then retried."
            )
        twin = copy(agent)
        twin.__class__ = _recording(kind)
        vars(twin)["_backtrail_options"] = self._options
        self.members[id(agent)] = agent, twin
        self.is_open |= (
            bool(agent.mcp_servers) or kind.get_all_tools is not agents.Agent.get_all_tools
        )
        if isinstance(agent.model, Model):
            twin.model = recorded_model(agent.model)
        twin.tools = [self.tool(agent, each) for each in agent.tools]
        twin.handoffs = [self._handoff(each) for each in agent.handoffs]
        twin.hooks = agent.hooks and self.hooks.recorded(agent.hooks, agent.name)
        twin.input_guardrails = list(map(guardrail, agent.input_guardrails))
        twin.output_guardrails = list(map(guardrail, agent.output_guardrails))
        return twin

    def answering(self, first: _Agent) -> list[_Agent]:
        """Return the agents that may give the run's answer."""
        found = {id(first): first}
        for agent in (pending := [first]):
            for each in agent.handoffs:
                to = made_with(each)[0] if isinstance(each, Handoff) else each
                if to and id(to) not in found:
                    pending.append(found.setdefault(id(to), to))
        return pending

    def tool(self, agent: _Agent, tool: Any) -> Any:
        """Return what stands in for one of an agent's tools."""
        if isinstance(tool, _HOSTED) or calls.is_recorded(tool):
            return tool
        if isinstance(tool, agents.HostedMCPTool):
            return self._hosted_server(agent, tool)
        if not isinstance(tool, FunctionTool):
            raise InvalidInput(
                f"The {type(tool).__name__} of agent {agent.name} cannot be made durable, since "
                "its calls cannot be recorded before they run. Use a function tool."
            )
        name = tool.qualified_name
        if inner := agent_of(tool):
            is_one_call = tool.needs_approval or name in self._options
            if not is_one_call and (twin := with_agent(tool, self.recorded)):
                return calls.delegating(tool, twin)
            if any(getattr(each, "needs_approval", False) for each in inner.tools):
                raise calls.nested_approval(inner)
        new = calls.declared(tool, in_a_process="process" in self._options.get(name, {}))
        first = self.declared.setdefault(name, new)
        if (first.parameters, first.returns) != (new.parameters, new.returns):
            # Different tools have this name, and neither may get the other's defaults.
            self.declared[name] = Declared(first.description, timeout=first.timeout)
        return calls.recorded(tool)

    def _hosted_server(self, agent: _Agent, tool: agents.HostedMCPTool) -> agents.HostedMCPTool:
        label = tool.tool_config["server_label"]
        is_read = self._options.get(label) == {"effect": "read"}
        if not (is_read and tool.tool_config.get("require_approval") == "never"):
            raise InvalidInput(
                f"The HostedMCPTool of agent {agent.name} runs inside a model request, which may "
                f'be repeated. If it only reads, say so with tools={{"{label}": {{"effect": '
                '"read"}} and require_approval="never". Otherwise put it in mcp_servers.'
            )
        self.declared[label] = Declared(f"The hosted MCP server {label}.")
        return tool

    def _handoff(self, handoff: Any) -> Any:
        if not isinstance(handoff, Handoff):
            return self.recorded(handoff)
        if target := made_with(handoff)[0]:
            self.recorded(target)
        self.is_open |= target is None
        invoke = self.hooks.handoff(handoff)

        async def hand_over(*given: Any) -> _Agent:
            to = await invoke(*given)
            return (self if id(to) in self.members else Team(self._options)).recorded(to)

        twin = copy(handoff)
        twin.on_invoke_handoff = hand_over
        return twin


def is_recorded(agent: object) -> bool:
    """Return whether the agent is a team's copy."""
    return hasattr(agent, "_backtrail_options")


@cache
def _recording(kind: Any) -> type[_Agent]:
    class Recording(kind):  # type: ignore[misc]
        async def get_all_tools(self, run_context: Any) -> list[Any]:
            """Record also the tools that a server, a subclass or a hook gives during a run."""
            run = running.get()
            for server in self.mcp_servers:
                if run and id(server) not in run.servers:
                    await run.connections.enter_async_context(connected(server))
                    run.servers.add(id(server))
            late = Team(self._backtrail_options)
            return [late.tool(self, each) for each in await super().get_all_tools(run_context)]

    return Recording
