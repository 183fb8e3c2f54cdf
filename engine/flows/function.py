"""`@flow`: an async function as an agent."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, get_origin, get_type_hints, overload

from pydantic import TypeAdapter

from backtrail.engine.agents.agent import Agent, AgentTool
from backtrail.engine.flows.context import FlowContext, readers_of, with_whole_result
from backtrail.engine.flows.coroutine import Coroutine
from backtrail.engine.flows.model import Flow
from backtrail.errors import InvalidInput
from backtrail.events.errors import explain
from backtrail.events.values import restored
from backtrail.tools.function import in_flow
from backtrail.tools.tool import Tool

_T = TypeVar("_T")


@overload
def flow(
    function: Callable[..., Awaitable[_T]],
    /,
    *,
    name: str = "",
    tools: Sequence[Tool | Agent] = (),
    **options: Any,
) -> Agent[Any, _T]: ...
@overload
def flow(
    *, name: str = "", tools: Sequence[Tool | Agent] = (), **options: Any
) -> Callable[[Callable[..., Awaitable[_T]]], Agent[Any, _T]]: ...
def flow(
    function: Callable[..., Awaitable[Any]] | None = None,
    /,
    *,
    name: str = "",
    tools: Sequence[Tool | Agent] = (),
    **options: Any,
) -> object:
    """Make an agent of an async function that takes the run's input, a `ctx`, or both.

    It may await the tools and sub-agents that its code names, and any others listed in `tools`.
    The options are those of `Agent`.
    """
    if function is None:
        return partial(flow, name=name, tools=tools, **options)
    if not inspect.iscoroutinefunction(function):
        raise InvalidInput(f"@flow takes an async function, not {function!r}.")
    name = name or function.__name__
    try:
        hints = get_type_hints(function, include_extras=True)
    except NameError as error:
        raise InvalidInput(f"The type hints of flow {name} cannot be read: {error}") from None
    parameters = inspect.signature(function).parameters
    contexts = [each for each in parameters if _is_context(each, hints)]
    inputs = {
        each: TypeAdapter(hints.get(each, Any)) for each in parameters if each not in contexts
    }
    if len(inputs) > 1:
        raise InvalidInput(
            f"A run has one input, but flow {name} takes {', '.join(inputs)}. Put them in a model."
        )
    listed = _as_tools([*tools, *_named_in(function)])

    async def body(running: Coroutine) -> object:
        ctx: FlowContext = FlowContext(running, listed)
        calls = _DirectCalls(ctx)
        in_flow.set(calls.make)
        given: dict[str, object] = dict.fromkeys(contexts, ctx)
        for key, adapter in inputs.items():
            if running.run.input is None and parameters[key].default is not inspect.Parameter.empty:
                continue
            try:
                given[key] = restored(adapter, running.run.input)
            except ValueError as error:
                raise InvalidInput(f"The input does not fit `{key}`: {explain(error)}") from None
        answer = await function(**given)
        for forgotten in calls.unawaited.values():
            raise InvalidInput(f"Flow {name} called {forgotten} without `await`, so it never ran.")
        return answer

    if (returns := hints.get("return")) not in (None, type(None), Any, object):
        options.setdefault("output", returns)
    model = Flow(body, *map(readers_of, inputs.values()))
    return model.agent(name, tools=[with_whole_result(each) for each in listed], **options)


class _DirectCalls:
    """Turns `refund(...)` into a call. With a sync tool, the `await` is easy to forget."""

    def __init__(self, ctx: FlowContext) -> None:
        self._ctx = ctx
        self.unawaited: dict[object, str] = {}

    def make(self, tool: Tool, /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        async def call() -> Any:
            del self.unawaited[call]
            return await self._ctx.call(tool, *args, **kwargs)

        self.unawaited[call] = tool.name
        return call()


def _is_context(parameter: str, hints: dict[str, Any]) -> bool:
    hint = hints.get(parameter, FlowContext if parameter == "ctx" else None)
    return FlowContext in (hint, get_origin(hint))


def _as_tools(targets: Sequence[Tool | Agent]) -> list[Tool]:
    unique = list(dict.fromkeys(targets))
    wrapped = {each.agent for each in unique if isinstance(each, AgentTool)}
    return [
        each.as_tool(task=Any) if isinstance(each, Agent) else each
        for each in unique
        if each not in wrapped
    ]


def _named_in(function: Callable[..., object]) -> Iterator[Tool | Agent]:
    """Yield the tools and agents that a function names, or the functions of its module do.

    A process that resumes a run must know its tools before any of the flow's code has run.
    """
    functions = [inspect.unwrap(function)]
    for each in functions:
        for value in _values_named_in(each) if isinstance(each, FunctionType) else ():
            if isinstance(value, Tool | Agent):
                yield value
            elif isinstance(value, FunctionType) and value.__module__ == each.__module__:
                functions += [] if value in functions else [value]


def _values_named_in(function: FunctionType) -> Iterator[object]:
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is assigned later
            values.append(cell.cell_contents)
    for value in values:
        yield value
        if isinstance(value, ModuleType):
            yield from (vars(value)[name] for name in names if name in vars(value))
