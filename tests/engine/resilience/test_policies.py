import asyncio
import itertools

import pytest

from backtrail import (
    LAST_GOOD,
    AskPerson,
    Breaker,
    Call,
    Engine,
    Fail,
    Fallback,
    Happened,
    LeanMode,
    NotFound,
    Pause,
    Policy,
    Rate,
    Refresh,
    Retry,
    TellModel,
    ToolError,
    WaitAndRetry,
    tool,
)
from backtrail.errors import InvalidInput
from support.agents import of_type, reasons, results, scripted
from support.waiting import eventually

AT_ONCE = {"transient": Retry(backoff=0)}
NO_RETRY = {"transient": ()}


class Service:
    """Fails with each of `kinds` in turn, where None is a success, and then recovers."""

    def __init__(self, kinds=(), name="fetch", effect="read", **options):
        self.kinds, self.calls = iter(kinds), 0
        self.tool = tool(self.fetch, name=name, effect=effect, **options)

    async def fetch(self, n: int = 0) -> str:
        self.calls += 1
        if kind := next(self.kinds, None):
            raise ToolError("it broke", kind=kind)
        return f"{self.tool.name} {self.calls}"

    def agent(self, calls=1, tools=(), **options):
        turns = (Call(self.tool.name, {"n": n}) for n in range(calls))
        return scripted(*turns, tools=[self.tool, *tools], **options)


def down():
    return itertools.repeat("unavailable")


async def test_by_default_a_read_gets_three_attempts_with_growing_delays(engine):
    service = Service(down())
    agent = service.agent()
    run = await engine.run(agent)

    first, second, third = await of_type(engine, run, "observation")
    assert [(o.attempt, o.final) for o in (first, second, third)] == [
        (1, False),
        (2, False),
        (3, True),
    ]
    assert 0.1 <= first.then.at - first.at <= 0.2 <= second.then.at - second.at <= 0.4
    assert (
        agent.prompt(run).messages[1].text
        == "Error (unavailable): it broke\nTrying again later may help."
    )


@pytest.mark.parametrize("kind", ["auth", "not_found", "business_rule", "internal", "unknown"])
async def test_no_other_kind_is_retried(timeless, kind):
    service = Service([kind])
    assert results(await timeless.run(service.agent())) == ["ToolError"]
    assert service.calls == 1


async def test_attempt_counts_survive_a_restart(timeless, clock):
    service = Service(down(), on={"unavailable": Retry(3, backoff=1000, max_delay=1000)})
    run = await timeless.run(service.agent())
    while not run.ended:
        assert reasons(run) == ["timer"]
        clock.now = run.wake_at
        async with Engine(backend=timeless.backend) as restarted:
            run = await restarted.run(service.agent(), id=run.id)
    assert service.calls == 3


async def test_credentials_are_refreshed_once(timeless):
    renewals = []
    service = Service(
        ["auth", None, "auth", "auth"], on={"auth": Refresh(lambda: renewals.append(1))}
    )
    assert results(await timeless.run(service.agent(2))) == ["fetch 2", "ToolError"]
    assert len(renewals) == 2


async def test_tell_fail_ask_and_wait(timeless, clock):
    async def run(*responses):
        agent = Service(["unavailable"], on={"unavailable": responses}, breaker=None).agent()
        return agent, await timeless.run(agent)

    _, told = await run(TellModel(), Retry())
    assert (told.status, results(told)) == ("completed", ["ToolError"])

    _, failed = await run(Fail())
    assert (failed.status, failed.error.kind) == ("failed", "unavailable")

    agent, asking = await run(AskPerson())
    await timeless.send(asking, "Use 42.")
    assert results(await timeless.run(agent, id=asking.id)) == ["Use 42."]

    agent, sleeping = await run(WaitAndRetry(5))
    assert reasons(sleeping) == ["timer"]
    clock.now += 5
    assert results(await timeless.run(agent, id=sleeping.id)) == ["fetch 2"]


async def test_a_policy_escalates_from_fallback_to_alert_and_pause(timeless):
    spare = Service(name="spare")
    policy = Policy(Fallback(spare.tool, times=2), Pause(), severity="critical")
    service = Service(["unavailable"] * 3, on={"unavailable": policy}, breaker=None)
    agent = service.agent(3)
    run = await timeless.run(agent)

    assert (results(run), reasons(run)) == (["spare 1", "spare 2"], ["paused"])
    assert [(n.topic, n.severity) for n in await of_type(timeless, run, "notice")] == [
        ("alert", "critical")
    ]
    await timeless.resume(run)
    assert results(await timeless.run(agent, id=run.id))[2] == "fetch 4"


async def test_a_success_or_the_cooldown_ends_a_streak(timeless, clock):
    async def slow_spare(n: int) -> str:
        clock.now += 100 * (n == 2)
        return "spare"

    policy = Policy(Fallback(tool(slow_spare, effect="read"), times=1), Fail(), cooldown=99)
    service = Service(
        ["timeout", None, "timeout", "timeout", "timeout"], on={"timeout": policy}, breaker=None
    )
    run = await timeless.run(service.agent(5))
    assert results(run) == ["spare", "fetch 2", "spare", "spare", "ToolError"]


async def test_a_chain_falls_back_to_another_tool_and_then_to_the_last_good_result(engine, home):
    spare = Service([None, *["network"] * 6], name="spare", on=AT_ONCE)
    service = Service(
        itertools.chain([None], down()), on=NO_RETRY, fallback=[spare.tool, LAST_GOOD], breaker=None
    )
    agent = service.agent()
    good, second = await engine.run(agent), await engine.run(agent)
    async with Engine(home=home) as other:
        stale = await other.run(service.agent(2))

    assert [run.degraded for run in (good, second, stale)] == [False, True, True]
    assert (
        agent.prompt(second).messages[1].text
        == "[fetch failed. This is from its fallback, spare.]\nspare 1"
    )
    assert results(stale) == ["fetch 1", "ToolError"]
    assert "may be stale" in agent.prompt(stale).messages[1].text


async def test_a_cached_read_is_reused_until_it_expires(timeless, clock):
    service = Service(cache=60)
    assert results(await timeless.run(service.agent(1))) == ["fetch 1"]
    clock.now += 59
    assert results(await timeless.run(service.agent(2))) == ["fetch 1", "fetch 2"]
    clock.now += 1
    assert results(await timeless.run(service.agent(2))) == ["fetch 3", "fetch 2"]


async def test_a_check_turns_a_bad_result_into_a_classified_error(timeless):
    def throttled(result):
        if result == "fetch 1":
            raise ToolError("the body says: slow down", kind="rate_limit")
        return result != "fetch 3" or "the search found nothing"

    run = await timeless.run(Service(check=throttled, on=AT_ONCE).agent(2))
    error = run.steps[1].observations[0].error
    assert results(run)[0] == "fetch 2"
    assert (error.layer, error.kind, error.message) == (
        "observation",
        "check_failed",
        "the search found nothing",
    )


@pytest.mark.parametrize(
    ("permit", "outcome"),
    [
        (
            lambda run, action: action.args["n"] == 0 or "only the first",
            ["fetch 1", "NotPermitted"],
        ),
        (lambda run, action: None, ["NotPermitted"] * 2),
        (lambda run, action: 1 / 0, ["NotPermitted"] * 2),
    ],
)
async def test_the_permission_hook_must_say_yes(timeless, permit, outcome):
    assert results(await timeless.run(Service(effect="write").agent(2, permit=permit))) == outcome


async def test_a_breaker_opens_for_all_engines_and_lets_one_probe_through(engine, home):
    service = Service(["unavailable"] * 4, on=NO_RETRY, breaker=Breaker(cooldown=1), timeout=1)
    async with Engine(home=home) as other:
        assert results(await engine.run(service.agent(4))) == ["ToolError"] * 3 + ["BreakerOpen"]

        async def stampede():
            until = await engine.services.breakers.open_until("fetch")
            await asyncio.sleep(until - engine.services.clock())
            runs = await asyncio.gather(*(e.run(service.agent()) for e in [engine, other] * 10))
            return [results(run)[0] for run in runs]

        assert sorted(await stampede()) == ["BreakerOpen"] * 19 + ["ToolError"]
        assert "fetch 5" in await stampede()

        async def closed():
            return "BreakerOpen" not in results(await other.run(service.agent()))

        await eventually(closed)


async def test_a_breaker_counts_calls_in_a_row_and_only_transient_failures(timeless):
    kinds = ["timeout"] * 6 + [None] + ["timeout"] * 6 + ["not_found"] * 5
    assert "BreakerOpen" not in results(await timeless.run(Service(kinds, on=AT_ONCE).agent(11)))


async def test_an_open_breaker_goes_straight_to_the_fallback(timeless):
    service = Service(down(), on=AT_ONCE, fallback=[Service(name="spare").tool])
    assert results(await timeless.run(service.agent(5))) == [f"spare {n}" for n in range(1, 6)]
    assert service.calls == 9


async def test_a_healthy_call_makes_no_request_but_its_commit(engine):
    agent = Service(effect="write").agent(15, tools=[Service(name="extra", optional=True).tool])
    await engine.run(agent)
    sent = engine.log.requester.client.stats
    before = sent["out_msgs"]
    await engine.run(agent)
    # The start, 15 intents and the end; three shared values may be refreshed in the background.
    assert 17 <= sent["out_msgs"] - before <= 20


async def test_lean_mode_withdraws_optional_tools_and_gives_them_back(timeless, clock):
    service, extra = (
        Service(down(), on=NO_RETRY, breaker=None),
        Service(name="extra", optional=True),
    )
    await timeless.run(service.agent(4, tools=[extra.tool], lean_mode=LeanMode(min_calls=4)))
    await asyncio.sleep(0)

    agent = scripted(
        Call("extra"),
        Call("ask"),
        Call("extra"),
        tools=[service.tool, extra.tool, tool(lambda: None, name="ask", approve=True)],
    )
    async with Engine(backend=timeless.backend) as other:
        run = await other.run(agent)
        shown = agent.prompt(run)
        assert [t.name for t in shown.tools] == ["fetch", "ask"]
        assert "Lean mode is on, because fetch" in shown.messages[0].text

        clock.now += 601
        await other.approve(run, "c2-1")
        assert results(await other.run(agent, id=run.id)) == ["UnknownTool", None, "extra 1"]


async def test_lean_mode_holds_here_before_the_store_has_it(timeless, monkeypatch):
    store_answers, put = asyncio.Event(), timeless.backend.kv.put

    async def slow_put(*arguments):
        await store_answers.wait()
        return await put(*arguments)

    monkeypatch.setattr(timeless.backend.kv, "put", slow_put)
    service, extra = Service(down(), on=NO_RETRY, breaker=None), Service(name="x", optional=True)
    run = await timeless.run(service.agent(4, tools=[extra.tool], lean_mode=LeanMode(min_calls=4)))
    store_answers.set()
    assert run.withdrawn == ("x",)


async def test_concurrency_and_rate_are_limited_across_runs(engine):
    running, peak, starts = 0, 0, []

    @tool(effect="read", concurrency=2, rate=Rate(4, per=0.1))
    async def limited() -> None:
        nonlocal running, peak
        starts.append(asyncio.get_running_loop().time())
        running += 1
        peak = max(peak, running)
        await asyncio.sleep(0.005)
        running -= 1

    agent = scripted([Call("limited")] * 4, tools=[limited])
    await asyncio.gather(*(engine.run(agent) for _ in range(3)))

    assert (peak, len(starts)) == (2, 12)
    assert starts[8] - starts[0] > 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"effect": "wirte"},
        {"timeout": 0},
        {"on": {"timout": Retry()}},
        {"on": {"timeout": Retry}},
        {"effect": "write", "cache": 5},
        {"effect": "write", "fallback": [LAST_GOOD]},
        {"key": str},
        {"fallback": [Service(name="writer", effect="write").tool]},
        {"fallback": [Service(name="gated", approve=True).tool]},
        {"name": "two words"},
    ],
    ids=lambda options: ",".join(options),
)
def test_an_unsafe_or_mistyped_declaration_is_refused(options):
    with pytest.raises(InvalidInput):
        Service(**options)


async def test_timeouts_that_other_calls_overtook_do_not_open_the_breaker(engine):
    @tool(effect="read", on=NO_RETRY)
    async def fetch(slow: bool) -> None:
        await asyncio.sleep(0.1 if slow else 0.01)
        if slow:
            raise TimeoutError

    calls = [Call("fetch", {"slow": slow}) for slow in (True, True, True, False)]
    run = await engine.run(scripted(calls, calls[3], tools=[fetch]))
    assert results(run) == ["TimeoutError"] * 3 + [None] * 2


@pytest.mark.parametrize(("answer", "opens"), [(Happened(), False), (NotFound(), True)])
async def test_a_write_counts_against_its_breaker_only_if_it_stays_in_doubt(
    timeless, answer, opens
):
    agent = Service(down(), effect="write", reconcile=lambda: answer).agent()
    runs = [await timeless.run(agent) for _ in range(4)]
    assert (results(runs[-1]) == ["BreakerOpen"]) == opens


async def test_a_busy_tool_opens_its_breaker_before_any_call_has_given_up(timeless):
    service = Service(down(), on={"transient": Retry(backoff=1000, max_delay=1000)})
    runs = [await timeless.run(service.agent()) for _ in range(20)]
    assert (service.calls, results(runs[-1])) == (12, ["BreakerOpen"])
