"""`durable` for a Pydantic AI agent."""

import inspect
from base64 import b64decode
from collections.abc import Iterator
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import pydantic_ai
from pydantic_ai import (
    BinaryContent,
    FunctionToolset,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturnPart,
    UserError,
    UserPromptPart,
)
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.capabilities import AbstractCapability, ProcessHistory, ReinjectSystemPrompt
from pydantic_ai.durable_exec import BaseDurabilityCapability, replay_scope
from pydantic_ai.models import Model, infer_model
from pydantic_ai.toolsets import AbstractToolset, WrapperToolset

from backtrail.engine.agents.agent import Agent
from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.models.protocol import Setup
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.integrations.conversation import converse, earlier_messages, output_type, parts_of
from backtrail.integrations.pydantic_ai.capability import BacktrailDurability
from backtrail.integrations.pydantic_ai.history import with_recorded_history
from backtrail.integrations.pydantic_ai.outputs import OutputCalls, only_computes, outputs_in
from backtrail.integrations.pydantic_ai.private import OwnCode, own_code_of
from backtrail.integrations.pydantic_ai.replaying import needs_prompts
from backtrail.integrations.pydantic_ai.results import result_type
from backtrail.integrations.pydantic_ai.toolset import AgentRun, running
from backtrail.integrations.wrapped_agent import WrappedAgent, model_setup, tools_options
from backtrail.integrations.wrapped_tools import (
    Declared,
    ToolsOptions,
    is_a_call,
    own_code,
    return_type,
)
from backtrail.projections.run.state import RunState

_OURS = {"deps", "message_history", "conversation", "deferred_tool_results", "event_stream_handler"}


def durable(
    agent: AbstractAgent[Any, Any],
    name: str = "",
    *,
    tools: ToolsOptions | None = None,
    stream: bool | EventStreamHandler[Any] = False,
    run_options: dict[str, Any] | None = None,
    **options: Any,
) -> Agent:
    """Return an Agent that runs a Pydantic AI agent, and records its model requests and calls.

    `tools` gives the options of `@tool` by name, `run_options` go to `agent.run`, and the other
    options are those of `Agent`. With `stream`, the model's text reaches `engine.follow`.
    """
    if not isinstance(agent, AbstractAgent):
        raise InvalidInput(f"durable takes a Pydantic AI agent, not {agent!r:.80}.")
    if not (name := name or agent.name or ""):
        raise InvalidInput('The agent has no name. Give it one, as in durable(agent, "support").')
    extra = dict(run_options or {})
    for option in extra.keys() & _OURS:
        raise InvalidInput(f"Agent {name}: Backtrail sets `{option}`, so run_options cannot.")
    if "model" in extra and isinstance(agent, pydantic_ai.Agent):
        agent = copy(agent)  # the framework takes a durable agent's model only from the agent
        agent.model = extra.pop("model")
    own, tools = own_code_of(agent), tools_options(name, tools)
    setup = _setup(agent, own, extra)
    of_run = extra.pop("capabilities", ())
    added = [*(with_recorded_history(of_run) or of_run), *_durability(agent, name, stream)]
    recorded = with_recorded_history(agent.root_capability.capabilities)
    outputs = outputs_in(extra.get("output_type", agent.output_type))
    functions = {each.__name__: each for each in outputs if inspect.isroutine(each)}
    calls = [k for k, f in functions.items() if is_a_call(tools.get(k), partial(only_computes, f))]
    validators_look_outside = not all(map(only_computes, own.validators))
    if calls or validators_look_outside:
        added.append(OutputCalls(calls, validators_look_outside))
    toolsets = [_unwrapped(each) for each in (*agent.toolsets, *extra.get("toolsets", ()))]
    fixed = [each for each in toolsets if isinstance(each, FunctionToolset)]
    known = {key: tool for each in fixed for key, tool in each.tools.items()}
    types = {key: result_type(tool.function) for key, tool in known.items()}

    async def body(flow: Coroutine, wrapped: WrappedAgent) -> object:
        running.set(AgentRun(flow, wrapped, types=types))
        history, capabilities = list(_history(flow.run)), list(added)
        overrides: dict[str, Any] = {"capabilities": recorded} if recorded else {}
        if wrapped.new_instructions is not None:
            overrides["instructions"] = wrapped.new_instructions
            capabilities.append(ProcessHistory(_without_system_prompts))
        elif history:
            capabilities.append(ReinjectSystemPrompt())
        if not (setup.is_whole or needs_prompts(flow.run)):
            overrides["instructions"] = ""
            if not all(isinstance(each, str) for each in own.system_prompts):
                history.insert(0, ModelRequest([SystemPromptPart("")]))  # so none is made
        given: Any = extra | {"model": wrapped.new_model} if wrapped.new_model else extra

        async def respond(input: Json) -> object:
            result = await agent.run(
                _prompt(input),
                deps=flow.deps,
                message_history=list(history),
                capabilities=capabilities,
                **given,
            )
            history[:] = result.all_messages()
            return result.output

        with (
            replay_scope(is_replaying=lambda: True),  # the log's spans are the only ones
            agent.override(**overrides) if overrides else nullcontext(),
        ):
            return await converse(flow, respond)

    options.setdefault("output", output_type(outputs))
    declared = {key: own_code(f"The output function {key}.") for key in functions}
    declared |= {key: _declared(tool) for key, tool in known.items()}
    more_may_come = len(fixed) < len(toolsets) or any(tool.prepare for tool in known.values())
    wrapper = WrappedAgent(body, _model, tools, setup)
    return wrapper.with_tools(name, declared, more_may_come, **options)


class _AddedDurability(BacktrailDurability):
    """Takes toolsets with no `id`, which only engines that call them elsewhere need."""

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        with agent.override(toolsets=[]):
            return super().for_agent(agent)


def _setup(agent: AbstractAgent[Any, Any], own: OwnCode, run_options: dict[str, Any]) -> Setup:
    if not isinstance(agent, pydantic_ai.Agent):
        return Setup()
    given = filter(None, [run_options.get("instructions")])
    parts = [*own.system_prompts, *own.instructions, *given]
    texts = [part for part in parts if isinstance(part, str)]
    model = agent.model
    layers = (
        getattr(model, "settings", None),
        agent.model_settings,
        run_options.get("model_settings"),
    )
    settings = {
        key: value for each in layers if isinstance(each, dict) for key, value in each.items()
    }
    name = model.model_id if isinstance(model, Model) else str(model)
    is_whole = len(texts) == len(parts) and bool(model) and not any(map(callable, layers))
    return Setup("\n\n".join(texts), model_setup(name, settings), is_whole)


def _declared(tool: Tool[Any]) -> Declared:
    schema, function = tool.function_schema.json_schema, None if tool.takes_ctx else tool.function
    returns = return_type(tool.function)
    return Declared(tool.description or "", schema, dict, tool.timeout, function, returns)


def _model(name: str) -> str:
    """Check a model's name. A durable agent takes the name itself, and not the model."""
    infer_model(name)
    return name


async def _without_system_prompts(messages: list[ModelMessage]) -> list[ModelMessage]:
    return [
        replace(each, parts=[p for p in each.parts if not isinstance(p, SystemPromptPart)])
        if isinstance(each, ModelRequest)
        else each
        for each in messages
    ]


def _durability(
    agent: AbstractAgent[Any, Any], name: str, stream: bool | EventStreamHandler[Any]
) -> list[BacktrailDurability]:
    """Return the capability that each run adds, unless the agent was built with it."""
    if BacktrailDurability.from_agent(agent):
        if stream:
            raise InvalidInput(f"Agent {name}: give `stream` to its BacktrailDurability.")
        return []
    if other := BaseDurabilityCapability.from_agent(agent):
        raise InvalidInput(f"Agent {name} runs on {other.engine_name}. Remove that capability.")
    durability = _AddedDurability(name=name, stream=stream)
    try:
        durability.for_agent(agent)
    except UserError as error:
        raise InvalidInput(f"Agent {name} cannot be made durable: {error}") from None
    return [durability]


def _unwrapped(toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    """Look through the wrappers that leave the names of tools alone."""
    same_names = "ApprovalRequiredToolset", "FilteredToolset"
    while isinstance(toolset, WrapperToolset) and type(toolset).__name__ in same_names:
        toolset = toolset.wrapped
    return toolset


def _prompt(input: Json) -> Any:
    parts = [
        part
        if isinstance(part, str)
        else BinaryContent(b64decode(part.base64), media_type=part.media_type)
        for part in parts_of(input)
    ]
    return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts or None


def _history(run: RunState) -> Iterator[ModelMessage]:
    for message in earlier_messages(run):
        if message.role == "assistant":
            calls = [ToolCallPart(c.tool, c.args, c.provider_id) for c in message.calls]
            yield ModelResponse([TextPart(message.text), *calls] if message.text else calls)
        elif message.role == "tool":
            (call,) = message.calls
            yield ModelRequest([ToolReturnPart(call.tool, message.text, call.provider_id)])
        else:
            yield ModelRequest([UserPromptPart(message.text)])
