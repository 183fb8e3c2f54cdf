"""Work that a cancellation or a deadline may cut short: model calls and reads, never writes."""

import asyncio
from typing import TypeAlias

_Open: TypeAlias = dict["Scope", None]


class Interrupts:
    def __init__(self) -> None:
        self._open: _Open = {}

    def scope(self, seconds: float | None) -> "Scope":
        return Scope(self._open, seconds)

    def fire(self) -> None:
        for scope in self._open:
            asyncio.get_running_loop().call_soon(scope.cut)


class Scope:
    """When it is cut short, its block is simply left. It costs less than `asyncio.timeout`."""

    def __init__(self, open_scopes: _Open, seconds: float | None) -> None:
        task = asyncio.current_task()
        assert task
        self._open, self._task, self._was_cut = open_scopes, task, False
        self._timer = None if seconds is None else task.get_loop().call_later(seconds, self.cut)

    def cut(self) -> None:
        if self in self._open:
            self.protect()
            self._was_cut = True
            self._task.cancel()

    def protect(self) -> None:
        """From here on the block runs to its end."""
        self._open.pop(self, None)
        if self._timer:
            self._timer.cancel()

    def __enter__(self) -> "Scope":
        self._open[self] = None
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self.protect()
        return self._was_cut and self._task.uncancel() == 0 and kind is asyncio.CancelledError
