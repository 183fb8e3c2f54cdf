"""Erases runs for good.

The plan is stored first and erased last, and every step between can be done twice. Tombstones go
in before any content goes out, so no id or key is ever free by accident.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Container, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

from backtrail.engine.engine import Engine
from backtrail.engine.importers.history import PLAN, record
from backtrail.engine.log import catalog
from backtrail.engine.log.protocol import Conflict, Log, WasForgotten, digest
from backtrail.engine.nats import fetch
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.engine.nats.erasing import erase_subject, refuse_compressed
from backtrail.engine.nats.names import address
from backtrail.engine.retention.archiving import finish_archiving
from backtrail.engine.retention.caches import erase_caches
from backtrail.engine.retention.lineage import Lineage, Relative
from backtrail.engine.retention.locking import exclusive, no_progress, unfinished_plan
from backtrail.engine.retention.trimming import trim
from backtrail.engine.runtime import vault
from backtrail.engine.runtime.business_keys import standing
from backtrail.engine.runtime.concurrency import for_each
from backtrail.engine.runtime.loading import load, run_journal
from backtrail.errors import BacktrailError, DamagedLog, InvalidInput
from backtrail.events import START, Journal, KeyReserved
from backtrail.events.commit import decode_commit, encode_event
from backtrail.events.retention import Erased, Forgetting, Forgotten
from backtrail.projections.analytics.catchup import Progress
from backtrail.projections.run.state import RunState

_LISTED = 10


@dataclass
class ForgetSummary:
    """Which runs were erased, or would be in a dry run."""

    runs: list[str]
    """The ids of the erased runs, with those that were asked for first."""
    relatives: list[Relative] = field(default_factory=list)
    keys: int = 0
    """Business keys whose write will be refused from now on."""
    replicated: bool = False
    """Whether the log has replicas, whose Raft logs may hold the content until NATS compacts it."""
    freed: int = 0
    """Ids that can be used again. Only those of an import that is taken back."""
    trimmed: list[str] = field(default_factory=list)
    """Runs that stay, without the turns and outcomes that this import added to them."""

    @classmethod
    def of(cls, plan: Forgetting, log: ArchivedLog, relatives: Sequence[Relative] = ()) -> Self:
        """Return what carrying out the plan does."""
        counts = len(plan.spent_keys), log.replicas > 1, len(plan.free_runs)
        return cls(list(plan.runs), list(relatives), *counts, list(plan.trimmed_runs))


class Undo(NamedTuple):
    """An import that is taken back, and the runs that it only added to."""

    import_id: str
    trimmed: list[str]


async def forget(
    engine: Engine,
    asked: Sequence[str],
    *,
    tenant: str | None = None,
    cascade: bool = False,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> ForgetSummary:
    """Erase these runs, or a tenant's, and their sub-agents' runs: see `Retention.forget`."""
    run_ids = [run_journal(run_id).name for run_id in dict.fromkeys(asked)]
    async with erasing(engine, dry_run) as (log, finished):
        await for_each(run_ids, partial(_state, log))  # a mistyped id need not wait for the scan
        done = await erase_runs(
            engine, log, run_ids, tenant=tenant, cascade=cascade, dry_run=dry_run, progress=progress
        )
    if tenant and not (done.runs or finished):
        raise InvalidInput(f"No run has the tenant {tenant!r}. Nothing was erased.")
    return done if done.runs or not finished else ForgetSummary(list(finished.runs))


@asynccontextmanager
async def erasing(
    engine: Engine, dry_run: bool
) -> AsyncIterator[tuple[ArchivedLog, Forgetting | None]]:
    """Lock the log for erasing. Yield it, with any interrupted plan that had to be finished."""
    async with exclusive(engine.log) as log:
        await refuse_compressed(
            log.requester, [*log.names.log_streams, log.names.blob_stream, log.names.feed_stream]
        )
        if unfinished := None if dry_run else await unfinished_plan(log):
            await _carry_out(engine, log, unfinished)
        yield log, unfinished


async def erase_runs(
    engine: Engine,
    log: ArchivedLog,
    run_ids: list[str],
    *,
    tenant: str | None = None,
    undo: Undo | None = None,
    cascade: bool,
    dry_run: bool,
    progress: Progress,
) -> ForgetSummary:
    """Plan the erasure of these runs and all of `tenant`'s, and carry it out."""
    lineage = Lineage(log, tenant)
    await lineage.catch_up(progress)
    if not (run_ids := [*run_ids, *lineage.selected]) and not undo:
        return ForgetSummary([])
    relatives = lineage.relatives(run_ids)
    foreign = [each for each in relatives if lineage.tenants.get(each.id, tenant) != tenant]
    if tenant and foreign:
        raise InvalidInput(
            f"Other tenants' runs hold copies of {tenant!r}'s: {_listed(foreign)}. "
            "Nothing was erased. Forget those by their ids first."
        )
    others = [each for each in relatives if each.relation != "sub-agent"]
    if others and not (cascade or dry_run):
        raise InvalidInput(
            f"Other runs hold copies of what was said and seen: {_listed(others)}. "
            "Nothing was erased. Use --cascade to forget them too."
        )
    plan = await _plan(log, lineage, [*run_ids, *(each.id for each in relatives)])
    if undo:
        erased = set(plan.runs)
        trimmed = await _ended(log, [run_id for run_id in undo.trimmed if run_id not in erased])
        # A judge's run is named after the run that it read, so that id is needed again too.
        added = set(run_ids)
        judges = [
            each.id for each in relatives if each.relation == "sub-agent" and each.of in added
        ]
        more = {"free_runs": (*run_ids, *judges), "trimmed_runs": tuple(trimmed)}
        plan = plan.model_copy(update=more | {"import_id": undo.import_id})
    if not dry_run:
        await _store(log, plan)
        await _carry_out(engine, log, plan)
        await lineage.catch_up()
        if tenant and len(lineage.selected) > len(run_ids):
            raise BacktrailError(
                f"That is forgotten, but meanwhile {tenant!r} began new runs. Run this again."
            )
        if latecomers := lineage.relatives(plan.runs):
            raise BacktrailError(
                "That is forgotten, but meanwhile other runs began with copies of it: "
                f"{_listed(latecomers)}. Run this again with --cascade."
            )
    return ForgetSummary.of(plan, log, relatives)


async def _state(log: Log, run_id: str) -> RunState | None:
    """Return the run's state, or None if it cannot be loaded and so no worker can continue it."""
    with suppress(WasForgotten, DamagedLog):
        return (await load(log, run_id))[0]
    return None


async def _ended(log: Log, run_ids: list[str]) -> dict[str, RunState | None]:
    """Return the runs' states, and raise if a worker may still continue one."""
    states = {run_id: await _state(log, run_id) for run_id in run_ids}
    for run in states.values():
        if run and not run.ended and (run.continues is None or await _state(log, run.continues)):
            raise InvalidInput(
                f"Run {run.id!r} is {run.status}, and only an ended run can be forgotten. "
                "Nothing was erased. Let it end, or `backtrail cancel` it."
            )
    return states


async def _plan(log: Log, lineage: Lineage, run_ids: list[str]) -> Forgetting:
    states = await _ended(log, run_ids)
    await lineage.catch_up()  # a run that ended just now may have taken a key just before

    def is_free(owner: KeyReserved) -> bool:
        run = states[owner.run_id]
        return run is not None and standing(run, owner.call_id)[1]

    keys = {key: is_free(owner) for key, owner in lineage.keys.items() if owner.run_id in states}
    return Forgetting(
        at=time.time(),
        runs=tuple(run_ids),
        spent_keys=tuple(key for key, free in keys.items() if not free),
        free_keys=tuple(key for key, free in keys.items() if free),
    )


async def _store(log: Log, plan: Forgetting) -> None:
    try:
        await log.append(PLAN, START, [encode_event(plan)])
    except Conflict:
        raise BacktrailError(
            "Another machine is forgetting a run. Nothing was erased: run this again."
        ) from None


async def _carry_out(engine: Engine, log: ArchivedLog, plan: Forgetting) -> None:
    planned_at = (await log.read(PLAN)).end.seq
    await finish_archiving(log)
    runs = [address(Journal(run_id)) for run_id in plan.runs]
    spent, free = ({f"key.{key}" for key in keys} for keys in (plan.spent_keys, plan.free_keys))
    owners = frozenset(plan.runs)
    tombstones: dict[str, int] = {}

    async def mark_forgotten(journal: str) -> None:
        if seq := await _write_tombstone(log, journal, owners):
            tombstones[journal] = seq

    async def erase(journal: str, with_tombstone: bool = False) -> None:
        # A free key loses its tombstone too, so that it can be used again.
        before = tombstones[journal] + (with_tombstone or journal in free)
        await erase_subject(log.requester, *log.names.locate_address(journal), before=before)

    async def trim_run(run_id: str) -> None:
        if tombstone := await _write_tombstone(log, address(Journal(run_id)), owners):
            await trim(log, run_id, plan.import_id, tombstone)

    await for_each(plan.trimmed_runs, trim_run)
    await for_each([*spent, *free, *runs], mark_forgotten)
    await for_each(tombstones, erase)
    vaults = [address(vault.journal_of(run_id)) for run_id in plan.runs]
    await for_each(
        vaults, lambda journal: erase_subject(log.requester, *log.names.locate_address(journal))
    )
    await log.blobs.erase_all_of(
        log.names.locate_address(journal)[1] for journal in (*tombstones, *vaults)
    )
    await _erase_archived(log, plan)
    await erase_caches(engine, log, plan.runs)
    freed = [address(Journal(run_id)) for run_id in plan.free_runs]
    await for_each(freed, partial(erase, with_tombstone=True))
    if plan.import_id:
        await record(log, plan.import_id, undone=True)
    await erase_subject(log.requester, *log.names.locate(PLAN), before=planned_at + 1)
    await log.blobs.erase_all_of([log.names.locate(PLAN)[1]])


async def _write_tombstone(log: ArchivedLog, journal: str, run_ids: Container[str]) -> int | None:
    """Write the journal's tombstone and return its sequence, or None for another run's key."""
    stream, subject = log.names.locate_address(journal)
    while True:
        seq, data = await fetch.get(log.requester, stream, last_by_subj=subject) or (0, b"")
        last = None
        with suppress(DamagedLog):
            last = next(reversed(decode_commit(data).events), None)
        if isinstance(last, Forgotten):
            return seq
        is_theirs = isinstance(last, KeyReserved) and last.run_id in run_ids
        if journal.startswith("key.") and not is_theirs:
            return None
        tombstone = [encode_event(Forgotten(at=time.time()))]
        with suppress(Conflict):
            end = await log.append_expecting(seq, Journal(journal, "forgotten"), START, tombstone)
            return end.seq


async def _erase_archived(log: ArchivedLog, plan: Forgetting) -> None:
    """Erase the runs from archives, then tell all caches. Repeat if a file was listed meanwhile."""
    while True:
        await finish_archiving(log)
        end, files = log.catalog.end, dict[str, list[str]]()
        for run_id in plan.runs:
            for archived in log.catalog.holding(digest(run_id)):
                files.setdefault(archived.file, []).append(address(Journal(run_id)))
        for name, journals in files.items():
            await asyncio.to_thread(log.file(name).erase, journals)
        freed = catalog.pack(filter(log.catalog.holding, map(digest, plan.free_runs)))
        with suppress(Conflict):
            erased = Erased(at=time.time(), freed=freed)
            await log.append(catalog.JOURNAL, end, [encode_event(erased)])
            break
    if freed:  # until every process has noticed, one may take the ids to be archived
        await asyncio.sleep(1.2 * catalog.LEASE)


def _listed(relatives: list[Relative]) -> str:
    more = f" and {len(relatives) - _LISTED:,} more" if len(relatives) > _LISTED else ""
    return ", ".join(map(str, relatives[:_LISTED])) + more
