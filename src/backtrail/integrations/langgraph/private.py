"""All that is used of LangGraph and LangChain beyond their documented interfaces.

Each function says why there is no other way. The extra `langgraph` caps their versions, and tests
cover each function.
"""

import inspect
from collections.abc import Callable
from copy import copy
from types import MethodType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.func import task
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode

from backtrail.integrations.harmless import closure

Task: Any = type(task(lambda: None))
"""The class of a `@task`, which LangGraph does not export."""


def with_tools(node: ToolNode, stand_in: Callable[[BaseTool], BaseTool]) -> ToolNode:
    """Copy a ToolNode with a stand-in for each tool, even one that its middleware brings.

    It takes its settings and middleware only when it is made, and does not give them back.
    """

    def swapped(request: Any) -> Any:
        return request.override(tool=stand_in(request.tool)) if request.tool else request

    def around(wrap: Any) -> Any:
        return wrap and (lambda request, run: wrap(request, lambda each: run(swapped(each))))

    twin = copy(node)
    for name, value in vars(node).items():
        if isinstance(value, MethodType) and value.__self__ is node:
            setattr(twin, name, MethodType(value.__func__, twin))
    twin._tools_by_name = {name: stand_in(tool) for name, tool in node.tools_by_name.items()}
    twin._wrap_tool_call = around(node._wrap_tool_call)
    twin._awrap_tool_call = around(node._awrap_tool_call)
    return twin


def replace_edges(
    graph: CompiledStateGraph[Any], start: str, paths: dict[str, Runnable[Any, Any]]
) -> None:
    """Give the conditional edges from a copied node other functions.

    Compiling the builder again would lose the options that it was compiled with.
    """
    branches, node = graph.builder.branches[start], graph.nodes[start]
    graph.nodes[start] = node.copy({"writers": node.writers[: -len(branches)]})
    for name, branch in branches.items():
        graph.attach_branch(start, name, branch._replace(path=paths[name]))


def functions_of(node: object) -> list[object] | None:
    """Return the function that a node was made from, or None if it is another sort of object.

    `add_node` keeps it only in a class that LangGraph does not export.
    """
    if not (isinstance(node, Runnable) and type(node).__name__ == "RunnableCallable"):
        return None
    sync, awaitable = vars(node)["func"], vars(node)["afunc"]
    return [sync] if sync and getattr(awaitable, "__wrapped__", None) is sync else [sync, awaitable]


def with_function(node: Any, function: Callable[..., object], is_sync: bool) -> Any:
    """Copy a function's node with another function, which gets the same arguments injected."""
    twin = copy(node)
    twin.func, twin.afunc = (function, None) if is_sync else (None, function)
    return twin


def agent_setup(node: object) -> tuple[BaseChatModel, SystemMessage | None, bool] | None:
    """Return the model and prompt of `create_agent`'s node, and whether middleware may change them.

    The graph that it returns has neither as an attribute.
    """
    function = (functions_of(node) or [None])[-1]
    if not (inspect.isfunction(function) and function.__qualname__.startswith("create_agent.")):
        return None
    held: dict[str, Any] = closure(function)
    return held["model"], held["system_message"], held["awrap_model_call_handler"] is not None


def request_being_looked_up() -> tuple[BaseChatModel, list[BaseMessage], dict[str, Any]] | None:
    """In a cache's lookup, return the chat model that asks, with its messages and its options.

    A cache and a callback get only a description of the model, without its client or its key.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in ("_generate_with_cache", "_agenerate_with_cache"):
            names = frame.f_locals
            return names["self"], names["messages"], {"stop": names["stop"], **names["kwargs"]}
    return None
