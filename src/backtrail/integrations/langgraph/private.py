"""All that is used of LangGraph and LangChain beyond their documented interfaces.

Neither has a way to wrap the tools of a finished ToolNode, or to give a compiled graph another
model or subgraph. The extra `langgraph` caps their versions, and tests cover each function.
"""

import inspect
from collections.abc import Callable
from copy import copy
from types import CellType, FunctionType, MethodType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from backtrail.integrations.harmless import closure


def with_tools(node: ToolNode, tools: dict[str, BaseTool]) -> ToolNode:
    """Copy a ToolNode with all its settings and middleware, which it takes only when it is made."""
    twin = copy(node)
    for name, value in vars(node).items():
        if value is node.tools_by_name:
            setattr(twin, name, tools)
        elif isinstance(value, MethodType) and value.__self__ is node:
            setattr(twin, name, MethodType(value.__func__, twin))
    assert twin.tools_by_name is tools, "this version of LangGraph keeps its tools another way"
    return twin


def functions_of(node: object) -> list[object] | None:
    """Return the function that a node was made from, or None if it is another sort of object."""
    if not (isinstance(node, Runnable) and type(node).__name__ == "RunnableCallable"):
        return None
    sync, awaitable = vars(node)["func"], vars(node)["afunc"]
    return [sync] if sync and getattr(awaitable, "__wrapped__", None) is sync else [sync, awaitable]


def with_graphs_replaced(node: Any, stand_in: Callable[[Pregel[Any]], object]) -> Any:
    """Copy a function's node, with a stand-in for each graph that the function names."""
    function, *others = (each for each in functions_of(node) or [node] if each)
    if others or not isinstance(function, FunctionType):
        return node
    code, held = function.__code__, closure(function)
    names = dict(function.__globals__)
    names |= {k: stand_in(names[k]) for k in code.co_names if isinstance(names.get(k), Pregel)}
    cells = tuple(
        CellType(stand_in(graph)) if isinstance(graph := held.get(name), Pregel) else cell
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
    )
    rebound = FunctionType(code, names, function.__name__, function.__defaults__, cells)
    rebound.__kwdefaults__ = function.__kwdefaults__
    twin = copy(node)
    twin.func, twin.afunc = (rebound, None) if node.func else (None, rebound)
    return twin


def request_being_looked_up() -> tuple[BaseChatModel, list[BaseMessage], dict[str, Any]] | None:
    """In a cache's lookup, return the chat model that asks, with its messages and its options."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in ("_generate_with_cache", "_agenerate_with_cache"):
            names = frame.f_locals
            return names["self"], names["messages"], {"stop": names["stop"], **names["kwargs"]}
    return None
