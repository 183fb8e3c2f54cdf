"""Lets a `@task` of LangGraph's functional API run as a node, whose input is its arguments."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.config import get_config
from langgraph.func import task

_INJECTED = "config", "previous", "runtime", "store", "writer"


class _Arguments(dict[str, Any]):
    """A task's arguments by name, without those that LangGraph adds."""

    def __init__(self, bound: inspect.BoundArguments) -> None:
        super().__init__({k: v for k, v in bound.arguments.items() if k not in _INJECTED})
        self.bound = bound


class TaskBody(Runnable[_Arguments, Any]):
    """A task's function as a node."""

    def __init__(self, function: Callable[..., Any], is_sync: bool) -> None:
        self.function, self._is_sync = function, is_sync

    def invoke(self, input: _Arguments, config: RunnableConfig | None = None, **_: Any) -> Any:
        """Call the function."""
        return self.function(*input.bound.args, **input.bound.kwargs)

    async def ainvoke(
        self, input: _Arguments, config: RunnableConfig | None = None, **_: Any
    ) -> Any:
        """Await the function, or call it in a thread."""
        return await (super().ainvoke(input, config) if self._is_sync else self.invoke(input))


def task_like(original: Any, node: Callable[[], Runnable[Any, Any]]) -> Any:
    """Return a task that is called as the original is, and runs a node."""

    @wraps(original.func)
    async def run(*args: Any, **keywords: Any) -> Any:
        bound = inspect.signature(original.func).bind(*args, **keywords)
        return await node().ainvoke(_Arguments(bound), get_config())

    return task(retry_policy=original.retry_policy)(run)
