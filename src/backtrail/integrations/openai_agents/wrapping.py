"""`durable` for an agent of the OpenAI Agents SDK."""

import json
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import agents
from agents import FunctionTool, Handoff, Model, RunConfig, Runner
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)

from backtrail.engine.agents.agent import Agent
from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.flows.failures import call_failed
from backtrail.engine.models.reply import Call
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import as_text, storable
from backtrail.integrations.conversation import (
    converse,
    data_url,
    earlier_messages,
    output_type,
    parts_of,
)
from backtrail.integrations.openai_agents.models import (
    RecordedModel,
    RecordedProvider,
    Running,
    running,
)
from backtrail.integrations.wrapped_tools import (
    Declared,
    ToolsOptions,
    WrappedAgent,
    is_for_the_model,
)
from backtrail.projections.run.state import RunState
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.execution.awaitable import awaitable

_HOSTED = (
    agents.WebSearchTool,
    agents.FileSearchTool,
    agents.CodeInterpreterTool,
    agents.ImageGenerationTool,
    agents.ToolSearchTool,
)
"""They run inside a model request, and change nothing of the user's."""
_RUN_OPTIONS = {"max_turns", "hooks", "run_config", "error_handlers"}


def durable(
    agent: agents.Agent[Any],
    name: str = "",
    *,
    tools: ToolsOptions | None = None,
    stream: bool | Callable[[Any], object] = False,
    run_options: dict[str, Any] | None = None,
    **options: Any,
) -> Agent:
    """Return an Agent that runs an SDK agent and its handoffs, and records requests and calls.

    `tools` gives the options of `@tool` by name, `run_options` go to `Runner.run`, and the other
    options are those of `Agent`. `deps` gives the context. With `stream`, the model's text reaches
    `engine.follow`.
    """
    if not isinstance(agent, agents.Agent):
        raise InvalidInput(f"durable takes an agent of the OpenAI Agents SDK, not {agent!r:.80}.")
    name, extra = name or agent.name, dict(run_options or {})
    for option in extra.keys() - _RUN_OPTIONS:
        raise InvalidInput(
            f"Agent {name}: run_options cannot take `{option}`. It takes "
            f"{', '.join(sorted(_RUN_OPTIONS))}. For a conversation, start a run with continues=."
        )
    team = _Team()
    first, given_config = team.recorded(agent), extra.pop("run_config", None)
    if given_config and given_config.sandbox:
        raise InvalidInput(f"The sandbox of agent {name} cannot be made durable.")

    async def body(flow: Coroutine) -> object:
        running.set(run := Running(flow, stream))
        active, history = first, list(_history(flow.run))
        config = _config(given_config or RunConfig())  # the SDK's defaults may be set late

        async def respond(input: Json) -> object:
            nonlocal active, history
            given: Any = [*history, *_message(input)]
            result = await Runner.run(active, given, context=flow.deps, run_config=config, **extra)
            while result.interruptions:
                state = _with_gates(run, result)
                result = await Runner.run(active, state, run_config=config, **extra)
            active, history = result.last_agent, result.to_input_list()
            return result.final_output

        return await converse(flow, respond)

    members = [original for original, _ in team.members.values()]
    options.setdefault("output", output_type([each.output_type or str for each in members]))
    return WrappedAgent(body).with_tools(name, team.tools, tools, team.is_open, **options)


def _with_gates(run: Running, result: agents.RunResult) -> Any:
    """Pass the SDK's approvals on to the calls' own Actions, which wait for a person."""
    state = result.to_state()
    for item in result.interruptions:
        if item.call_id not in run.asked:
            raise InvalidInput(
                f"{item.name} needs approval inside an agent that is used as a tool, which cannot "
                "wait. Hand off to that agent, or set `approve` on the tool that runs it."
            )
        run.gated.add(item.call_id)
        state.approve(item)
    return state


class _Team:
    """Copies of an agent and of those that it hands off to, which record what they do."""

    def __init__(self) -> None:
        self.members: dict[int, tuple[agents.Agent[Any], agents.Agent[Any]]] = {}
        self.tools: dict[str, Declared] = {}
        self.is_open = False
        """Whether a handoff leads to an agent that is known only during a run."""

    def recorded(self, agent: agents.Agent[Any]) -> agents.Agent[Any]:
        if id(agent) in self.members:
            return self.members[id(agent)][1]
        if agent.mcp_servers or type(agent).__name__ == "SandboxAgent":
            what = "mcp_servers" if agent.mcp_servers else "sandbox"
            raise InvalidInput(
                f"The {what} of agent {agent.name} cannot be made durable. Give it function tools."
            )
        twin = copy(agent)
        self.members[id(agent)] = agent, twin
        if isinstance(agent.model, Model):
            twin.model = RecordedModel(agent.model)
        twin.tools = [self._tool(agent, each) for each in agent.tools]
        twin.handoffs = [self._handoff(each) for each in agent.handoffs]
        twin.input_guardrails = list(map(_guardrail, agent.input_guardrails))
        twin.output_guardrails = list(map(_guardrail, agent.output_guardrails))
        return twin

    def _tool(self, agent: agents.Agent[Any], tool: Any) -> Any:
        if isinstance(tool, _HOSTED):
            return tool
        if not isinstance(tool, FunctionTool):
            raise InvalidInput(
                f"The {type(tool).__name__} of agent {agent.name} cannot be made durable, since "
                "its calls cannot be recorded before they run. Use a function tool."
            )
        schema = tool.params_json_schema
        fields = schema.get("properties", {})
        defaults = {key: each["default"] for key, each in fields.items() if "default" in each}
        declared = Declared(tool.description, schema, defaults.__or__, tool.timeout_seconds)
        self.tools.setdefault(tool.name, declared)
        # The SDK would turn an exception or a timeout into text, and hide a write in doubt.
        raising, twin = set_function_tool_failure_error_function(copy(tool), None), copy(tool)
        twin.on_invoke_tool, twin.timeout_seconds = partial(_call, tool, raising), None
        return twin

    def _handoff(self, handoff: Any) -> Any:
        if not isinstance(handoff, Handoff):
            return self.recorded(handoff)
        # Only so that its tools are declared, and a misspelt name in `tools` is caught.
        if target := (getattr(handoff, "_agent_ref", None) or (lambda: None))():
            self.recorded(target)
        self.is_open |= target is None

        async def hand_over(*given: Any) -> agents.Agent[Any]:
            to = await handoff.on_invoke_handoff(*given)
            return (self if id(to) in self.members else _Team()).recorded(to)

        twin = copy(handoff)
        twin.on_invoke_handoff = hand_over
        return twin


async def _call(tool: FunctionTool, raising: FunctionTool, ctx: Any, text: str) -> Any:
    run = running.get()
    assert run

    async def perform(_: ToolContext, args: dict[str, Any]) -> object:
        running.set(None)  # an agent that the tool runs is a part of this call
        try:
            return await raising.on_invoke_tool(ctx, json.dumps(args))
        except agents.ModelBehaviorError as error:
            if not str(error).startswith(f"Invalid JSON input for tool {tool.name}"):
                raise
            raise ToolError(str(error), "invalid_input", happened=False) from None

    call = Call(tool.name, text, ctx.tool_call_id, approve=ctx.tool_call_id in run.gated)
    seen = await run.flow.call(call, perform, scope=run.replies)
    if not seen.error:
        return storable(seen.output)
    if is_for_the_model(seen):
        return seen.error.message
    error = call_failed(seen)
    told = await maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=ctx, error=error
    )
    if told is None:
        raise error
    return told


def _guardrail(guardrail: Any) -> Any:
    """Record a guardrail's verdict, since it often asks a model of its own."""
    name, judge = guardrail.get_name(), awaitable(guardrail.guardrail_function, "guardrails")

    async def judged(*given: Any) -> agents.GuardrailFunctionOutput:
        async def work() -> Json:
            running.set(None)
            verdict = await judge(*given)
            return [storable(verdict.output_info), verdict.tripwire_triggered]

        if not (run := running.get()):
            return agents.GuardrailFunctionOutput(*await work())
        return agents.GuardrailFunctionOutput(*await run.flow.record(f"guardrail {name}", work))

    return replace(guardrail, guardrail_function=judged, name=name)


def _config(given: RunConfig) -> RunConfig:
    return replace(
        given,
        model=RecordedModel(given.model) if isinstance(given.model, Model) else given.model,
        model_provider=RecordedProvider(given.model_provider),
        input_guardrails=list(map(_guardrail, given.input_guardrails or ())),
        output_guardrails=list(map(_guardrail, given.output_guardrails or ())),
        tracing_disabled=True,  # the log's spans are the only ones
    )


def _message(input: Json) -> list[Json]:
    parts = parts_of(input)
    if parts == [as_text(input)]:
        return [{"role": "user", "content": parts[0]}]
    content = [
        {"type": "input_text", "text": part}
        if isinstance(part, str)
        else {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
        for part in parts
    ]
    return [{"role": "user", "content": content}] if content else []


def _history(run: RunState) -> Iterator[Json]:
    for message in earlier_messages(run):
        if message.role == "tool":
            call_id = message.calls[0].provider_id
            yield {"type": "function_call_output", "call_id": call_id, "output": message.text}
            continue
        if message.text:
            yield {"role": message.role, "content": message.text}
        for call in message.calls:
            about = {"call_id": call.provider_id, "name": call.tool}
            yield {"type": "function_call", "arguments": as_text(call.args), **about}
