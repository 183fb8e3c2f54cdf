"""The record of which runs each import added, so that one can be taken back."""

import secrets
import time
from contextlib import suppress

from backtrail.engine.log.catalog import pack
from backtrail.engine.log.protocol import Conflict, Log, digest
from backtrail.errors import BacktrailError
from backtrail.events import START, Journal
from backtrail.events.commit import encode_event
from backtrail.events.retention import Forgetting, Imported

JOURNAL = Journal("imports", "log")
PLAN = Journal("forgetting", "log")
"""Holds the plan of an erasure that is under way."""

_RUNS_AT_ONCE = 256


class History:
    """Records the runs that one import adds, some at a time."""

    def __init__(self, log: Log) -> None:
        self.import_id = secrets.token_hex(4)
        self.is_empty = True
        self._log, self._end = log, START
        self._unrecorded: list[str] = []

    def add(self, run_id: str) -> None:
        self.is_empty = False
        self._unrecorded.append(digest(run_id))

    async def record(self, at_least: int = _RUNS_AT_ONCE) -> None:
        while (count := len(self._unrecorded)) >= at_least:
            event = Imported(at=time.time(), id=self.import_id, runs=pack(self._unrecorded))
            with suppress(Conflict):
                self._end = await self._log.append(JOURNAL, self._end, [encode_event(event)])
                del self._unrecorded[:count]
                return
            self._end = (await self._log.read(JOURNAL, self._end)).end


async def refuse_while_undoing(log: Log) -> None:
    """Raise if an import is partly taken back, since the rest of that would erase new runs."""
    if any(isinstance(e, Forgetting) and e.free_runs for e in (await log.read(PLAN)).events):
        raise BacktrailError(
            "An earlier import is only partly taken back. Nothing was imported: "
            "run `backtrail import --undo` on it again first."
        )
