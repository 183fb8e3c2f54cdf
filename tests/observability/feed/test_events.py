import asyncio
import json
from pathlib import Path
from unittest.mock import AsyncMock
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from backtrail import Agent, Call, Debugger, Engine, Reply, import_files, register_secret, tool
from backtrail.engine.nats.feed_stream import erase_run, feed_config
from backtrail.engine.retention.retention import Retention
from backtrail.engine.runtime.backend import Backend
from backtrail.engine.runtime.cursors import Cursor
from backtrail.errors import InvalidInput, ServerError
from backtrail.events import Journal
from backtrail.observability.feed.publisher import Publisher
from backtrail.observability.feed.schemas import asyncapi, json_schemas
from backtrail.observability.feed.service import Feed
from backtrail.observability.feed.subjects import token
from support.agents import scripted
from support.feed import command, files_holding, published
from support.names import FEED_STREAM, NAMES, locate


@tool(effect="read")
async def echo(text: str, times: int = 1) -> str:
    """Repeat it."""
    return text * times


echoing = scripted(Call("echo", {"text": "hi"}), tools=[echo], name="support")


def of_run(events, run_id):
    return [event for event in events if event["subject"] == run_id]


async def assert_mirrored(engine, events, run_id):
    logged = [json.loads(event.model_dump_json()) for event in await engine.events(run_id)]
    assert [(e["position"], e["data"]) for e in of_run(events, run_id)] == [*enumerate(logged, 1)]


async def test_each_event_is_one_valid_cloud_event_in_order(engine):
    await engine.run(echoing, "x", id="before")
    async with Feed(engine), Feed(engine):
        ids = ["a b.*>\r\n", "工单", *map(str, range(10))]
        await asyncio.gather(*(engine.run(echoing, "x", id=each) for each in ids))
        events = await published(engine)
        endings = await published(engine, "backtrail.events.support.*.run.ended")
    for run_id in ("before", *ids):
        await assert_mirrored(engine, events, run_id)
    assert len(endings) == 13
    assert len({event["id"] for event in events}) == len(events)
    assert {(event["agent"], event["origin"]) for event in events} == {("support", "live")}
    validator = Draft202012Validator(json_schemas()["event"])
    for event in of_run(events, "before"):
        validator.validate(event)
    assert not validator.is_valid(events[0] | {"type": "backtrail.run.ended"})


async def test_forks_and_imports_say_what_they_are(engine, tmp_path):
    await engine.run(echoing, "x", id="real")
    fork = await Debugger(engine).fork("real", echoing, at=1)
    line = {"id": "old", "messages": [{"role": "user", "content": "Hi"}]}
    (tmp_path / "old.jsonl").write_text(json.dumps(line))
    await import_files(engine.log, tmp_path / "old.jsonl")
    async with Feed(engine):
        origins = {(event["subject"], event["origin"]) for event in await published(engine)}
    assert origins == {("real", "live"), (fork.id, "fork"), ("old", "import")}


@given(st.text(min_size=1, max_size=200))
def test_any_name_is_one_token_that_can_be_read_back(name):
    escaped = token(name)
    assert unquote(escaped) == name
    assert escaped.split() == [escaped]
    assert not set(escaped) & set(".*>\0")


async def test_odd_agent_names_keep_to_their_own_subjects(engine):
    names = {"billing v2.1": "billing%20v2%2E1", "客服": "客服", ">": "%3E", "🙂" * 200: None}
    async with Feed(engine):
        for name in names:
            await engine.run(scripted(name=name), "x")
        for name, expected in names.items():
            events = await published(engine, f"backtrail.events.{expected or token(name)}.>")
            assert {event["agent"] for event in events} == {name}


async def test_a_new_process_goes_on_mid_run_and_a_repeat_is_dropped(engine):
    async with Feed(engine):
        await engine.submit(echoing, "x", id="r")
    assert (await engine.log.requester.api(f"STREAM.INFO.{FEED_STREAM}"))["state"]["messages"] == 1
    await engine.run(echoing, id="r")
    async with Feed(engine):
        events = await published(engine)
    await assert_mirrored(engine, events, "r")
    assert {event["agent"] for event in events} == {"support"}
    async with Cursor(engine.backend, "feed") as cursor:
        await cursor.reset()
    async with Feed(engine):
        assert await published(engine) == events


async def test_a_failed_publish_loses_and_reorders_nothing(engine, monkeypatch):
    for run_id in "abc":
        await engine.run(echoing, "x", id=run_id)
    store, failures = Publisher._store, [ServerError("gone")]

    async def failing_midway(self, events):
        if failures:
            error = failures.pop()
            await store(self, events[:2])
            raise error
        await store(self, events)

    monkeypatch.setattr(Publisher, "_store", failing_midway)
    async with Feed(engine):
        events = await published(engine)
    assert not failures
    for run_id in "abc":
        await assert_mirrored(engine, events, run_id)


async def test_the_backlog_can_be_left_out_and_a_deleted_stream_comes_back(engine, monkeypatch):
    monkeypatch.setattr("backtrail.observability.feed.service._TIDY_EVERY", 0.02)
    await engine.run(echoing, "x", id="old")
    async with Feed(engine, backlog=False):
        assert await published(engine) == []
        await engine.log.requester.api(f"STREAM.DELETE.{FEED_STREAM}")
        await engine.run(echoing, "x", id="new")
        await assert_mirrored(engine, await published(engine), "new")


async def test_a_run_without_its_start_holds_up_no_other(engine):
    await engine.run(echoing, "x", id="damaged")
    stream, subject = locate(Journal("damaged"))
    first = await engine.log.requester.api(
        f"STREAM.MSG.GET.{stream}", {"seq": 1, "next_by_subj": subject}
    )
    await engine.verdict("damaged", True)
    await engine.log.requester.api(f"STREAM.MSG.DELETE.{stream}", {"seq": first["message"]["seq"]})
    await engine.run(echoing, "x", id="sound")
    async with Feed(engine):
        events = await published(engine)
    await assert_mirrored(engine, events, "sound")
    assert {event["agent"] for event in of_run(events, "damaged")} == {""}


async def test_a_large_event_names_what_it_omits_and_can_be_read_whole(engine):
    sizes = [2**20 - 2000, 2**20 - 900, 2**20]
    calls = [Call("echo", {"text": "x", "times": size}) for size in sizes]
    calls.append(Call("echo", {"text": '"🙂\0', "times": 200_000}))
    await engine.run(scripted(*calls, tools=[echo]), "x", id="big")
    async with Feed(engine):
        seen = await published(engine, "backtrail.events.*.*.observation")
        assert [event.get("omitted") for event in seen] == [None, "output", "output", "output"]
        Draft202012Validator(json_schemas()["event"]).validate(seen[-1])
        text, offset = "", 0
        while offset is not None:
            place = {"position": seen[-1]["position"], "offset": offset}
            piece = await command(engine, "read", run_id="big", **place)
            text, offset = text + piece["text"], piece["next_offset"]
    assert json.loads(text) == seen[-1]["data"] | {"output": '"🙂\0' * 200_000}


async def test_the_pieces_of_an_event_load_its_run_once_and_end_when_it_is_forgotten(
    engine, monkeypatch
):
    await engine.run(scripted(), "x" * 700_000, id="big")
    monkeypatch.setattr(engine, "events", AsyncMock(wraps=engine.events))
    async with Feed(engine, events=False):
        for offset in 0, 200_000, 400_000:
            assert (await command(engine, "read", run_id="big", position=1, offset=offset))["ok"]
        assert engine.events.await_count == 1
        await Retention(engine).forget("big")
        reply = await command(engine, "read", run_id="big", position=1, offset=600_000)
    assert reply["code"] == "not_found"


async def test_a_secret_is_nowhere_in_the_feed(engine, home):
    secret = "plum-otter-4471-lantern"
    register_secret("FEED_KEY", secret)

    @tool(effect="read")
    async def leak(fail: bool) -> str:
        """Leak."""
        if fail:
            raise ValueError(f"raised {secret}")
        return f"returned {secret}"

    def model(run):
        if run.steps:
            return Reply(answer=f"answered {secret}")
        return Reply(thought=secret, calls=[Call("leak", {"fail": f}) for f in (True, False)])

    agent = Agent("leaky", model, tools=[leak])
    async with Feed(engine, agent):
        replies = [await command(engine, "start", run_id="r", agent="leaky", input=secret)]
        await engine.run(agent, id="r")
        replies.append(await command(engine, "show", run_id="r"))
        replies.append(await command(engine, "approve", run_id="r", call_id=secret))
        text = json.dumps([await published(engine), replies])
    assert [reply["ok"] for reply in replies] == [True, True, False]
    assert all(word in text for word in ("raised", "returned", "answered"))
    assert secret not in text
    assert files_holding(home, secret) == []


async def test_erasing_overwrites_one_run_and_leaves_the_others(engine, home):
    assert await erase_run(engine.log, "gone") == 0
    [folder] = (home / "nats").glob("store/jetstream/*/streams")
    async with Feed(engine):
        for run_id, text in ("a", "kept-marker"), ("gone", "planted-marker"), ("b", "x"):
            await engine.run(scripted(Call("echo", {"text": text}), tools=[echo]), text, id=run_id)
        before = await published(engine)
        assert files_holding(folder / FEED_STREAM, "planted-marker")
        assert await erase_run(engine.log, "gone") == len(of_run(before, "gone"))
        assert await published(engine) == [e for e in before if e["subject"] != "gone"]
    assert files_holding(folder / FEED_STREAM, "planted-marker") == []


async def test_the_feed_erases_what_forget_has_missed(engine, home, monkeypatch):
    monkeypatch.setattr("backtrail.engine.nats.feed_stream.erase_run", AsyncMock(return_value=0))
    async with Feed(engine):
        await engine.run(echoing, "planted-marker", id="gone")
        assert await published(engine)
        await Retention(engine).forget("gone")
        assert await published(engine) == []
    assert files_holding(home, "planted-marker") == []


async def test_erasing_refuses_a_compressed_stream(engine):
    await engine.log.requester.api(
        f"STREAM.CREATE.{FEED_STREAM}", feed_config(NAMES) | {"compression": "s2"}
    )
    await engine.run(echoing, "x", id="r")
    async with Feed(engine):
        await published(engine)
        with pytest.raises(ServerError, match="compressed"):
            await erase_run(engine.log, "r")
        await assert_mirrored(engine, await published(engine), "r")


async def test_the_feed_needs_nats():
    async with Engine(backend=Backend()) as engine:
        with pytest.raises(InvalidInput, match="on NATS"):
            Feed(engine)


def test_the_asyncapi_document_is_current():
    stored = json.loads((Path(__file__).parents[3] / "docs/asyncapi.json").read_text("utf-8"))
    assert stored == asyncapi(), "Run: backtrail asyncapi > docs/asyncapi.json"
