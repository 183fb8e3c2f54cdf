"""What an account's limits leave room for."""

from backtrail.engine.nats.requests import Reply, Requester


async def account_usage(requester: Requester, replicas: int) -> Reply:
    """Return the account's `limits` and what it uses, for streams with this many replicas."""
    account = await requester.api("INFO")
    # A managed account may have separate limits for each number of replicas.
    usage: Reply = account.get("tiers", {}).get(f"R{replicas}", account)
    return usage


def room_for_streams(usage: Reply, max_bytes: int | None) -> tuple[int, str] | None:
    """Return how many more streams of this size fit, and which limit says so. None if any do."""
    limits, found = usage["limits"], []
    if (most := limits["max_streams"]) > 0:
        limit = f"`max_streams` is {most}, and it has {usage['streams']}"
        found.append((max(most - usage["streams"], 0), limit))
    if max_bytes and (quota := limits["max_storage"]) > 0:
        free = max(quota - usage.get("reserved_storage", 0), 0)
        limit = (
            f"`max_file` leaves {free:,} bytes, and each stream reserves the {max_bytes:,} of "
            "BACKTRAIL_NATS_MAX_BYTES"
        )
        found.append((free // max_bytes, limit))
    return min(found, default=None)
