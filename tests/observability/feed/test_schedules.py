import asyncio
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from backtrail import Limits, Schedule, Worker
from backtrail.errors import InvalidInput
from backtrail.observability.feed.app import serve_app
from backtrail.observability.feed.schedules import running_schedules
from support.agents import reasons, scripted
from support.waiting import ended

clerk = scripted(name="clerk")


def at(text):
    return datetime.fromisoformat(text).timestamp()


async def inputs(engine, schedule):
    return [(await engine.load(run_id)).input for run_id in await schedule.catch_up(engine)]


async def test_a_tick_starts_one_run_however_many_serve_it(timeless, clock):
    hourly = Schedule("0 * * * *", clerk, tenant="acme", metadata={"plan": "pro"})
    clock.now = at("2027-01-02T08:30Z")
    assert await hourly.catch_up(timeless) == []
    clock.now = at("2027-01-02T09:00Z")
    found = await asyncio.gather(*(hourly.catch_up(timeless) for _ in range(5)))
    [run_id] = {run_id for ids in found for run_id in ids}
    run = await timeless.load(run_id)
    assert (run.events, run.input, run.tenant) == (1, "2027-01-02T09:00:00+00:00", "acme")
    assert (run.metadata["plan"], run.metadata["schedule"]["tick"]) == ("pro", run.input)
    assert await hourly.catch_up(timeless) == []


@pytest.mark.parametrize(
    ("missed", "hours"), [("latest", [11]), ("skip", []), ("all", [9, 10, 11])]
)
async def test_missed_ticks(timeless, clock, missed, hours):
    hourly = Schedule("0 * * * *", clerk, missed=missed, input=lambda tick: tick.hour)
    clock.now = at("2027-01-02T08:30Z")
    await hourly.catch_up(timeless)
    clock.now = at("2027-01-02T11:30Z")
    assert await inputs(timeless, hourly) == hours
    clock.now = at("2027-01-02T12:00:30Z")
    assert await inputs(timeless, hourly) == [12]


@pytest.mark.parametrize(
    ("cron", "day", "ticks"),
    [
        ("30 2 * * *", "2027-03-28", ["03:00:00+02:00"]),
        ("30 2 * * *", "2027-10-31", ["02:30:00+02:00"]),
        ("*/30 2 * * *", "2027-03-28", []),
        ("*/60 2 * * *", "2027-10-31", ["02:00:00+02:00", "02:00:00+01:00"]),
    ],
)
@pytest.mark.parametrize("step", [600, 37 * 60])
async def test_clock_changes(timeless, clock, cron, day, ticks, step):
    nightly, started = Schedule(cron, clerk, timezone="Europe/Oslo"), []
    clock.now = at(f"{day}T00:00Z") - 7200
    while clock.now < at(f"{day}T05:00Z"):
        started += await inputs(timeless, nightly)
        clock.now += step
    assert started == [f"{day}T{tick}" for tick in ticks]


async def test_an_input_that_raises_is_a_failed_run(timeless, clock):
    broken = Schedule("* * * * *", clerk, input=lambda tick: 1 / 0, tenant="acme")
    await broken.catch_up(timeless)
    clock.now += 60
    [run] = [await timeless.load(run_id) for run_id in await broken.catch_up(timeless)]
    assert (run.status, run.error.type, run.tenant) == ("failed", "BadTick", "acme")
    assert "ZeroDivisionError" in run.error.message


@pytest.mark.parametrize(
    "options",
    [
        {"cron": "daily"},
        {"cron": "0 0 30 2 *"},
        {"timezone": "Mars/Olympus"},
        {"missed": "some"},
        {"tenant": ""},
        {"input": object()},
    ],
)
def test_a_bad_schedule_is_refused(options):
    with pytest.raises(InvalidInput):
        Schedule(**{"cron": "0 9 * * *", "agent": clerk} | options)


async def test_schedules_that_would_share_their_runs_are_refused(timeless):
    twins = [Schedule("0 9 * * *", clerk, input=city) for city in ("Oslo", "Rome")]
    with pytest.raises(InvalidInput, match="`name`"):
        async with running_schedules(timeless, twins):
            pass


@pytest.mark.parametrize("feed", [False, True])
async def test_an_apps_schedule_is_served(engine, tmp_path, feed):
    app = tmp_path / f"ticking_{feed}.py"
    app.write_text(
        "from backtrail import Agent, Reply, Schedule\n"
        "app = [Schedule('* * * * * *', Agent('clerk', lambda run: Reply(answer=1)))]\n"
    )
    same = Schedule("* * * * * *", clerk)
    async with serve_app(engine, f"{app}:app", feed=feed):
        [tick] = islice(same.ticks(datetime.now(UTC)), 1)
        assert (await anext(engine.follow(same.run_id(tick)))).input == tick.isoformat()


async def test_a_run_does_not_begin_before_its_time(timeless, clock):
    agent = scripted(limits=Limits(seconds=10))
    await timeless.submit(agent, "go", id="r", at=datetime.fromtimestamp(clock.now + 3600, UTC))
    run = await timeless.run(agent, id="r")
    assert (reasons(run), run.wake_at) == (["timer"], clock.now + 3600)
    await timeless.send("r", "Hurry up.")
    assert reasons(await timeless.run(agent, id="r")) == ["timer"]
    clock.now += 3600
    assert (await timeless.run(agent, id="r")).status == "completed"


async def test_a_worker_begins_a_run_at_its_time_or_cancels_it(engine):
    async with Worker(engine, clerk):
        soon = await engine.submit(clerk, "go", at=0.2)
        late = await engine.submit(clerk, "go", at=timedelta(days=1))
        past = await engine.submit(clerk, "go", at=datetime(2020, 1, 1, tzinfo=UTC))
        assert (await ended(engine, soon)).ended_at >= soon.not_before > soon.started_at
        assert (await ended(engine, past)).status == "completed"
        await engine.cancel(late)
        assert (await ended(engine, late)).status == "cancelled"


@pytest.mark.parametrize("when", [1e12, "tomorrow", float("nan")])
async def test_an_unclear_time_is_refused(timeless, when):
    with pytest.raises(InvalidInput):
        await timeless.submit(clerk, "go", at=when)
