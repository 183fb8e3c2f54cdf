"""Blocks of async code that a time limit, or whoever holds them, can cut short.

`asyncio.timeout` sets a timer for each block, which for a model call and a tool call is a tenth
of a step. Here all the blocks of an event loop share one.
"""

import asyncio
from contextvars import Context
from functools import lru_cache
from math import inf
from typing import Self

_SECONDS_BETWEEN_CHECKS = 0.005


class CancelScope:
    """When it is cut short, its block is simply left."""

    __slots__ = ("_alarm", "_cancellations", "_group", "_task", "was_cut")

    def __init__(self, seconds: float | None, group: "CancelGroup | None" = None) -> None:
        loop = asyncio.get_running_loop()
        task = asyncio.current_task(loop)
        assert task
        self._task, self._group, self.was_cut = task, group, False
        self._alarm, self._cancellations = None, task.cancelling()
        if group is not None:
            group[self] = None
        if seconds is not None:
            self._alarm = _alarm_of(loop)
            self._alarm.add(self, seconds)

    def cut(self) -> None:
        if self._alarm or self._group:
            self.protect()
            self.was_cut = True
            self._task.cancel()

    def protect(self) -> None:
        """From here on the block runs to its end."""
        if self._alarm:
            del self._alarm.deadlines[self]
        if self._group:
            del self._group[self]
        self._alarm = self._group = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> bool:
        self.protect()
        if not self.was_cut:
            return False
        return self._task.uncancel() <= self._cancellations and kind is asyncio.CancelledError

    def is_cancellation(self, error: BaseException) -> bool:
        """Of this task, from outside. User code can also leak that of a task of its own."""
        is_new = self._task.cancelling() > self._cancellations
        return is_new and isinstance(error, asyncio.CancelledError)


CancelGroup = dict[CancelScope, None]
"""Open scopes, in the order that they began."""


def cut_all(group: CancelGroup) -> None:
    for scope in group:
        asyncio.get_running_loop().call_soon(scope.cut)


class _Alarm:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.deadlines: dict[CancelScope, float] = {}
        self._loop, self._set_for = loop, inf
        self._timer: asyncio.TimerHandle | None = None

    def add(self, scope: CancelScope, seconds: float) -> None:
        self.deadlines[scope] = deadline = self._loop.time() + seconds
        if deadline < self._set_for:
            self._set(deadline)

    def _set(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._set_for, self._timer = when, self._loop.call_at(when, self._ring, context=Context())

    def _ring(self) -> None:
        now, self._set_for = max(self._loop.time(), self._set_for), inf
        for scope in [scope for scope, deadline in self.deadlines.items() if deadline <= now]:
            scope.cut()
        if (soonest := min(self.deadlines.values(), default=inf)) < inf:
            self._set(max(soonest, now + _SECONDS_BETWEEN_CHECKS))


_alarm_of = lru_cache(maxsize=16)(_Alarm)  # one that is dropped still rings for its scopes
