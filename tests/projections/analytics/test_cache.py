import asyncio
import json
import random
import shutil
import signal
import subprocess
import sys
from itertools import count

import pytest

from backtrail.engine.log.protocol import PARTITIONS
from backtrail.events import Journal
from backtrail.projections.analytics import catchup, merging, segments
from backtrail.projections.analytics.catchup import caught_up
from backtrail.projections.analytics.store import Store
from support.history import History, Run, append, broken, healthy, memory_engine
from support.names import locate

KILLED_CATCH_UP = """
import asyncio, os, signal, sys
from backtrail import Engine, Review
from backtrail.projections.analytics import catchup, store

catchup.BATCH_BYTES = 1
publish = store.Store.publish

def publish_once(self, manifest):
    if len(manifest.segments) == 2:  # the second is on disk, and no manifest names it
        os.kill(os.getpid(), signal.SIGKILL)
    return publish(self, manifest)

store.Store.publish = publish_once

async def main():
    async with Engine(home=sys.argv[1]) as engine:
        await Review(engine).report()

asyncio.run(main())
"""


def varied_runs(total):
    rng = random.Random(7)
    for n in range(total):
        run = Run(f"r{n}", version=rng.choice("12"))
        for _ in range(rng.randrange(4)):
            if rng.random() < 0.4:
                run.fail("lookup", rng.choice([f"order {n} not found", f"no answer in {n} s"]))
            else:
                run.call(rng.choice(["lookup", "refund"]), {"n": n}, effect="write")
        run.give_up() if rng.random() < 0.3 else run.end()
        for _ in range(rng.randrange(3)):
            run.verdict(rng.random() < 0.5, rng.choice(["", "polite"]))
        yield run


@pytest.mark.parametrize("all_small", [True, False])
async def test_catching_up_in_pieces_equals_one_rebuild(tmp_path, monkeypatch, all_small):
    if not all_small:  # then facts and events are merged at different times
        monkeypatch.setattr(merging, "_FULL_OF_EVENTS", 100)
        monkeypatch.setattr(segments, "_LARGE_SEGMENT", 100)
        monkeypatch.setattr(segments, "_SMALL_BYTES", 0)
    async with memory_engine(tmp_path) as engine:
        history, runs, rng = History(engine), list(varied_runs(40)), random.Random(1)
        shown = set()
        while unfinished := [run for run in runs if run.events]:
            for run in unfinished:
                size = rng.randint(1, 3)
                await append(engine.log, run.id, run.events[:size])
                del run.events[:size]
            shown |= {mode.id for mode in await history.review.modes()}
        piecemeal = await history.review.report()
        # Compaction has run: one segment a catch-up would make more files than this.
        for table in ("events", "runs") if all_small else ("runs",):
            assert len(list(tmp_path.glob(f"analytics/data/*.{table}.parquet"))) <= 4

        shutil.rmtree(tmp_path / "analytics")
        assert await history.review.report() == piecemeal
        assert piecemeal.runs.total == 40
        assert sum(mode.failed_runs for mode in piecemeal.modes) == piecemeal.runs.failed > 0
        for gone in shown - {mode.id for mode in piecemeal.modes}:
            assert (await history.review.mode(gone)).runs == 0


async def test_the_lag_counts_commits_that_the_tables_lack(tmp_path):
    async with memory_engine(tmp_path) as engine:
        history = History(engine)
        await history.report(healthy("a"))
        assert await history.review.lag() == 0
        assert await (await history.add(healthy("b"), broken("c"))).lag() == 2


async def test_readers_that_wait_together_share_one_catch_up(tmp_path, monkeypatch):
    async with memory_engine(tmp_path) as engine:
        history, edition, numbers = History(engine), engine.log.edition, count()
        await history.report(healthy("first"))
        review = await history.add(healthy("before they asked"))

        async def growing():  # each reader asks for the edition when its turn comes
            await history.add(healthy(f"later {next(numbers)}"))
            return await edition()

        monkeypatch.setattr(engine.log, "edition", growing)
        async with Store(tmp_path / "analytics").locked():
            reading = asyncio.gather(*(review.runs() for _ in range(4)))
            await asyncio.sleep(0)
        for runs in await reading:
            assert {run.id for run in runs} == {"first", "before they asked", "later 0"}
        assert len(await review.runs()) == 7


async def test_a_damaged_or_foreign_cache_is_made_again(tmp_path):
    async with memory_engine(tmp_path) as engine:
        before = await History(engine).report(broken("a"), healthy("b"))
        next(tmp_path.glob("analytics/data/*.runs.parquet")).write_bytes(b"")
        assert await History(engine).report() == before
    async with memory_engine(tmp_path) as another_log:
        assert (await History(another_log).report(healthy("c"))).runs.total == 1


async def test_a_log_restored_to_an_earlier_state_is_noticed(tmp_path):
    async with memory_engine(tmp_path) as engine:
        assert (await History(engine).report(broken("a"))).runs.failed == 1
        engine.log._seqs.clear()
        engine.log._partitions = [[] for _ in range(PARTITIONS)]
        runs = (await History(engine).report(healthy("a"))).runs
    assert (runs.completed, runs.failed) == (1, 0)


async def test_new_signature_rules_rebuild_the_cache_and_keep_the_notes(tmp_path, monkeypatch):
    from backtrail.projections.analytics import families

    async with memory_engine(tmp_path) as engine:
        review = await History(engine).add(broken("a"))
        [old] = await review.modes()
        await review.note(old.id, cause="log rotation is off")

        sign = families.signature
        monkeypatch.setattr(catchup, "RULES_VERSION", -1)
        monkeypatch.setattr(families, "signature", lambda *a: sign(*a)._replace(id="0" * 16))
        [new] = await review.modes()
    assert (new.id, new.cause) == ("FM-00000000", "log rotation is off")


async def test_a_reader_keeps_its_files_through_a_rebuild(tmp_path):
    async with memory_engine(tmp_path) as engine:
        review = await History(engine).add(healthy("a"))
        async with caught_up(engine.log, tmp_path / "analytics") as snapshot:
            await review.rebuild()
            with snapshot.open() as db:
                assert db.execute("SELECT run_id FROM stored.runs").fetchall() == [("a",)]
        await review.runs()
        assert not any(path.exists() for path in snapshot.files())


async def test_a_kill_during_catch_up_loses_and_doubles_nothing(engine, home):
    history = History(engine)
    await history.add(*varied_runs(30))
    killed = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", KILLED_CATCH_UP, home])
    assert killed.returncode == -signal.SIGKILL
    assert len(list(home.glob("analytics/data/*.events.parquet"))) == 2

    resumed = await history.review.report()
    await history.review.rebuild()
    assert resumed == await history.review.report()
    assert resumed.runs.total == 30
    assert not list(home.glob("analytics/leases/*"))


@pytest.mark.sweep
async def test_reports_and_queries_answer_while_events_pour_in(engine, cli):
    history, done = History(engine), asyncio.Event()
    written = 0

    async def pour():
        nonlocal written
        while not done.is_set():
            await history.add(broken(f"r{written}"))
            written += 1
            await asyncio.sleep(0.002)

    pouring = asyncio.create_task(pour())
    query = (
        "SELECT (SELECT count(*) FROM runs) AS runs, (SELECT count(*) FROM failures) AS failures"
    )
    commands = [("report", "--all"), ("sql", query), ("report", "--all"), ("rebuild",)]
    results = await asyncio.gather(*(asyncio.to_thread(cli, *c, "--json") for c in commands))
    done.set()
    await pouring

    assert [result.stderr for result in results] == [""] * 4
    first, [counted], second, _ = (json.loads(result.stdout) for result in results)
    assert counted["runs"] == counted["failures"] > 0
    for report in (first, second):
        assert report["runs"]["failed"] == report["modes"][0]["failed_runs"] > 0
    assert (await history.review.report()).runs.total == written


@pytest.mark.parametrize("lost", [0, 1])
async def test_a_gap_and_a_stray_message_are_reported(engine, lost):
    run = healthy("holed")
    pieces = (run.events[:1], run.events[1:3], run.events[3:])
    ends = [await append(engine.log, run.id, events) for events in pieces]
    stream, subject = locate(Journal("holed"))
    jetstream = engine.log.requester.client.jetstream()
    await jetstream.delete_msg(stream, ends[lost].seq)
    await jetstream.publish(subject + "x", b'{"v":2,"events":[{"type":"from the future"}]}')

    report = await History(engine).report(healthy("whole"))
    assert (report.runs.completed, report.runs.unknown) == (1, 1)
    assert "gap in 1 run" in report.warnings[0]
    assert "1 message that this release cannot read" in report.warnings[1]


async def test_awkward_values_and_paths_are_counted(tmp_path):
    async with memory_engine(tmp_path / "it's a=[b]*") as engine:
        report = await History(engine).report(
            Run("huge").call("read", output="x" * 20_000_000).end(),
            Run("deep").call("read", output="[" * 9000 + "]" * 9000).end(),
            Run("far future", at=1e18).end(),
            broken("nul\0'\"\n", "a\0b \ud800"),
            all=True,
        )
    assert (report.runs.completed, report.runs.failed) == (3, 1)
    assert report.modes[0].examples == ["nul\0'\"\n"]
