"""The stream that holds the feed: its settings, making room in it, and erasing from it."""

import math

from backtrail.engine.log.protocol import digest
from backtrail.engine.nats import fetch
from backtrail.engine.nats.consumers import oldest_needed
from backtrail.engine.nats.erasing import erase, refuse_compressed
from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import Reply, Requester
from backtrail.engine.nats.stream_log import JetStreamLog
from backtrail.engine.nats.streams import stream_info

LARGEST_WRITE = 1 / 8
"""The share of the stream's `max_bytes` that the feed asks for at once."""
HOW_TO_MAKE_ROOM = (
    "Let that consumer catch up, remove it with `nats consumer rm`, or raise the limit with "
    "`nats stream edit STREAM --max-bytes`."
)
_SPARE = 1 / 32  # freed beyond the need, so that a full stream is not trimmed for every event


def feed_config(names: Names) -> dict[str, object]:
    """Return the settings of the feed's stream, which holds a copy of the log's newest events."""
    # Bounded by size, not age: on a quiet server, the bytes of an expired message would stay in the
    # oldest file for months, out of the reach of `erase_run`.
    return {"name": names.feed_stream, "subjects": [f"{names.events}.>"], "max_bytes": 512 * 2**20}


async def make_room(requester: Requester, size: int) -> str | None:
    """Remove old events that no consumer needs until `size` more bytes fit.

    Returns None once they do, or else the name of the consumer that needs the oldest event.
    """
    stream = requester.names.feed_stream
    while short := _shortfall(info := await requester.api(f"STREAM.INFO.{stream}"), size):
        state = info["state"]
        needed, consumer = await oldest_needed(requester, info)
        if needed <= state["first_seq"]:
            return consumer
        share = (short + _SPARE * info["config"]["max_bytes"]) / state["bytes"]
        enough = state["first_seq"] + math.ceil(share * state["messages"])
        await requester.api(f"STREAM.PURGE.{stream}", {"seq": min(enough, needed)})
    return None


def _shortfall(info: Reply, size: int) -> int:
    config, used = info["config"], info["state"]["bytes"]
    would_refuse = used and config["discard"] == "new" and config["max_bytes"] > 0
    return max(used + size - config["max_bytes"], 0) if would_refuse else 0


async def erase_run(log: JetStreamLog, run_id: str) -> int:
    """Overwrite the run's events in the feed, and return how many there were."""
    return await erase_digest(log.requester, digest(run_id))


async def erase_digest(requester: Requester, run: str) -> int:
    """Do as `erase_run` does, given the digest of the run's id."""
    stream, events = requester.names.feed_stream, requester.names.events
    if not (info := await stream_info(requester, stream)):
        return 0
    await refuse_compressed(requester, [stream])
    batches = fetch.between(requester, stream, f"{events}.*.{run}.>", 0, info["state"]["last_seq"])
    found = [seq async for batch in batches for seq, _ in batch]
    await erase(requester, stream, *found)
    return len(found)
