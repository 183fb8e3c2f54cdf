"""Checks that the workers' relay moves through the log."""

import asyncio

from backtrail.engine.nats.consumers import consumer_info, first_needed
from backtrail.engine.nats.requests import Requester
from backtrail.engine.ops.findings import Finding
from backtrail.engine.workers.registry import has_worker
from backtrail.engine.workers.relay import ACK_WAIT, RELAY

WATCH_SECONDS = ACK_WAIT + 3
"""Long enough for what a dead worker held to pass to another."""
_LOOK_EVERY = 0.1
_NO_CONSUMER = 0


async def check_relay(requester: Requester) -> Finding:
    """Say `ok` only if the relay is seen to have read all that there is, or to move on."""
    streams = requester.names.log_streams
    infos = await asyncio.gather(*(consumer_info(requester, s, RELAY) for s in streams))
    behind = sum(info["num_pending"] + info["num_ack_pending"] for info in infos if info)
    if not await has_worker(requester):
        if not any(infos):
            return Finding(check="relay", status="ok", detail="No worker yet.")
        return Finding(
            check="relay",
            status="unknown",
            detail=f"No worker is connected, so the relay is stopped, {behind:,} commits behind.",
            fix="Start a worker, unless your runs need none.",
        )
    stops = await asyncio.gather(*(_is_stopped(requester, stream) for stream in streams))
    if stopped := [stream for stream, is_stopped in zip(streams, stops, strict=True) if is_stopped]:
        return Finding(
            check="relay",
            status="problem",
            detail=f"A worker is connected, but for {WATCH_SECONDS:g} s the relay has not moved in "
            f"{', '.join(stopped)}. A run whose wake-up is lost will not go on.",
            fix="Look in the workers' logs for a full work queue or a denied subject, and at "
            f"`nats consumer info STREAM {RELAY}`. Workers make a missing relay anew.",
        )
    detail = f"The workers' relay is running, and had {behind:,} commits to read."
    return Finding(check="relay", status="ok", detail=detail)


async def _is_stopped(requester: Requester, stream: str) -> bool:
    async def place() -> int | None:
        info = await consumer_info(requester, stream, RELAY)
        return await first_needed(requester, info) if info else _NO_CONSUMER

    loop, first = asyncio.get_running_loop(), await place()
    give_up = loop.time() + WATCH_SECONDS
    while first is not None and await place() == first:
        if loop.time() >= give_up:
            return True
        await asyncio.sleep(_LOOK_EVERY)
    return False
