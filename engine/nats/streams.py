"""The settings of Backtrail's streams, and creating them."""

from typing import Any

from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import Reply, Requester

EXPECTED_HEADER = "Nats-Expected-Last-Subject-Sequence"
WRONG_SEQUENCE = {10071, 10164}

NANOSECONDS = 10**9
STREAM_NOT_FOUND = 10059
_NAME_IN_USE = 10058


def log_configs(names: Names) -> list[dict[str, Any]]:
    """Return the settings of the streams that hold commits and large values."""
    # Never compressed: erasing one message of a compressed block destroys its neighbours.
    partitions = (
        {"name": name, "subjects": names.log_subjects(partition)}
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


async def stream_info(requester: Requester, stream: str) -> Reply:
    """Return a stream's settings and state, or an empty reply if there is no such stream."""
    return await requester.api(f"STREAM.INFO.{stream}", missing=STREAM_NOT_FOUND)


async def ensure_stream(
    requester: Requester, config: dict[str, Any], replicas: int, missing: int = 0
) -> Reply:
    """Create a stream, but leave an operator's changes to an existing one alone.

    Returns the stream's state, or an empty reply if creating it failed with the code `missing`.
    """
    if info := await stream_info(requester, name := config["name"]):
        return info
    # At a limit, refuse new messages: the default would drop the oldest.
    settings = {"storage": "file", "discard": "new", "num_replicas": replicas} | config
    if most := requester.max_bytes:
        settings["max_bytes"] = min(most, config.get("max_bytes", most))
    created = await requester.api(f"STREAM.CREATE.{name}", settings, (_NAME_IN_USE, missing))
    # Another process may have just made it, with other settings.
    return created or await stream_info(requester, name)
