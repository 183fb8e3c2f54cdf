"""What the engine needs besides the log. NATS provides it, and so does memory."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from backtrail.events import Json


class Signals(Protocol):
    """Hints to every process. One that is lost only costs time."""

    def send(self, topic: str, data: bytes) -> None:
        """Safe to call from any thread."""

    def listen(
        self, topic: str, receive: Callable[[bytes], None]
    ) -> AbstractAsyncContextManager[None]: ...


class Presence(Protocol):
    """Whether a claim's holder is alive. A wrong "no" is safe, because the log fences it."""

    async def announce(self, process: str, holds: Callable[[str], bool]) -> None:
        """Answer for this process's claims from now on, even while its event loop is blocked."""

    async def holds(self, claim: str) -> bool:
        """A claim is named `<process>.<number>`."""


class KeyValue(Protocol):
    """Small shared values that may be lost without harm."""

    async def get(self, key: str) -> tuple[int, Json]:
        """The revision and the value, or (0, None)."""

    async def put(self, key: str, value: Json, revision: int | None = None) -> int | None:
        """The new revision. None if the key is not at `revision`, or the value is too large."""
