"""Choosing the server that a program works with."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nats.aio.client import Client

from backtrail.engine.log.protocol import PARTITIONS
from backtrail.engine.server.client import Endpoint, Reconnection, connect
from backtrail.engine.server.home import chosen_namespace, namespace_folder, open_home
from backtrail.errors import InvalidInput, ServerError
from backtrail.tools.execution.threads import require_threads

if TYPE_CHECKING:
    from faststream.nats import NatsBroker


PARTITION_CHOICES = 1, 2, 4, 8


@dataclass(frozen=True)
class Server:
    """A NATS server to connect to, and the home folder that goes with it."""

    home: Path
    embedded: bool
    replicas: int | None
    endpoint: Endpoint
    namespace: str = ""
    domain: str | None = None
    """The JetStream domain that holds the streams, if it is not the connected server's own."""
    max_bytes: int | None = None
    """The size limit that each new stream gets."""
    partitions: int = PARTITIONS
    """How many a new log gets. One that exists keeps its own."""

    @cached_property
    def folder(self) -> Path:
        """The part of the home that belongs to the namespace."""
        return namespace_folder(self.home, self.namespace)

    @property
    def options(self) -> dict[str, Any]:
        """Return the keyword arguments for one call of `nats.connect`."""
        return self.endpoint.access | Reconnection(self.endpoint).options

    async def connect(self) -> Client:
        """Return a new client on the running event loop, in any thread. The caller closes it."""
        return await connect(self.endpoint)

    def broker(self, **options: Any) -> "NatsBroker":
        """Return a FastStream broker, not yet connected. `options` go to `NatsBroker`."""
        from backtrail.engine.server.broker import make_broker

        if self.domain:
            options.setdefault("js_options", {"domain": self.domain})
        return make_broker(self.endpoint, **options)


@asynccontextmanager
async def open_server(
    home: str | Path | None = None,
    url: str | None = None,
    *,
    create: bool = True,
    namespace: str | None = None,
) -> AsyncIterator[Server]:
    """Use the server at `url`, or else the embedded server of `home`.

    Arguments beat the environment, so a `home` with no `url` always means embedded.
    Without `create`, a home that has no log yet is refused.
    """
    require_threads(real=False)
    if not home:
        url = url or os.environ.get("BACKTRAIL_NATS_URL")
    replicas, namespace = _number("BACKTRAIL_REPLICAS", range(1, 6)), chosen_namespace(namespace)
    partitions = _number("BACKTRAIL_PARTITIONS", PARTITION_CHOICES) or PARTITIONS
    # Imported here: pydantic-settings is slow to load, and fcntl is missing on Windows.
    if url:
        from backtrail.engine.server.remote import read_settings, remote_endpoint

        settings = read_settings()
        endpoint = remote_endpoint(url, settings)
        home = open_home(home, embedded=False, create=create)
        yield Server(
            home,
            embedded=False,
            replicas=replicas,
            endpoint=endpoint,
            namespace=namespace,
            domain=settings.domain,
            max_bytes=settings.max_bytes,
            partitions=partitions,
        )
    elif os.name == "posix":
        from backtrail.engine.server.embedded import open_embedded

        home = open_home(home, embedded=True, create=create)
        async with open_embedded(home) as endpoint:
            yield Server(
                home,
                embedded=True,
                replicas=replicas,
                endpoint=endpoint,
                namespace=namespace,
                partitions=partitions,
            )
    else:
        raise ServerError(
            "The embedded server needs Linux, macOS or WSL. "
            "Set BACKTRAIL_NATS_URL to a nats-server of your own."
        )


def _number(variable: str, choices: Sequence[int]) -> int | None:
    *others, last = allowed = list(map(str, choices))
    if (text := os.environ.get(variable, "").strip()) not in ("", *allowed):
        raise InvalidInput(f"{variable} must be {', '.join(others)} or {last}, not {text!r}.")
    return int(text) if text else None
