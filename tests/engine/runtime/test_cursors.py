import asyncio
import subprocess
import sys

import pytest

from backtrail.engine.runtime import cursors
from backtrail.engine.runtime.backend import Backend
from backtrail.engine.runtime.cursors import Cursor, stored_position
from backtrail.events import Journal, Paused
from backtrail.events.commit import encode_event


async def write(backend, runs, commits=1):
    for name in map(str, runs):
        _, end = await backend.log.read(Journal(name))
        for _ in range(commits):
            end = await backend.log.append(Journal(name), end, [encode_event(Paused(at=1))])


class Seen(list):
    async def __call__(self, batch):
        commits = (entry.commit() for entry in batch)
        self.extend((commit.name, commit.offset) for commit in commits if commit.space == "run")


async def test_a_failed_batch_comes_again_and_the_memo_counts_it_once(monkeypatch):
    monkeypatch.setattr(cursors, "_BATCH", 7)
    backend, seen, calls = Backend(), Seen(), iter(range(100))
    await write(backend, range(12), commits=5)

    async def flaky(batch):
        cursor.memo["commits"] = cursor.memo.get("commits", 0) + len(batch)
        if next(calls) == 3:
            raise OSError
        await seen(batch)

    async with Cursor(backend, "c") as cursor:
        with pytest.raises(OSError):  # noqa: PT011
            await cursor.catch_up(flaky)
    async with Cursor(backend, "c") as cursor:
        assert await cursor.catch_up(flaky) == 60 - 21
        assert cursor.memo == {"commits": 60}
    for run in map(str, range(12)):
        assert [offset for name, offset in seen if name == run] == [0, 1, 2, 3, 4]
    assert await stored_position(backend, "c") == await backend.log.ends()


async def test_now_is_fixed_by_the_first_opening_and_reset_goes_back():
    backend, seen = Backend(), Seen()
    await write(backend, ["old"])
    async with Cursor(backend, "c", "now"):
        pass
    await write(backend, ["new"])
    async with Cursor(backend, "c", "now") as holder, Cursor(backend, "c") as other:
        await holder.catch_up(seen)
        assert seen == [("new", 0)]
        assert await other.catch_up(seen) is None
        await other.reset()
        assert await holder.catch_up(seen) == 2


async def test_following_ends_only_once_the_log_is_handled_by_someone():
    backend, seen, stop = Backend(), Seen(), asyncio.Event()
    stop.set()
    async with Cursor(backend, "c") as standby:
        async with Cursor(backend, "c") as holder:
            await holder.take()
            await write(backend, ["late"])
            following = asyncio.create_task(standby.follow(seen, until=stop))
            await asyncio.sleep(0.05)
            assert not following.done()
        await following
    assert seen == [("late", 0)]


HOLDER = """
import asyncio, sys
from backtrail import Engine
from backtrail.engine.runtime.cursors import Cursor

async def main():
    async with Engine(sys.argv[1]) as engine, Cursor(engine.backend, "c") as cursor:
        print(await cursor.take(), flush=True)
        sys.stdin.read()

asyncio.run(main())
"""


async def test_a_killed_holder_is_replaced_and_a_blocked_one_is_not(engine, home):
    seen, command = Seen(), [sys.executable, "-c", HOLDER, home]
    await write(engine.backend, ["r"])
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as holder:  # noqa: ASYNC220
        assert holder.stdout.readline() == "True\n"
        async with Cursor(engine.backend, "c") as cursor:
            assert await cursor.catch_up(seen) is None
            holder.kill()
            holder.wait()
            await cursor.catch_up(seen)
            revision = await engine.log.requester.api("STREAM.INFO.KV_backtrail_cursors")
            assert await cursor.catch_up(seen) == 0
            idle = await engine.log.requester.api("STREAM.INFO.KV_backtrail_cursors")
    assert seen == [("r", 0)]
    assert idle["state"]["last_seq"] == revision["state"]["last_seq"]


async def test_a_holder_that_is_stuck_does_not_keep_another_from_leaving(monkeypatch):
    monkeypatch.setattr(cursors, "_WAIT_FOR_HOLDER", 0.05)
    backend, seen, stop = Backend(), Seen(), asyncio.Event()
    stop.set()
    async with Cursor(backend, "c") as holder, Cursor(backend, "c") as standby:
        await holder.take()
        await write(backend, ["r"])
        await standby.follow(seen, until=stop)
    assert seen == []
