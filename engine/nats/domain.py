"""Reaching the JetStream of another server, through a leaf node."""

import asyncio

from backtrail.engine.nats.requests import Reply, Requester
from backtrail.engine.nats.streams import ensure_stream, log_configs
from backtrail.errors import ServerError

ANSWER_SECONDS = 10.0
_NOT_CLUSTERED = 10074


async def require_domain(requester: Requester) -> None:
    """Raise unless the domain answers."""
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await requester.api("INFO")
    except TimeoutError:
        raise ServerError(
            f"The JetStream domain {requester.domain!r} did not answer within {ANSWER_SECONDS:g} "
            "s. Check BACKTRAIL_NATS_DOMAIN, and that the leaf node is connected to its hub."
        ) from None


async def join_domain(requester: Requester, replicas: int | None, info: Reply) -> int:
    """Note whether the domain is a cluster, and return the replicas to use.

    What a leaf node says of itself tells nothing of the domain, so a stream of the log is asked.
    `info` is its state. If that is empty, the first stream is made.
    """
    first, tolerated = log_configs(requester.names)[0], 0 if replicas else _NOT_CLUSTERED
    info = info or await ensure_stream(requester, first, replicas or 3, tolerated)
    info = info or await ensure_stream(requester, first, 1)
    requester.is_clustered = bool(info.get("cluster", {}).get("name"))
    return replicas or int(info["config"]["num_replicas"])
