"""The failure review: reports, queries and notes. The command line calls these same methods."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from functools import partial
from typing import Any, TypeVar, Unpack

from backtrail.engine.agents.checks import Check
from backtrail.engine.engine import Engine
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict, append_at_end
from backtrail.engine.review.recheck import Rechecked, recheck
from backtrail.events import Journal, Position
from backtrail.events.review import ModeEvent, ModeSplit
from backtrail.projections.analytics.catchup import Progress, caught_up
from backtrail.projections.analytics.sandbox import Sandbox, Table
from backtrail.projections.analytics.snapshot import Snapshot
from backtrail.projections.analytics.store import Store
from backtrail.projections.report import listings
from backtrail.projections.report.build import build_report
from backtrail.projections.report.listings import ModeDetail, RunSummary
from backtrail.projections.report.model import ModeReport, Report
from backtrail.projections.report.period import Scope
from backtrail.projections.report.public_tables import public_tables
from backtrail.projections.review import edits
from backtrail.projections.review.settings import Settings, settings_from
from backtrail.projections.review.view import View, open_view

T = TypeVar("T")

JOURNAL = Journal("review", "review")
QUERY_SECONDS = 60.0


class Review:
    """Every method first catches up with the log. Any number of processes may call them at once.

    A `mode` is named by its id, by an id that it once had, or by its archive id.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        clock: Callable[[], float] | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._engine, self._log = engine, engine.log
        self._folder = engine.home / "analytics"
        self._clock, self._progress = clock or engine.services.clock, progress

    async def report(self, **scope: Unpack[Scope]) -> Report:
        """For the current week, unless told otherwise. The other lists cover all time."""
        return await self.read(lambda view: build_report(view, scope, self._clock()))

    async def runs(
        self,
        *,
        status: str | None = None,
        mode: str | None = None,
        version: str | None = None,
        search: str | None = None,
        limit: int | None = None,
        offset: int = 0,
        **scope: Unpack[Scope],
    ) -> list[RunSummary]:
        """The latest first. With `mode`, the failed runs whose primary mode it is."""
        return await self.read(
            lambda view: listings.list_runs(
                view, self._clock(), status, mode, version, search, limit, offset, **scope
            )
        )

    async def modes(self, **scope: Unpack[Scope]) -> list[ModeReport]:
        return await self.read(lambda view: listings.list_modes(view, scope, self._clock()))

    async def mode(self, mode: str, **scope: Unpack[Scope]) -> ModeDetail:
        return await self.read(lambda view: listings.mode_detail(view, mode, scope, self._clock()))

    async def sql(self, query: str, *, timeout: float = QUERY_SECONDS) -> list[dict[str, Any]]:
        return (await self.table(query, timeout=timeout)).records()

    async def table(
        self, query: str, *, timeout: float = QUERY_SECONDS, sandbox: Sandbox | None = None
    ) -> Table:
        """Like `sql`, but it names the columns even when there are no rows."""
        async with aclosing(sandbox or Sandbox()) as process, self.snapshot() as snapshot:
            (setup, files), _ = await self._look(
                snapshot, lambda view: public_tables(view, query, self._clock())
            )
            return await process.query(query, setup, files, timeout)

    async def rebuild(self) -> int:
        """Make the caches again from the log. Returns how many events of runs they hold."""
        from backtrail.projections.memory.store import erase  # no other method pays for this

        await asyncio.to_thread(erase, self._engine.home)
        async with self.snapshot(rebuild=True) as snapshot:
            return snapshot.events

    async def note(
        self,
        mode: str,
        *,
        cause: str | None = None,
        fix: str | None = None,
        owner: str | None = None,
        test: str | None = None,
        title: str | None = None,
        by: str = "",
    ) -> ModeDetail:
        """What is not given stays as it was, and empty text clears it."""
        fields = {"cause": cause, "fix": fix, "owner": owner, "test": test, "title": title}
        return await self._edit(lambda view, at: edits.note(view, mode, fields, by, at))

    async def resolve(self, mode: str, *, version: str = "", by: str = "") -> ModeDetail:
        """It has regressed if it fails a run that starts later, on `version` or a newer one."""
        return await self._edit(
            lambda view, at: edits.mark(view, mode, "resolved", by, at, version=version)
        )

    async def ignore(self, mode: str, *, reason: str = "", by: str = "") -> ModeDetail:
        """Its runs still count, but it is never flagged."""
        return await self._edit(
            lambda view, at: edits.mark(view, mode, "ignored", by, at, reason=reason)
        )

    async def reopen(self, mode: str, *, by: str = "") -> ModeDetail:
        return await self._edit(lambda view, at: edits.mark(view, mode, "open", by, at))

    async def merge(self, mode: str, *others: str, by: str = "") -> ModeDetail:
        return await self._edit(lambda view, at: edits.merge(view, mode, others, by, at))

    async def split(self, mode: str, *parts: str, by: str = "") -> ModeDetail:
        """Move signatures, or a mode that was merged in, to a mode of their own. Returns it."""
        return await self._edit(lambda view, at: edits.split(view, mode, parts, by, at))

    async def settings(self) -> Settings:
        return settings_from((await self._log.read(JOURNAL)).events)

    async def configure(
        self,
        *,
        target: float | None = None,
        human_cost: float | None = None,
        timezone: str | None = None,
        agent: str | None = None,
    ) -> Settings:
        _, data = encode(edits.configure(agent, target, human_cost, timezone, self._clock()))
        await append_at_end(self._log, JOURNAL, [data])
        return await self.settings()

    async def check(
        self, checks: Sequence[Check], *, record: bool = True, **scope: Unpack[Scope]
    ) -> Rechecked:
        """Run checks over runs that have ended, and record each verdict that changes something."""
        runs = await self.runs(**scope)
        ids = [
            run.id
            for run in runs
            if run.outcome not in ("open", "cancelled") and not (run.fork or run.has_gap)
        ]
        log = self._log if record else None
        return await recheck(checks, ids, self._engine.load, log, self._clock(), self._progress)

    def snapshot(self, rebuild: bool = False) -> AbstractAsyncContextManager[Snapshot]:
        """The tables, fixed while this is entered. Forgetting a run waits until it is left."""
        return caught_up(self._log, self._folder, rebuild=rebuild, progress=self._progress)

    async def lag(self) -> int:
        """About how many commits the tables lack. It does not catch up."""
        manifest = Store(self._folder).read()
        read = sum(cursor.seq for cursor in manifest.cursors) if manifest else 0
        return abs(sum(await self._log.ends()) - read)

    async def _look(self, snapshot: Snapshot, read: Callable[[View], T]) -> tuple[T, Position]:
        events, end = await self._log.read(JOURNAL)

        def work() -> T:
            with open_view(snapshot, events) as view:
                return read(view)

        return await asyncio.to_thread(work), end

    async def read(self, read: Callable[[View], T]) -> T:
        """Call a function on the tables as they are now, in a thread."""
        async with self.snapshot() as snapshot:
            return (await self._look(snapshot, read))[0]

    async def _edit(self, edit: Callable[[View, float], ModeEvent]) -> ModeDetail:
        """Decide and append, again if someone got in between. Returns the mode as it is then."""
        while True:
            async with self.snapshot() as snapshot:
                event, end = await self._look(snapshot, lambda view: edit(view, self._clock()))
                await self._engine.services.definitions.fingerprints.recognise([event], event.at)
                with suppress(Conflict):
                    await self._log.append(JOURNAL, end, [encode(event)[1]])
                    about = event.parts[0] if isinstance(event, ModeSplit) else event.mode
                    detail = partial(
                        listings.mode_detail, name=about.signature, scope={}, now=self._clock()
                    )
                    return (await self._look(snapshot, detail))[0]
