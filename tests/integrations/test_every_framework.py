"""What `durable` promises whatever the framework, with the real packages and a real HTTP server."""

import asyncio
from functools import partial

import pytest

from backtrail import Debugger, Engine, Feed, Image, ToolError, Trigger, Worker
from backtrail.errors import InvalidInput
from backtrail.testing import assert_fixed, assert_same
from support.agents import of_type, reasons, results
from support.flows import finish, fixture_of, resumed_after_each_event
from support.waiting import ended
from support.wrapped_agents import FRAMEWORKS, TOOLS, TURNS, Shop

ANSWER = "Done: order 1 | order 2 | paid 40"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=FRAMEWORKS)
def build(request, provider, shop):
    return partial(FRAMEWORKS[request.param], provider.url, deps=lambda run: shop)


async def test_requests_are_thoughts_and_calls_are_actions(engine, build, provider, shop):
    agent = build()
    run = await engine.run(agent, "Refund me.")
    assert (reasons(run), shop.payments) == (["approval"], []), run.error
    run = await finish(engine, agent, run)
    assert (run.output, shop.payments, provider.asked) == (ANSWER, [("1", 40)], [0, 1, 2])
    assert [[(a.tool, a.args) for a in step.actions] for step in run.steps] == TURNS[:2]
    assert [step.thought for step in run.steps] == ["Turn 0.", "Turn 1."]
    assert [action.effect for step in run.steps for action in step.actions] == ["read"] * 2 + [
        "write"
    ]
    assert (run.usage.input_tokens, run.cost) == (300, pytest.approx(3 * 0.00035))


async def test_a_kill_after_each_event_pays_once(build, provider, shop):
    def reset():
        shop.payments.clear()
        provider.requests.clear()

    last_prompts = []
    async for before, run in resumed_after_each_event(build(), "Refund me.", reset, "paid 40"):
        last_prompts += [request["messages"] for request in provider.requests[-1:]]
        assert last_prompts[-1] == last_prompts[0]
        recorded = sum(event.type == "thought" for event in before)
        paid_before = sum(event.type == "intent" for event in before)
        assert (run.output, paid_before + len(shop.payments)) == (ANSWER, 1), run.error
        assert provider.asked == [0, 1, 2][recorded:]


async def test_two_engines_that_resume_at_once_pay_once(engine, build, provider, shop):
    run = await engine.approve(await engine.run(build(), "Refund me."), "c2-1")
    async with Engine(backend=engine.backend) as other:
        runs = await asyncio.gather(*(each.run(build(), id=run.id) for each in (engine, other)))
    assert ([run.output for run in runs], shop.payments) == ([ANSWER] * 2, [("1", 40)])


async def test_a_rejection_and_a_tool_error_are_told_to_the_model(engine, build, shop):
    agent, shop.faults["lookup"] = build(), ToolError("No such order.", "not_found")
    run = await engine.reject(await engine.run(agent, "Refund me."), "c2-1", reason="Too much")
    run = await engine.run(agent, id=run.id)
    assert ("No such order." in run.output, "Too much" in run.output) == (True, True)
    assert shop.payments == []


async def test_a_write_that_raises_is_in_doubt_whatever_the_framework_would_do(engine, build, shop):
    agent, shop.faults["pay"] = build(), TimeoutError("the reply was lost")
    run = await engine.approve(await engine.run(agent, "Refund me."), "c2-1")
    run = await engine.run(agent, id=run.id)
    assert reasons(run) == ["in_doubt"]
    assert (await finish(engine, agent, run, "paid 40")).output == ANSWER
    assert len(shop.payments) == 1


async def test_the_options_of_a_tool_apply(engine, build, shop):
    agent = build(tools=TOOLS | {"pay": {"key": lambda args: f"{args.order_id} {args.amount}"}})
    for _ in range(2):
        assert (await finish(engine, agent, await engine.run(agent, "Refund me."))).output == ANSWER
    assert len(shop.payments) == 1
    with pytest.raises(InvalidInput, match="no tool 'lokup'"):
        build(tools={"lokup": {"effect": "read"}})
    with pytest.raises(InvalidInput, match="cannot run in another process"):
        build(tools={"lookup": {"process": True}})  # it takes the framework's context


@pytest.mark.sweep
async def test_a_tool_can_have_another_name_in_the_log(engine, build):
    agent = build(tools=TOOLS | {"pay": {"name": "shop_pay"}})
    run = await finish(engine, agent, await engine.run(agent, "Refund me."))
    assert (run.output, run.steps[1].actions[0].tool) == (ANSWER, "shop_pay")


async def test_invalid_arguments_never_leave_a_write_in_doubt(engine, build, provider, shop):
    provider.turns = [[("pay", {"order_id": "1", "amount": "lots"})], "Sorry."]
    agent = build()
    run = await finish(engine, agent, await engine.run(agent, "Refund me."))
    assert (run.output, shop.payments) == ("Sorry.", []), run.error
    assert not await of_type(engine, run, "resolved")


async def test_the_engine_retries_a_providers_outage(engine, build, provider):
    provider.turns, provider.statuses = ["Hello."], [503]
    run = await engine.run(build(), "Hi.")
    failed, _ = await of_type(engine, run, "thought")
    assert (run.output, failed.error.kind, failed.error.layer) == (
        "Hello.",
        "unavailable",
        "thought",
    )
    assert not (await Debugger(engine).replay(run, build())).divergences


async def test_replay_pin_and_fork(engine, build, provider, shop, tmp_path):
    agent, debugger = build(), Debugger(engine)
    good = await finish(engine, agent, await engine.run(agent, "Refund me."))
    shop.faults["lookup"] = KeyError("total")
    bad = await engine.run(agent, "Refund me.")
    assert (bad.status, bad.error.layer, bad.error.type) == ("failed", "tool", "KeyError")
    provider.requests.clear()

    fixture = await fixture_of(engine, bad, tmp_path)
    with pytest.raises(AssertionError, match="total"):
        assert_fixed(fixture, agent)
    shop.faults.clear()
    assert_fixed(fixture, agent)
    assert_same(await fixture_of(engine, good, tmp_path), agent)
    assert (provider.asked, len(shop.payments)) == ([], 1)

    fork = await debugger.fork(good, agent, at=1, args={"c1-1": {"order_id": "9"}})
    assert results(fork) == ["order 9", "order 2", "paid 40"]
    assert (provider.asked, len(shop.payments)) == ([1, 2], 1)


async def test_an_eval_asks_the_model_and_makes_no_write(engine, build, provider, shop):
    agent, debugger = build(), Debugger(engine)
    run = await finish(engine, agent, await engine.run(agent, "Refund me."))
    provider.requests.clear()
    evaluation = await debugger.evaluate(agent, runs=[run.id])
    assert evaluation.to_json()["still_passing"] == [run.id]
    assert (provider.asked, len(shop.payments)) == ([0, 1, 2], 1)


@pytest.mark.parametrize("change", [{"instructions": "Be rude."}, {"model": "openai-chat:other"}])
@pytest.mark.sweep
async def test_forks_and_evals_try_a_change(engine, build, provider, shop, change, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    agent, debugger = build(), Debugger(engine)
    run = await finish(engine, agent, await engine.run(agent, "Refund me."))

    def sent():
        requests, provider.requests = provider.requests, []
        assert all(len(each["tools"]) == 2 for each in requests)
        told = [[m["content"] for m in r["messages"] if m["role"] == "system"] for r in requests]
        return list(zip((each["model"] for each in requests), told, strict=True))

    before = sent()
    changed = ("other", ["Be brief."]) if "model" in change else ("gpt-4o", ["Be rude."])
    fork = await debugger.fork(run, agent, at=2, **change)
    assert (fork.output, fork.usage.input_tokens, sent()) == (ANSWER, 200, [changed] * 2), (
        fork.error
    )
    assert not (await debugger.replay(fork, agent)).divergences
    evaluation = await debugger.evaluate(agent, runs=[run.id], **change)
    assert (evaluation.to_json()["still_passing"], sent()) == ([run.id], [changed] * 3)
    assert len(shop.payments) == 1
    await finish(engine, agent, await engine.run(agent, "Refund me."))
    assert sent() == before


async def test_messages_and_earlier_runs_reach_the_model(engine, build, provider):
    agent = build()
    provider.turns = [*TURNS, "And more.", "Goodbye."]
    run = await engine.send(await engine.run(agent, "Refund me."), "Also this.")
    run = await finish(engine, agent, run)
    assert run.output == "And more."
    assert provider.requests[-1]["messages"][-1] == {"role": "user", "content": "Also this."}

    provider.turns = ["Goodbye."]
    await engine.run(agent, ["Look.", Image.of(b"png")], continues=run)
    sent = str(provider.requests[-1]["messages"])
    for text in "Be brief.", "Refund me.", "paid 40", "And more.", "data:image/png;base64,cG5n":
        assert text in sent


async def test_streamed_text_reaches_those_who_follow_the_run(engine, build, provider):
    agent = build(stream=True)

    async def tokens():
        return "".join([e.text async for e in engine.follow("r") if e.type == "token"])

    following = asyncio.create_task(tokens())
    await asyncio.sleep(0)
    run = await finish(engine, agent, await engine.run(agent, "Refund me.", id="r"))
    assert (run.output, run.usage.input_tokens) == (ANSWER, 300)
    assert await following == f"Turn 0.Turn 1.{ANSWER}"


async def test_a_fork_of_a_failed_run_does_not_pay_again(engine, build, provider, shop):
    agent, provider.turns = build(), [TURNS[1], TURNS[0], TURNS[2]]
    shop.faults["lookup"] = KeyError("total")
    failed = await finish(engine, agent, await engine.run(agent, "Refund me."))
    shop.faults.clear()
    fork = await Debugger(engine).fork(failed, agent, at=1)
    assert (fork.output, len(shop.payments)) == ("Done: paid 40 | order 1 | order 2", 1)


async def test_a_trigger_starts_it_and_a_worker_drives_it_through_an_approval(home, build, shop):
    agent = build()
    trigger = Trigger("shop.returns", agent, id=lambda _: "r1", create_stream=True)
    async with Engine(home=home) as engine, Worker(engine, agent), Feed(engine, [trigger]):
        await engine.log.requester.request("shop.returns", b'"Refund me."')
        async for _ in engine.follow("r1", until="waiting"):
            pass
        await engine.approve("r1", "c2-1")
        assert ((await ended(engine, "r1")).output, shop.payments) == (ANSWER, [("1", 40)])
