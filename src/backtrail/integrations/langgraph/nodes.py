"""Copies a graph so that no node runs twice unless it is known to be harmless.

A harmless node's result is recorded. Any other node is a call, with an Intent like any write.
"""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from pydantic import BaseModel

from backtrail.engine.flows.failures import ModelFailed, call_failed, causes, raised_in
from backtrail.engine.log.protocol import digest
from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import as_text, storable
from backtrail.integrations.langgraph import calls
from backtrail.integrations.langgraph.effects import is_harmless, only_runs
from backtrail.integrations.langgraph.private import with_graphs_replaced
from backtrail.integrations.langgraph.values import dump, load
from backtrail.integrations.langgraph.watching import NodeRun, current_node, running
from backtrail.integrations.requests import record_requests
from backtrail.integrations.wrapped_tools import Declared, ToolsOptions, is_a_call, own_code
from backtrail.tools.context import ToolContext
from backtrail.tools.execution.threads import start_in_thread
from backtrail.tools.secrets.masking import mask

_HOOKS = ".before_agent", ".before_model", ".after_model", ".after_agent"
"""The nodes of middleware, whose results are stored with the next model request or call."""
_SHOWN_CHARS, _MARKER = 200, re.compile(r"\[(secret|masked):")
_MOST_THREADS = 4096
"""Each waits for a call or a model, so a low bound would hold up other runs."""

_sent: ContextVar[tuple[str, ...]] = ContextVar("sent", default=())


class RecordedGraph:
    """A copy of a graph and of its subgraphs, with what they declare for `tools=`."""

    def __init__(self, graph: Pregel[Any], options: ToolsOptions) -> None:
        self._options = options
        self.tools: dict[str, Declared] = {}
        self.nodes: dict[str, Declared] = {}
        self.graph = self._copy(graph)

    def _copy(self, graph: Pregel[Any]) -> Pregel[Any]:
        nodes = dict(graph.nodes)
        for tools in _tool_nodes(graph):
            self.tools |= {key: calls.declared(tool) for key, tool in tools.tools_by_name.items()}
        for name, node in graph.nodes.items():
            if name != "__start__":
                bound = self._node(name, node.bound, calls_a_graph=bool(node.subgraphs))
                nodes[name] = node.copy({"bound": bound, "subgraphs": [], "cache_policy": None})
        return graph.copy({"nodes": nodes, "checkpointer": None})

    def _node(self, name: str, node: Any, calls_a_graph: bool) -> Runnable[Any, Any]:
        if isinstance(node, ToolNode):
            return _Node(name, calls.with_recorded_tools(node))
        if isinstance(node, RunnableWithFallbacks) and isinstance(node.runnable, ToolNode):
            return node.model_copy(update={"runnable": self._node(name, node.runnable, False)})
        key = f"{name}_node" if name in self.tools else name
        options = self._options.get(key)
        if options is not None:
            self.nodes[key] = own_code(f"The node {name}.")
        if isinstance(node, Pregel) and options is None:
            return _Subgraph(name, self._copy(node))
        if calls_a_graph and options is None:
            caller = with_graphs_replaced(node, lambda graph: _InnerGraph(self._copy(graph)))
            if caller is not node and only_runs(caller, _InnerGraph):
                return _Subgraph(name, caller, is_sync=caller.afunc is None)
        if not is_a_call(options, partial(is_harmless, node)):
            return _RecordedNode(name, node)
        if calls_a_graph and options is None:
            raise InvalidInput(
                f"The node {name} calls a graph, and does more that may write or ask a model. "
                "Add that graph as a node, or make this one a single write, "
                f'with tools={{"{key}": {{}}}}.'
            )
        self.nodes[key] = own_code(f"The node {name}.")
        return _CalledNode(key, node)


def _tool_nodes(graph: Pregel[Any]) -> Iterator[ToolNode]:
    for node in graph.nodes.values():
        bound = node.bound.runnable if isinstance(node.bound, RunnableWithFallbacks) else node.bound
        if isinstance(bound, ToolNode):
            yield bound
        elif isinstance(bound, Pregel):
            yield from _tool_nodes(bound)


class _Node(Runnable[Any, Any]):
    """Runs a node, in a thread if it or its middleware has only a sync form."""

    name: str

    def __init__(self, name: str, node: Runnable[Any, Any], is_sync: bool = False) -> None:
        self.name, self._node, self._is_sync = name, node, is_sync

    @property
    def _has_middleware(self) -> bool:
        """Any other node may have done something before it raised, and must not begin again."""
        return isinstance(self._node, ToolNode) or self.name == "model"

    def invoke(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidInput(f"The node {self.name} only runs inside a Backtrail run.")

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        if not self._is_sync:
            try:
                return await self._node.ainvoke(input, config)
            except NotImplementedError as error:
                if not (self._has_middleware and re.search("wrap_(model|tool)_call", str(error))):
                    raise
                self._is_sync = True
        invoke = partial(self._node.invoke, input, config)
        return await asyncio.wrap_future(start_in_thread(invoke, "middleware", bound=_MOST_THREADS))

    async def _result(self, input: Any, config: RunnableConfig | None) -> Json:
        try:
            return dump(await _Node.ainvoke(self, input, config))
        except ParentCommand as raised:  # from a graph that it runs, and meant for this one
            return dump(replace(raised.args[0], graph=None))


class _Subgraph(_Node):
    """A graph as a node, or a node that only runs graphs. Their nodes are recorded, not it."""

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        outer = _sent.set(_sends(config))
        try:
            return await super().ainvoke(input, config)
        finally:
            _sent.reset(outer)


class _InnerGraph(Runnable[Any, Any]):
    """Stands in for a graph that a node runs from its own code, sync or not."""

    def __init__(self, graph: Pregel[Any]) -> None:
        self._graph = graph

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return running.get().wait_in_thread(partial(self.ainvoke, input, config, **options))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        return await self._graph.ainvoke(input, config, **options)


class _RecordedNode(_Node):
    """A node that runs until its result is stored, and never after that."""

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        run, place, is_hook = running.get(), _place(config), self.name.endswith(_HOOKS)
        work = partial(self._run, NodeRun(place, may_lead=not is_hook), input, config)
        # `create_agent` names its model's node so. Any other is known only once it has asked.
        asks_model = self.name == "model"
        stored = await record_requests(run.flow, f"node {place}", work, asks_model, not is_hook)
        if "interrupt" in stored:
            calls.interrupt_again(stored["interrupt"])
        if "lead" in stored:
            run.lead = place
        return _loaded(stored["result"])

    async def _run(self, node: NodeRun, input: Any, config: RunnableConfig | None) -> Json:
        current_node.set(node)
        try:
            stored = {"result": await self._result(input, config)}
        except GraphInterrupt as raised:
            return {"interrupt": calls.asked_by(raised)}
        except Exception as error:
            if any(link in node.errors for link in causes(error)):
                raise ModelFailed from error
            if not isinstance(error, InvalidInput):  # which says where by itself
                raised_in(self.name, error)
            raise
        return stored | {"lead": True} if running.get().lead == node.name else stored


class _CalledNode(_Node):
    """A node that may change something outside, and so is a call of its own."""

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        async def perform(_: ToolContext, __: dict[str, Any]) -> object:
            return await self._result(input, config)

        run, attempt = running.get(), calls.interruptible(perform)
        place, task = _place(config), calls.task_of(config)
        seen = calls.interrupted(
            await run.call_code(self.name, _shown(input), place, attempt, task, needs="object")
        )
        if seen.error:
            raise call_failed(seen)
        if not isinstance(seen.output, dict | list):
            return None  # it made no update, or an eval has only acknowledged it
        if run.is_changed and seen.source == "record" and "AIMessage" in as_text(seen.output):
            raise InvalidInput(
                f"The node {self.name} counts as a write, so it cannot be tried with other "
                'instructions or another model. If it changes nothing, give it {"effect": "read"}.'
            )
        return _loaded(seen.output)


def _loaded(stored: Json) -> Any:
    """Return a node's result, and note the calls that a model has asked for in it."""
    messages: list[BaseMessage] = []
    result, run = load(stored, messages), running.get()
    last = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    if last and last.tool_calls:
        asked = {call["id"] or "": call["name"] for call in last.tool_calls}
        run.asked |= asked
        run.flow.expected = list(asked)
    return result


def _shown(input: Any) -> dict[str, Json]:
    """Return a node's input as a call's arguments. A long field, or a secret, is only a hash."""
    fields = dict(input) if isinstance(input, dict | BaseModel) else {"input": input}
    shown = {}
    for key, value in fields.items():
        plain = _plain(value)
        masked = mask(text := as_text(plain))
        is_whole = masked == text and len(text) <= _SHOWN_CHARS and not _MARKER.search(text)
        shown[str(key)] = plain if is_whole else f"(hash {digest(masked)[:12]})"
    return shown


def _plain(value: Any) -> Json:
    if isinstance(value, BaseMessage):  # without the ids, which differ in a fork
        return f"{value.type}: {value.text}"
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(item) for item in value]
    return storable(value)


def _place(config: RunnableConfig | None) -> str:
    """Name a node's task the same way at each resume. The ids in its namespace are random."""
    about = (config or {}).get("metadata", {})
    names = (part.partition(":")[0] for part in about["langgraph_checkpoint_ns"].split("|"))
    return " ".join(["/".join(names), *_sends(config)])


def _sends(config: RunnableConfig | None) -> tuple[str, ...]:
    """Number a task among those that `Send` has started, in its graph and in each one above."""
    path = (config or {}).get("metadata", {})["langgraph_path"]
    return (*_sent.get(), *(str(part) for part in path if type(part) is int))
