"""Copies a graph so that each node's result is recorded, and each tool call is an Action."""

import inspect
import json
from collections.abc import Awaitable, Callable, Container
from copy import copy
from functools import partial
from types import MethodType
from typing import Any, NoReturn

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.pydantic import get_fields
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import interrupt
from pydantic import BaseModel

from backtrail.engine.flows.failures import ModelFailed, call_failed, causes
from backtrail.engine.models.reply import Call
from backtrail.errors import InvalidInput
from backtrail.events import Json, Observation
from backtrail.events.values import as_text, storable
from backtrail.integrations.langgraph.values import dump, load
from backtrail.integrations.langgraph.watching import Requests, in_call, node_requests, running
from backtrail.integrations.wrapped_tools import Declared, decline, is_for_the_model
from backtrail.tools.classify import ClassifiedError, Failure
from backtrail.tools.context import ToolContext

_INTERRUPTED = "Interrupted"
_HOOKS = ".before_agent", ".before_model", ".after_model", ".after_agent"
"""The nodes of middleware, whose results are stored with the next model request or call."""
_WHOLE = "langgraph"
"""The key of a stored result that is more than a message's content."""


def recorded(graph: Pregel[Any], named: Container[str], found: dict[str, Declared]) -> Pregel[Any]:
    """Return the copy, and add its tools to `found`. A node that is `named` is one call."""
    nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        bound: Any = node.bound
        if name == "__start__":
            continue
        if isinstance(bound, ToolNode):
            bound = _with_recorded_tools(bound, found)
        elif isinstance(bound, RunnableWithFallbacks) and isinstance(bound.runnable, ToolNode):
            bound = bound.model_copy(
                update={"runnable": _with_recorded_tools(bound.runnable, found)}
            )
        elif name in named and name not in _tool_names(graph):
            found[name] = Declared(f"The node {name}.")
            bound = _CalledNode(name, bound)
        elif isinstance(bound, Pregel):
            bound = recorded(bound, named, found)
        elif node.subgraphs:
            raise InvalidInput(
                f"The node {name} calls a graph from its own code, where that graph's tools cannot "
                "be recorded. Add that graph as a node, or name this one in tools= to make it "
                "one call."
            )
        else:
            bound = _RecordedNode(name, bound)
        subgraphs = [bound] if isinstance(bound, Pregel) else []
        nodes[name] = node.copy({"bound": bound, "subgraphs": subgraphs, "cache_policy": None})
    return graph.copy({"nodes": nodes, "checkpointer": None})


def _tool_names(graph: Pregel[Any]) -> set[str]:
    nodes = (node.bound for node in graph.nodes.values() if isinstance(node.bound, ToolNode))
    return {name for node in nodes for name in node.tools_by_name}


class _Node(Runnable[Any, Any]):
    def __init__(self, name: str, node: Runnable[Any, Any]) -> None:
        self.name, self._node = name, node

    def invoke(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidInput(f"The node {self.name} only runs inside a Backtrail run.")


class _RecordedNode(_Node):
    """A node that runs until its result is stored, and never after that."""

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        run, work = running.get(), partial(self._run, input, config)
        # `create_agent` names its model's node so. Any other is known only once it has asked.
        asks_model, is_hook = self.name == "model", str(self.name).endswith(_HOOKS)
        stored = await run.flow.record(f"node {_place(config)}", work, asks_model, not is_hook)
        if "interrupt" in stored:
            _interrupt_again(stored["interrupt"])
        if calls := stored.get("calls"):
            run.asked |= dict(calls)
            run.flow.expected = list(dict(calls))
        return load(stored["value"])

    async def _run(self, input: Any, config: RunnableConfig | None) -> object:
        node_requests.set(requests := Requests())
        messages: list[BaseMessage] = []
        try:
            stored = {"value": dump(await self._node.ainvoke(input, config), messages)}
        except GraphInterrupt as raised:
            stored = {"interrupt": _asked_by(raised)}
        except Exception as error:
            if any(link in requests.errors for link in causes(error)):
                raise ModelFailed from error
            raise
        last = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
        if last and last.tool_calls:
            stored["calls"] = [[call["id"], call["name"]] for call in last.tool_calls]
        return requests.as_reply(stored) if requests.replies else stored


class _CalledNode(_Node):
    """A node that changes something outside, and so is a call of its own."""

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        async def run(_: ToolContext, __: dict[str, Any]) -> object:
            return dump(await self._node.ainvoke(input, config), [])

        seen = await _call(Call(self.name or "", {}), run, config)
        if seen.error:
            raise call_failed(seen)
        if seen.source in ("person", "reconcile") and not isinstance(seen.output, dict):
            return None  # it is known to have run, and nothing more
        return load(seen.output)


class _RecordedTool(BaseTool):
    """Stands in for a tool in a ToolNode."""

    tool: BaseTool
    injected: frozenset[str]
    """The arguments that the ToolNode adds, which no model sees."""

    def _run(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidInput(f"{self.name} is called by sync middleware. Give it `awrap_tool_call`.")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        run, call_id, tool = running.get(), input["id"], self.tool
        injected = {key: value for key, value in input["args"].items() if key in self.injected}
        asked = storable({k: v for k, v in input["args"].items() if k not in injected})

        async def perform(_: ToolContext, args: dict[str, Any]) -> object:
            given = {**args, **injected}
            try:
                result = await self._raising.ainvoke({**input, "args": given}, config)
            except ToolException as signal:
                handle = tool.handle_tool_error
                told = handle(signal) if callable(handle) else handle
                decline(signal, told if isinstance(told, str) else str(signal))
            is_plain = isinstance(result, ToolMessage) and result.artifact is None
            if is_plain and result.status == "success":
                return result.content
            return {_WHOLE: dump(result, [])}

        run.asked.pop(call_id, None)
        seen = await _call(Call(self.name, asked, call_id, call_id in run.gated), perform, config)
        about: Json = {"name": self.name, "tool_call_id": call_id, "id": f"result-{seen.call_id}"}
        if seen.error and not is_for_the_model(seen):
            raise call_failed(seen)
        if seen.error:
            return ToolMessage(seen.error.message, status="error", **about)
        output = storable(seen.output)
        if isinstance(output, dict) and output.keys() == {_WHOLE}:
            return load(output[_WHOLE])
        is_content = isinstance(output, list) and seen.source in ("tool", "record", "key", "cache")
        return ToolMessage(output if is_content else as_text(output), **about)

    @property
    def _raising(self) -> BaseTool:
        tool = self.tool
        return (
            tool.model_copy(update={"handle_tool_error": False}) if tool.handle_tool_error else tool
        )


async def _call(
    call: Call,
    run: Callable[[ToolContext, dict[str, Any]], Awaitable[object]],
    config: RunnableConfig | None,
) -> Observation:
    async def perform(ctx: ToolContext, args: dict[str, Any]) -> object:
        in_call.set(True)
        try:
            return await run(ctx, args)
        except GraphInterrupt as raised:
            # LangGraph runs the code before an interrupt again, so its author allows a repeat.
            asked = json.dumps(_asked_by(raised))
            failure = Failure("business_rule", _INTERRUPTED, asked, end="nothing_done")
            raise ClassifiedError(failure) from None

    step = (config or {}).get("metadata", {}).get("langgraph_checkpoint_ns")
    seen = await running.get().flow.call(call, perform, scope=step)
    if seen.error and seen.error.type == _INTERRUPTED:
        _interrupt_again(json.loads(seen.error.message))
    return seen


def _asked_by(raised: GraphInterrupt) -> Json:
    return storable(raised.args[0][0].value)


def _interrupt_again(value: Json) -> NoReturn:
    """Raise a recorded interrupt. The node's earlier ones, which are answered, only return."""
    while True:
        interrupt(value)


def _place(config: RunnableConfig | None) -> str:
    """Name a node's task the same way at each resume. The ids in its namespace are random."""
    about = (config or {}).get("metadata", {})
    names = (part.partition(":")[0] for part in about["langgraph_checkpoint_ns"].split("|"))
    sent = [str(part) for part in about["langgraph_path"] if type(part) is int]
    return " ".join(["/".join(names), *sent])


def _with_recorded_tools(node: ToolNode, found: dict[str, Declared]) -> ToolNode:
    """Copy a ToolNode with all its settings and middleware, which it takes only when it is made."""
    shown = "name", "description", "args_schema", "return_direct", "tags", "metadata"
    tools = {
        name: _RecordedTool(
            tool=tool, injected=_injected(tool), **{key: getattr(tool, key) for key in shown}
        )
        for name, tool in node.tools_by_name.items()
    }
    found |= {name: _declared(tool) for name, tool in node.tools_by_name.items()}
    twin = copy(node)
    for name, value in vars(node).items():
        if value is node.tools_by_name:
            setattr(twin, name, tools)
        elif isinstance(value, MethodType) and value.__self__ is node:
            setattr(twin, name, MethodType(value.__func__, twin))
    return twin


def _injected(tool: BaseTool) -> frozenset[str]:
    """An argument can be in the function's signature and left out of its schema."""
    function = getattr(tool, "coroutine", None) or getattr(tool, "func", None)
    taken = inspect.signature(function).parameters if function else {}
    return frozenset({*taken, *get_fields(tool.get_input_schema())} - tool.args.keys())


def _declared(tool: BaseTool) -> Declared:
    schema = tool.tool_call_schema
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return Declared(tool.description, schema if isinstance(schema, dict) else {})
    # Arguments that the tool would refuse are refused before its Intent, so never in doubt.
    parameters = schema.model_json_schema()
    return Declared(tool.description, parameters, lambda args: dict(schema.model_validate(args)))
