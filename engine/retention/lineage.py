"""Which runs hold copies of another's content, and which business keys each run owns."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from backtrail.engine.log.protocol import Log, Stored, digest
from backtrail.engine.retention.locking import no_progress, whole_log
from backtrail.errors import DamagedLog
from backtrail.events import KeyReserved, RunStarted
from backtrail.events.commit import decode_commit
from backtrail.events.findings import JUDGE_AGENT
from backtrail.projections.analytics.catchup import Progress

Relation: TypeAlias = Literal["sub-agent", "fork", "later turn", "parent"]

_MARKERS = b'"space":"key"', b'"continues":', b'"fork":', b'"parent":', b'"judged_run":'


class Relative(NamedTuple):
    """A run that holds a copy of another run's content, and how the two are related."""

    id: str
    relation: Relation
    of: str

    def __str__(self) -> str:
        return f"{self.id!r} ({self.relation} of {self.of!r})"


class Lineage:
    """An index of the runs' relatives and of the business keys' owners."""

    def __init__(self, log: Log, tenant: str | None = None) -> None:
        self.selected: list[str] = []
        """The runs of `tenant`."""
        self.tenants: dict[str, str] = {}
        """The tenant of each run that was read and has one."""
        self._tenant = tenant
        self._markers = (*_MARKERS, b'"tenant":') if tenant else _MARKERS
        self.keys: dict[str, KeyReserved] = {}
        """The owner of each business key, by the key's digest."""
        self._log = log
        self._ends: list[int] | None = None
        self._holders: dict[str, list[Relative]] = defaultdict(list)

    async def catch_up(self, progress: Progress = no_progress) -> None:
        """Read new commits from the log itself: a wrong cache must not decide what is destroyed."""
        ends = await self._log.ends()
        async for _, batch in whole_log(self._log, self._ends, ends, progress):
            await asyncio.to_thread(self._read_batch, batch)
        self._ends = ends

    def relatives(self, run_ids: Iterable[str]) -> list[Relative]:
        """Return all other runs that hold content of these, directly or through one another."""
        queue, found = list(run_ids), []
        seen = set(queue)
        for run_id in queue:
            for relative in self._holders.get(run_id, ()):
                if relative.id not in seen:
                    seen.add(relative.id)
                    queue.append(relative.id)
                    found.append(relative)
        return found

    def _read_batch(self, batch: list[Stored]) -> None:
        for _, data in batch:
            if any(marker in data for marker in self._markers):
                with suppress(DamagedLog):
                    commit = decode_commit(data)
                    for event in commit.events:
                        if isinstance(event, KeyReserved):
                            self.keys[digest(commit.name)] = event
                        elif isinstance(event, RunStarted):
                            self._add_run(commit.name, event)

    def _add_run(self, run_id: str, start: RunStarted) -> None:
        self._add_relatives(run_id, start)
        if start.tenant:
            self.tenants[run_id] = start.tenant
        if self._tenant and start.tenant == self._tenant:
            self.selected.append(run_id)

    def _add_relatives(self, run_id: str, start: RunStarted) -> None:
        def holds(holder: str, relation: Relation, source: str) -> None:
            self._holders[source].append(Relative(holder, relation, source))

        if start.parent:
            holds(run_id, "sub-agent", start.parent.run_id)
            holds(start.parent.run_id, "parent", run_id)
        elif start.fork:
            holds(run_id, "fork", start.fork.parent)
        if start.agent == JUDGE_AGENT and start.metadata:  # it goes with the run that it read
            holds(run_id, "sub-agent", start.metadata.get("judged_run", ""))
        if start.continues is not None:
            holds(run_id, "later turn", start.continues)
