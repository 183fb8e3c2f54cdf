"""Copies a graph so that no node runs twice unless it is known to be harmless.

A harmless node's result is recorded. Any other node is a call, with an Intent like any write. Code
that only runs other graphs or tasks is neither: it gets copies of them, which are recorded.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.graph import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from backtrail.engine.models.protocol import Setup
from backtrail.errors import InvalidInput
from backtrail.integrations.langgraph import calls, private
from backtrail.integrations.langgraph.effects import is_harmless, only_computes, only_runs
from backtrail.integrations.langgraph.nested import Caller, InnerGraph, Subgraph, has_own_saver
from backtrail.integrations.langgraph.nodes import (
    CalledNode,
    Node,
    RecordedNode,
)
from backtrail.integrations.langgraph.rebinding import rebound
from backtrail.integrations.langgraph.tasks import TaskBody, task_like
from backtrail.integrations.wrapped_agent import model_setup
from backtrail.integrations.wrapped_tools import Declared, ToolsOptions, is_a_call, own_code

Build: TypeAlias = Callable[[Any, bool], Runnable[Any, Any]]
"""Makes a node, a task or a tool again, from another function and whether that is sync."""


class RecordedGraph:
    """A copy of a graph and of the graphs in it, with what they declare for `tools=`."""

    def __init__(self, graph: Pregel[Any], options: ToolsOptions) -> None:
        self._options = options
        self._stand_ins: dict[object, Any] = {}
        """For the graphs and tasks that code names."""
        self._setups: list[Setup] = []
        """One for each node, task and recorded edge."""
        self.tools: dict[str, Declared] = {}
        self.nodes: dict[str, Declared] = {}
        self.graph = self._copy(graph)

    @property
    def setup(self) -> Setup:
        """The prompts and models that `create_agent` was given."""
        known = [each for each in self._setups if each.model]
        if not known:
            return Setup()
        first, *others = (each.model for each in known)
        text = "\n\n".join(each.instructions for each in known if each.instructions)
        is_whole = all(each.is_whole for each in self._setups)
        return Setup(text, first | ({"others": others} if others else {}), is_whole)

    def _copy(self, graph: Pregel[Any]) -> Pregel[Any]:
        for tools in _tool_nodes(graph):
            self.tools |= {key: calls.declared(tool) for key, tool in tools.tools_by_name.items()}
        remembers = True if graph.checkpointer is True else None  # from one call to the next
        twin = graph.copy({"checkpointer": remembers, "cache_policy": None})
        # LangGraph's timeout would leave a call running, and its retry would then repeat it.
        without: dict[str, Any] = {"subgraphs": [], "cache_policy": None, "timeout": None}
        twin.nodes = dict(graph.nodes)
        for name, node in graph.nodes.items():
            if name != START:
                bound = self._node(name, node.bound, node.timeout, bool(node.subgraphs))
                twin.nodes[name] = node.copy({"bound": bound, **without})
        if isinstance(twin, CompiledStateGraph):
            for start, branches in twin.builder.branches.items():
                if branches:
                    paths = {name: self._edge(name, each.path) for name, each in branches.items()}
                    private.replace_edges(twin, start, paths)
        return twin

    def _edge(self, name: str, path: Runnable[Any, Any]) -> Runnable[Any, Any]:
        if only_computes(path):
            return path
        self._setups.append(Setup())
        return RecordedNode(name, path, is_edge=True)

    def _node(
        self, name: str, node: Any, timeout: Any = None, runs_graphs: bool = False
    ) -> Runnable[Any, Any]:
        if isinstance(node, ToolNode):
            own = {id(each): self._tool(each) for each in node.tools_by_name.values()}
            tools = private.with_tools(node, lambda t: own.get(id(t)) or calls.recorded_tool(t))
            return Node(name, tools)
        if isinstance(node, RunnableWithFallbacks) and isinstance(node.runnable, ToolNode):
            return node.model_copy(update={"runnable": self._node(name, node.runnable)})
        if isinstance(node, Pregel) and self._key(name) not in self._options:
            return Subgraph(name, self._copy(node))
        function = next(filter(None, reversed(private.functions_of(node) or ())), None)
        build = partial(private.with_function, node)
        return self._code(name, node, function, build, timeout, runs_graphs)

    def _code(
        self,
        name: str,
        node: Runnable[Any, Any],
        function: Any,
        build: Build,
        timeout: Any,
        runs_graphs: bool = False,
    ) -> Runnable[Any, Any]:
        """Return the stand-in for a node or a task that is the user's own code."""
        options, seconds = (
            self._options.get(key := self._key(name)),
            timeout and timeout.run_timeout,
        )
        if options is None and (caller := self._caller(name, function, build)):
            return caller
        is_call = is_a_call(options, partial(is_harmless, node))
        if is_call and options is None and (runs_graphs or _graphs_named_by(function)):
            raise InvalidInput(
                f"The node {name} calls a graph or a task, and does more that may write, ask a "
                "model or be random. Move that to a node or a task of its own, or make "
                f'this one a single write, with tools={{"{key}": {{}}}}.'
            )
        if is_call or options is not None:
            declared = own_code(f"The node {name}.")
            self.nodes[key] = replace(declared, timeout=seconds or declared.timeout)
        self._setups.append(_setup_of(node))
        if is_call:
            return CalledNode(key, node)
        return RecordedNode(name, node, is_read=options is not None, timeout=seconds)

    def _key(self, name: str) -> str:
        """Return a node's name in `tools=` and in the log."""
        return f"{name}_node" if name in self.tools else name

    def _tool(self, tool: BaseTool) -> BaseTool:
        def build(function: Any, is_sync: bool) -> BaseTool:
            unset = {"func": None, "coroutine": None}
            return tool.model_copy(update=unset | {"func" if is_sync else "coroutine": function})

        is_plain = isinstance(tool, StructuredTool | Tool) and tool.name not in self._options
        function = calls.function_of(tool) if is_plain else None
        if any(map(has_own_saver, _graphs_named_by(function))):
            return calls.recorded_tool(tool)  # it may write to a thread that outlives the run
        return calls.recorded_tool(tool, self._caller(tool.name, function, build))

    def _caller(self, name: str, function: Any, build: Build) -> Caller | None:
        """Return what runs a function with recorded graphs and tasks, if it does nothing else."""
        if not (_graphs_named_by(function) and only_runs(function, _is_graph_or_task)):
            return None
        copy = partial(rebound, function, self._stand_in)
        is_sync = not inspect.iscoroutinefunction(copy())
        return Caller(name, lambda: build(copy(), is_sync), is_sync)

    def _stand_in(self, value: Any) -> Any:
        """Each is kept before its code is read, which may name it again."""
        if not _is_graph_or_task(value):
            return value
        if value in self._stand_ins:
            return self._stand_ins[value]
        if isinstance(value, Pregel):
            inner = self._stand_ins[value] = InnerGraph(value)
            inner.graph = self._copy(value)
            return inner
        self._stand_ins[value] = task_like(value, lambda: node)
        body = TaskBody(value.func, not inspect.iscoroutinefunction(value.func))
        node = self._code(value.func.__name__, body, value.func, TaskBody, value.timeout)
        return self._stand_ins[value]


def _is_graph_or_task(value: object) -> bool:
    return isinstance(value, (Pregel, private.Task))


def _graphs_named_by(function: object) -> list[object]:
    """Return the graphs and tasks that a function names directly."""
    named: list[object] = []

    def note(value: object) -> object:
        named.append(value)
        return value

    rebound(function, note)
    return list(filter(_is_graph_or_task, named))


def _tool_nodes(graph: Pregel[Any]) -> Iterator[ToolNode]:
    for node in graph.nodes.values():
        bound = node.bound.runnable if isinstance(node.bound, RunnableWithFallbacks) else node.bound
        if isinstance(bound, ToolNode):
            yield bound
        elif isinstance(bound, Pregel):
            yield from _tool_nodes(bound)


def _setup_of(node: Runnable[Any, Any]) -> Setup:
    model, prompt, may_change = private.agent_setup(node) or (None, None, True)
    if not isinstance(model, BaseChatModel):
        return Setup(is_whole=only_runs(node, lambda _: False))
    name = getattr(model, "model_name", None) or getattr(model, "model", type(model).__name__)
    text = str(prompt.text) if prompt else ""
    return Setup(text, model_setup(str(name), vars(model)), is_whole=not may_change)
