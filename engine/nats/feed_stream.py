"""The stream that holds the feed, and erasing from it."""

from backtrail.engine.log.protocol import digest
from backtrail.engine.nats import fetch
from backtrail.engine.nats.erasing import erase, refuse_compressed
from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import Requester
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.nats.streams import STREAM_NOT_FOUND


def feed_config(names: Names) -> dict[str, object]:
    """Return the settings of the feed's stream, which holds a copy of the log's newest events."""
    # Bounded by size, not age: on a quiet server, the bytes of an expired message would stay in the
    # oldest file for months, out of the reach of `erase_run`.
    limit = {"max_bytes": 512 * 2**20, "discard": "old"}
    return {"name": names.feed_stream, "subjects": [f"{names.events}.>"], **limit}


async def erase_run(log: JetStreamLog, run_id: str) -> int:
    """Overwrite the run's events in the feed, and return how many there were."""
    return await erase_digest(log.requester, digest(run_id))


async def erase_digest(requester: Requester, run: str) -> int:
    """Do as `erase_run` does, given the digest of the run's id."""
    stream, events = requester.names.feed_stream, requester.names.events
    if not (info := await requester.api(f"STREAM.INFO.{stream}", missing=STREAM_NOT_FOUND)):
        return 0
    await refuse_compressed(requester, [stream])
    batches = fetch.between(requester, stream, f"{events}.*.{run}.>", 0, info["state"]["last_seq"])
    found = [seq async for batch in batches for seq, _ in batch]
    await erase(requester, stream, *found)
    return len(found)
