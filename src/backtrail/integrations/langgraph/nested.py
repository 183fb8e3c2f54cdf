"""What stands in for a graph inside a graph, and for the code that runs one."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel

from backtrail.errors import InvalidInput
from backtrail.integrations.langgraph import places
from backtrail.integrations.langgraph.nodes import Node
from backtrail.integrations.langgraph.watching import running

_SAVED: dict[str, Any] = {"durability": "sync"}
"""Or an inner graph that has ended would begin anew if its caller then interrupts."""


class Subgraph(Node):
    """A graph as a node. Its nodes are recorded, not it."""

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Run it. A retry would begin it anew, so that is allowed only before any write."""
        run, task = running.get(), places.task_of(config)
        with places.inside(*places.numbers_of(config)):
            if (key := (task, places.place_of(config))) in run.outcomes:
                outcome = run.outcomes[key]
            else:
                try:
                    outcome = await super().ainvoke(input, config)
                except GraphBubbleUp:  # an interrupt or a handoff, from which LangGraph goes on
                    raise
                except Exception as error:
                    outcome = error
        if task in run.wrote or not isinstance(outcome, Exception):
            run.outcomes[key] = outcome
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class Caller(Node):
    """A node, a task or a tool that only runs graphs and tasks. Those are recorded, not it."""

    def __init__(self, name: str, build: Callable[[], Runnable[Any, Any]], is_sync: bool) -> None:
        self.name, self._build, self._is_sync = name, build, is_sync

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Run a new copy of it, since an old one does not see a global that was set later."""
        return await Subgraph(self.name, self._build(), self._is_sync).ainvoke(input, config)


class InnerGraph(Runnable[Any, Any]):
    """Stands in for a graph that a `Caller` runs, from sync code or not."""

    def __init__(self, graph: Pregel[Any]) -> None:
        self.name, self.graph = graph.name, graph
        self._has_own_saver = has_own_saver(graph)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **more: Any) -> Any:
        """Return the graph's output."""
        async with _in_its_place():
            return await self.graph.ainvoke(input, self._nested(config), **more | _SAVED)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **more: Any
    ) -> AsyncIterator[Any]:
        """Yield the graph's chunks, once it has ended."""
        for chunk in await self._chunks(input, config, **more):
            yield chunk

    def invoke(self, *args: Any, **more: Any) -> Any:
        """As `ainvoke`."""
        return running.get().wait_in_thread(partial(self.ainvoke, *args, **more))

    def batch(self, *args: Any, **more: Any) -> Any:
        """As `abatch`. Threads of its own would begin in any order."""
        return running.get().wait_in_thread(partial(self.abatch, *args, **more))

    def stream(self, *args: Any, **more: Any) -> Iterator[Any]:
        """As `astream`."""
        yield from running.get().wait_in_thread(partial(self._chunks, *args, **more))

    async def _chunks(self, input: Any, config: RunnableConfig | None = None, **more: Any) -> Any:
        async with _in_its_place():
            chunks = self.graph.astream(input, self._nested(config), **more | _SAVED)
            return [chunk async for chunk in chunks]

    def _nested(self, config: RunnableConfig | None) -> RunnableConfig | None:
        """Drop a thread that the caller has named, which would take the graph out of the run."""
        given = (config or {}).get("configurable", {})
        if not config or "thread_id" not in given or "checkpoint_ns" in given:
            return config
        if self._has_own_saver:
            node = get_config()["metadata"]["langgraph_node"]
            raise InvalidInput(
                f"The node {node} runs a graph in a thread of that graph's own checkpointer, which "
                "a resume would write to again. Leave out the thread_id, or make the node a "
                f'single write, with tools={{"{node}": {{}}}}.'
            )
        return {**config, "configurable": {k: v for k, v in given.items() if k != "thread_id"}}


@asynccontextmanager
async def _in_its_place() -> AsyncIterator[None]:
    caller = get_config()
    async with running.get().beside_others((places.task_of(caller), places.place_of(caller))):
        with places.inside(*places.next_graph()):
            yield


def has_own_saver(graph: object) -> bool:
    """Return whether a graph was compiled with a checkpointer of its own."""
    return isinstance(getattr(graph, "checkpointer", None), BaseCheckpointSaver)
