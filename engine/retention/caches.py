"""Erasing what was derived from the log. A cache is emptied whole, which leaves no stray bytes."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_json

from backtrail.engine.coordination.protocol import KeyValue
from backtrail.engine.engine import Engine
from backtrail.engine.log.protocol import digest
from backtrail.engine.nats.erasing import list_subjects
from backtrail.engine.nats.requests import Requester
from backtrail.engine.runtime.backend import KV_BUCKET
from backtrail.engine.runtime.concurrency import for_each
from backtrail.errors import BacktrailError
from backtrail.events import Json
from backtrail.projections.analytics.store import Manifest, Store
from backtrail.projections.memory.store import erase as erase_memory

HOME_REPORT = "report.html"
"""The one report that Backtrail itself saves in a home: the demo's."""
_WAIT_FOR_READERS = 90
_BOARD_BYTES_KEPT = 256 * 2**20


async def erase_caches(engine: Engine, requester: Requester, run_ids: Sequence[str]) -> None:
    await _erase_results(engine.backend.kv, requester, set(map(digest, run_ids)))
    await asyncio.to_thread(erase_memory, engine.home)
    await asyncio.to_thread((engine.home / HOME_REPORT).unlink, missing_ok=True)
    if (folder := engine.home / "analytics").exists():
        await _erase_tables(folder)


async def _erase_results(kv: KeyValue, requester: Requester, forgotten: set[str]) -> None:
    """A value that was replaced stays in NATS's files until the whole stream is purged.

    So it is, and then all is put back but the results that are, or may be, the forgotten runs'.
    """
    stream, prefix = f"KV_{KV_BUCKET}", f"$KV.{KV_BUCKET}."
    kept: dict[str, Json] = {}
    room = _BOARD_BYTES_KEPT

    async def keep(subject: str) -> None:
        nonlocal room
        _, value = await kv.get(key := subject.removeprefix(prefix))
        if value and key.startswith("result."):
            room -= len(to_json(value))
            if room < 0 or "run" not in value or value["run"] in forgotten:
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
