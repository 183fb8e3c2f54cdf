"""Compare-and-set on a subject, with one outcome however often the message has to be sent."""

import asyncio

from backtrail.engine.log.protocol import Conflict
from backtrail.engine.nats import fetch
from backtrail.engine.nats.requests import Requester, error_code, refusal
from backtrail.engine.nats.streams import EXPECTED_HEADER, WRONG_SEQUENCE


async def append_once(
    requester: Requester,
    stream: str,
    subject: str,
    after: int,
    body: bytes,
    what: object,
    headers: dict[str, str] | None = None,
) -> int:
    """Append a message and return its sequence. `Conflict` if another one follows `after`."""
    headers = {EXPECTED_HEADER: str(after), **(headers or {})}
    for _ in range(100):
        reply = await requester.request(subject, body, headers)
        if "error" not in reply:
            return int(reply["seq"])
        if error_code(reply) not in WRONG_SEQUENCE:
            break
        # The message that won may be this one, from a send whose answer was lost.
        if won := await fetch.get(requester, stream, seq=after + 1, next_by_subj=subject):
            if won[1] != body:
                raise Conflict
            return won[0]
        await asyncio.sleep(0.05)  # a cluster is still agreeing on the winner
    raise refusal(reply, f"a write to {what}")
