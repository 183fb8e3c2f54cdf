"""An agent: a model, its tools, and the rules that bound it."""

import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from types import UnionType
from typing import Any, Generic, TypeAlias, TypedDict, Unpack

from pydantic import BaseModel, TypeAdapter
from typing_extensions import TypeForm, TypeVar

from backtrail.engine.agents.checks import Check, Rule, check
from backtrail.engine.agents.handoffs import Handoff
from backtrail.engine.agents.read_result import read_result_tool
from backtrail.engine.agents.result_types import result_schemas
from backtrail.engine.agents.undo_tools import UndoTool, undo_tool
from backtrail.engine.models.protocol import Program, Provider, Setup
from backtrail.engine.models.reply import Model
from backtrail.engine.models.resolve import AnyModel, resolve_model
from backtrail.errors import InvalidInput
from backtrail.events import Action, Definition, Fork, Json
from backtrail.events.values import restored, storable
from backtrail.projections.prompt.messages import Prompt, prompt
from backtrail.projections.prompt.results import READ_RESULT
from backtrail.projections.run.call_lifecycle import OpenCall
from backtrail.projections.run.state import RunState
from backtrail.tools.execution.awaitable import awaitable
from backtrail.tools.execution.durations import Seconds, is_positive, seconds
from backtrail.tools.function import tool
from backtrail.tools.limits import LeanMode
from backtrail.tools.secrets.masking import refuse_markers, reveal, reveal_all, spare
from backtrail.tools.tool import Tool

DepsT = TypeVar("DepsT", covariant=True, default=Any)
OutputT = TypeVar("OutputT", covariant=True, default=Any)
_T = TypeVar("_T")
Provided: TypeAlias = (
    AbstractAsyncContextManager[_T]
    | AbstractContextManager[_T]
    | AsyncIterator[_T]
    | Iterator[_T]
    | Awaitable[_T]
    | _T
)


class ChildOptions(TypedDict, total=False):
    """The tool options that `Agent.as_tool` accepts."""

    approve: bool | Callable[..., bool]
    undo: Callable[..., object]
    secrets: Sequence[str]
    optional: bool


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on one run, such as its steps, time and cost."""

    steps: int = 20
    seconds: Seconds | None = None
    """From the run's start, waits included."""
    tokens: int | None = None
    cost: float | None = None
    """US dollars, tool fees included."""
    wait: Seconds | None = None
    """How long an approval or a question stays open."""
    repeats: int | None = 3
    """The model is warned after this many identical rounds, and stopped after twice as many."""
    crashes: int = 5
    """Workers in a row that may die on one step."""
    model_timeout: Seconds = 600.0
    depth: int = 3
    """Levels of sub-agents below the run."""
    prompt_tokens: int | None = None
    """Past this, old steps are summarised. The default is the first provider's, if any."""
    result_chars: int = 20_000
    """A longer result is shortened for the model."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (is_positive(value) and seconds(value) < 1e15):
                raise InvalidInput(f"Limits({name}={value!r}) must be a finite number above zero.")


@dataclass(frozen=True, eq=False)
class Agent(Generic[DepsT, OutputT]):
    """A model with its instructions, tools, limits and checks.

    `Agent[Deps, Output]` names the types of its `deps` and its `output`.
    """

    name: str
    model: AnyModel
    _: KW_ONLY
    instructions: str | Callable[[RunState], str | Awaitable[str]] = ""
    """A function is asked before each model call."""
    deps: Callable[[RunState], Provided[DepsT]] | None = None
    """Gives `ctx.deps`. Each process that takes the run calls it, and nothing of it is stored."""
    tools: Sequence[Tool] = ()
    limits: Limits = Limits()
    version: str = ""
    fallback_models: Sequence[AnyModel] = ()
    output: TypeForm[OutputT] | UnionType | None = None
    """A type, such as a pydantic model, that the answer must fit for the run to complete."""
    data: type[BaseModel] | None = None
    """The type of the run's working data, which tools change through `ctx.data`."""
    pause_on_model_failure: bool = False
    """Wait for a person, who can `correct` the history, where the run would otherwise fail."""
    checks: Sequence[Check | Rule] = ()
    """Judge the run once it has ended."""
    invariants: Sequence[Check | Rule] = ()
    """Judge the run after each step. One that fails stops it."""
    permit: Callable[[RunState, Action], object] | None = None
    """Asked before each attempt. Only True lets it go ahead; text is the reason for refusing."""
    fallback_answer: object = None
    """The output of a run that fails."""
    lean_mode: LeanMode | None = field(default_factory=LeanMode)
    lead: "Agent | None" = field(default=None, repr=False)
    """Set by the engine after a handoff: the agent that the run was started with."""
    by_name: dict[str, Tool] = field(init=False, repr=False)
    models: tuple[Model | Provider, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and 0 < len(self.name) <= 200):
            raise InvalidInput("An agent's name must be text of 1 to 200 characters.")
        if not isinstance(self.limits, Limits):
            raise InvalidInput(f"Agent {self.name}: limits takes Limits(...), not {self.limits!r}.")
        if not (self.deps is None or callable(self.deps)):
            raise InvalidInput(
                f"Agent {self.name}: deps takes a function, as in lambda run: shared."
            )
        models = tuple(map(resolve_model, (self.model, *self.fallback_models)))
        chain = (each for model in models for each in (model, *getattr(model, "fallbacks", ())))
        object.__setattr__(self, "models", tuple(chain))
        if not isinstance(self.tools, Iterable):
            raise InvalidInput(f"Agent {self.name}: tools takes a list, as in tools=[refund].")
        object.__setattr__(self, "tools", list(self.tools))
        for each in self.tools:
            if isinstance(each, Agent):
                raise InvalidInput(f"Agent {self.name}: call .as_tool() on the agent {each.name}.")
            if not isinstance(each, Tool):
                raise InvalidInput(f"Agent {self.name}: {each!r} is not a tool. Add @tool to it.")
        if twice := [name for name, n in Counter(t.name for t in self.tools).items() if n > 1]:
            raise InvalidInput(f"Agent {self.name} has more than one tool named {twice[0]}.")
        object.__setattr__(self, "by_name", {each.name: each for each in self.tools})
        object.__setattr__(self, "version", "" if self.version is None else str(self.version))
        # Found in the middle of a run, these faults would leave it unable to end.
        as_checks((*self.checks, *self.invariants))
        try:
            storable(self.fallback_answer)
        except InvalidInput as error:
            raise InvalidInput(f"Agent {self.name}, fallback_answer: {error}") from None

    @cached_property
    def definition(self) -> Definition:
        """The instructions, schemas and prompt limits, as the log records them."""
        spare(self.names)
        budgets = (model.prompt_tokens for model in self.models if isinstance(model, Provider))
        setup = self.program.setup if self.program else Setup()
        return Definition(
            instructions=setup.instructions
            or ("" if callable(self.instructions) else self.instructions),
            tools=tuple(each.schema for each in self.tools),
            result_chars=self.limits.result_chars,
            prompt_tokens=self.limits.prompt_tokens or next(budgets, None),
            output_schema=self.contract and self.contract.json_schema(),
            data_schema=self.data and self.data.model_json_schema(by_alias=False),
            result_schemas=result_schemas(self.tools),
            model={"name": first.name, **first.settings}
            if isinstance(first := self.models[0], Provider)
            else setup.model or {"name": "a function"},
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Every name that the agent's code declares, and that masking must leave whole."""
        tools = [each for called in self.tools for each in (called, *called.fallbacks.values())]
        checks = as_checks((*self.checks, *self.invariants))
        providers = (model for model in self.models if isinstance(model, Provider))
        schemas = [each.parameters for each in tools]
        schemas.append(self.contract.json_schema() if self.contract else {})
        schemas.append(self.data.model_json_schema(by_alias=False) if self.data else {})
        return (
            self.name,
            self.version,
            *(each.name for group in (tools, checks, providers) for each in group),
            *getattr(self.model, "step_names", ()),
            *_field_names(schemas),
        )

    @cached_property
    def contract(self) -> TypeAdapter[object] | None:
        """The validator of the `output` type, if there is one."""
        output: Any = self.output
        return None if output is None else TypeAdapter(output)

    @cached_property
    def family(self) -> tuple["Agent", ...]:
        """This agent and all its sub-agents, those of the agents that it hands off to included."""
        tools = (each for member in self.team.values() for each in member.tools)
        children = (each.agent for each in tools if isinstance(each, AgentTool))
        return tuple(dict.fromkeys((self, *(kin for child in children for kin in child.family))))

    @cached_property
    def team(self) -> dict[str, "Agent"]:
        """By name, the agents that can have this one's run, each as it is after a handoff."""
        if self.lead:
            return self.lead.team
        members: list[Agent] = [self]
        for member in members:
            members += [other for other in member._hands_to if other not in members]
        team = {each.name: each if each is self else _taking_over(each, self) for each in members}
        named = {t.target for each in members for t in each.tools if isinstance(t, Handoff)}
        if len(team) < len(members) or (named - team.keys()):
            raise InvalidInput(
                f"The handoffs of agent {self.name} name {', '.join(sorted(named))}, which must be "
                f"different agents among {', '.join(each.name for each in members)}."
            )
        return team

    @property
    def _hands_to(self) -> list["Agent"]:
        targets = (each.to for each in self.tools if isinstance(each, Handoff))
        return [target for target in targets if isinstance(target, Agent)]

    def for_run(self, run: RunState) -> "Agent":
        """Return the agent that acts for the run now: after any handoff, with a fork's edits."""
        return self.team.get(run.handed_to or run.agent, self).in_fork(run.fork)

    def typed(self, run: RunState) -> RunState[OutputT]:
        """Return the run with a `result` of this agent's output type."""
        contract = self.team.get(run.handed_to or run.agent, self).contract
        return replace(run, read_output=partial(restored, contract)) if contract else run

    @cached_property
    def optional_tools(self) -> tuple[str, ...]:
        """The names of the tools that lean mode withdraws."""
        return tuple(each.name for each in self.tools if each.optional)

    @cached_property
    def model_functions(self) -> dict[int, Callable[[RunState], Awaitable[object]]]:
        """An awaitable form of each model that is a plain function, by its `id`."""
        plain = (model for model in self.models if not isinstance(model, Provider))
        return {id(model): awaitable(model, f"model of {self.name}") for model in plain}

    @cached_property
    def program(self) -> Program | None:
        """The model, if it is code that makes its own requests, such as a flow."""
        return self.model if isinstance(self.model, Program) else None

    def offered(self, name: str) -> Tool | None:
        """Return the tool of this name, if the model may call it."""
        if self.program:
            return self.by_name.get(name) or self.program.tool_named(name)
        return self.by_name.get(name) or (self._read_result if name == READ_RESULT.name else None)

    def called(self, action: Action) -> Tool | None:
        """Return the tool that an action names, which may be an undo."""
        return self._undo_tools.get(action.tool) if action.undoes else self.offered(action.tool)

    def tool_for(self, call: OpenCall) -> Tool | None:
        """Return the tool for the call's next attempt: the one called, or a fallback of it."""
        called = self.called(call.action)
        if called is None or call.tool == called.name:
            return called
        return called.fallbacks.get(call.tool)

    @cached_property
    def _read_result(self) -> Tool:
        return read_result_tool(self.definition)

    @cached_property
    def _undo_tools(self) -> dict[str, Tool]:
        offered = (called for member in (*self.team.values(), self) for called in member.tools)
        tools = (each for called in offered for each in (called, *called.fallbacks.values()))
        return {undo.name: undo for undo in (undo_tool(each) for each in tools if each.undo)}

    def in_fork(self, fork: Fork | None) -> "Agent":
        """Return this agent with the fork's edits to its instructions and model."""
        if fork is None or (fork.instructions is None and fork.model is None):
            return self
        if self.program:
            if not (changed := getattr(self.program, "changed", None)):
                raise InvalidInput(
                    f"The instructions and model of {self.name} are in its code. "
                    "Change them there, and try that code."
                )
            return replace(self, model=changed(fork.instructions, fork.model))
        instructions = self.instructions if fork.instructions is None else fork.instructions
        return replace(self, instructions=instructions, model=fork.model or self.model)

    def as_tool(
        self,
        name: str = "",
        description: str = "",
        task: Any = str,
        **options: Unpack[ChildOptions],
    ) -> "AgentTool":
        """Return a tool that hands its `task` to a run of this agent, and gives its answer.

        `task` is the type of that argument, which becomes the run's input.
        """

        def parameters(task: Any) -> None: ...

        parameters.__annotations__["task"] = task
        shape = tool(parameters)
        return AgentTool(
            name=name or re.sub(r"[^A-Za-z0-9_-]", "_", self.name)[:64],
            description=description or f"Hand a task to the agent {self.name}.",
            parameters=shape.parameters,
            parse=shape.parse,
            run=shape.run,
            effect="idempotent",  # a second attempt resumes the same run
            breaker=None,
            agent=self,
            **options,
        )

    def prompt(self, run: RunState) -> Prompt:
        """Return what a model should be shown for the next step of `run`."""
        return prompt(run, self.definition)


@dataclass(frozen=True, kw_only=True, eq=False)
class AgentTool(Tool):
    """A tool that runs a sub-agent. `Agent.as_tool` makes one."""

    agent: Agent


def _taking_over(agent: Agent, lead: Agent) -> Agent:
    """Return the agent under the rules of the whole run, which are those of the `lead`."""
    if agent.data not in (None, lead.data):
        raise InvalidInput(f"Agent {agent.name} takes over from {lead.name}, so needs its `data`.")
    if agent.permit and lead.permit and agent.permit != lead.permit:
        raise InvalidInput(
            f"Agent {agent.name} takes over from {lead.name}, so needs its `permit`."
        )
    inherited = "deps", "output", "permit", "fallback_answer"
    return replace(
        agent,
        **{name: getattr(lead, name) for name in inherited if getattr(agent, name) is None},
        lead=lead,
        limits=lead.limits,
        version=lead.version,
        data=lead.data,
        checks=tuple(dict.fromkeys((*lead.checks, *agent.checks))),
        invariants=tuple(dict.fromkeys((*lead.invariants, *agent.invariants))),
    )


def with_secrets(tool: Tool, args: dict[str, Json]) -> Json:
    """Put back the registered secrets that the tool declares. A write may hold no other marker."""
    if isinstance(tool, AgentTool):
        return args  # the task stays in the log, and the sub-agent's own writes are checked
    if tool.effect != "read":
        refuse_markers(tool.given(args) if isinstance(tool, UndoTool) else args, tool.secrets)
        return reveal(args, tool.secrets)
    return reveal_all(args, tool.secrets) if tool.secrets else args


def _field_names(schema: Json) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from fields if isinstance(fields := schema.get("properties"), dict) else ()
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _field_names(part)


def as_checks(rules: Sequence[Check | Rule]) -> list[Check]:
    """Return the rules as checks, naming each plain function after itself."""
    return [rule if isinstance(rule, Check) else check(rule) for rule in rules]
