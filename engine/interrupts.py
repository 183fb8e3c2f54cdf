"""Work that a cancellation or a deadline may cut short: model calls and reads, never writes."""

import asyncio
from types import TracebackType


class Interrupts:
    def __init__(self) -> None:
        self._open: dict[Scope, None] = {}

    def scope(self, seconds: float | None) -> "Scope":
        return Scope(self._open, seconds)

    def fire(self) -> None:
        for scope in self._open:
            if not scope.timer.expired():
                scope.timer.reschedule(0)


class Scope:
    """When it is cut short, its block is simply left."""

    def __init__(self, open_scopes: dict["Scope", None], seconds: float | None) -> None:
        self._open = open_scopes
        self.timer = asyncio.timeout(seconds)

    def protect(self) -> None:
        """From here on the block runs to its end."""
        del self._open[self]
        self.timer.reschedule(None)

    async def __aenter__(self) -> "Scope":
        await self.timer.__aenter__()
        self._open[self] = None
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        self._open.pop(self, None)
        try:
            await self.timer.__aexit__(kind, error, traceback)
        except TimeoutError:
            return True
        return False
