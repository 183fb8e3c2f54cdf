"""The least NATS permissions for each kind of user. None can delete, purge or edit a stream."""

from collections.abc import Sequence

from backtrail.engine.nats.names import Names
from backtrail.engine.nats.requests import api_prefix
from backtrail.engine.server.home import chosen_namespace
from backtrail.engine.server.remote import read_settings
from backtrail.engine.workers.relay import RELAY
from backtrail.events import Json

# A pattern has {} for the stream, since a wildcard cannot stand for part of a name.
_OPEN = "STREAM.INFO.{}", "STREAM.CREATE.{}"
_PULL = "CONSUMER.CREATE.{}.*", "CONSUMER.MSG.NEXT.{}.*"


def least_permissions() -> dict[str, Json]:
    """Return each kind of user's `permissions`, for the environment's namespace and domain."""
    names, domain = Names(chosen_namespace()), read_settings().domain
    root, prefix = names.root, api_prefix(domain)

    def api(streams: Sequence[str], *patterns: str) -> list[str]:
        return [f"{prefix}.{pattern.format(stream)}" for pattern in patterns for stream in streams]

    buckets, queues = (names.board_bucket, names.cursors_bucket), [q.stream for q in names.queues]
    lasting = [*names.log_streams, names.blob_stream]
    scanned = [*lasting, names.audit_stream]
    own = "log.>", "audit.>", "ready.>", "timer.>", "signal.>", "alive.*", "worker.>"
    engine = [
        *(f"{root}.{subjects}" for subjects in own),
        f"$O.{names.blob_bucket}.>",
        *(f"{prefix}.$KV.{bucket}.>" if domain else f"$KV.{bucket}.>" for bucket in buckets),
        f"{prefix}.INFO",
        *api([*scanned, *queues, *(f"KV_{b}" for b in buckets)], *_OPEN, "STREAM.MSG.GET.{}"),
        *api(scanned, *_PULL, "CONSUMER.DELETE.{}.*"),
        *api(lasting, "STREAM.MSG.DELETE.{}"),  # a writer erases what a failed commit left
    ]
    worker = [
        *api(queues, *_PULL, "CONSUMER.INFO.{}.*"),
        *api(names.log_streams, f"CONSUMER.INFO.{{}}.{RELAY}"),
        *_acks([*names.log_streams, *queues]),
    ]
    feed_client = [
        f"{names.commands}.>",
        f"{prefix}.INFO",
        *api([names.feed_stream], "STREAM.INFO.{}", "CONSUMER.CREATE.{}", "CONSUMER.CREATE.{}.>"),
        *api([names.feed_stream], "CONSUMER.DURABLE.CREATE.{}.*", "CONSUMER.MSG.NEXT.{}.*"),
        *api([names.feed_stream], "CONSUMER.INFO.{}.*", "CONSUMER.DELETE.{}.*"),
        *_acks([names.feed_stream]),
    ]
    heard = [f"{root}.signal.>", f"{root}.alive.*"]
    answers = {"allow_responses": True}
    return {
        "worker": _allowing(engine + worker, [*heard, f"{root}.worker.>"]) | answers,
        "console": _allowing(engine, heard) | answers,
        "feed_client": _allowing(feed_client, [f"{names.events}.>"]),
    }


def _acks(streams: Sequence[str]) -> list[str]:
    """Return both forms of the subject: the longer has a domain and an account first."""
    return [f"$JS.ACK.{before}{stream}.>" for before in ("", "*.*.") for stream in streams]


def _allowing(publish: list[str], subscribe: list[str]) -> dict[str, Json]:
    return {"publish": {"allow": publish}, "subscribe": {"allow": ["_INBOX.>", *subscribe]}}
