"""A FastStream broker that connects with our own NATS client.

FastStream has no public way to be given a client, so this file, and no other, uses its private
`_connect` and `_connection_kwargs`. pyproject.toml caps its version for that reason.
"""

from typing import Any

from faststream.nats import NatsBroker

from backtrail.engine.server.client import Endpoint, Reconnection, ResilientClient


class _BrokerClient(ResilientClient):
    def __init__(self, broker: NatsBroker) -> None:
        super().__init__()
        self._broker = broker

    def on_closing(self) -> None:
        # On a closed connection, FastStream's pull loop would spin without ever yielding.
        # nats-py's public `closed_cb` comes too late: it yields to that loop first.
        for subscriber in self._broker.subscribers:
            subscriber.running = False


def make_broker(endpoint: Endpoint, **options: Any) -> NatsBroker:
    """Return an unconnected broker with the endpoint's addresses, credentials and TLS."""

    class Broker(NatsBroker):
        async def _connect(self) -> ResilientClient:
            client = _BrokerClient(self)
            await client.connect(**self._connection_kwargs | endpoint.access)
            self.config.connect(client)
            return client

    return Broker(endpoint.access["servers"], **Reconnection(endpoint).options | options)
