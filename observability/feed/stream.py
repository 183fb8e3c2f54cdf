"""The stream that holds the feed, and erasing from it."""

from collections.abc import Iterable

from backtrail.engine.log import fetch
from backtrail.engine.log.jetstream import JetStreamLog
from backtrail.engine.log.link import Link, Reply, error_code, refusal
from backtrail.engine.log.protocol import digest
from backtrail.engine.log.streams import STREAM_NOT_FOUND
from backtrail.errors import ServerError
from backtrail.observability.feed.subjects import EVENTS

STREAM = "BACKTRAIL_FEED"
# Bounded by size, not age: on a quiet server, the bytes of an expired message would stay in the
# oldest file for months, out of the reach of `erase_run`.
CONFIG = {"name": STREAM, "subjects": [f"{EVENTS}.>"], "max_bytes": 512 * 2**20, "discard": "old"}


async def erase_run(log: JetStreamLog, run_id: str) -> int:
    """Overwrite the run's events in the feed, and return how many there were."""
    link, subject = log.link, f"{EVENTS}.*.{digest(run_id)}.>"
    if not (info := await link.api(f"STREAM.INFO.{STREAM}", missing=STREAM_NOT_FOUND)):
        return 0
    batches = fetch.between(link, STREAM, subject, 0, info["state"]["last_seq"])
    found = [seq async for batch in batches for seq, _ in batch]
    await overwrite(link, info, found)
    return len(found)


async def overwrite(link: Link, stream: Reply, sequences: Iterable[int]) -> None:
    """A purge or an acknowledgement would leave the bytes on disk. `stream` is its info."""
    name = stream["config"]["name"]
    for seq in sequences:
        if stream["config"].get("compression", "none") != "none":
            raise ServerError(
                f"The stream {name} is compressed, so erasing one message would destroy others. "
                "Delete the stream, and Backtrail makes it again without compression."
            )
        reply = await link.request(f"$JS.API.STREAM.MSG.DELETE.{name}", b'{"seq":%d}' % seq)
        # It may be gone already: to a limit, another process, or a try whose answer was lost.
        if error_code(reply) and await fetch.get(link, name, seq=seq):
            raise refusal(reply, f"to erase message {seq} of {name}")
