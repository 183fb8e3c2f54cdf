import asyncio

import pytest
from pydantic import BaseModel

from backtrail import Agent, Call, Provider, Reply, Worker, register_secret, tool
from backtrail.errors import InvalidInput
from support.agents import scripted


class Typist(Provider):
    """Streams its first pieces, and the last once it is let go."""

    name = "typist"

    def __init__(self, *pieces):
        self.pieces, self.paused, self.go = pieces, asyncio.Event(), asyncio.Event()

    async def reply(self, request):
        for piece in self.pieces[:-1]:
            request.on_text(piece)
        self.paused.set()
        await self.go.wait()
        request.on_text(self.pieces[-1])
        return Reply(answer="".join(self.pieces))


async def join_late(engine, agent, typist, run_id="r"):
    """Follow from the typist's pause, and let it go on at the first token."""
    running = asyncio.create_task(engine.run(agent, "go", id=run_id))
    await typist.paused.wait()
    events = []
    async for event in engine.follow(run_id):
        events.append(event)
        if event.type == "token":
            typist.go.set()
    await running
    return events


def only(kind, events):
    return [event for event in events if event.type == kind]


async def test_a_late_reader_gets_the_reply_so_far_masked(engine):
    reference = register_secret("LATE", "tangerine-4711")
    long = "word " * 5000
    typist = Typist("It is tange", "rine-4711 and ", long, "so on.")
    tokens = only("token", await join_late(engine, Agent("a", typist), typist))
    whole = f"It is {reference} and {long}so on."
    assert "".join(token.text for token in tokens) == whole
    assert all(whole.startswith(token.text, token.offset) for token in tokens)
    assert {(token.agent, token.call_id) for token in tokens} == {("a", None)}


async def test_an_early_reader_is_not_told_twice_when_another_joins(timeless):
    typist, early = Typist("one ", "two ", "three"), []

    async def read():
        async for event in timeless.follow("r"):
            early.extend([event.text] if event.type == "token" else [])

    reading = asyncio.create_task(read())
    await asyncio.sleep(0)
    await join_late(timeless, Agent("a", typist), typist)
    await reading
    assert "".join(early) == "one two three"


async def test_sub_agents_tokens_reach_the_top_marked(timeless):
    typist = Typist("deep ", "down")
    middle = scripted(
        Call("low", {"task": "x"}), tools=[Agent("low", typist).as_tool()], name="mid"
    )
    top = scripted(Call("mid", {"task": "x"}), tools=[middle.as_tool()])
    tokens = only("token", await join_late(timeless, top, typist))
    assert "".join(token.text for token in tokens) == "deep down"
    assert {(token.agent, token.call_id) for token in tokens} == {("low", "c1-1/c1-1")}


async def test_a_run_whose_id_looks_like_a_childs_is_not_heard(timeless):
    typist, quiet, heard = Typist("private ", "words"), Typist("hello"), []

    async def read():
        heard.extend([event async for event in timeless.follow("r")])

    tasks = [asyncio.create_task(timeless.run(Agent("b", quiet), "go", id="r"))]
    tasks.append(asyncio.create_task(read()))
    await join_late(timeless, Agent("a", typist), typist, "r/c1-1")
    quiet.go.set()
    await asyncio.gather(*tasks)
    assert [token.text for token in only("token", heard)] == ["hello"]


async def test_a_typed_answer_streams_as_masked_partial_values(timeless):
    class Note(BaseModel):
        text: str
        tags: list[str]

    reference = register_secret("TYPED", "tangerine-4712")
    typist = Typist('{"text": "Use tangerine-4712 ', 'now", "tags": ["a"]}')
    events = await join_late(timeless, Agent("a", typist, output=Note), typist)
    values = [event.value for event in only("partial", events)]
    assert values[0] == {"text": f"Use {reference} "}
    assert values[-1] == {"text": f"Use {reference} now", "tags": ["a"]}


@pytest.mark.parametrize("is_nested", [False, True])
async def test_following_stops_at_a_wait_and_goes_on_after_it(engine, is_nested):
    agent = scripted(Call("pay"), tools=[tool(lambda: "paid", name="pay", approve=True)], name="a")
    if is_nested:
        agent = scripted(Call("a", {"task": "x"}), tools=[agent.as_tool()])
    async with Worker(engine, agent):
        await engine.submit(agent, "go", id="r")
        first = [event async for event in engine.follow("r", until="waiting")]
        [wait] = (await engine.load("r")).waiting
        assert wait.reason == "approval"
        await engine.approve("r", wait.call_id)
        rest = [event async for event in engine.follow("r", until="waiting", after=len(first))]
    assert rest[-1].type == "run.ended"
    assert first + rest == await engine.events("r")


async def test_an_unknown_end_is_refused(timeless):
    with pytest.raises(InvalidInput, match="'ended' or 'waiting'"):
        await anext(timeless.follow("r", until="idle"))
