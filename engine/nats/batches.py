"""Atomic batches, which nats-server 2.12 and later store with a few syncs, not one a message."""

from collections.abc import Sequence
from contextlib import suppress
from secrets import token_hex
from typing import NamedTuple

from nats.errors import Error as NatsError

from backtrail.engine.nats.requests import Reply, Requester

MOST_MESSAGES = 1000
"""The server's default limit on a batch."""
UNSUITABLE = {10177, 10199}
"""The codes of a server that takes no message ids in a batch, or only smaller batches."""

_API_LEVEL = 2


class Message(NamedTuple):
    """A message for a stream."""

    subject: str
    body: bytes
    headers: dict[str, str]


async def has_batches(requester: Requester) -> bool:
    """Tell whether JetStream has atomic batches. A leaf node's own version would not say."""
    return bool((await requester.api("INFO"))["api"].get("level", 0) >= _API_LEVEL)


async def send_batch(requester: Requester, messages: Sequence[Message]) -> Reply:
    """Store all the messages in order, or none. After an error, either may have happened."""
    batch, (*others, last) = token_hex(8), messages

    def headers(message: Message, number: int) -> dict[str, str]:
        return {**message.headers, "Nats-Batch-Id": batch, "Nats-Batch-Sequence": str(number)}

    with suppress(NatsError):  # the server refuses a batch with a gap
        for number, message in enumerate(others, 1):
            await requester.client.publish(
                message.subject, message.body, "", headers(message, number)
            )
    commit = headers(last, len(messages)) | {"Nats-Batch-Commit": "1"}
    return await requester.request(last.subject, last.body, commit)
