"""NATS clients that fail fast on their first connect, and then reconnect until the home is deleted.

Only this file uses private parts of nats-py, where it has no public way. That is why pyproject.toml
caps its version. Before raising the cap, run tests/engine/server.
"""

import asyncio
import logging
import re
import ssl
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nats.aio.client import Client
from nats.aio.transport import TcpTransport

from backtrail.engine.server.binary import is_supported
from backtrail.engine.server.home import HomeGone
from backtrail.errors import ServerError
from backtrail.per_process import keep_from_children, this_process

logger = logging.getLogger("backtrail.server")

TIMING = {
    "connect_timeout": 3,
    "max_reconnect_attempts": -1,
    "reconnect_time_wait": 0.1,
    # A silent server is given up after 10 s.
    "ping_interval": 2,
    "max_outstanding_pings": 4,
}
PAUSE_AFTER_FAILED_REVIVAL = 1.0
CLOSE_SECONDS = 3.0
_DENIED = re.compile(
    r'permissions violation for (\w+) to "(.*?)"'
)  # nats-py gives it in lower case
INHERITED = (
    "It was opened before fork(), and belongs to the parent process. Open a new Engine in this one."
)


@dataclass(frozen=True)
class Endpoint:
    """Where a server is. `access` holds nats-py's options for addresses, credentials and TLS."""

    access: dict[str, Any] = field(repr=False)
    advice: str
    revive: Callable[[], Awaitable[None]] | None = None

    @property
    def address(self) -> str:
        return ", ".join(self.access["servers"])


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel tasks until they have ended, since nats-py can swallow a cancellation."""
    left = set(tasks)
    while left:
        for task in left:
            task.cancel()
        _, left = await asyncio.wait(left, timeout=0.25)


class ResilientClient(Client):
    """A client that always closes promptly, and that a forked child finds closed.

    Before it closes or reconnects, nats-py waits for its socket to send what it holds. A frozen
    or unreachable server never takes that, and there is no public way to drop the socket.
    """

    def __init__(self) -> None:
        super().__init__()
        self._process = this_process()
        self.denials: deque[tuple[float, str, str]] = deque(maxlen=1024)
        """For each denial: its time, `publish` or `subscription`, and the subject."""

    def on_closing(self) -> None:
        """Act before the client counts as closed. nats-py's own callbacks come only after that."""

    @property
    def is_closed(self) -> bool:
        return self._is_inherited or super().is_closed

    @property
    def is_reconnecting(self) -> bool:
        return super().is_reconnecting and not self._is_inherited

    @property
    def last_error(self) -> Exception | None:
        return ServerError(INHERITED) if self._is_inherited else super().last_error

    @property
    def _is_inherited(self) -> bool:
        return self._process != this_process()

    async def close(self) -> None:
        if self._is_inherited:
            return
        if self._reconnection_task:
            await cancel_all([self._reconnection_task])
        if self.is_reconnecting:
            # nats-py would write what is unsent to the dead socket, and raise what comes of that.
            self._drop_socket()
            self._transport = None
        deadline = asyncio.get_running_loop().call_later(CLOSE_SECONDS, self._drop_socket)
        try:
            with suppress(ConnectionError):
                await super().close()
        finally:
            deadline.cancel()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        self.on_closing()
        await super()._close(status, do_cbs)

    async def _attempt_reconnect(self) -> None:
        self._drop_socket()
        try:
            await super()._attempt_reconnect()
        except HomeGone as error:
            self._err, self._reconnection_task = error, None  # or closing would cancel this task
            await self.close()

    async def _process_connect_init(self) -> None:
        if isinstance(self._transport, TcpTransport) and self._transport._io_writer:
            keep_from_children(self._transport._io_writer.get_extra_info("socket"))
        await super()._process_connect_init()

    async def _process_info(self, info: dict[str, Any], initial_connection: bool = False) -> None:
        # An account's own limit comes in a later INFO, from which nats-py takes only addresses.
        self._max_payload = info.get("max_payload", self._max_payload)
        await super()._process_info(info, initial_connection)

    async def _process_err(self, err_msg: str) -> None:
        if denied := _DENIED.search(err_msg):
            self.denials.append((asyncio.get_running_loop().time(), denied[1], denied[2]))
        await super()._process_err(err_msg)

    def _drop_socket(self) -> None:
        if isinstance(self._transport, TcpTransport) and self._transport._io_writer:
            self._transport._io_writer.transport.abort()


def server_info(client: Client) -> dict[str, Any]:
    """Return what the server said about itself on connecting."""
    return client._server_info


def denied_subjects(client: Client, since: float, action: str = "publish") -> list[str]:
    """Return the subjects, in lower case, that were denied since a time of the loop's clock."""
    noted = client.denials if isinstance(client, ResilientClient) else ()
    return [subject for at, what, subject in noted if at >= since and what == action]


async def flush(client: Client) -> None:
    """Return once the server has all that was sent. nats-py's first ping may overtake some."""
    await client.flush()
    await client.flush()


class Reconnection:
    """One client's callbacks: log each kind of trouble once an outage, and revive the server."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._logged: set[type[Exception]] = set()

    @property
    def options(self) -> dict[str, Any]:
        return {**TIMING, "error_cb": self.on_error, "reconnected_cb": self.on_reconnected}

    async def on_error(self, error: Exception) -> None:
        self._log(error)
        if self._endpoint.revive and isinstance(error, ConnectionRefusedError):
            try:
                await self._endpoint.revive()
            except (ServerError, OSError) as failure:
                self._log(failure)
                if isinstance(failure, HomeGone):
                    raise
                await asyncio.sleep(PAUSE_AFTER_FAILED_REVIVAL)

    async def on_reconnected(self) -> None:
        self._logged.clear()
        logger.info("Connected to NATS at %s again.", self._endpoint.address)

    def _log(self, error: Exception) -> None:
        level = logging.DEBUG if type(error) in self._logged else logging.WARNING
        self._logged.add(type(error))
        logger.log(level, "NATS at %s: %s", self._endpoint.address, _describe(error))


async def connect(endpoint: Endpoint) -> Client:
    """Connect to the endpoint, or raise a `ServerError` that says why that failed."""
    client, reconnection = ResilientClient(), Reconnection(endpoint)
    causes: list[str] = []
    has_connected = False

    def failure() -> ServerError:
        found = "; ".join(dict.fromkeys(causes))
        return ServerError(
            f"Could not connect to NATS at {endpoint.address}: {found}. {endpoint.advice}"
        )

    async def on_error(error: Exception) -> None:
        if client.is_closed:
            return
        if has_connected:
            await reconnection.on_error(error)
            return
        # nats-py has one retry limit for first and later connects, so only raising here stops it.
        causes.append(_describe(error))
        if len(causes) >= len(endpoint.access["servers"]) + bool(endpoint.revive):
            raise failure()
        if endpoint.revive:
            await endpoint.revive()

    options = endpoint.access | reconnection.options
    options["error_cb"] = on_error
    try:
        await client.connect(**options)
        _require_supported(endpoint, client)
        await client.flush()  # so that the account's limits have come
    except BaseException as error:
        await client.close()
        if isinstance(error, OSError | ValueError):  # These come past the callback.
            causes.append(_describe(error))
            raise failure() from None
        raise
    has_connected = True
    return client


def _require_supported(endpoint: Endpoint, client: Client) -> None:
    found = client.connected_server_version
    version = f"{found.major}.{found.minor}.{found.patch}"
    if not is_supported(version):
        raise ServerError(
            f"NATS at {endpoint.address} is version {version}. Backtrail needs 2.10 or later, "
            "which can sync each write to disk. Upgrade the server."
        )


def _describe(error: Exception) -> str:
    match error:
        case ConnectionRefusedError():
            return "connection refused"
        case TimeoutError():
            return "no answer in time"
        case ssl.SSLCertVerificationError():
            return f"its TLS certificate was not accepted ({error.verify_message})"
        case _:
            return str(error).removeprefix("nats: ").strip("'") or type(error).__name__
