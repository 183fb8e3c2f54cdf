"""The names and settings of what Backtrail keeps in NATS."""

from functools import lru_cache
from typing import Any

from backtrail.engine.log.link import Link
from backtrail.engine.log.protocol import PARTITIONS, digest, partition_of
from backtrail.events import Journal

LOG_STREAMS = [f"BACKTRAIL_LOG_{partition}" for partition in range(PARTITIONS)]
BLOB_BUCKET = "backtrail"
BLOB_STREAM = f"OBJ_{BLOB_BUCKET}"

EXPECTED_HEADER = "Nats-Expected-Last-Subject-Sequence"
WRONG_SEQUENCE = {10071, 10164}

WAKE_HEADER = "Backtrail-Wake"
"""On a flagged commit: the digest of the agent's name, and then the time if it is for later."""

_STREAM_NOT_FOUND = 10059


@lru_cache(maxsize=1024)
def locate(journal: Journal) -> tuple[str, str]:
    """A journal's stream and subject."""
    name = digest(journal.name)
    partition = partition_of(name)
    return LOG_STREAMS[partition], f"backtrail.log.{partition}.{journal.space}.{name}"


def log_configs() -> list[dict[str, Any]]:
    # Never compressed: erasing one message of a compressed block destroys its neighbours.
    logs = [
        {"name": name, "subjects": [f"backtrail.log.{partition}.>"]}
        for partition, name in enumerate(LOG_STREAMS)
    ]
    blobs = {
        "name": BLOB_STREAM,
        "subjects": [f"$O.{BLOB_BUCKET}.C.>", f"$O.{BLOB_BUCKET}.M.>"],
        "allow_rollup_hdrs": True,
    }
    return [*logs, blobs]


async def ensure_stream(link: Link, config: dict[str, Any], replicas: int) -> None:
    """Create a stream, but leave an operator's changes to an existing one alone."""
    if not await link.api(f"STREAM.INFO.{config['name']}", missing=_STREAM_NOT_FOUND):
        # At a limit, refuse new messages: the default would drop the oldest.
        defaults = {"storage": "file", "discard": "new", "num_replicas": replicas}
        await link.api(f"STREAM.CREATE.{config['name']}", defaults | config)
