"""Names a node's task the same way at each resume. The ids in LangGraph's namespaces are random."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

from langchain_core.runnables import RunnableConfig

_outer: ContextVar[tuple[str, ...]] = ContextVar("outer", default=())
_graphs: ContextVar[Iterator[int]] = ContextVar("graphs")


def task_of(config: RunnableConfig | None) -> str:
    """Return the namespace of the node's task, which LangGraph's own retries share."""
    return str((config or {}).get("metadata", {}).get("langgraph_checkpoint_ns"))


def place_of(config: RunnableConfig | None) -> str:
    """Return the names of a task's node and of those above it, and what tells it from its twins."""
    # LangGraph numbers the graphs that one task runs, in an order that threads can change.
    names = (part.partition(":")[0] for part in task_of(config).split("|") if not part.isdigit())
    return " ".join(["/".join(names), *_outer.get(), *numbers_of(config)])


def numbers_of(config: RunnableConfig | None) -> list[str]:
    """Number a task among those that `Send`, or calls to a `@task`, have started."""
    return list(_numbers_in((config or {}).get("metadata", {})["langgraph_path"]))


def next_graph() -> list[str]:
    """Number a graph among those that the code around it has run. The first has no number."""
    number = next(_graphs.get())
    return [f"graph {number}"] if number > 1 else []


@contextmanager
def inside(*labels: str) -> Iterator[None]:
    """Add labels to the places of the tasks that start in here."""
    outer, graphs = _outer.set((*_outer.get(), *labels)), _graphs.set(count(1))
    try:
        yield
    finally:
        _outer.reset(outer)
        _graphs.reset(graphs)


def _numbers_in(path: Any) -> Iterator[str]:
    for part in path:
        if isinstance(part, tuple | list):
            yield from _numbers_in(part)
        elif type(part) is int:
            yield str(part)
