"""`durable` for an agent of the OpenAI Agents SDK."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import agents
from agents import Model, RunConfig, Runner

from backtrail.engine.agents.agent import Agent
from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.models.protocol import Setup
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import as_text
from backtrail.integrations.conversation import (
    converse,
    data_url,
    earlier_messages,
    output_type,
    parts_of,
)
from backtrail.integrations.openai_agents import sessions
from backtrail.integrations.openai_agents.calls import nested_approval
from backtrail.integrations.openai_agents.context import ContextData, ContextFields
from backtrail.integrations.openai_agents.hooks import guardrail
from backtrail.integrations.openai_agents.models import (
    RecordedProvider,
    find_model,
    name_of,
    recorded_model,
)
from backtrail.integrations.openai_agents.running import TeamRun, running
from backtrail.integrations.openai_agents.team import Team, is_recorded
from backtrail.integrations.wrapped_agent import WrappedAgent, model_setup, tools_options
from backtrail.integrations.wrapped_tools import ToolsOptions
from backtrail.projections.run.state import RunState

_RUN_OPTIONS = {"max_turns", "hooks", "run_config", "error_handlers", "session"}
_TRIPPED = (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)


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
            f"{', '.join(sorted(_RUN_OPTIONS))}."
        )
    team = Team(tools := tools_options(name, tools))
    first, given_config = team.recorded(agent), extra.pop("run_config", None)
    if isinstance(given_config, dict):
        given_config = RunConfig(**given_config)
    if given_config and given_config.sandbox:
        raise InvalidInput(f"The sandbox of agent {name} cannot be made durable.")
    if extra.get("hooks"):
        extra["hooks"] = team.hooks.recorded(extra["hooks"], "the run")
    if (given_session := extra.pop("session", None)) is not None:
        sessions.refuse_if_unsound(name, given_session, given_config)
        team.declared |= sessions.DECLARED
        tools = {**sessions.OPTIONS, **tools}

    keeps_context = "deps" in options and options.setdefault("data", ContextData) is ContextData

    async def body(flow: Coroutine, wrapped: WrappedAgent) -> object:
        carried = flow.run.earlier[-1].data if flow.run.earlier and keeps_context else None
        context = ContextFields(
            flow.deps if keeps_context else None, (carried or {}).get("context", {})
        )
        running.set(run := TeamRun(flow, wrapped, context=context, stream=stream))
        active, history = first, list(_history(flow.run))
        if wrapped.new_instructions is not None:
            active = Team(tools).recorded(agent)
            active.instructions = wrapped.new_instructions
        # Made for each run, since the SDK's defaults may be set late.
        config = _config(given_config or RunConfig(), wrapped.new_model)
        session = given_session(flow.run) if callable(given_session) else given_session
        if session is not None:
            history = await sessions.read(run, session, config)

        async def respond(input: Json) -> object:
            nonlocal active, history
            given: Any = [*history, *_message(input)]
            result = await Runner.run(active, given, context=flow.deps, run_config=config, **extra)
            while result.interruptions:
                state = _with_gates(run, result)
                result = await Runner.run(active, state, run_config=config, **extra)
            if session is not None:
                new = [item.to_input_item() for item in result.new_items if _is_kept(item)]
                await sessions.save(run, session, [*_message(input), *new])
            active, history = result.last_agent, result.to_input_list()
            return result.final_output

        async with run.connections:
            try:
                return await converse(flow, respond)
            except _TRIPPED as tripped:
                _name_the_guardrail(tripped)
                raise

    members = [original for original, _ in team.members.values()]
    options.setdefault("output", output_type(list(map(_answer_type, team.answering(agent)))))
    wrapper = WrappedAgent(body, find_model, tools, _setup(members, given_config))
    return wrapper.with_tools(name, team.declared, team.is_open, **options)


def _setup(members: list[agents.Agent[Any]], config: RunConfig | None) -> Setup:
    """Describe the first agent, and after it each that it may hand off or delegate to."""
    texts, models = [], []
    for each in members:
        if isinstance(each.instructions, str):
            texts.append(f"{each.name}: " * (each is not members[0]) + each.instructions)
        name = name_of((config and config.model) or each.model) or "the default model"
        settings = each.model_settings.resolve(config.model_settings if config else None)
        models.append(model_setup(name, vars(settings)))
    model = models[0] | ({"handoffs": models[1:]} if models[1:] else {})
    is_computed = any(callable(each.instructions) or each.prompt for each in members)
    is_filtered = config and config.call_model_input_filter
    return Setup("\n\n".join(texts), model, is_whole=not (is_computed or is_filtered))


def _answer_type(agent: agents.Agent[Any]) -> object:
    given = agent.output_type
    return given.output_type if isinstance(given, agents.AgentOutputSchema) else given or str


def _name_the_guardrail(tripped: Any) -> None:
    """The SDK names only its class, and the report would take all guardrails for one."""
    guardrail = getattr(tripped, "guardrail_result", tripped).guardrail
    tripped.args = (f"The guardrail {guardrail.get_name()} was tripped.",)


def _is_kept(item: agents.RunItem) -> bool:
    return not isinstance(item, agents.ToolApprovalItem)


def _with_gates(run: TeamRun, result: agents.RunResult) -> Any:
    """Pass the SDK's approvals on to the calls' own Actions, which wait for a person."""
    state = result.to_state()
    for item in result.interruptions:
        if not (item.call_id and is_recorded(item.agent)):
            raise nested_approval(item.agent)
        run.gated.add(item.call_id)
        state.approve(item)
    return state


def _config(given: RunConfig, new_model: Model | None) -> RunConfig:
    model = new_model or given.model
    return replace(
        given,
        model=recorded_model(model) if isinstance(model, Model) else model,
        model_provider=RecordedProvider(given.model_provider),
        input_guardrails=list(map(guardrail, given.input_guardrails or ())),
        output_guardrails=list(map(guardrail, given.output_guardrails or ())),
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
