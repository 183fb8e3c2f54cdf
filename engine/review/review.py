"""The failure review: reports, queries and notes. The command line calls these same methods."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from functools import partial
from typing import Any, TypeVar, Unpack

from backtrail.engine.agents.checks import Check
from backtrail.engine.engine import Engine
from backtrail.engine.log.encode import encode
from backtrail.engine.log.protocol import Conflict, append_at_end
from backtrail.engine.review.recheck import Rechecked, recheck
from backtrail.events import Position
from backtrail.events.findings import JUDGE_AGENT
from backtrail.events.review import ModeEvent, ModeSplit
from backtrail.events.review_journal import REVIEW_JOURNAL
from backtrail.projections.analytics.catchup import Progress, caught_up
from backtrail.projections.analytics.sandbox import Sandbox, Table
from backtrail.projections.analytics.snapshot import Snapshot
from backtrail.projections.analytics.store import Store
from backtrail.projections.report import listings
from backtrail.projections.report.build import build_report
from backtrail.projections.report.listings import ModeDetail, RunSummary
from backtrail.projections.report.model import ModeReport, Report
from backtrail.projections.report.period import Owner, Scope
from backtrail.projections.report.public_tables import public_tables
from backtrail.projections.report.unexplained import UnexplainedRun, unexplained
from backtrail.projections.review import edits
from backtrail.projections.review.settings import Settings, settings_from
from backtrail.projections.review.view import View, open_view

T = TypeVar("T")

JOURNAL = REVIEW_JOURNAL
_QUERY_SECONDS = 60.0


class Review:
    """Reports on an engine's failures, and records what people decide about them.

    Every method first catches up with the log. Any number of processes may call them at once. A
    `mode` is named by its id, by an id that it once had, or by its archive id.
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
        """Return the failure report, by default for the current week."""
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
        """List runs, the latest first, by default of all time.

        With `mode`, only the failed runs whose primary mode it is. `search` also finds the title
        of that mode. An eval's forks and the judge's runs are listed only if asked for by name.
        """
        return await self.read(
            lambda view: listings.list_runs(
                view, self._clock(), status, mode, version, search, limit, offset, **scope
            )
        )

    async def unexplained(
        self, *, limit: int | None = None, offset: int = 0, **scope: Unpack[Scope]
    ) -> list[UnexplainedRun]:
        """List the failed runs with no known cause, the most representative first.

        By default they are of all time. A finding, or a cause noted on its mode, takes a run off.
        """
        return await self.read(lambda view: unexplained(view, scope, self._clock(), limit, offset))

    async def modes(self, **scope: Unpack[Scope]) -> list[ModeReport]:
        """List failure modes, the largest first, by default of all time."""
        return await self.read(lambda view: listings.list_modes(view, scope, self._clock()))

    async def mode(self, mode: str, **scope: Unpack[Scope]) -> ModeDetail:
        """Return one mode in full, by default over all time."""
        return await self.read(lambda view: listings.mode_detail(view, mode, scope, self._clock()))

    async def sql(
        self, query: str, *, timeout: float = _QUERY_SECONDS, **owner: Unpack[Owner]
    ) -> list[dict[str, Any]]:
        """Run a read-only SQL query on the public tables, and return a dict for each row."""
        return (await self.table(query, timeout=timeout, **owner)).records()

    async def table(
        self,
        query: str,
        *,
        timeout: float = _QUERY_SECONDS,
        sandbox: Sandbox | None = None,
        **owner: Unpack[Owner],
    ) -> Table:
        """Run a query as `sql` does, and return its column names and rows."""
        async with aclosing(sandbox or Sandbox()) as process, self.snapshot() as snapshot:
            (setup, files), _ = await self._read_snapshot(
                snapshot, lambda view: public_tables(view, query, self._clock(), owner)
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
        """Record a note on a mode. A field not given stays as it was; empty text clears it."""
        fields = {"cause": cause, "fix": fix, "owner": owner, "test": test, "title": title}
        return await self._edit(lambda view, at: edits.note(view, mode, fields, by, at))

    async def add_test(self, mode: str, test: str, *, by: str = "") -> ModeDetail:
        """Add a test to those that are noted on a mode, whatever others add at the same time."""

        def edit(view: View, at: float) -> ModeEvent:
            noted = filter(None, view.catalog.find(mode).notes.test.split(", "))
            tests = ", ".join(dict.fromkeys([*noted, test]))
            return edits.note(view, mode, {"test": tests}, by, at)

        return await self._edit(edit)

    async def resolve(self, mode: str, *, version: str = "", by: str = "") -> ModeDetail:
        """Mark a mode as fixed. It regresses if it fails a later run on `version` or newer."""
        return await self._edit(
            lambda view, at: edits.mark(view, mode, "resolved", by, at, version=version)
        )

    async def ignore(self, mode: str, *, reason: str = "", by: str = "") -> ModeDetail:
        """Mark a mode as ignored: its runs still count, but it is never flagged."""
        return await self._edit(
            lambda view, at: edits.mark(view, mode, "ignored", by, at, reason=reason)
        )

    async def reopen(self, mode: str, *, by: str = "") -> ModeDetail:
        """Take back a mode's mark as resolved or ignored."""
        return await self._edit(lambda view, at: edits.mark(view, mode, "open", by, at))

    async def merge(self, mode: str, *others: str, by: str = "") -> ModeDetail:
        """Merge other modes into this one, and return it."""
        return await self._edit(lambda view, at: edits.merge(view, mode, others, by, at))

    async def split(self, mode: str, *parts: str, by: str = "") -> ModeDetail:
        """Move signatures, or a mode that was merged in, to a mode of their own. Returns it."""
        return await self._edit(lambda view, at: edits.split(view, mode, parts, by, at))

    async def settings(self) -> Settings:
        """Return the report's time zone and goals."""
        return settings_from((await self._log.read(JOURNAL)).events)

    async def configure(
        self,
        *,
        target: float | None = None,
        human_cost: float | None = None,
        timezone: str | None = None,
        writes: Collection[str] | None = None,
        agent: str | None = None,
    ) -> Settings:
        """Change the given settings, for one agent or for all, and return the result.

        `writes` names all the tools that write, for imported runs. The tables are then made again.
        """
        event = edits.configure(agent, target, human_cost, timezone, writes, self._clock())
        await append_at_end(self._log, JOURNAL, [encode(event)[1]])
        return await self.settings()

    async def check(
        self, checks: Sequence[Check], *, record: bool = True, **scope: Unpack[Scope]
    ) -> Rechecked:
        """Run checks over runs that have ended, and record each verdict that changes something."""
        runs = await self.runs(**scope)
        ids = [
            run.id
            for run in runs
            if run.outcome not in ("open", "cancelled")
            and not (run.fork or run.has_gap or run.agent == JUDGE_AGENT)
        ]
        log = self._log if record else None
        return await recheck(checks, ids, self._engine.load, log, self._clock(), self._progress)

    def snapshot(self, rebuild: bool = False) -> AbstractAsyncContextManager[Snapshot]:
        """Hold the tables fixed for an `async with` block. Forgetting a run waits for it."""
        return caught_up(self._log, self._folder, rebuild=rebuild, progress=self._progress)

    async def lag(self) -> int:
        """Return about how many commits the tables lack, without catching up."""
        manifest = Store(self._folder).read()
        read = sum(cursor.seq for cursor in manifest.cursors) if manifest else 0
        return abs(sum(await self._log.ends()) - read)

    async def _read_snapshot(
        self, snapshot: Snapshot, read: Callable[[View], T]
    ) -> tuple[T, Position]:
        events, end = await self._log.read(JOURNAL)

        def work() -> T:
            with open_view(snapshot, events) as view:
                return read(view)

        return await asyncio.to_thread(work), end

    async def read(self, read: Callable[[View], T]) -> T:
        """Call a function on the tables as they are now, in a thread."""
        async with self.snapshot() as snapshot:
            return (await self._read_snapshot(snapshot, read))[0]

    async def _edit(self, edit: Callable[[View, float], ModeEvent]) -> ModeDetail:
        """Append the event that `edit` makes, retrying on a conflict, and return the mode."""
        while True:
            async with self.snapshot() as snapshot:
                event, end = await self._read_snapshot(
                    snapshot, lambda view: edit(view, self._clock())
                )
                await self._engine.services.definitions.fingerprints.recognise([event], event.at)
                with suppress(Conflict):
                    await self._log.append(JOURNAL, end, [encode(event)[1]])
                    about = event.parts[0] if isinstance(event, ModeSplit) else event.mode
                    detail = partial(
                        listings.mode_detail, name=about.signature, scope={}, now=self._clock()
                    )
                    return (await self._read_snapshot(snapshot, detail))[0]
