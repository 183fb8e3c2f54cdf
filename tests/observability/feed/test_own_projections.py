import asyncio

import pytest

from backtrail import Engine
from backtrail.engine.runtime.backend import Backend
from backtrail.errors import InvalidInput
from backtrail.observability.feed.projections import ProjectionFailed, projection
from support.agents import scripted
from support.waiting import eventually

agent = scripted(name="support")


@pytest.fixture
async def in_memory():
    async with Engine(backend=Backend()) as engine:
        yield engine


@projection
async def endings(recorded, state):
    if recorded.event.type == "run.ended":
        state[recorded.agent] = state.get(recorded.agent, 0) + 1


async def test_the_cursor_is_durable_and_a_rebuild_starts_afresh(engine, home):
    rows = ["left over"]

    @projection(name="rows", reset=rows.clear)
    def collect(recorded):
        rows.append((recorded.run_id, recorded.position, recorded.event))

    async def expected(run_ids):
        return [(run, *each) for run in run_ids for each in enumerate(await engine.events(run), 1)]

    await engine.run(agent, "x", id="a")
    assert await collect.catch_up(engine) == len(await expected("a"))
    await engine.run(agent, "x", id="b")
    async with Engine(home=home) as other:
        assert await collect.catch_up(other) == len(await expected("b"))
    assert rows == await expected("ab")
    assert await collect.rebuild(engine) == len(rows)
    assert sorted(rows, key=lambda row: row[0]) == await expected("ab")


async def test_several_followers_count_each_event_once_through_a_rebuild(engine):
    async def has_counted(runs):
        return await endings.state(engine) == {"support": runs}

    async with endings.following(engine), endings.following(engine):
        await asyncio.gather(*(engine.run(agent, "x") for _ in range(10)))
        await eventually(lambda: has_counted(10))
        assert await endings.catch_up(engine) is None
        await endings.rebuild(engine)
        await engine.run(agent, "x")
        await eventually(lambda: has_counted(11))


async def test_a_failure_names_its_event_and_state_changes_exactly_once(in_memory):
    broken = {"300"}

    @projection
    def starts(recorded, state):
        if recorded.position == 1:
            state["runs"] = state.get("runs", 0) + 1
            assert recorded.run_id not in broken

    for run_id in map(str, range(600)):
        await in_memory.submit(agent, "x", id=run_id)
    with pytest.raises(ProjectionFailed, match="starts failed at event 1 of run '300'"):
        await starts.catch_up(in_memory)
    broken.clear()
    await starts.catch_up(in_memory)
    assert await starts.state(in_memory) == {"runs": 600}


async def test_a_failing_event_does_not_repeat_its_neighbours(in_memory):
    seen, failures, done = [], [OSError("down")], asyncio.Event()

    @projection
    def notify(recorded):
        if recorded.event.type == "run.ended":
            if failures:
                raise failures.pop()
            done.set()
        seen.append(recorded.position)

    run = await in_memory.run(agent, "x")
    async with notify.following(in_memory):
        await done.wait()
    assert seen == list(range(1, run.events + 1))


@pytest.mark.parametrize(
    ("value", "words"),
    [({1: 2}, "plain JSON"), ({1}, "plain JSON"), ("x" * 600_000, "over the limit")],
    ids=["number key", "set", "large"],
)
async def test_a_state_that_cannot_be_stored_as_it_is_is_refused(in_memory, value, words):
    await in_memory.run(agent, "x")
    keeper = projection(name="keeper")(lambda recorded, state: state.update(value=value))
    with pytest.raises(ProjectionFailed, match=words):
        await keeper.catch_up(in_memory)
    assert await keeper.state(in_memory) == {}


def test_a_wrong_signature_is_refused():
    with pytest.raises(InvalidInput, match="must take"):
        projection(lambda: None)
