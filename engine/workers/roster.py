"""Which agents have a worker now, and with which instructions and tools. The server knows."""

from faststream.nats import NatsBroker
from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError

from backtrail.engine.log.protocol import digest

_ANY = "any"


def enlist(broker: NatsBroker, agent: str, definition: str) -> None:
    async def present() -> bytes:
        return b"here"

    for which in (_ANY, definition):
        broker.subscriber(_subject(agent, which), queue="workers")(present)


async def is_served(client: Client, agent: str, definition: str = _ANY) -> bool:
    try:
        await client.request(_subject(agent, definition), b"", timeout=1)
    except NatsError as error:
        return not isinstance(error, NoRespondersError)  # a busy worker is slow, but there
    return True


def _subject(agent: str, definition: str) -> str:
    return f"backtrail.worker.{digest(agent)}.{digest(definition)}"
