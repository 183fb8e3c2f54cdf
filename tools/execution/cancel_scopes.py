"""Blocks of async code that can be cancelled early, by a time limit or on request."""

import asyncio
from contextvars import Context
from typing import Self


class CancelScope:
    """A `with` block that ends early, and raises nothing, after `seconds` or on `cut()`."""

    def __init__(self, seconds: float | None, group: "CancelGroup | None" = None) -> None:
        task = asyncio.current_task()
        assert task
        self._task, self._group, self.was_cut = task, group, False
        self._cancellations = task.cancelling()
        self._timer: asyncio.TimerHandle | None = None
        if group is not None:
            group[self] = None
        if seconds is not None:
            # An empty context, since a cancelled timer lingers and would keep the run's alive.
            self._timer = task.get_loop().call_later(seconds, self.cut, context=Context())

    def cut(self) -> None:
        """Cancel the block now, unless it has ended or is protected."""
        if self._timer or self._group:
            self.protect()
            self.was_cut = True
            self._task.cancel()

    def protect(self) -> None:
        """Let the block run to its end: neither the time limit nor the group cuts it now."""
        if self._timer:
            self._timer.cancel()
        if self._group:
            del self._group[self]
        self._timer = self._group = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> bool:
        self.protect()
        if not self.was_cut:
            return False
        return self._task.uncancel() <= self._cancellations and kind is asyncio.CancelledError

    def is_cancellation(self, error: BaseException) -> bool:
        """Whether `error` cancels this task, rather than leaking from a task that user code ran."""
        is_new = self._task.cancelling() > self._cancellations
        return is_new and isinstance(error, asyncio.CancelledError)


CancelGroup = dict[CancelScope, None]
"""Open scopes, in the order that they began."""


def cut_all(group: CancelGroup) -> None:
    """Cut every scope of the group, on the event loop's next iteration."""
    for scope in group:
        asyncio.get_running_loop().call_soon(scope.cut)
