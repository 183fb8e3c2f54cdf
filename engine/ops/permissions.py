"""The least NATS permissions for each kind of user, and finding those that a user lacks.

None can delete or edit a stream.
"""

import asyncio
import re
from collections.abc import Sequence
from typing import NamedTuple

from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import Requester, api_prefix
from backtrail.engine.server.client import denied_subjects, flush
from backtrail.engine.server.home import chosen_namespace
from backtrail.engine.server.remote import read_settings
from backtrail.engine.workers.relay import RELAY
from backtrail.events import Json

# A pattern has {} for the stream, since a wildcard cannot stand for part of a name.
_OPEN = "STREAM.INFO.{}", "STREAM.CREATE.{}"
_PULL = "CONSUMER.CREATE.{}.*", "CONSUMER.MSG.NEXT.{}.*"
_PROBE = "doctor"


class Needs(NamedTuple):
    """The subjects that one kind of user publishes and subscribes to, beside its inboxes."""

    publish: list[str]
    subscribe: list[str]


def least_permissions() -> dict[str, Json]:
    """Return each kind of user's `permissions`, for the environment's namespace and domain."""
    # For eight partitions, which covers a log with any number.
    users = needs_of_users(Names(chosen_namespace()), read_settings().domain)
    return {
        user: {
            "publish": {"allow": [*needs.publish, *_long_acks(needs.publish)]},
            "subscribe": {"allow": ["_INBOX.>", *needs.subscribe]},
            **({} if user == "feed_client" else {"allow_responses": True}),
        }
        for user, needs in users.items()
    }


def needs_of_users(names: Names, domain: str | None) -> dict[str, Needs]:
    """Return what each kind of user needs."""
    root, prefix = names.root, api_prefix(domain)

    def api(streams: Sequence[str], *patterns: str) -> list[str]:
        return [f"{prefix}.{pattern.format(stream)}" for pattern in patterns for stream in streams]

    buckets, queues = (names.board_bucket, names.cursors_bucket), [q.stream for q in names.queues]
    lasting, feed = [*names.log_streams, names.blob_stream], [names.feed_stream]
    own = "log.>", "audit.>", "ready.>", "timer.>", "signal.>", "alive.*", "worker.>"
    engine = [
        *(f"{root}.{subjects}" for subjects in own),
        f"$O.{names.blob_bucket}.>",
        *(f"{prefix}.$KV.{bucket}.>" if domain else f"$KV.{bucket}.>" for bucket in buckets),
        f"{prefix}.INFO",
        *api(names.streams, *_OPEN, "STREAM.MSG.GET.{}"),
        *api([*lasting, names.audit_stream], *_PULL, "CONSUMER.DELETE.{}.*"),
        *api(lasting, "STREAM.MSG.DELETE.{}"),  # a writer erases what a failed commit left
    ]
    worker = [
        *api(queues, *_PULL, "CONSUMER.INFO.{}.*"),
        *api(names.log_streams, f"CONSUMER.INFO.{{}}.{RELAY}"),
        *(f"$JS.ACK.{stream}.>" for stream in (*names.log_streams, *queues)),
    ]
    publisher = [
        *(f"{names.events}.>", f"{root}.starter.*"),
        *api(feed, *_OPEN, *_PULL, "CONSUMER.DELETE.{}.*", "CONSUMER.LIST.{}"),
        *api(feed, "STREAM.MSG.GET.{}", "STREAM.MSG.DELETE.{}", "STREAM.PURGE.{}"),
    ]
    feed_client = [
        f"{names.commands}.>",
        f"{prefix}.INFO",
        *api(feed, "STREAM.INFO.{}", "CONSUMER.CREATE.{}", "CONSUMER.CREATE.{}.>"),
        *api(feed, "CONSUMER.DURABLE.CREATE.{}.*", "CONSUMER.MSG.NEXT.{}.*"),
        *api(feed, "CONSUMER.INFO.{}.*", "CONSUMER.DELETE.{}.*"),
        f"$JS.ACK.{names.feed_stream}.>",
    ]
    heard = [f"{root}.signal.>", f"{root}.alive.*"]
    return {
        "worker": Needs(engine + worker, [*heard, f"{root}.worker.>"]),
        "console": Needs(engine, heard),
        "feed": Needs(engine + publisher, [*heard, f"{names.commands}.>", f"{root}.starter.*"]),
        "feed_client": Needs(feed_client, [f"{names.events}.>"]),
    }


async def missing_permissions(requester: Requester, needs: Needs) -> list[str]:
    """Try one subject of each pattern, and return those denied, as in "publish to SUBJECT".

    The tries change nothing. JetStream refuses their body, and every stream their header.
    """
    client, began = requester.client, asyncio.get_running_loop().time()
    for pattern in needs.publish:
        await client.publish(_example(pattern), b"?", headers={"Nats-Expected-Stream": _PROBE})
    for pattern in needs.subscribe:
        await (await client.subscribe(_example(pattern))).unsubscribe()
    await flush(client)
    return [
        f"{verb} to {pattern}"
        for verb, action, patterns in (
            ("publish", "publish", needs.publish),
            ("subscribe", "subscription", needs.subscribe),
        )
        for pattern in patterns
        if _example(pattern).lower() in denied_subjects(client, began, action)
    ]


def _example(pattern: str) -> str:
    return re.sub(r"[*>]", _PROBE, pattern)


def _long_acks(subjects: list[str]) -> list[str]:
    """Return the other form of each acknowledgement's subject, with a domain and an account."""
    return [s.replace("$JS.ACK.", "$JS.ACK.*.*.") for s in subjects if s.startswith("$JS.ACK.")]
