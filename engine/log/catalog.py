"""Which archives there are, and which runs they hold. It is a journal, so every machine sees it.

A process trusts its copy for `LEASE` seconds, and nothing leaves NATS until its archive has been
listed for longer than that. So once `current` returns, the copy explains whatever NATS was found
to lack before the call, and a busy process pays no round trip to know that an id is new.
"""

import asyncio
import time
from array import array
from base64 import b64decode, b64encode
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable
from itertools import chain

from backtrail.engine.log.protocol import PARTITIONS, Tail, partition_of
from backtrail.events import START, Event, Journal, Position
from backtrail.events.retention import Archived, Cleared, Erased

JOURNAL = Journal("catalog", "log")
LEASE = 0.5
"""Part of the stored format, in that no later release may trust its copy for longer."""

_PREFIX_DIGITS = 16


def pack(digests: Iterable[str]) -> str:
    """Encode the digests of an archive's runs as one short text."""
    return b64encode(bytes.fromhex("".join(d[:_PREFIX_DIGITS] for d in digests))).decode()


def count(packed: str) -> int:
    """Count the runs in a packed text."""
    return 2 * len(b64decode(packed)) // _PREFIX_DIGITS


def listed_in(packed: Iterable[str]) -> Callable[[str], bool]:
    """Return a test for whether a digest is among those that were packed."""
    digits = "".join(b64decode(each).hex() for each in packed)
    known = {digits[at : at + _PREFIX_DIGITS] for at in range(0, len(digits), _PREFIX_DIGITS)}
    return lambda digest: digest[:_PREFIX_DIGITS] in known


class Catalog:
    """This process's copy of the catalog."""

    def __init__(
        self, read: Callable[[Journal, Position], Awaitable[Tail]], partitions: int = PARTITIONS
    ) -> None:
        self._partitions = partitions
        self.end = START
        self.archives: list[Archived] = []
        self._cleared: set[str] = set()
        self.erasures = 0
        self._read, self._lock = read, asyncio.Lock()
        self._read_at = (float("-inf"), float("-inf"))
        self._members: dict[str, array[int]] = {}
        self._of_partition: dict[int, array[int]] = {}

    @property
    def uncleared(self) -> list[Archived]:
        """Those whose commits may still be in NATS too."""
        return [archive for archive in self.archives if archive.file not in self._cleared]

    async def current(self) -> None:
        if self._is_stale(now := _clocks(), LEASE):
            await self._catch_up(now, LEASE)

    async def refresh(self) -> None:
        await self._catch_up(_clocks(), 0)

    async def _catch_up(self, asked_at: tuple[float, float], lease: float) -> None:
        async with self._lock:
            if self._is_stale(asked_at, lease):  # else one read has served all who waited
                began = _clocks()
                events, self.end = await self._read(JOURNAL, self.end)
                self._learn(events)
                self._read_at = began

    def holding(self, run_digest: str) -> list[Archived]:
        """The archives that hold commits of this run, oldest first."""
        if not self.archives:
            return []
        partition = partition_of(run_digest, self._partitions)
        [prefix] = array("Q", bytes.fromhex(run_digest[:_PREFIX_DIGITS]))
        if partition not in self._of_partition:
            members = map(self._members_of, self.of_partition(partition))
            self._of_partition[partition] = array("Q", sorted(chain.from_iterable(members)))
        if not _has(self._of_partition[partition], prefix):
            return []
        return [a for a in self.of_partition(partition) if _has(self._members_of(a), prefix)]

    def of_partition(self, partition: int) -> list[Archived]:
        return [archive for archive in self.archives if archive.partition == partition]

    def _members_of(self, archive: Archived) -> "array[int]":
        if archive.file not in self._members:
            self._members[archive.file] = array("Q", sorted(array("Q", b64decode(archive.runs))))
        return self._members[archive.file]

    def _is_stale(self, now: tuple[float, float], lease: float) -> bool:
        return now[0] - self._read_at[0] >= lease or now[1] - self._read_at[1] >= LEASE

    def _learn(self, events: Iterable[Event]) -> None:
        for event in events:
            match event:
                case Archived():
                    self.archives.append(event)
                    self._of_partition.pop(event.partition, None)
                case Cleared():
                    self._cleared.add(event.file)
                case Erased():
                    self.erasures += 1
                    if freed := set(array("Q", b64decode(event.freed))):
                        self._unlist(freed)

    def _unlist(self, freed: set[int]) -> None:
        self._of_partition.clear()
        for archive in self.archives:
            kept = (run for run in self._members_of(archive) if run not in freed)
            self._members[archive.file] = array("Q", kept)


def _clocks() -> tuple[float, float]:
    """One stands still while the machine sleeps, and the other can be set back."""
    return time.monotonic(), time.time()


def _has(ordered: "array[int]", value: int) -> bool:
    index = bisect_left(ordered, value)
    return index < len(ordered) and ordered[index] == value
