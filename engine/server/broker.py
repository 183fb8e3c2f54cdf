"""FastStream takes credentials and TLS as one object, where nats-py takes keywords."""

from typing import Any

from faststream.nats import NatsBroker, security

from backtrail.engine.server.client import Endpoint, Reconnection, ResilientClient


class _BrokerClient(ResilientClient):
    def __init__(self, broker: NatsBroker) -> None:
        super().__init__()
        self._broker = broker

    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # On a closed connection, FastStream's pull loop would spin without ever yielding.
        for subscriber in self._broker.subscribers:
            subscriber.running = False
        await super()._close(status, do_cbs)


class _Broker(NatsBroker):
    async def _connect(self) -> ResilientClient:
        client = _BrokerClient(self)
        await client.connect(**self._connection_kwargs)
        self.config.connect(client)
        return client


def make_broker(endpoint: Endpoint, **options: Any) -> NatsBroker:
    return _Broker(
        endpoint.access["servers"],
        security=to_security(endpoint.access),
        **Reconnection(endpoint).options | options,
    )


def to_security(access: dict[str, Any]) -> security.NatsSecurity:
    tls: dict[str, Any] = {
        "ssl_context": access.get("tls"),
        "tls_handshake_first": access.get("tls_handshake_first", False),
    }
    match access:
        case {"token": token}:
            return security.NatsToken(token, **tls)
        case {"user": user, "password": password}:
            return security.NatsUserPassword(user, password, **tls)
        case {"user_credentials": credentials}:
            return security.NatsCredentials(credentials, **tls)
        case {"nkeys_seed_str": seed}:
            return security.NatsNKey.from_seed(seed, **tls)
        case _:
            return security.NatsSecurity(**tls)
