from unittest.mock import AsyncMock

import pytest

from backtrail.engine.runtime.cursors import Cursor
from backtrail.events import START, Action, Journal, Paused, RunStarted, Thought
from backtrail.events.commit import encode_event
from backtrail.observability.telemetry import changes

LARGE = "x" * 100_000


@pytest.mark.parametrize(
    ("start", "args", "read_again"),
    [({"data": {"doc": LARGE}}, {}, 5), ({}, {"file": LARGE}, 5), ({"input": LARGE}, {}, 0)],
    ids=["data", "an open call", "an input, which is trimmed"],
)
async def test_runs_are_let_go_by_what_they_still_hold(
    engine, monkeypatch, start, args, read_again
):
    monkeypatch.setattr(changes, "_MOST_BYTES", 150_000)
    opening = [
        RunStarted(at=1, agent="a", **{"input": "go"} | start),
        Thought(at=1, step=1),
        Action(at=1, call_id="c1", step=1, tool="save", effect="write", args=args),
    ]
    log, ends = AsyncMock(wraps=engine.log), dict.fromkeys("abcde", START)
    followed, seen = changes.Changes(log), []

    async def follow(batch):
        seen.extend([each[-1].after.events async for _, each in followed.of(batch)])

    async with Cursor(engine.backend, "test") as cursor:
        for events in (opening, [Paused(at=2)]):
            for run, end in ends.items():
                encoded = list(map(encode_event, events))
                ends[run] = await engine.log.append(Journal(run), end, encoded)
                await cursor.catch_up(follow)
    assert seen == [3] * 5 + [4] * 5
    assert log.read.await_count == read_again
