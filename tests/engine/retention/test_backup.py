import time
from itertools import count

import pytest

from backtrail import Call, Engine, Retention, Review, Worker
from backtrail.engine.importers.span_buffer import SpanBuffer
from backtrail.engine.log.commit_file import UnusableFile
from backtrail.engine.log.protocol import WasForgotten
from backtrail.engine.nats import fetch
from backtrail.engine.nats.erasing import erase
from backtrail.errors import DamagedLog, InvalidInput
from backtrail.events import START, Journal
from backtrail.tools.builtin.waiting import sleep
from support.agents import reasons, results, scripted
from support.names import locate
from support.retention import add_waiting_span, report, runs_in_nats, survives
from support.waiting import eventually


@pytest.fixture
async def new(home, tmp_path):
    async with Engine(home=tmp_path / "new") as engine:
        yield engine


async def test_everything_comes_back_however_often_it_is_killed(
    engine, retention, shop, new, tmp_path
):
    await engine.run(shop.agent, [["pay", "1"]], id="archived")
    await engine.run(shop.agent, [["pay", "2"]], id="forgotten")
    await retention.archive(0)
    await retention.forget("forgotten")
    await engine.verdict("archived", True)
    await engine.run(shop.agent, [["fail", "3"]], id="failed")
    await engine.run(shop.agent, [["gated", "4"]], id="waits")
    [mode] = await Review(engine).modes()
    await Review(engine).note(mode.id, cause="a typo")
    add_waiting_span(engine.home, "trace")
    assert (await retention.backup(tmp_path / "backup")).runs == 3

    for step in count(1):
        if await survives(step, Retention(new).restore(tmp_path / "backup")):
            break
    restored = await Retention(new).restore(tmp_path / "backup")

    assert (restored.runs, restored.waiting, restored.clashes) == (3, ["waits"], [])
    assert SpanBuffer(new.home).arrivals("trace") == SpanBuffer(engine.home).arrivals("trace")
    assert await report(new) == await report(engine)
    for run in ("archived", "failed"):
        assert await new.events(run) == await engine.events(run)
    *events, hold = await new.events("waits")
    assert (events, hold.topic) == (await engine.events("waits"), "restored")
    assert await runs_in_nats(new) == 3  # with the tombstone, and without the archived run
    with pytest.raises(WasForgotten):
        await new.load("forgotten")
    again = await new.run(shop.agent, [["pay", "1"], ["pay", "2"]])
    assert results(again) == ["paid 1", "KeyForgotten"]
    await new.approve("waits", "c1-1")
    assert (await new.run(shop.agent, id="waits")).status == "completed"
    assert shop.paid == ["1", "2", "4"]


@pytest.mark.parametrize("pause", [True, False])
async def test_open_runs_are_woken_unless_they_could_repeat_a_write(
    engine, retention, shop, new, tmp_path, pause
):
    sleeper = scripted(Call("sleep", {"seconds": 3600}), tools=[sleep])
    async with Engine(backend=engine.backend, clock=lambda: time.time() - 3600) as earlier:
        assert reasons(await earlier.run(sleeper, "x", id="sleeps")) == ["timer"]
    await engine.submit(shop.agent, [["pay", "1"]], id="pays")
    await retention.backup(tmp_path / "backup")

    restored = await Retention(new).restore(tmp_path / "backup", pause=pause)

    async def has_ended(run):
        return (await new.load(run)).ended

    async with Worker(new, [shop.agent, sleeper]):
        await eventually(lambda: has_ended("sleeps"))
        assert restored.paused == (["pays"] if pause else [])
        if pause:
            assert (reasons(await new.load("pays")), shop.paid) == (["paused"], [])
            await new.resume("pays")
        await eventually(lambda: has_ended("pays"))
    assert shop.paid == ["1"]


async def test_a_run_with_a_gap_keeps_it(engine, retention, shop, new, tmp_path):
    await engine.run(shop.agent, [["pay", "1"], ["pay", "2"]], id="a")
    stream, subject = locate(Journal("a"))
    first, _ = await fetch.get(engine.log.requester, stream, seq=1, next_by_subj=subject)
    second, _ = await fetch.get(engine.log.requester, stream, seq=first + 1, next_by_subj=subject)
    await erase(engine.log.requester, stream, second)

    assert (await retention.archive(0)).runs == 0
    await retention.backup(tmp_path / "backup")
    await Retention(new).restore(tmp_path / "backup")

    with pytest.raises(DamagedLog, match="gap"):
        await new.run(shop.agent, [], id="a")
    assert (await Retention(new).forget("a")).keys == 2


async def test_a_commit_that_cannot_be_read_does_not_spoil_the_backup(
    engine, retention, shop, new, tmp_path
):
    await engine.run(shop.agent, [], id="good")
    await engine.log.append(Journal("odd"), START, [b'{"type":"from.the.future","at":1}'])
    await engine.log.requester.request("backtrail.log.0.junk", b"not a commit]}")

    assert (await retention.backup(tmp_path / "backup")).unreadable == 1
    assert (await Retention(new).restore(tmp_path / "backup")).runs == 2

    assert (await new.load("good")).status == "completed"
    with pytest.raises(DamagedLog, match="upgrade"):
        await new.load("odd")


async def test_refusals(engine, retention, shop, home, tmp_path):
    await engine.run(shop.agent, [], id="a")
    good = (await retention.backup(tmp_path / "backup")).file
    [archive] = (await retention.archive(0)).files
    (tmp_path / "cut").write_bytes(good.read_bytes()[:-4096])
    (tmp_path / "text").write_text("not a backup\n" * 100)
    (tmp_path / "empty").touch()

    for path, message in ((good, "exists"), (home / "backup", "outside")):
        with pytest.raises(InvalidInput, match=message):
            await retention.backup(path)
    with pytest.raises(UnusableFile, match="No backup was made"):
        await retention.backup(tmp_path / "no" / "folder")
    for path in (archive, tmp_path, *(tmp_path / n for n in ("cut", "text", "empty", "missing"))):
        with pytest.raises(UnusableFile, match="backtrail backup"):
            await retention.restore(path)
    with pytest.raises(InvalidInput, match="in use"):
        await retention.restore(good)
