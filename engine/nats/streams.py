"""The names and settings of what Backtrail keeps in NATS."""

import re
from functools import lru_cache
from typing import Any

from backtrail.engine.log.protocol import PARTITIONS, digest, partition_of
from backtrail.engine.nats.requests import Reply, Requester
from backtrail.events import Journal

LOG_STREAMS = [f"BACKTRAIL_LOG_{partition}" for partition in range(PARTITIONS)]
BLOB_BUCKET = "backtrail"
BLOB_STREAM = f"OBJ_{BLOB_BUCKET}"
AUDIT_STREAM, AUDIT_PREFIX = "BACKTRAIL_AUDIT", "backtrail.audit"
AUDIT_CONFIG = {"name": AUDIT_STREAM, "subjects": [f"{AUDIT_PREFIX}.>"], "max_msgs_per_subject": 1}
# Never compressed: erasing one message of a compressed block destroys its neighbours.
LOG_CONFIGS: list[dict[str, Any]] = [
    *({"name": name, "subjects": [f"backtrail.log.{n}.>"]} for n, name in enumerate(LOG_STREAMS)),
    {
        "name": BLOB_STREAM,
        "subjects": [f"$O.{BLOB_BUCKET}.C.>", f"$O.{BLOB_BUCKET}.M.>"],
        "allow_rollup_hdrs": True,
    },
]

EXPECTED_HEADER = "Nats-Expected-Last-Subject-Sequence"
WRONG_SEQUENCE = {10071, 10164}

NANOSECONDS = 10**9
STREAM_NOT_FOUND = 10059
_CONSUMER_NOT_FOUND = 10014
_ERASABLE = re.compile(r"(run|key)\.[0-9a-f]{32}")


@lru_cache(maxsize=1024)
def locate(journal: Journal) -> tuple[str, str]:
    """Return a journal's stream and subject."""
    return locate_address(address(journal))


def address(journal: Journal) -> str:
    """Return `<space>.<digest>`. A tombstone has the address of the journal that it replaces."""
    if journal.space == "forgotten" and _ERASABLE.fullmatch(journal.name):
        return journal.name
    return f"{journal.space}.{digest(journal.name)}"


def locate_address(address: str) -> tuple[str, str]:
    """Return the stream and subject of the journal with this address."""
    space, _, name = address.partition(".")
    return locate_digest(name, space)


def locate_digest(name: str, space: str = "run") -> tuple[str, str]:
    """Return the stream and subject of the journal whose name has this digest."""
    partition = partition_of(name)
    return LOG_STREAMS[partition], f"backtrail.log.{partition}.{space}.{name}"


async def ensure_stream(requester: Requester, config: dict[str, Any], replicas: int) -> None:
    """Create a stream, but leave an operator's changes to an existing one alone."""
    if not await requester.api(f"STREAM.INFO.{config['name']}", missing=STREAM_NOT_FOUND):
        # At a limit, refuse new messages: the default would drop the oldest.
        defaults = {"storage": "file", "discard": "new", "num_replicas": replicas}
        await requester.api(f"STREAM.CREATE.{config['name']}", defaults | config)


async def consumer_info(requester: Requester, stream: str, name: str) -> Reply:
    """Return a consumer's state, or an empty reply if there is no such consumer."""
    return await requester.api(f"CONSUMER.INFO.{stream}.{name}", missing=_CONSUMER_NOT_FOUND)


async def ensure_consumer(
    requester: Requester, stream: str, name: str, ack_wait: float, **settings: object
) -> None:
    """Create a durable pull consumer, which redelivers each message until it is acknowledged."""
    if not (consumer := await consumer_info(requester, stream, name)):
        config = {
            "durable_name": name,
            "ack_policy": "explicit",
            "ack_wait": int(ack_wait * NANOSECONDS),
            # A delayed message counts as pending, so any limit would starve the rest.
            "max_ack_pending": -1,
            "max_waiting": 100_000,
        }
        request = {"stream_name": stream, "config": config | settings}
        consumer = await requester.api(f"CONSUMER.CREATE.{stream}.{name}", request)
    requester.heed_limits(consumer)
