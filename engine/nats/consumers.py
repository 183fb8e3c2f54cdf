"""Durable consumers: creating them, and finding what they have yet to handle."""

import asyncio
from collections.abc import Mapping

from backtrail.engine.nats import fetch
from backtrail.engine.nats.requests import TOO_MANY_CONSUMERS, Reply, Requester
from backtrail.engine.nats.streams import NANOSECONDS
from backtrail.errors import ServerError

_NOT_FOUND = 10014


async def consumer_info(requester: Requester, stream: str, name: str) -> Reply:
    """Return a consumer's state, or an empty reply if there is no such consumer."""
    return await requester.api(f"CONSUMER.INFO.{stream}.{name}", missing=_NOT_FOUND)


async def ensure_consumers(
    requester: Requester, stream: str, ack_wait: float, wanted: Mapping[str, Mapping[str, object]]
) -> None:
    """Create durable pull consumers, which redeliver each message until it is acknowledged.

    `wanted` has each one's name and its own settings.
    """

    async def ensure(name: str) -> bool:
        if not (consumer := await consumer_info(requester, stream, name)):
            config = {
                "durable_name": name,
                "ack_policy": "explicit",
                "ack_wait": int(ack_wait * NANOSECONDS),
                # A delayed message counts as pending, so any limit would starve the rest.
                "max_ack_pending": -1,
                "max_waiting": 100_000,
                **wanted[name],
            }
            request = {"stream_name": stream, "config": config}
            create = f"CONSUMER.CREATE.{stream}.{name}"
            consumer = await requester.api(create, request, missing=TOO_MANY_CONSUMERS)
        if consumer:
            requester.heed_limits(consumer)
        return bool(consumer)

    if refused := (await asyncio.gather(*map(ensure, wanted))).count(False):
        held = (await requester.api(f"STREAM.INFO.{stream}"))["state"]["consumer_count"]
        raise ServerError(
            f"The stream {stream} needs {held + refused} consumers, and NATS allows it {held}. A "
            "work queue has one for each agent, a log stream one for the workers, and a trigger's "
            "stream one for each trigger. Raise `max_consumers` of the account or the stream, or "
            "remove one that is no longer used with `nats consumer rm`."
        )


async def first_needed(requester: Requester, consumer: Reply) -> int | None:
    """Return the sequence of the oldest message that a consumer has not acknowledged, if any."""
    config, stream = consumer["config"], consumer["stream_name"]
    done = consumer["ack_floor" if consumer["num_ack_pending"] else "delivered"]["stream_seq"]
    # The stream is asked, because a consumer's count of what it has pending may lag.
    found = [
        await fetch.get(requester, stream, seq=done + 1, next_by_subj=subject)
        for subject in config.get("filter_subjects") or [config.get("filter_subject") or ">"]
    ]
    return min((message[0] for message in found if message), default=None)


async def oldest_needed(requester: Requester, info: Reply) -> tuple[int, str]:
    """Return the first sequence of a stream that any consumer needs, and that consumer's name.

    `info` is the stream's state. If nothing in it is needed, the sequence is the one after its end.
    The name is empty if the stream has no consumer.
    """
    stream, state = info["config"]["name"], info["state"]
    end, needs = state["last_seq"] + 1, list[tuple[int, str]]()
    while True:
        page = await requester.api(f"CONSUMER.LIST.{stream}", {"offset": len(needs)})
        if page.get("missing"):  # its node is away, so it may need anything
            return state["first_seq"], page["missing"][0]
        for consumer in page["consumers"]:
            needs.append(
                (min(await first_needed(requester, consumer) or end, end), consumer["name"])
            )
        if len(needs) >= page["total"] or not page["consumers"]:
            return min(needs, default=(end, ""))
