"""Reading messages from a stream: one from its leader, or many through a short-lived consumer."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar
from uuid import uuid4

from nats.aio.msg import Msg
from nats.errors import Error as NatsError
from pydantic_core import to_json

from backtrail.engine.log.protocol import Stored
from backtrail.engine.nats.requests import ANSWER_WITHIN, TOO_MANY_CONSUMERS, Reply, Requester
from backtrail.engine.nats.streams import NANOSECONDS

T = TypeVar("T")

_NO_MESSAGE = 10037
_GETS_AT_THE_CAP = 200
"""A stream that may have no more consumers is read by single gets, this many between tries."""
_PAUSES_FOR_A_NEW_LEADER = 0.1, 0.5, 2.0, 8.0


async def get(requester: Requester, stream: str, **query: int | str) -> Stored | None:
    """Return the sequence and body of the message that matches a query, if there is one."""
    found = await message(requester, stream, **query)
    return (found["seq"], b64decode(found.get("data", ""))) if found else None


async def message(requester: Requester, stream: str, **query: int | str) -> Reply | None:
    """Ask the stream's leader for one message. A direct get might reach a stale replica."""
    reply = await requester.api(f"STREAM.MSG.GET.{stream}", query, missing=_NO_MESSAGE)
    return reply.get("message")


async def insisting(requester: Requester, read: Callable[[], Awaitable[T | None]]) -> T | None:
    """Repeat a read that finds nothing, since a cluster's former leader may have answered it."""
    for pause in _PAUSES_FOR_A_NEW_LEADER if requester.is_clustered else ():
        if (found := await read()) is not None:
            return found
        await asyncio.sleep(pause)
    return await read()


async def between(
    requester: Requester, stream: str, subject: str, after: int, until: int, bodies: bool = True
) -> AsyncIterator[list[Stored]]:
    """Yield every message on `subject` with `after < sequence <= until`, in order."""
    seconds, gets_left = ANSWER_WITHIN, 0
    while after < until:
        # Only the leader can say that nothing is left; a consumer may be lost or behind.
        first = await get(requester, stream, seq=after + 1, next_by_subj=subject)
        if first is None or first[0] > until:
            return
        yield [first]
        after = first[0]
        if after == until:
            return
        if gets_left:
            gets_left -= 1
            continue
        consumer = _Consumer(requester, stream)
        try:
            # A cluster may place it on a node that has just died. A new name gets a new place.
            async with asyncio.timeout(seconds if requester.is_clustered else None):
                if not await consumer.create(subject, after + 1, bodies):
                    gets_left = _GETS_AT_THE_CAP
            while after < until and (batch := await consumer.pull()):
                after = batch[-1][0]
                yield batch if after <= until else [item for item in batch if item[0] <= until]
        except TimeoutError:
            seconds *= 1.25
        finally:
            await consumer.delete()


async def pull(requester: Requester, stream: str, consumer: str, wanted: int) -> list[Msg]:
    """Return the messages that a consumer has ready. nats-py's `fetch` spends a task on each."""
    messages: list[Msg] = []
    done = asyncio.Event()

    async def receive(message: Msg) -> None:
        if message.reply:
            messages.append(message)
        if not message.reply or len(messages) == wanted:  # no reply subject: a status
            done.set()

    client, began = requester.client, asyncio.get_running_loop().time()
    subject = f"{requester.api_prefix}.CONSUMER.MSG.NEXT.{stream}.{consumer}"
    request = to_json({"batch": wanted, "max_bytes": requester.batch_bytes, "no_wait": True})
    with suppress(TimeoutError, NatsError):
        async with requester.batch_limit:
            inbox = await client.subscribe(client.new_inbox(), cb=receive)
            try:
                await client.publish(subject, request, inbox.subject)
                async with asyncio.timeout(ANSWER_WITHIN):
                    await done.wait()
            finally:
                await inbox.unsubscribe()
    if not done.is_set():
        requester.refuse_if_denied(subject, began)
    return messages


class _Consumer:
    def __init__(self, requester: Requester, stream: str) -> None:
        self._requester, self._stream, self._name = requester, stream, uuid4().hex
        self._delivered = self._left = 0

    async def create(self, subject: str, start: int, bodies: bool) -> bool:
        """Return False if the stream has all the consumers that it may have."""
        config = {
            "name": self._name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": start,
            "filter_subject": "" if subject == ">" else subject,
            "ack_policy": "none",
            "headers_only": not bodies,
            "mem_storage": True,
            "num_replicas": 1,
            "inactive_threshold": 60 * NANOSECONDS,
        }
        created = await self._requester.api(
            f"CONSUMER.CREATE.{self._stream}.{self._name}",
            {"stream_name": self._stream, "config": config},
            missing=TOO_MANY_CONSUMERS,
        )
        if created:
            self._requester.heed_limits(created)
            self._left = created["num_pending"]
        return bool(created)

    async def pull(self) -> list[Stored]:
        """Return the next messages with none skipped, or nothing if this consumer is used up."""
        wanted = min(self._left, self._requester.batch_messages)
        if not wanted:
            return []
        batch = []
        for message in await pull(self._requester, self._stream, self._name, wanted):
            # $JS.ACK.<stream>.<consumer>.<tries>.<stream seq>.<consumer seq>.<time>.<pending>
            _, seq, delivered, _, left = message.reply.rsplit(".", 4)
            self._delivered += 1
            if int(delivered) != self._delivered:
                self._left = 0
                break
            self._left = int(left)
            batch.append((int(seq), message.data))
        return batch

    async def delete(self) -> None:
        with suppress(NatsError):  # it expires by itself otherwise
            client = self._requester.client
            subject = f"{self._requester.api_prefix}.CONSUMER.DELETE.{self._stream}.{self._name}"
            await client.publish(subject, b"", client.new_inbox())
