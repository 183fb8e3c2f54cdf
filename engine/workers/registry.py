"""Finds the workers of an agent, or of one definition of it, through their subscriptions."""

from collections.abc import Callable
from typing import Any

from faststream.nats import NatsBroker
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError
from pydantic_core import to_json

from backtrail.engine.log.protocol import digest
from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import Requester
from backtrail.engine.nats.wakeups import WakeUp

_ANY = "any"


async def _present() -> bytes:
    return b"here"


def announce(broker: NatsBroker, names: Names) -> None:
    """Subscribe a worker, so that others can tell that there is one."""
    broker.subscriber(f"{names.root}.worker.{_ANY}", queue="workers")(_present)


async def has_worker(requester: Requester) -> bool:
    """Tell whether any worker is connected now."""
    return await _ask(requester, f"{requester.names.root}.worker.{_ANY}", b"")


def register(
    broker: NatsBroker,
    names: Names,
    agent: str,
    definition: str,
    on_referral: Callable[[WakeUp], None],
) -> None:
    """Subscribe a worker, so that others can find it and refer runs to it."""

    async def referred(fields: dict[str, Any]) -> bytes:
        on_referral(WakeUp(**fields))
        return b"here"

    broker.subscriber(_subject(names, agent, _ANY), queue="workers")(_present)
    broker.subscriber(_subject(names, agent, definition), queue="workers")(referred)


async def is_served(requester: Requester, agent: str) -> bool:
    """Tell whether any worker serves this agent now."""
    return await _ask(requester, _subject(requester.names, agent, _ANY), b"")


async def refer(requester: Requester, agent: str, definition: str, wake_up: WakeUp) -> bool:
    """Ask a worker with this definition to take a run. Return False if there is none."""
    return await _ask(
        requester, _subject(requester.names, agent, definition), to_json(wake_up._asdict())
    )


async def _ask(requester: Requester, subject: str, body: bytes) -> bool:
    try:
        await requester.client.request(subject, body, timeout=1)
    except NatsError as error:
        return not isinstance(error, NoRespondersError)  # a busy worker is slow, but there
    return True


def _subject(names: Names, agent: str, definition: str) -> str:
    return f"{names.root}.worker.{digest(agent)}.{digest(definition)}"
