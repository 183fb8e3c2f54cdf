"""Stamps what an import adds to the log with the import's id, so that it can be taken back.

The stamp is a key in an event's JSON, so it is stored if and only if the event is, however the
import ends. It is no field of the event, and so is in no run's state.
"""

import time

from pydantic_core import from_json, to_json

from backtrail.engine.log.protocol import Log, append_at_end
from backtrail.errors import BacktrailError
from backtrail.events import Journal
from backtrail.events.commit import encode_event
from backtrail.events.retention import Forgetting, Imported

JOURNAL = Journal("imports", "log")
PLAN = Journal("forgetting", "log")
"""Holds the plan of an erasure that is under way."""
STAMP = "$import"
STAMP_KEY = b'"%b":' % STAMP.encode()
"""Is in every commit that has a stamp, which spares parsing the others."""


def new_import_id() -> str:
    """Return an id that sorts after those of earlier imports."""
    return f"{time.time_ns() // 1000:013x}"


def stamped(event: bytes, import_id: str) -> bytes:
    """Return an encoded event with an import's stamp. On a run's first, it covers the whole run."""
    return b'%b,%b"%b"}' % (event[:-1], STAMP_KEY, import_id.encode())


def without_stamps(commit: bytes) -> bytes:
    """Return a commit as it would be had no import written it."""
    if STAMP_KEY not in commit:
        return commit
    for event in (fields := from_json(commit))["events"]:
        event.pop(STAMP, None)
    return to_json(fields)


async def record(log: Log, import_id: str, undone: bool = False) -> None:
    """Record that an import has changed the log, or has been taken back."""
    event = Imported(at=time.time(), id=import_id, undone=undone)
    await append_at_end(log, JOURNAL, [encode_event(event)])


async def refuse_while_undoing(log: Log) -> None:
    """Raise if an import is partly taken back, since the rest of that would erase new runs."""
    if any(isinstance(e, Forgetting) and e.import_id for e in (await log.read(PLAN)).events):
        raise BacktrailError(
            "An earlier import is only partly taken back. Nothing was changed: "
            "run `backtrail import --undo` on it again first."
        )
