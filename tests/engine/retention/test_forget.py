import asyncio
import zlib
from itertools import count

import numpy as np
import pytest

from backtrail import (
    Call,
    Debugger,
    Engine,
    Feed,
    Memory,
    Retention,
    Review,
    export_log,
    import_files,
    tool,
)
from backtrail.engine.log.protocol import Conflict, WasForgotten
from backtrail.errors import BacktrailError, InvalidInput, RunNotFound, ServerError
from backtrail.events import START, Journal, Message
from backtrail.events.commit import encode_event
from backtrail.tools.policy import TellModel
from support.agents import results, scripted
from support.names import LOG_STREAMS
from support.nats import stop_embedded
from support.retention import (
    MARKER,
    add_waiting_span,
    holding_marker,
    packed_commits,
    report,
    survives,
)
from support.waiting import eventually

EVERYWHERE = [[tool, MARKER] for tool in ("look", "download", "pay", "ask", "fail")]


class Lengths:
    name = "lengths"

    def embed(self, texts):
        return np.array([[1.0, len(text)] for text in texts])


@pytest.mark.parametrize("archived", [False, True])
async def test_the_marker_is_nowhere_and_other_runs_are_unharmed(home, shop, archived):
    async with Engine(home=home) as engine:
        retention = Retention(engine)
        async with Feed(engine, [shop.agent]):
            others = [await engine.run(shop.agent, [["look", f"{n}"]]) for n in range(8)]
            await engine.run(shop.agent, EVERYWHERE, id="secret")
            others.append(await engine.run(shop.agent, [["download", "other"]]))
        lost = encode_event(Message(at=1, text=MARKER * 100_000))
        with pytest.raises(Conflict):  # leaves an object that no commit names
            await engine.log.append(Journal("secret"), START, [lost])
        add_waiting_span(home, "secret")
        await Memory(model=Lengths()).recall(engine, "anything", agent="shop")
        for mode in await Review(engine).modes():
            await Review(engine).resolve(mode.id)
        (home / "report.html").write_text(f"As the demo saves it: no customer {MARKER}")
        if archived:
            await retention.archive(0)
            await engine.verdict("secret", False, reason=MARKER)
        files = list(home.glob("archive/*/*"))
        packed = [c for f in files for c in packed_commits(f) if MARKER in str(zlib.decompress(c))]
        places = " ".join(holding_marker(home))
        for place in ("LOG_", "OBJ_", "FEED", "_board", "parquet", "memory", "spans"):
            assert place in places

        assert (await retention.forget("secret")).runs == ["secret", "secret/c4-1"]

        await eventually(lambda: not list(home.rglob("__msgs__")), "NATS to delete purged files")
        assert holding_marker(home) == []
        assert bool(packed) == archived
        assert not any(commit[:64] in file.read_bytes() for commit in packed for file in files)
        assert results(await engine.run(shop.agent, [["look", "0"]])) == ["found 0"]
    stop_embedded(home)
    async with Engine(home=home) as engine:
        assert [(await engine.load(r)).to_json() for r in others] == [r.to_json() for r in others]
        assert (await report(engine)).runs.total == 10
        assert holding_marker(home) == []


async def test_several_runs_go_together_or_not_at_all(engine, retention, shop, home):
    for name in "abc":
        await engine.run(shop.agent, [["pay", f"{MARKER} {name}"]], id=name)
    await engine.run(shop.agent, [], id="next", continues="b")
    await engine.run(shop.agent, [], id="kept")
    with pytest.raises(RunNotFound, match="typo"):
        await retention.forget("a", "typo")
    with pytest.raises(InvalidInput, match="later turn of 'b'"):
        await retention.forget("a", "b")
    assert (await report(engine)).runs.total == 5

    done = await retention.forget("a", "b", "c", "a", "next")

    assert (done.runs, done.keys) == (["a", "b", "c", "next"], 3)
    assert ((await report(engine)).runs.total, holding_marker(home)) == (1, [])


async def test_its_id_and_its_keys_stay_taken(engine, retention, shop, tmp_path):
    await engine.run(shop.agent, [["pay", "1"]], id="a")
    await export_log(engine.log, tmp_path / "before.jsonl")
    assert (await retention.forget("a")).keys == 1
    await export_log(engine.log, tmp_path / "after.jsonl")

    assert (await import_files(engine.log, tmp_path / "before.jsonl")).refused == 2
    async with Engine(home=tmp_path / "copy") as copy:
        await import_files(copy.log, tmp_path / "after.jsonl")
        for each in (engine, copy):
            with pytest.raises(WasForgotten, match="'a' was erased"):
                await each.run(shop.agent, [["pay", "2"]], id="a")
            assert results(await each.run(shop.agent, [["pay", "1"]])) == ["KeyForgotten"]
    assert shop.paid == ["1"]


async def test_a_key_whose_write_was_never_made_is_free(engine, retention, home):
    is_up = False

    @tool(atomic=True, key=lambda args: args.order, on={"network": TellModel()})
    def pay(order: str) -> str:
        if not is_up:
            raise ConnectionRefusedError
        return "paid"

    agent = scripted(Call("pay", {"order": MARKER}), tools=[pay])
    await engine.run(agent, "x", id="a")
    assert (await retention.forget("a")).keys == 0
    assert holding_marker(home) == []
    is_up = True
    assert results(await engine.run(agent, "x")) == ["paid"]


async def test_runs_that_hold_copies_go_only_if_asked(engine, retention, shop, home):
    await engine.run(shop.agent, [], id="first")
    await engine.run(shop.agent, [["look", MARKER], ["ask", MARKER]], id="a", continues="first")
    await engine.run(shop.agent, [], id="next", continues="a")
    await Debugger(engine).fork("a", shop.agent, at=2, id="fork")
    await engine.submit(shop.agent, [], id="open", continues="next")
    ends = await engine.log.ends()

    with pytest.raises(InvalidInput, match=r"'next' \(later turn of 'a'\)"):
        await retention.forget("a")
    with pytest.raises(InvalidInput, match=r"'a' \(parent of 'a/c2-1'\)"):
        await retention.forget("a/c2-1")
    with pytest.raises(InvalidInput, match="'open' is running"):
        await retention.forget("a", cascade=True)
    assert await engine.log.ends() == ends

    await engine.run(shop.agent, id="open")
    plan = await retention.forget("a", dry_run=True)
    assert {"a", "a/c2-1", "next", "fork", "open"} <= set(plan.runs)
    assert await retention.forget("a", cascade=True) == plan
    assert holding_marker(home) == []
    assert [run.id for run in await Review(engine).runs()] == ["first"]


async def test_refusals_change_nothing(engine, retention, shop):
    await engine.run(shop.agent, [["gated", "1"]], id="waits")
    await engine.run(shop.agent, [], id="a")
    ends, requester = await engine.log.ends(), engine.log.requester

    with pytest.raises(RunNotFound):
        await retention.forget("mistyped")
    with pytest.raises(InvalidInput, match="only an ended run"):
        await retention.forget("waits")
    config = (await requester.api(f"STREAM.INFO.{LOG_STREAMS[3]}"))["config"]
    await requester.api(f"STREAM.UPDATE.{LOG_STREAMS[3]}", config | {"compression": "s2"})
    for attempt in (retention.forget("a"), retention.archive(0)):
        with pytest.raises(ServerError, match="compressed"):
            await attempt
    assert await engine.log.ends() == ends


async def test_the_caches_of_another_machine_notice(engine, retention, shop, elsewhere):
    await elsewhere.run(shop.agent, [["fail", MARKER]], id="a")
    await elsewhere.services.conversations.up_to("a")
    memory = Memory(model=Lengths())
    assert (await memory.recall(elsewhere, "anything", agent="shop")).similar.count == 1
    assert (await report(elsewhere)).runs.total == 1

    await asyncio.gather(retention.forget("a"), retention.forget("a"))

    assert (await memory.recall(elsewhere, "anything", agent="shop")).similar.count == 0
    assert (await report(elsewhere)).runs.total == 0
    assert holding_marker(elsewhere.home) == []
    with pytest.raises(WasForgotten):
        await elsewhere.run(shop.agent, [], continues="a")


async def test_a_kill_at_any_step_is_finished_by_running_again(engine, retention, shop, home):
    for step in count(1):
        task = [["pay", f"{MARKER} {step}"]]
        await engine.run(shop.agent, task, id=f"r{step}")
        if step % 2:
            await retention.archive(0)
        finished = await survives(step, retention.forget(f"r{step}"))
        if step > 1 and not finished:
            with pytest.raises(BacktrailError, match="partly forgotten"):
                await retention.backup(home.parent / "backup")
        await retention.forget(f"r{step}")
        assert holding_marker(home) == []
        if finished:
            break
    assert step > 6
    assert results(await engine.run(shop.agent, task)) == ["KeyForgotten"]
