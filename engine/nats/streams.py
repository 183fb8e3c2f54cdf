"""The settings of Backtrail's streams and consumers, and creating them."""

from typing import Any

from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import Reply, Requester

EXPECTED_HEADER = "Nats-Expected-Last-Subject-Sequence"
WRONG_SEQUENCE = {10071, 10164}

NANOSECONDS = 10**9
STREAM_NOT_FOUND = 10059
_CONSUMER_NOT_FOUND = 10014


def log_configs(names: Names) -> list[dict[str, Any]]:
    """Return the settings of the streams that hold commits and large values."""
    # Never compressed: erasing one message of a compressed block destroys its neighbours.
    partitions = (
        {"name": name, "subjects": [f"{names.root}.log.{partition}.>"]}
        for partition, name in enumerate(names.log_streams)
    )
    blobs = {
        "name": names.blob_stream,
        "subjects": [f"$O.{names.blob_bucket}.C.>", f"$O.{names.blob_bucket}.M.>"],
        "allow_rollup_hdrs": True,
    }
    return [*partitions, blobs]


def audit_config(names: Names) -> dict[str, Any]:
    """Return the settings of the stream that records erasures and losses."""
    return {"name": names.audit_stream, "subjects": [f"{names.audit}.>"], "max_msgs_per_subject": 1}


def queue_configs(names: Names) -> list[dict[str, Any]]:
    """Return the settings of the streams that hold wake-ups."""
    return [
        {"name": queue.stream, "subjects": [queue.subject("*")], "retention": "workqueue"}
        for queue in names.queues
    ]


async def ensure_stream(
    requester: Requester, config: dict[str, Any], replicas: int, missing: int = 0
) -> Reply:
    """Create a stream, but leave an operator's changes to an existing one alone.

    Returns the stream's state, or an empty reply if creating it failed with the code `missing`.
    """
    if info := await requester.api(f"STREAM.INFO.{config['name']}", missing=STREAM_NOT_FOUND):
        return info
    # At a limit, refuse new messages: the default would drop the oldest.
    settings = {"storage": "file", "discard": "new", "num_replicas": replicas} | config
    if most := requester.max_bytes:
        settings["max_bytes"] = min(most, config.get("max_bytes", most))
    return await requester.api(f"STREAM.CREATE.{config['name']}", settings, missing)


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
