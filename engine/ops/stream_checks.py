"""Checks of the streams' settings and sizes."""

from collections.abc import Iterator, Sequence

from backtrail.engine.nats.consumers import oldest_needed
from backtrail.engine.nats.feed_stream import HOW_TO_MAKE_ROOM, LARGEST_WRITE
from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import Reply, Requester
from backtrail.engine.nats.streams import NANOSECONDS
from backtrail.engine.ops.findings import Finding, Problem, problems_or_ok

NEARLY_FULL = 0.9
_FEED_FULL = 0.99 - LARGEST_WRITE


def check_streams(names: Names, infos: list[Reply], usage: Reply, replicas: int) -> list[Finding]:
    """Check the streams, given the state of each and the account's usage."""
    stored = f"{sum(info['state']['bytes'] for info in infos) / 2**20:,.1f} MiB stored."
    fewest = min(info["config"]["num_replicas"] for info in infos)
    copies = "One copy of each stream." if fewest == 1 else f"{fewest} copies of each stream."
    return [
        *problems_or_ok("compression", "No stream is compressed.", _compression(infos)),
        *problems_or_ok("replicas", copies, _replicas(infos, replicas)),
        *problems_or_ok("retention", "No setting drops events.", _retention(names, infos)),
        # The feed makes its own room.
        *problems_or_ok("space", stored, _space(_without(infos, names.feed_stream), usage)),
    ]


async def check_feed(requester: Requester, info: Reply) -> list[Finding]:
    """Check that no consumer keeps the feed's stream full."""
    problems = []
    if info["config"]["discard"] == "new" and max(_used(info), default=0) >= _FEED_FULL:
        needed, consumer = await oldest_needed(requester, info)
        if needed <= info["state"]["first_seq"]:
            why = (
                f"{info['config']['name']} is full or nearly so, and its consumer {consumer!r} has "
                "yet to acknowledge the oldest event. New events will wait in the log."
            )
            problems.append((why, HOW_TO_MAKE_ROOM))
    return problems_or_ok("feed", "No consumer holds it up.", problems)


def _without(infos: list[Reply], *streams: str) -> list[Reply]:
    return [info for info in infos if info["config"]["name"] not in streams]


def _having(infos: Sequence[Reply], setting: str, *harmless: object) -> str:
    """Name the streams whose setting has none of the harmless values."""
    configs = (info["config"] for info in infos)
    return ", ".join(c["name"] for c in configs if c.get(setting) not in (None, *harmless))


def _compression(infos: list[Reply]) -> Iterator[Problem]:
    if names := _having(infos, "compression", "none"):
        yield (
            f"Compressed, so erasing one message would destroy its neighbours: {names}.",
            "Run `nats stream edit STREAM --compression none`. Older blocks stay compressed.",
        )


def _replicas(infos: list[Reply], wanted: int) -> Iterator[Problem]:
    if names := _having(infos, "num_replicas", *range(wanted, 6)):
        yield (
            f"Fewer than {wanted} replicas, so losing a node can lose events: {names}.",
            f"Run `nats stream edit STREAM --replicas {wanted}` for each, "
            "or set BACKTRAIL_REPLICAS to the number that you want.",
        )
    peers = (peer for info in infos for peer in info.get("cluster", {}).get("replicas", ()))
    # A follower of a busy stream is always a little behind, so `current` alone says little.
    away = {p["name"] for p in peers if p.get("offline") or p["active"] > 5 * NANOSECONDS}
    if away:
        yield (
            f"Not keeping up with the leaders: {', '.join(sorted(away))}.",
            "Start those nodes, or check their disks and routes.",
        )


def _retention(names: Names, infos: list[Reply]) -> Iterator[Problem]:
    edit = "Run `nats stream edit STREAM %s`."
    remake = "Back it up, and restore it with %s."
    lasting = [i for i in infos if i["config"]["name"] in (*names.log_streams, names.blob_stream)]
    # The feed is a copy and the board a cache, so an operator may let them expire.
    originals = _without(infos, names.feed_stream, names.board_stream)
    histories = _without(originals, names.audit_stream, names.cursors_stream)
    limited = [
        info
        for info in infos
        if _used(info)
        and (info["config"]["name"] != names.feed_stream or info["state"]["consumer_count"])
    ]
    for streams, harm, fix in (
        (_having(originals, "max_age", 0), "`max_age` drops old messages", edit % "--max-age 0"),
        (
            _having(histories, "max_msgs_per_subject", 0, -1),
            "`max_msgs_per_subject` cuts runs short",
            edit % "--max-msgs-per-subject=-1",
        ),
        (
            _having(limited, "discard", "new"),
            "At its size limit, `discard: old` drops the oldest messages",
            edit % "--discard new",
        ),
        (_having(originals, "storage", "file"), "Kept in memory only", remake % "`storage: file`"),
        (
            _having(originals, "persist_mode", "default"),
            "Writes are acknowledged before they are on disk",
            remake % "`persist_mode: default`",
        ),
        (
            _having(lasting, "retention", "limits"),
            "Events are dropped once read",
            remake % "`retention: limits`",
        ),
    ):
        if streams:
            yield f"{harm}: {streams}.", fix


def _used(info: Reply) -> list[float]:
    """Return the share that is used of each of the stream's size limits."""
    config, state = info["config"], info["state"]
    pairs = (state["bytes"], config["max_bytes"]), (state["messages"], config["max_msgs"])
    return [used / limit for used, limit in pairs if limit > 0]


def _space(infos: list[Reply], account: Reply) -> Iterator[Problem]:
    full = [i["config"]["name"] for i in infos if max(_used(i), default=0) >= NEARLY_FULL]
    if full:
        yield (
            f"At {NEARLY_FULL:.0%} or more of a size limit: {', '.join(full)}.",
            "Run `nats stream edit STREAM --max-bytes=-1 --max-msgs=-1`, or raise the limit.",
        )
    quota = account["limits"]["max_storage"]
    if quota > 0 and account["storage"] >= NEARLY_FULL * quota:
        yield (
            f"The account uses {account['storage']:,} bytes of its {quota:,}.",
            "Raise the account's `max_file`. At the limit, work pauses.",
        )
