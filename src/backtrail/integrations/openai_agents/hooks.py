"""Keeps a resume from repeating what the SDK's hooks, handoff callbacks and guardrails do."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import agents
from agents import Handoff
from agents.lifecycle import AgentHooksBase, RunHooksBase

from backtrail.engine.flows.failures import call_failed
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import UnstorableValue, storable
from backtrail.integrations.harmless import is_harmless
from backtrail.integrations.openai_agents.private import made_with
from backtrail.integrations.openai_agents.running import running
from backtrail.integrations.requests import record_requests
from backtrail.integrations.wrapped_tools import (
    Declared,
    ToolsOptions,
    decline,
    is_a_call,
    own_code,
)
from backtrail.tools.context import ToolContext
from backtrail.tools.execution.awaitable import awaitable

_LIBRARY = "agents.exceptions", "agents.lifecycle"


class Hooks:
    """Makes a call of each hook that may write. A harmless one runs again at each resume."""

    def __init__(self, options: ToolsOptions, declared: dict[str, Declared]) -> None:
        self._options, self._declared = options, declared

    def recorded(self, hooks: Any, owner: str) -> Any:
        """Return a stand-in for the hooks of a run or of an agent."""
        base: Any = RunHooksBase if isinstance(hooks, RunHooksBase) else AgentHooksBase
        twin = base()
        for name in (each for each in dir(base) if each.startswith("on_")):
            hook = getattr(hooks, name)
            is_call = self._is_a_call(name, hook)
            setattr(twin, name, partial(_hook, name, owner, hook) if is_call else hook)
        return twin

    def handoff(self, handoff: Handoff[Any, Any]) -> Callable[..., Awaitable[Any]]:
        """Return what invokes a handoff, and gives the agent that it leads to."""
        (target, callback), name = made_with(handoff), handoff.tool_name
        if not self._is_a_call(name, callback):
            return handoff.on_invoke_handoff
        if target is None:
            raise InvalidInput(
                f"The handoff {name} runs code that may change something outside, and each resume "
                "would run it again. Make it with handoff(agent, on_handoff=...), or declare it "
                f'harmless, with tools={{"{name}": {{"effect": "read"}}}}.'
            )

        async def invoke(ctx: Any, text: str | None = None) -> agents.Agent[Any]:
            work = partial(handoff.on_invoke_handoff, ctx, text)  # type: ignore[arg-type]
            await _once(name, text or {}, name, work)
            return target

        return invoke

    def _is_a_call(self, name: str, code: object) -> bool:
        options = self._options.get(name)
        is_call = is_a_call(options, partial(is_harmless, code, _LIBRARY, _parts))
        if is_call or options is not None:
            self._declared[name] = own_code(f"The hook {name}.")
        return is_call


def _parts(value: object) -> tuple[()] | None:
    return () if isinstance(value, agents.Agent) else None  # only a Runner makes one act


async def _hook(name: str, owner: str, hook: Any, /, *given: Any, **named: Any) -> None:
    ctx, *subjects = *given, *named.values()  # the SDK gives some hooks their context by name
    about = [each.name for each in subjects if isinstance(each, agents.Agent | agents.FunctionTool)]
    place = f"{name} of {owner} {getattr(ctx, 'tool_call_id', '')}".strip()
    await _once(name, {"of": owner, "about": about}, place, partial(hook, *given, **named))


async def _once(name: str, args: Json, place: str, work: Callable[[], Awaitable[object]]) -> None:
    async def perform(_: ToolContext, __: dict[str, Any]) -> None:
        try:
            await work()
        except agents.ModelBehaviorError as error:  # as for a handoff's invalid input
            decline(error, str(error))

    if not (run := running.get()):
        await work()
    elif (seen := await run.call_code(name, args, place, perform)).error:
        raise call_failed(seen)


def guardrail(given: Any) -> Any:
    """Return a guardrail whose verdict is recorded, since it often asks a model of its own."""
    name, judge = given.get_name(), awaitable(given.guardrail_function, "guardrails")
    of_a_tool = isinstance(given, agents.ToolInputGuardrail | agents.ToolOutputGuardrail)

    async def judged(*subjects: Any) -> Any:
        if not (run := running.get()):
            return await judge(*subjects)

        async def work() -> Json:
            running.set(None)
            verdict = await judge(*subjects)
            ruling = verdict.behavior if of_a_tool else verdict.tripwire_triggered
            return [stored_or_text(verdict.output_info), ruling, run.context.changes()]

        key = f"{run.path}guardrail {name}"
        if of_a_tool:
            key += f" of {subjects[0].context.tool_call_id}"
        info, ruling, changes = await record_requests(run.flow, key, work)
        run.context.restore(changes)
        kind = agents.ToolGuardrailFunctionOutput if of_a_tool else agents.GuardrailFunctionOutput
        return kind(info, ruling)

    return replace(given, guardrail_function=judged, name=name)


def stored_or_text(value: object) -> Json:
    """Return a value as JSON. The SDK takes any object, and gives the model its text."""
    try:
        return storable(value)
    except UnstorableValue:
        return str(value)
