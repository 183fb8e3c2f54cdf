"""Turns the flagged commits of one log stream into wake-ups. All workers share the job."""

import asyncio
import logging
from contextlib import suppress

from nats.aio.msg import Msg
from nats.errors import Error as NatsError

from backtrail.engine.nats import fetch
from backtrail.engine.nats.consumers import ensure_consumers
from backtrail.engine.nats.requests import Requester
from backtrail.engine.nats.wakeups import WAKE_HEADER, WakeUp
from backtrail.errors import ServerError

logger = logging.getLogger("backtrail.worker")

RELAY = "relay"
ACK_WAIT = 5.0
REST_SECONDS = 0.5
"""Writers send wake-ups ahead, so the relay can afford to let commits gather into batches."""
_BATCH = 256


async def ensure_relay(requester: Requester, stream: str) -> None:
    """Create the consumer that all workers share to read a log stream."""
    await ensure_consumers(requester, stream, ACK_WAIT, {RELAY: {"headers_only": True}})


async def relay(requester: Requester, stream: str) -> None:
    """Queue a wake-up for each flagged commit of a stream, until cancelled."""
    loop = asyncio.get_running_loop()
    while True:
        began, wanted = loop.time(), min(_BATCH, requester.batch_messages)
        commits = await fetch.pull(requester, stream, RELAY, wanted)
        try:
            flagged = [commit for commit in commits if WAKE_HEADER in (commit.headers or ())]
            await asyncio.gather(*(_queue(requester, commit) for commit in flagged))
        except ServerError as error:
            logger.error("%s", error)
            await asyncio.sleep(ACK_WAIT)
            continue
        with suppress(NatsError):  # they come again
            for commit in commits:
                await commit.ack()
        # Even through a backlog it mostly rests, which leaves the event loop to the runs.
        worked = loop.time() - began
        await asyncio.sleep(REST_SECONDS if len(commits) < wanted else 4 * worked)


async def _queue(requester: Requester, commit: Msg) -> None:
    assert commit.headers
    seq = commit.metadata.sequence.stream
    try:
        wake_up = WakeUp.parse(commit.subject, seq, commit.headers[WAKE_HEADER])
    except ValueError as error:
        logger.error("Skipped the flag of a commit on %s: %s.", commit.subject, error)
    else:
        await wake_up.send(requester)
