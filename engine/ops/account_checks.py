"""Checks of what the account and its user are allowed."""

from collections.abc import Iterator

from backtrail.engine.nats.account import room_for_streams
from backtrail.engine.nats.requests import Reply, Requester
from backtrail.engine.ops.findings import Finding, Problem, problems_or_ok
from backtrail.engine.ops.permissions import Needs, missing_permissions, needs_of_users

_SUBJECTS_NAMED = 5


def check_limits(requester: Requester, usage: Reply, infos: list[Reply]) -> list[Finding]:
    """Compare the account's limits with what Backtrail needs, given its streams' states."""
    limits = usage["limits"]
    detail = f"Streams: {_share(usage['streams'], limits['max_streams'])}."
    if (room := room_for_streams(usage, requester.max_bytes)) and not room[0]:
        detail += f" No new feed or trigger's stream fits: the account's {room[1]}."
    most = max(info["state"]["consumer_count"] for info in infos)
    detail += f" Consumers on the busiest: {_share(most, limits['max_consumers'])}."
    detail += f" A message may have {requester.client.max_payload:,} bytes."
    return problems_or_ok("limits", detail, _limit_problems(requester, usage, infos))


def _share(used: int, limit: int) -> str:
    return f"{used:,} of {limit:,}" if limit > 0 else f"{used:,}, with no limit"


def _limit_problems(requester: Requester, usage: Reply, infos: list[Reply]) -> Iterator[Problem]:
    limits, names = usage["limits"], requester.names
    if limits.get("max_bytes_required") and not requester.max_bytes:
        yield (
            "The account requires `max_bytes`, so this process could not make a stream.",
            "Set BACKTRAIL_NATS_MAX_BYTES to each stream's size, such as 1GiB.",
        )
    for info in infos:
        name, held = info["config"]["name"], info["state"]["consumer_count"]
        caps = (limits["max_consumers"], info["config"]["max_consumers"])
        cap = min((each for each in caps if each > 0), default=None)
        if cap and held >= cap and name in names.log_streams:
            yield (
                f"{name} has {held} of the {cap} consumers that it may have, so a long read takes "
                "a request for each commit, which is many times slower.",
                f"Raise `max_consumers` of the account or the stream to {held + 2} or more.",
            )
            break


async def check_permissions(requester: Requester) -> Finding:
    """Tell whether this user has all that a console needs, and all or none of a worker's more."""
    needs = needs_of_users(requester.names, requester.domain)
    console = needs["console"]
    more = Needs(
        [each for each in needs["worker"].publish if each not in console.publish],
        [each for each in needs["worker"].subscribe if each not in console.subscribe],
    )
    lacking = await missing_permissions(requester, console)
    for_workers = await missing_permissions(requester, more)
    if not (lacking or for_workers):
        detail = "This user has all that a worker or a console needs."
        return Finding(check="permissions", status="ok", detail=detail)
    if not lacking and len(for_workers) == len(more.publish) + len(more.subscribe):
        detail = "This user has all that a console needs, but cannot be a worker."
        return Finding(check="permissions", status="ok", detail=detail)
    who, lacking = "every engine" if lacking else "a worker", lacking or for_workers
    others = len(lacking) - _SUBJECTS_NAMED
    named = ", ".join(lacking[:_SUBJECTS_NAMED]) + (f" and {others} more" if others > 0 else "")
    return Finding(
        check="permissions",
        status="problem",
        detail=f"This user may not do what {who} needs to: {named}.",
        fix="Give it the permissions that `backtrail doctor --permissions` prints.",
    )
