"""The names of one namespace's streams, subjects and buckets.

A namespace changes the first token of every subject, so no namespace's subjects can fall under
another's wildcard, whatever it is called.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from backtrail.engine.log.protocol import PARTITIONS, digest, partition_of
from backtrail.events import Journal

_ERASABLE = re.compile(r"(run|key)\.[0-9a-f]{32}")


class Queue(NamedTuple):
    """A work queue: its stream, and the prefix of its subjects."""

    stream: str
    prefix: str

    def subject(self, agent: str, run: str = "*") -> str:
        return f"{self.prefix}.{agent}.{run}"


class Names:
    """What everything in NATS is called in one namespace. The default namespace is ""."""

    def __init__(self, namespace: str = "", partitions: int = PARTITIONS) -> None:
        self.namespace, self.partitions = namespace, partitions
        suffix = f"-{namespace}" if namespace else ""
        self.root = root = f"backtrail{suffix}"
        """The first token of every subject."""
        streams = f"BACKTRAIL{suffix}"
        self.log_streams = tuple(f"{streams}_LOG_{n}" for n in range(partitions))
        self.blob_bucket, self.blob_stream = root, f"OBJ_{root}"
        self.audit_stream, self.audit = f"{streams}_AUDIT", f"{root}.audit"
        self.board_bucket, self.cursors_bucket = f"{root}_board", f"{root}_cursors"
        # Two queues, so that timers never delay runs that can start now.
        self.ready = Queue(f"{streams}_READY", f"{root}.ready")
        self.timers = Queue(f"{streams}_TIMERS", f"{root}.timer")
        self.queues = self.ready, self.timers
        self.feed_stream, self.events = f"{streams}_FEED", f"{root}.events"
        self.commands = f"{root}.commands"
        self.trigger_streams = f"{streams}_TRIGGER_"
        """How the name of a stream that was made for a trigger begins."""
        self.board_stream, self.cursors_stream = f"KV_{root}_board", f"KV_{root}_cursors"
        self.streams = (
            *self.log_streams,
            *(self.blob_stream, self.audit_stream, self.ready.stream, self.timers.stream),
            *(self.board_stream, self.cursors_stream),
        )
        """All that an engine needs. The feed and triggers add their own."""

    def log_subjects(self, partition: int) -> list[str]:
        """Return a log stream's subjects. A log shares the same eight among its streams."""
        return [f"{self.root}.log.{n}.>" for n in range(partition, PARTITIONS, self.partitions)]

    def locate(self, journal: Journal) -> tuple[str, str]:
        """Return a journal's stream and subject."""
        return self.locate_address(address(journal))

    def locate_address(self, address: str) -> tuple[str, str]:
        """Return the stream and subject of the journal with this address."""
        space, _, name = address.partition(".")
        return self.locate_digest(name, space)

    def locate_digest(self, name: str, space: str = "run") -> tuple[str, str]:
        """Return the stream and subject of the journal whose name has this digest."""
        eighth = partition_of(name)
        stream = self.log_streams[eighth % self.partitions]
        return stream, f"{self.root}.log.{eighth}.{space}.{name}"


def is_root(token: str) -> bool:
    """Tell whether some namespace's subjects could begin with this token."""
    return token.partition("-")[0] == "backtrail"


@lru_cache(maxsize=1024)
def address(journal: Journal) -> str:
    """Return `<space>.<digest>`. A tombstone has the address of the journal that it replaces."""
    if journal.space == "forgotten" and _ERASABLE.fullmatch(journal.name):
        return journal.name
    return f"{journal.space}.{digest(journal.name)}"
