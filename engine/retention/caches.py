"""Erases what is kept outside the log. A cache is emptied whole, which leaves no stray bytes."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_json

from backtrail.engine.coordination.protocol import KeyValue
from backtrail.engine.engine import Engine
from backtrail.engine.importers import span_buffer
from backtrail.engine.log.protocol import digest
from backtrail.engine.nats import feed_stream
from backtrail.engine.nats.archived_log import ArchivedLog
from backtrail.engine.nats.erasing import list_subjects
from backtrail.engine.nats.requests import Requester
from backtrail.engine.runtime.concurrency import for_each
from backtrail.errors import BacktrailError
from backtrail.events import Json
from backtrail.projections.analytics.store import Manifest, Store
from backtrail.projections.memory.store import erase as erase_memory

HOME_REPORT = "report.html"
"""The one report that Backtrail itself saves in a home: the demo's."""
_WAIT_FOR_READERS = 90
_RESULT_BYTES_KEPT = 256 * 2**20


async def erase_caches(engine: Engine, log: ArchivedLog, run_ids: Sequence[str]) -> None:
    """Erase the runs from cached results, memory, reports, tables, the feed and buffered spans."""
    await _erase_results(engine.backend.kv, log.requester, set(map(digest, run_ids)))
    await asyncio.to_thread(erase_memory, engine.home)
    await asyncio.to_thread((engine.home / HOME_REPORT).unlink, missing_ok=True)
    if (folder := engine.home / "analytics").exists():
        await _erase_tables(folder)
    for run_id in run_ids:
        await feed_stream.erase_run(log, run_id)
        await asyncio.to_thread(span_buffer.erase, engine.home, run_id)


async def _erase_results(kv: KeyValue, requester: Requester, forgotten: set[str]) -> None:
    """Purge the key-value bucket, and put back all but results that may be the forgotten runs'.

    A value that was only replaced would stay in NATS's files.
    """
    bucket = requester.names.board_bucket
    stream, prefix = f"KV_{bucket}", f"$KV.{bucket}."
    kept: dict[str, Json] = {}
    bytes_left = _RESULT_BYTES_KEPT

    async def keep(subject: str) -> None:
        nonlocal bytes_left
        _, value = await kv.get(key := subject.removeprefix(prefix))
        if value and key.startswith("result."):
            bytes_left -= len(to_json(value))
            if bytes_left < 0 or "run" not in value or value["run"] in forgotten:
                return
        kept[key] = value

    await for_each(await list_subjects(requester, stream, f"{prefix}>"), keep)
    await requester.api(f"STREAM.PURGE.{stream}")
    await for_each(kept, lambda key: kv.put(key, kept[key], 0))


async def _erase_tables(folder: Path) -> None:
    store, give_up_at = Store(folder), time.monotonic() + _WAIT_FOR_READERS
    async with store.locked():
        manifest = store.publish(Manifest(source="erased", cursors=()))
        old = [*store.data.iterdir(), *folder.glob("leases/*")]
    while True:
        async with store.locked():
            await asyncio.to_thread(store.sweep, store.read() or manifest)
            if not any(path.exists() for path in old):
                return
        if time.monotonic() > give_up_at:
            raise BacktrailError(
                f"A report or query is still reading the old tables in {folder}. "
                "The rest is erased from the log: run this again once that has ended."
            )
        await asyncio.sleep(0.1)
