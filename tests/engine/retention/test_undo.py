import asyncio
import json
from itertools import count

import pytest

from backtrail import Review, export_log, import_files
from backtrail.engine.importers.writer import Writer
from backtrail.engine.log.memory import MemoryLog
from backtrail.engine.retention import forgetting, trimming
from backtrail.errors import BacktrailError, InvalidInput
from backtrail.events import Journal
from support.transcripts import chat, says, user


@pytest.fixture
def add(engine, tmp_path):
    async def add(*records, **options):
        (path := tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, records)))
        return await import_files(engine.log, path, **options)

    return add


async def agents(engine):
    return {row["run_id"]: row["agent"] for row in await Review(engine).sql("FROM runs")}


async def test_only_what_an_import_added_goes_and_its_ids_are_free(engine, retention, add):
    await add(chat("old"), agent="right")
    wrong = await add(chat("old"), chat("new"), agent="wrong")
    assert (await retention.undo_import(dry_run=True)).runs == ["new"]
    assert await agents(engine) == {"old": "right", "new": "wrong"}
    assert (await retention.undo_import(wrong.import_id)).freed == 1
    assert await agents(engine) == {"old": "right"}
    assert (await add(chat("new", "other"), agent="right")).added == 1
    with pytest.raises(InvalidInput, match=r"no import .* The latest are"):
        await retention.undo_import(wrong.import_id)
    assert await agents(engine) == {"old": "right", "new": "right"}


def session(turns, reply="Hello"):
    messages = [message for n in range(turns) for message in (user(f"Hi {n}"), says(reply))]
    return {"id": "s", "started_at": "2020-01-01", "messages": messages}


async def events(engine, run_id="s"):
    return (await engine.log.read(Journal(run_id))).events


async def test_turns_and_grades_go_and_a_persons_later_verdict_stays(
    engine, retention, add, tmp_path
):
    await add(session(1), chat("graded"))
    await engine.verdict("graded", True, name="tone")
    before = await events(engine), await events(engine, "graded")
    (grades := tmp_path / "grades.json").write_text('{"graded": false}')
    grown = await add(session(2), outcomes=grades)
    assert (grown.extended, grown.graded) == (1, 1)
    await engine.verdict("s", False, reason="rude")
    verdict = (await events(engine))[-1]

    later = await add(session(3))
    with pytest.raises(InvalidInput, match=f"Take the import {later.import_id} back first"):
        await retention.undo_import(grown.import_id)
    await retention.undo_import()
    done = await retention.undo_import()
    assert (done.runs, sorted(done.trimmed)) == ([], ["graded", "s"])
    assert (await events(engine), await events(engine, "graded")) == (
        [*before[0], verdict],
        before[1],
    )
    outcomes = await Review(engine).sql("SELECT outcome FROM runs ORDER BY run_id")
    assert [row["outcome"] for row in outcomes] == ["unknown", "failed"]
    assert (await add(session(2), outcomes=grades)).graded == 1
    await export_log(engine.log, export := tmp_path / "export.jsonl")
    assert "$import" not in export.read_text()
    copy = MemoryLog()
    assert (await import_files(copy, export)).added == 2
    assert (await copy.read(Journal("s"))).events == await events(engine)


async def test_an_import_that_was_killed_is_the_last_one(engine, retention, add, monkeypatch):
    await add(chat("old"))
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "close", lambda self: asyncio.sleep(0))  # it records nothing more
        await add(chat("a"), chat("b"))
    assert (await add(chat("old"))).import_id == ""
    assert sorted((await retention.undo_import()).runs) == ["a", "b"]


async def test_last_does_not_pass_over_an_import_whose_runs_were_forgotten(retention, add):
    await add(chat("old"))
    await add(chat("new"))
    await retention.forget("new")
    assert (await retention.undo_import()).runs == []


@pytest.mark.sweep
async def test_archived_runs_are_freed_and_trimmed(engine, retention, add):
    await add(session(1))
    before = await events(engine)
    await add(session(2), chat("a", started_at="2020-01-01"))
    assert (await retention.archive("1d")).runs == 2
    await engine.verdict("s", True)
    verdict = (await events(engine))[-1]
    assert (await retention.undo_import()).freed == 1
    assert await events(engine) == [*before, verdict]
    assert await agents(engine) == {"s": "imported"}

    again = await add(session(2), chat("a", "other", started_at="2020-01-01"), agent="right")
    assert (again.added, again.extended, again.problems) == (1, 1, [])
    assert await agents(engine) == {"s": "imported", "a": "right"}
    await retention.archive("1d")
    assert (await engine.load("a")).agent == "right"


@pytest.mark.sweep
@pytest.mark.parametrize(("is_judged", "erased"), [(False, 0), (False, 1), (True, 1), (True, 2)])
async def test_a_trim_that_is_cut_short_can_be_repeated(
    engine, retention, add, monkeypatch, erased, is_judged
):
    await add(session(1))
    before = await events(engine)
    large = session(2)
    large["messages"][-1] = says("x" * engine.log.requester.client.max_payload)
    await add(large)
    if is_judged:
        await engine.verdict("s", True)
        before.append((await events(engine))[-1])
    calls, erase = count(), trimming.erase

    async def fail_later(*args):
        requester, stream, *seqs = args
        for seq in seqs:
            if next(calls) == erased:
                raise OSError("no power")
            await erase(requester, stream, seq)

    with monkeypatch.context() as patch:
        patch.setattr(trimming, "erase", fail_later)
        with pytest.raises(OSError, match="no power"):
            await retention.undo_import()
    assert (await retention.undo_import()).trimmed == ["s"]
    assert await events(engine) == before
    assert await engine.log.blobs.names() == []
    assert (await add(session(2))).extended == 1


async def test_an_interrupted_undo_holds_imports_until_it_is_repeated(retention, add, monkeypatch):
    async def fail(*args):
        raise OSError("no power")

    await add(chat("a"))
    with monkeypatch.context() as patch:
        patch.setattr(forgetting, "erase_caches", fail)
        with pytest.raises(OSError, match="no power"):
            await retention.undo_import()
    with pytest.raises(BacktrailError, match="partly taken back"):
        await add(chat("a"))
    assert (await retention.undo_import()).runs == ["a"]
    assert (await add(chat("a"))).added == 1
