import asyncio
import shutil
from itertools import count

import pytest

from backtrail import Debugger, Engine, Retention, Review
from backtrail.engine.log import catalog
from backtrail.engine.log.commit_file import CommitFile, UnusableFile
from backtrail.engine.log.protocol import digest, partition_of
from backtrail.engine.nats.requests import Requester
from backtrail.engine.ops.doctor import examine
from backtrail.errors import InvalidInput
from backtrail.events import START, Journal, RunStarted
from backtrail.events.commit import encode_event
from support.names import BLOB_STREAM
from support.nats import stop_embedded
from support.retention import report, runs_in_nats, survives


async def commits(log):
    found = []
    for partition, end in enumerate(await log.ends()):
        found += [c async for batch in log.scan(partition, 0, end) for c in batch]
    return [(seq, data) for seq, data in found if b'"space":"log"' not in data]


async def test_archived_runs_leave_nats_and_nothing_else_changes(engine, retention, shop, home):
    tasks = {"a": [["pay", "1"]], "b": [["fail", "2"]], "c": [["download", "x"], ["ask", "y"]]}
    runs = [await engine.run(shop.agent, task, id=name) for name, task in tasks.items()]
    await engine.run(shop.agent, [["gated", "3"]], id="waits")
    before, log = await report(engine), await commits(engine.log)

    assert (await retention.archive(3600)).runs == 0
    assert (await retention.archive(0, dry_run=True)).runs == 4
    assert await runs_in_nats(engine) == 5
    assert (await retention.archive(0)).runs == 4

    assert await runs_in_nats(engine) == 1
    assert (await engine.log.requester.api(f"STREAM.INFO.{BLOB_STREAM}"))["state"]["messages"] == 0
    assert await commits(engine.log) == log
    assert [(await engine.load(run)).to_json() for run in runs] == [r.to_json() for r in runs]
    assert await report(engine) == before
    shutil.rmtree(home / "analytics")
    assert await report(engine) == before
    assert (await retention.archive(0)).files == []

    assert (await Debugger(engine).replay("b", shop.agent)).status == "same"
    assert (await engine.run(shop.agent, [], continues="b")).earlier[0].input == tasks["b"]
    assert (await engine.run(shop.agent, tasks["a"], id="a")).events == runs[0].events
    assert (await engine.submit(shop.agent, tasks["a"], id="a")).status == "completed"
    assert (await engine.run(shop.agent, tasks["a"])).steps[0].observations[0].source == "key"
    assert shop.paid == ["1"]


async def test_emptied_streams_keep_their_sequences_through_a_crash(home, shop):
    async with Engine(home=home) as engine:
        for number in range(24):
            await engine.run(shop.agent, [], id=f"r{number}")
        await Retention(engine).archive(0)
        ends, log = await engine.log.ends(), await commits(engine.log)
    stop_embedded(home)
    async with Engine(home=home) as engine:
        assert (await engine.log.ends(), await commits(engine.log)) == (ends, log)
        assert await runs_in_nats(engine) == 0


async def test_an_archived_run_is_judged_by_many_and_archived_again(engine, retention, shop):
    await engine.run(shop.agent, [], id="a")
    for names in ("xyz", "uvw"):
        judging = [engine.verdict("a", False, name=name) for name in names]
        await retention.archive(0)
        await asyncio.gather(*judging)
    await retention.archive(0)

    assert await runs_in_nats(engine) == 0
    assert sorted(verdict.name for verdict in (await engine.load("a")).verdicts) == [*"uvwxyz"]
    assert (await report(engine)).runs.failed == 1


async def test_a_machine_without_the_files_is_told_so(engine, retention, shop, elsewhere):
    await elsewhere.run(shop.agent, [["pay", "1"]], id="a")
    await retention.archive(0)

    for attempt in (
        elsewhere.run(shop.agent, [["pay", "2"]], id="a"),
        elsewhere.run(shop.agent, [["pay", "1"]], id="same key"),
        report(elsewhere),
        Retention(elsewhere).archive(0),
        Retention(elsewhere).forget("a"),
    ):
        with pytest.raises(UnusableFile, match="archive` folder"):
            await attempt
    assert (await elsewhere.run(shop.agent, [["pay", "3"]], id="new")).status == "completed"
    assert shop.paid == ["1", "3"]


async def test_a_new_run_costs_no_more_requests(engine, retention, shop, monkeypatch):
    await engine.run(shop.agent, [], id="old")
    await retention.archive(0)
    monkeypatch.setattr(catalog, "LEASE", 3600)
    request, subjects = Requester.request, []
    monkeypatch.setattr(Requester, "request", lambda *a: subjects.append(a[1]) or request(*a))

    await engine.submit(shop.agent, [], id="new")

    assert subjects == [f"backtrail.log.{partition_of(digest('new'))}.run.{digest('new')}"]


async def test_a_writer_frozen_through_an_archive_starts_nothing(
    engine, retention, shop, elsewhere
):
    elsewhere.log.folder = engine.log.folder

    async def frozen(*commit):
        del elsewhere.log.append_expecting
        await engine.run(shop.agent, [["look", "1"]], id="a")
        await retention.archive(0)
        return await elsewhere.log.append_expecting(*commit)

    await elsewhere.run(shop.agent, [], id="stores the definition")
    elsewhere.log.append_expecting = frozen

    with pytest.raises(InvalidInput, match="has another input"):
        await elsewhere.run(shop.agent, [["pay", "1"]], id="a")
    assert (shop.paid, await runs_in_nats(engine)) == ([], 0)


async def test_a_second_start_left_by_a_killed_writer_is_void(engine, retention, shop):
    run = await engine.run(shop.agent, [["look", "1"]], id="a")
    await retention.archive(0)
    log = await commits(engine.log)
    stray = encode_event(RunStarted(at=1, agent="shop", input=[["pay", "1"]]))
    await engine.log.append_expecting(0, Journal("a"), START, [stray])

    assert (await engine.load("a")).events == run.events
    assert await engine.log.find_run(digest("a")) is None
    assert await commits(engine.log) == log
    assert (await engine.verdict("a", True)).events == (await engine.load("a")).events


async def test_a_kill_at_any_step_loses_and_doubles_nothing(engine, retention, shop, home):
    for step in count(1):
        await engine.run(shop.agent, [["pay", f"{step}"]], id=f"r{step}")
        log, events = await commits(engine.log), await engine.events(f"r{step}")
        finished = await survives(step, retention.archive(0))
        for _ in range(2):
            assert (await commits(engine.log), await engine.events(f"r{step}")) == (log, events)
            await retention.archive(0)
        assert await runs_in_nats(engine) == 0
        assert not engine.log.catalog.uncleared
        assert len(list(home.glob("archive/*/*"))) == step
        if finished:
            break
    assert step > 4


async def test_a_file_that_does_not_read_back_frees_nothing(engine, retention, shop, monkeypatch):
    await engine.run(shop.agent, [["look", "1"]], id="a")
    verify = CommitFile.verify

    def bad_disk(file, checksum):
        data = file.path.read_bytes()
        file.path.write_bytes(data.replace(b"run." + digest("a").encode(), b"x" * 36))
        verify(file, checksum)

    monkeypatch.setattr(CommitFile, "verify", bad_disk)
    with pytest.raises(UnusableFile, match="Nothing has left NATS"):
        await retention.archive(0)
    assert (await engine.load("a")).status == "completed"
    assert await runs_in_nats(engine) == 1


async def test_archives_beside_runs_verdicts_reads_and_each_other(engine, shop, elsewhere):
    elsewhere.log.folder = engine.log.folder

    async def work(name):
        for number in range(8):
            run = await elsewhere.run(shop.agent, [["pay", f"{name}{number}"]])
            for check in "xy":
                await asyncio.sleep(0.02)
                await elsewhere.verdict(run, True, name=check)
            assert (await elsewhere.load(run)).events == run.events + 2

    async def archive(where):
        while not working.done():
            await Retention(where).archive(0)

    working = asyncio.gather(*map(work, "abc"))
    await asyncio.gather(working, archive(engine), archive(elsewhere))

    query = "SELECT count(*) AS runs FROM runs WHERE outcome = 'completed'"
    assert await Review(engine).sql(query) == [{"runs": 24}]
    assert len(shop.paid) == 24


async def test_doctor_names_archives_that_are_out_of_reach(engine, retention, shop, home):
    async def statuses():
        return {found.status for found in await examine(engine) if found.check == "archives"}

    await engine.run(shop.agent, [["pay", "1"]])
    await retention.archive(0)
    assert await statuses() == {"ok"}
    shutil.rmtree(home / "archive")
    assert await statuses() == {"problem"}
