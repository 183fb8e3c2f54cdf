"""What a tool can know about the call that it serves."""

import hashlib
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, cast

from pydantic import BaseModel
from typing_extensions import TypeVar

from backtrail.events import Exchange
from backtrail.tools.secrets.masking import keep

if TYPE_CHECKING:
    from httpx import MockTransport

    from backtrail.projections.run.state import RunState
    from backtrail.tools.http.client import Clients
    from backtrail.tools.http.client_type import HttpClient

DepsT = TypeVar("DepsT", covariant=True, default=object)
DataT = TypeVar("DataT", covariant=True, default=BaseModel)

current_deps: ContextVar[tuple[object] | None] = ContextVar("deps", default=None)
"""The dependencies of the run that this task works for, once they are open."""

_UNSET: Any = None


@dataclass
class ToolContext(Generic[DepsT, DataT]):
    """Describes the current call to a tool, and gives it an HTTP client and the run's data.

    `ToolContext[Deps, Data]` names the types of the agent's `deps` and `data`.
    """

    run_id: str = ""
    call_id: str = ""
    attempt: int = 1
    run_started_at: float = 0.0
    timeout: float = 30.0
    """Seconds that this attempt may take."""
    run: "RunState" = field(default=_UNSET, repr=False)
    """The run as the attempt began."""
    data: DataT = field(default=_UNSET, repr=False)
    """The run's working data. Changes to it are recorded if the call succeeds."""
    traceparent: str = ""
    """Names this attempt's span while traces are exported. `http` sends it."""
    engine: Any = field(default=None, repr=False)
    on_progress: Callable[[str, float | None], None] | None = field(default=None, repr=False)
    exchanges: list[Exchange] = field(default_factory=list, repr=False)
    transport: "MockTransport | None" = field(default=None, repr=False)
    """Answers the requests of `http` in place of the network."""
    deps: DepsT = field(
        default_factory=lambda: cast(Any, current_deps.get() or (None,))[0], repr=False
    )
    """What the agent's `deps` function gave for this run."""

    @property
    def idempotency_key(self) -> str:
        """A key that is the same for every attempt at this call, and for no other call."""
        call = f"{self.call_id} {self.run_started_at!r} {self.run_id}"
        return hashlib.sha256(call.encode()).hexdigest()[:32]

    @property
    def http(self) -> "HttpClient":
        """An `httpx.AsyncClient` in an async tool, and an `httpx.Client` in a sync one.

        Its exchanges are stored with the call's result.
        """
        return cast("HttpClient", self._clients.for_caller())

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
