"""How many partitions a log has. The subjects of any one of its streams tell.

So the number is stored by the same request that makes the first stream, and no two processes can
disagree on it. NATS also refuses the streams of any other number, since their subjects overlap.
"""

import asyncio
from contextlib import suppress

from backtrail.engine.log.protocol import PARTITIONS
from backtrail.engine.nats.account import account_usage, room_for_streams
from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import Reply, Requester
from backtrail.engine.nats.streams import ensure_stream, log_configs, stream_info
from backtrail.engine.server.server import PARTITION_CHOICES
from backtrail.errors import ServerError


async def find_partitions(requester: Requester, replicas: int) -> Reply:
    """Give the requester the names of the log that exists, and return one of its streams' state.

    If there is none, return an empty reply, or raise if the account has no room for a new log.
    """
    widest = Names(requester.names.namespace)
    if not (info := await stream_info(requester, widest.log_streams[0])):
        room = None
        # First, so that it counts no stream of a log that another process is making.
        with suppress(ServerError):  # the user may not be permitted to ask
            room = room_for_streams(await account_usage(requester, replicas), requester.max_bytes)
        infos = await asyncio.gather(*(stream_info(requester, name) for name in widest.streams))
        info = next(filter(None, infos[:PARTITIONS]), {})
        if room and not info:
            _require_room(requester.names, room[0] + sum(map(bool, infos)), room[1])
    if info:
        adopt_partitions(requester, info)
    return info


def adopt_partitions(requester: Requester, info: Reply) -> None:
    """Give the requester the names of the log that this stream is part of."""
    requester.names = Names(requester.names.namespace, _partitions(requester.names, info))


async def ensure_log_streams(requester: Requester, replicas: int) -> None:
    """Create the missing streams of the log and its large values."""
    names = requester.names
    infos = await asyncio.gather(
        *(ensure_stream(requester, c, replicas) for c in log_configs(names))
    )
    for info in infos[: names.partitions]:
        if (found := _partitions(names, info)) != names.partitions:
            raise ServerError(
                f"{info['config']['name']} belongs to a log with {found} partitions, but this "
                f"process opened one with {names.partitions}. If the log was replaced, start the "
                "process again. If the stream's subjects were edited, put them back."
            )


def _partitions(names: Names, info: Reply) -> int:
    config = info["config"]
    held = [each for each in config.get("subjects", ()) if each.startswith(f"{names.root}.log.")]
    if len(held) not in PARTITION_CHOICES:
        raise ServerError(
            f"The stream {config['name']} should hold 1, 2, 4 or 8 subjects under "
            f"{names.root}.log, and has {len(held)}. Put its subjects back, or if it is not "
            "Backtrail's, choose another BACKTRAIL_NAMESPACE."
        )
    return PARTITIONS // len(held)


def _require_room(names: Names, room: int, limit: str) -> None:
    if (needed := len(names.streams)) <= room:
        return
    others = needed - names.partitions
    fitting = [count for count in PARTITION_CHOICES if count + others <= room]
    # The most that also leaves room for the feed, if any does.
    fewer = max((count for count in fitting if count + others < room), default=1)
    advice = (
        f"Set BACKTRAIL_PARTITIONS={fewer}, which needs {fewer + others}, or raise the limit."
        if fitting
        else f"Raise the limit: even BACKTRAIL_PARTITIONS=1 needs {1 + others}."
    )
    raise ServerError(
        f"A new log needs {needed} streams, and one more for the feed, but the account has room "
        f"for {room}: its {limit}. Nothing was made. {advice}"
    )
