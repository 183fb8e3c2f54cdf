"""Reads runs from the log with all that a replay needs."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from backtrail.engine.log.gaps import join
from backtrail.engine.log.protocol import PARTITIONS, digest, partition_of
from backtrail.engine.runtime.loading import run_journal
from backtrail.engine.runtime.services import Services
from backtrail.errors import BacktrailError, DamagedLog, RunNotFound
from backtrail.events import START, Claimed, Definition, Event, Journal, RunStarted
from backtrail.events.commit import decode_commit, decode_header
from backtrail.projections.run.blame import Fault, fault_of
from backtrail.projections.run.evolve import fold
from backtrail.projections.run.state import RunState

_AT_ONCE = 32
_COMMITS_PER_READ = 50
"""Scanning this many commits costs about as much as reading one run by its name."""


@dataclass(frozen=True)
class Recording:
    """A run's events, with its agent's definitions and its conversation."""

    id: str
    events: Sequence[Event]
    definitions: Mapping[str, Definition]
    earlier: tuple[RunState, ...] = ()
    """The runs of the conversation before this one."""

    @property
    def start(self) -> RunStarted:
        assert isinstance(self.events[0], RunStarted)
        return self.events[0]

    @property
    def blank(self) -> RunState:
        return RunState(self.id, earlier=self.earlier)

    @cached_property
    def state(self) -> RunState:
        return fold(self.blank, self.events)

    @cached_property
    def fault(self) -> Fault | None:
        return fault_of(self.state, self.events)


def by_partition(run_ids: Sequence[str], count: int = PARTITIONS) -> dict[int, list[str]]:
    """Group run ids by the partition that holds them, in a log with `count` partitions."""
    partitions: dict[int, list[str]] = defaultdict(list)
    for run_id in dict.fromkeys(run_ids):
        partitions[partition_of(digest(run_journal(run_id).name), count)].append(run_id)
    return partitions


class Recordings:
    """Loads recordings from the log, and caches their definitions."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._definitions: dict[str, Definition] = {}

    async def one(self, run_id: str, events: Sequence[Event] = ()) -> Recording:
        services = self._services
        events = events or (await services.log.read(run_journal(run_id))).events
        if not events:
            raise RunNotFound(run_id)
        if not isinstance(start := events[0], RunStarted):
            raise DamagedLog(f"The log of run {run_id!r} does not begin with the run's start.")
        names = {start.definition, *(e.definition for e in events if type(e) is Claimed)}
        for name in names - self._definitions.keys():
            self._definitions[name] = await services.definitions.load(name)
        last = start.continues
        earlier = () if last is None else await services.conversations.up_to(last)
        return Recording(run_id, events, {name: self._definitions[name] for name in names}, earlier)

    async def many(
        self, run_ids: Sequence[str]
    ) -> AsyncIterator[tuple[str, Recording | BacktrailError]]:
        """Yield each run in any order: its recording, or the error that reading it met."""
        ends = await self._services.log.ends()
        for partition, ids in by_partition(run_ids, len(ends)).items():
            worth_a_scan = len(ids) * _COMMITS_PER_READ >= ends[partition]
            scanned = await self._scan(partition, ends[partition], ids) if worth_a_scan else {}
            for run_id, commits in scanned.items():
                yield await self._read(run_id, commits)
                await asyncio.sleep(0)  # nothing else here waits, and others need the event loop
            rest = [run_id for run_id in ids if run_id not in scanned]
            for at in range(0, len(rest), _AT_ONCE):
                for found in await asyncio.gather(*map(self._read, rest[at : at + _AT_ONCE])):
                    yield found

    async def _scan(
        self, partition: int, end: int, run_ids: list[str]
    ) -> dict[str, list[tuple[int, bytes]]]:
        """Collect these runs' commits from a partition, still encoded to save memory."""
        found: dict[str, list[tuple[int, bytes]]] = {run_id: [] for run_id in run_ids}
        async for batch in self._services.log.scan(partition, 0, end):
            for stored in batch:
                try:
                    head = decode_header(stored[1])
                except DamagedLog:
                    continue  # if it was a run's, that run shows a gap
                if head.space == "run" and head.name in found:
                    found[head.name].append(stored)
        return found

    async def _read(
        self, run_id: str, commits: Sequence[tuple[int, bytes]] = ()
    ) -> tuple[str, Recording | BacktrailError]:
        try:
            decoded = ((seq, decode_commit(data)) for seq, data in commits)
            return run_id, await self.one(run_id, join(Journal(run_id), START, decoded).events)
        except (DamagedLog, RunNotFound) as error:
            return run_id, error
