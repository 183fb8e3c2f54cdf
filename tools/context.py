"""What a tool can know about the call that it serves."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from backtrail.events import Exchange
from backtrail.tools.secrets.masking import keep

if TYPE_CHECKING:
    from httpx import MockTransport

    from backtrail.tools.http.client import Clients


@dataclass
class ToolContext:
    """Describes the current call to a tool, and gives it an HTTP client and the run's data."""

    run_id: str = ""
    call_id: str = ""
    attempt: int = 1
    run_started_at: float = 0.0
    timeout: float = 30.0
    """Seconds that this attempt may take."""
    run: Any = field(default=None, repr=False)
    """The RunState as the attempt began."""
    data: Any = field(default=None, repr=False)
    """The run's working data. Changes to it are recorded if the call succeeds."""
    traceparent: str = ""
    """Names this attempt's span while traces are exported. `http` sends it."""
    engine: Any = field(default=None, repr=False)
    on_progress: Callable[[str, float | None], None] | None = field(default=None, repr=False)
    exchanges: list[Exchange] = field(default_factory=list, repr=False)
    transport: "MockTransport | None" = field(default=None, repr=False)
    """Answers the requests of `http` in place of the network."""

    @property
    def idempotency_key(self) -> str:
        """A key that is the same for every attempt at this call, and for no other call."""
        call = f"{self.call_id} {self.run_started_at!r} {self.run_id}"
        return hashlib.sha256(call.encode()).hexdigest()[:32]

    @property
    def http(self) -> Any:
        """An `httpx.AsyncClient` in an async tool, and an `httpx.Client` in a sync one.

        Its exchanges are stored with the call's result.
        """
        return self._clients.for_caller()

    def keep_secret(self, name: str, value: str) -> str:
        """Store a credential encrypted. Returns the reference to use in its place."""
        return keep(self.run_id, name, value)

    def progress(self, text: str = "", fraction: float | None = None) -> None:
        """Tell whoever follows the run how far the tool is. It is not stored."""
        if self.on_progress:
            self.on_progress(text, fraction)

    @cached_property
    def _clients(self) -> "Clients":
        from backtrail.tools.http.client import Clients

        return Clients(self.exchanges, self.timeout, self.transport, self.traceparent)


async def close_http() -> None:
    """Close idle connections. Requests in flight go on, so other engines lose nothing."""
    if connections := sys.modules.get("backtrail.tools.http.connections"):  # spares the import
        await connections.close_idle()
