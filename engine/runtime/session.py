"""What an agent works out for each run: its dependencies, its model's session, its instructions."""

import inspect
import logging
from collections.abc import Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from typing import Self

from backtrail.engine.agents.agent import Agent
from backtrail.events import Error
from backtrail.events.errors import make_error
from backtrail.events.values import valid_text
from backtrail.projections.run.state import RunState
from backtrail.tools.context import current_deps
from backtrail.tools.execution.awaitable import awaitable
from backtrail.tools.invoke import attempt_hook
from backtrail.tools.secrets.masking import mask

logger = logging.getLogger("backtrail")

_TIMEOUT = 30.0


class Session:
    """Use it with `async with`, and call `open` from the same task.

    A failure to open is kept, so that the next model call or attempt records it as its own error,
    and is retried by the usual rules.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent, self._stack = agent, AsyncExitStack()
        self._sessions = [m.session for m in agent.models if hasattr(m, "session")]
        self.needs_opening = bool(agent.deps or self._sessions)
        self._failure: Error | None = None

    async def __aenter__(self) -> Self:
        self._outer = current_deps.set(None)  # a sub-agent does not get its parent's
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()
        with suppress(ValueError):  # an abandoned coroutine is closed in another context
            current_deps.reset(self._outer)

    async def open(self, run: RunState) -> None:
        """Call the agent's `deps`, and enter its models' sessions."""
        self.needs_opening, self._failure = False, None
        if error := (await attempt_hook(lambda: self._enter(run), _TIMEOUT)).error:
            message = f"The dependencies of {self._agent.name} did not open: {error.message}"
            self._failure = error.model_copy(update={"message": message})
            await self._close()

    def failure(self) -> Error | None:
        """Return why it is not open. Once that has been asked, it is due to be tried again."""
        self.needs_opening |= self._failure is not None
        return self._failure

    async def _enter(self, run: RunState) -> None:
        deps = await self._deps(self._agent.deps, run) if self._agent.deps else None
        for session in self._sessions:
            await self._stack.enter_async_context(session(run, deps))
        current_deps.set((deps,))

    async def _deps(self, function: Callable[..., object], run: RunState) -> object:
        if inspect.isasyncgenfunction(function):
            function = asynccontextmanager(function)
        elif inspect.isgeneratorfunction(function):
            function = contextmanager(function)
        made = await awaitable(function, "deps")(run)
        if isinstance(made, AbstractAsyncContextManager):
            return await self._stack.enter_async_context(made)
        if isinstance(made, AbstractContextManager):
            entered = await awaitable(made.__enter__, "deps")()
            self._stack.push_async_callback(awaitable(made.__exit__, "deps"), None, None, None)
            return entered
        return made

    async def _close(self) -> None:
        try:
            await self._stack.aclose()
        except Exception as error:  # the run's record is complete, and must not change for this
            logger.warning("The dependencies of %s did not close: %r", self._agent.name, error)


async def instructions_for(agent: Agent, run: RunState) -> str | Error:
    """Return what the agent's instructions give, as it would be stored. Empty if they are text."""
    if not callable(function := agent.instructions):
        return ""
    asked = await attempt_hook(lambda: awaitable(function, "instructions")(run), _TIMEOUT)
    if isinstance(asked.output, str):
        return mask(valid_text(asked.output))
    not_text = f"they gave a {type(asked.output).__name__}, not text"
    error = asked.error or make_error("flow", "internal", "BrokenRule", not_text)
    message = f"The instructions of {agent.name} failed: {error.message}"
    return error.model_copy(update={"message": message})
