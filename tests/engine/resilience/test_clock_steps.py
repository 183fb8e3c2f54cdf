"""The wall clock is set back by a day."""

import pytest

from backtrail import Breaker, Call, Engine, LeanMode, Retention, ToolError, tool
from backtrail.engine.resilience.alerts import Alerts
from backtrail.events import Error, Observation, Then
from backtrail.tools.policy import TellModel
from support.agents import results, scripted
from support.feed import files_holding

DAY = 86_400


class Carrier:
    def __init__(self):
        self.calls, self.is_down = 0, False

    async def track(self) -> int:
        self.calls += 1
        if self.is_down:
            raise ToolError("down", kind="unavailable")
        return self.calls

    def tool(self, **options):
        return tool(self.track, effect="read", on={"unavailable": TellModel()}, **options)


@pytest.fixture
def carrier():
    return Carrier()


async def test_a_breaker_still_closes(timeless, clock, carrier):
    agent = scripted(Call("track"), tools=[carrier.tool(breaker=Breaker(failures=1, cooldown=30))])
    carrier.is_down = True
    for _ in range(2):
        await timeless.run(agent)
    assert carrier.calls == 1

    clock.now, carrier.is_down = clock.now - DAY, False
    assert results(await timeless.run(agent)) == [2]
    assert await timeless.services.breakers.open_until("track") is None


async def test_a_breaker_still_opens(timeless, clock, carrier):
    agent = scripted(Call("track"), tools=[carrier.tool(breaker=Breaker(failures=1, cooldown=30))])
    await timeless.run(agent)
    clock.now, carrier.is_down = clock.now - DAY, True
    for _ in range(3):
        await timeless.run(agent)
    assert carrier.calls == 2


async def test_a_cached_result_still_expires(timeless, clock, carrier):
    agent = scripted(Call("track"), tools=[carrier.tool(cache=60)])
    await timeless.run(agent)
    clock.now -= DAY
    assert [results(await timeless.run(agent)) for _ in range(2)] == [[2], [2]]


async def test_lean_mode_ends_and_forgets_its_failures(timeless, clock, carrier):
    tools = [carrier.tool(breaker=None), tool(lambda: None, name="extra", optional=True)]
    agent = scripted(Call("track"), tools=tools, lean_mode=LeanMode(min_calls=2))
    carrier.is_down = True
    for _ in range(4):
        await timeless.run(agent)
        await timeless.services.close()  # waits for the flag to be written
    assert await timeless.services.lean_mode.failing("track")

    clock.now, carrier.is_down = clock.now - DAY, False
    assert not await timeless.services.lean_mode.failing("track")
    await timeless.run(agent)
    await timeless.services.close()
    assert not await timeless.services.lean_mode.failing("track")


async def test_a_change_whose_signal_was_lost_is_still_fetched(timeless, clock):
    mirror = timeless.services.kv_cache
    await mirror.get("flag")
    await timeless.backend.kv.put("flag", "new")
    clock.now -= DAY
    await mirror.get("flag")
    await timeless.services.close()
    assert await mirror.get("flag") == "new"


def test_alerts_are_not_silenced(clock, carrier):
    alerts, error = Alerts(), Error(layer="tool", kind="unavailable", type="Down", message="down")
    track = carrier.tool()

    def raised(at):
        seen = Observation(at=at, call_id="c", tool="track", error=error, then=Then(do="pause"))
        return len(alerts.raised_by(track, seen))

    assert [raised(clock.now + later) for later in (0, 1, -DAY, 1 - DAY)] == [1, 0, 1, 0]


async def test_forget_erases_the_runs_cached_results_and_no_others(home, clock):
    asked = []

    @tool(effect="read", cache=10 * DAY)
    async def address(name: str) -> str:
        asked.append(name)
        clock.now -= DAY * (name == "ada")
        return f"{name} lives at 12 Heron Walk"

    ada, bo = (scripted(Call("address", {"name": n}), tools=[address]) for n in ("ada", "bo"))
    async with Engine(home=home, clock=clock) as engine:
        await engine.run(ada, "go", id="ada")
        await engine.run(bo)
        assert files_holding(home, "ada lives")
        await Retention(engine).forget("ada")
        await engine.run(bo)
        assert (files_holding(home, "ada lives"), asked) == ([], ["ada", "bo"])
