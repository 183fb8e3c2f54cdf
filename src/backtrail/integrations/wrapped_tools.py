"""Another framework's tools as the engine's: it decides when they run, and the framework how."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

from backtrail.engine.agents.agent import Agent
from backtrail.engine.flows.coroutine import Body
from backtrail.engine.flows.model import Flow
from backtrail.engine.flows.record import CHANGED
from backtrail.errors import InvalidInput
from backtrail.events import Json, Kind, Observation, Then
from backtrail.tools.classify import ClassifiedError, classify
from backtrail.tools.context import ToolContext
from backtrail.tools.errors import ToolError
from backtrail.tools.function import FunctionTool
from backtrail.tools.policy import FailedAttempt, Policy
from backtrail.tools.tool import Arguments, Tool, ToolOptions
from backtrail.tools.waits import Ask

ToolsOptions: TypeAlias = Mapping[str, ToolOptions]


@dataclass(frozen=True)
class Declared:
    """What a framework says about one of its tools."""

    description: str = ""
    parameters: dict[str, Json] = field(default_factory=dict)
    parse: Callable[[dict[str, Json]], Arguments] = dict
    timeout: float | None = None


class Approval(Ask):
    """Returned by an attempt that stopped to ask for approval. Once approved, it is made again."""

    def then(self, now: float) -> Then:
        """Return the wait as the log records it."""
        return Then(do="approve", detail=self.question)


class _PauseIfChanged:
    """Keeps a call open when the flow no longer leads to it, so that the old code can make it."""

    def choose(self, failure: FailedAttempt) -> Then | None:
        return Then(do="pause") if failure.error.type == CHANGED else None


@dataclass(frozen=True, kw_only=True, eq=False)
class WrappedTool(FunctionTool[..., Awaitable[object]]):
    """A tool that runs where its framework has called it, inside a flow."""

    @cached_property
    def policies(self) -> dict[Kind, Policy]:
        """The policy for each error kind."""
        declared = super().policies
        own = declared["internal"]
        responses: Any = _PauseIfChanged(), *own.responses
        internal = Policy(*responses, cooldown=own.cooldown, severity=own.severity)
        return {**declared, "internal": internal}


class WrappedAgent(Flow):
    """Another framework's agent as a model."""

    def __init__(self, body: Body) -> None:
        super().__init__(body)
        self._found: dict[str, Tool] = {}

    def with_tools(
        self,
        name: str,
        declared: Mapping[str, Declared],
        tools: ToolsOptions | None,
        more_may_come: bool,
        **options: Any,
    ) -> Agent:
        """Return the Agent. `more_may_come` if some tools are known only once a run has begun."""
        if not isinstance(tools := tools or {}, Mapping):
            example = '{"lookup": {"effect": "read"}}'
            raise InvalidInput(f"Agent {name}: tools takes options by name, as in {example}.")
        if not more_may_come and (unknown := tools.keys() - declared.keys()):
            known = ", ".join(declared) or "none"
            raise InvalidInput(f"Agent {name} has no tool {min(unknown)!r}. It has: {known}.")
        listed = [
            self._tool(each, declared.get(each, Declared()), tools.get(each, {}))
            for each in {**declared, **tools}
        ]
        return self.agent(name, tools=listed, **options)

    def tool_named(self, name: str) -> Tool:
        """Return a tool that the framework found during a run, which is a write."""
        if known := self._found.get(name):
            return known
        return self._found.setdefault(name, self._tool(name, Declared(), {}))

    def _tool(self, name: str, declared: Declared, options: ToolOptions) -> Tool:
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            raise InvalidInput(
                f"Tool {name} cannot take `{min(unknown)}`. The options of a wrapped tool are: "
                f"{', '.join(sorted(ToolOptions.__optional_keys__))}."
            )

        async def function(backtrail_context: ToolContext, **args: Any) -> object:
            return await self.perform(backtrail_context, args)

        given: Any = {"timeout": declared.timeout, **options} if declared.timeout else options
        return WrappedTool(
            name=name,
            description=declared.description,
            parameters=declared.parameters,
            parse=declared.parse,
            run=self.perform,
            function=function,
            takes_context=True,
            **given,
        )


def decline(signal: Exception, message: str) -> NoReturn:
    """End an attempt as declined, for a framework's own way of telling the model to try again.

    Like any ToolError, it is in doubt instead if it was raised while a timeout was handled.
    """
    error = ToolError(message, "business_rule")
    error.__cause__ = signal
    failure = classify(error)._replace(type=type(signal).__name__, message=message)
    raise ClassifiedError(failure) from None


def is_approved(ctx: ToolContext) -> bool:
    """Return whether a person has approved the call that this attempt is for."""
    call = ctx.run.calls[ctx.call_id]
    asked = any(seen.then and seen.then.do == "approve" for seen in call.observed)
    return call.action.needs_approval or asked


def is_for_the_model(seen: Observation) -> bool:
    """Return whether the model is told of this error. Any other is the framework's to handle."""
    assert seen.error
    from_tool = seen.source != "engine" and seen.error.layer == "tool"
    meant = seen.error.kind == "business_rule" or seen.error.type in ("ToolError", "Timeout")
    return not from_tool or meant or seen.declined
