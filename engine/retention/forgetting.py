"""Erases runs for good.

The plan is stored first and erased last, and every step between can be done twice. Tombstones go
in before any content goes out, so no id or key is ever free by accident.
"""

import asyncio
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from backtrail.engine.engine import Engine
from backtrail.engine.importers.history import PLAN
from backtrail.engine.log import catalog
from backtrail.engine.log.protocol import Conflict, Log, WasForgotten, digest
from backtrail.engine.nats import fetch
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.engine.nats.erasing import erase_subject, refuse_compressed
from backtrail.engine.nats.names import address
from backtrail.engine.retention.archiving import finish_archiving
from backtrail.engine.retention.caches import erase_caches
from backtrail.engine.retention.lineage import Lineage, Relative, Selection
from backtrail.engine.retention.locking import exclusive, no_progress, unfinished_plan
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
    """Ids that can be used again. Only those of an import that is taken back, and not archived."""


async def forget(
    engine: Engine,
    asked: Sequence[str],
    selection: Selection | None = None,
    *,
    tenant: str | None = None,
    free: bool = False,
    cascade: bool = False,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> ForgetSummary:
    """Erase these runs and their sub-agents' runs, as `Retention.forget` describes.

    With `tenant`, no other tenant's run may go. With `free`, the selected runs' ids are freed.
    """
    run_ids = [run_journal(run_id).name for run_id in dict.fromkeys(asked)]
    async with exclusive(engine.log) as log:
        await refuse_compressed(
            log.requester, [*log.names.log_streams, log.names.blob_stream, log.names.feed_stream]
        )
        if unfinished := None if dry_run else await unfinished_plan(log):
            await _carry_out(engine, log, unfinished)
        await for_each(run_ids, partial(_state, log))  # a mistyped id need not wait for the scan
        lineage = Lineage(log, selection)
        await lineage.catch_up(progress)
        if not (run_ids := [*run_ids, *lineage.selected]):
            if tenant and not unfinished:
                raise InvalidInput(f"No run has the tenant {tenant!r}. Nothing was erased.")
            return ForgetSummary(list(unfinished.runs) if unfinished else [])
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
        if free:  # the catalog keeps an archived run's id taken
            freed = (run_id for run_id in run_ids if not log.catalog.holding(digest(run_id)))
            plan = plan.model_copy(update={"free_runs": tuple(freed)})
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
        return ForgetSummary(
            list(plan.runs), relatives, len(plan.spent_keys), log.replicas > 1, len(plan.free_runs)
        )


async def _state(log: Log, run_id: str) -> RunState | None:
    """Return the run's state, or None if it cannot be loaded and so no worker can continue it."""
    with suppress(WasForgotten, DamagedLog):
        return (await load(log, run_id))[0]
    return None


async def _plan(log: Log, lineage: Lineage, run_ids: list[str]) -> Forgetting:
    states = {run_id: await _state(log, run_id) for run_id in run_ids}
    for run in states.values():
        if run and not run.ended and (run.continues is None or await _state(log, run.continues)):
            raise InvalidInput(
                f"Run {run.id!r} is {run.status}, and only an ended run can be forgotten. "
                "Nothing was erased. Let it end, or `backtrail cancel` it."
            )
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

    await for_each([*spent, *free, *runs], mark_forgotten)
    await for_each(tombstones, erase)
    vaults = [address(vault.journal_of(run_id)) for run_id in plan.runs]
    await for_each(
        vaults, lambda journal: erase_subject(log.requester, *log.names.locate_address(journal))
    )
    await log.blobs.erase_all_of(
        log.names.locate_address(journal)[1] for journal in (*tombstones, *vaults)
    )
    await _erase_archived(log, plan.runs)
    await erase_caches(engine, log, plan.runs)
    freed = [address(Journal(run_id)) for run_id in plan.free_runs]
    await for_each(freed, partial(erase, with_tombstone=True))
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


async def _erase_archived(log: ArchivedLog, run_ids: Sequence[str]) -> None:
    """Erase the runs from archives, then tell all caches. Repeat if a file was listed meanwhile."""
    while True:
        await finish_archiving(log)
        end, files = log.catalog.end, dict[str, list[str]]()
        for run_id in run_ids:
            for archived in log.catalog.holding(digest(run_id)):
                files.setdefault(archived.file, []).append(address(Journal(run_id)))
        for name, journals in files.items():
            await asyncio.to_thread(log.file(name).erase, journals)
        with suppress(Conflict):
            await log.append(catalog.JOURNAL, end, [encode_event(Erased(at=time.time()))])
            return


def _listed(relatives: list[Relative]) -> str:
    more = f" and {len(relatives) - _LISTED:,} more" if len(relatives) > _LISTED else ""
    return ", ".join(map(str, relatives[:_LISTED])) + more
