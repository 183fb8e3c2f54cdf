import asyncio
from datetime import timedelta

import pytest

from backtrail import Agent, Ask, Call, Engine, Limits, Reply, ToolContext, ask_person, sleep, tool
from backtrail.errors import InvalidInput
from support.agents import of_type, reasons, results, scripted
from support.waiting import eventually


class Shop:
    def __init__(self):
        self.done = []

    def agent(self, *turns, threshold=100, effect="write", **options):
        @tool(approve=lambda args: args.amount > threshold, effect=effect)
        async def refund(amount: float) -> float:
            self.done.append(amount)
            return amount

        @tool
        async def email() -> str:
            self.done.append("email")
            return "sent"

        return scripted(*turns, tools=[refund, email, ask_person, sleep], **options)


@pytest.fixture
def shop():
    return Shop()


def refund(amount):
    return Call("refund", {"amount": amount})


class Gate:
    """A tool that stays under way until the test lets it end."""

    def __init__(self, effect):
        self.entered, self.release = asyncio.Event(), asyncio.Event()
        self.tool = tool(self.slow, effect=effect)

    async def slow(self) -> str:
        self.entered.set()
        await self.release.wait()
        return "slow result"

    async def start(self, engine, agent):
        task = asyncio.create_task(engine.run(agent, "go", id="r"))
        await self.entered.wait()
        return task


async def test_an_approval_only_appends_and_the_next_run_goes_on(engine, shop):
    agent = shop.agent(refund(5), refund(500))
    run = await engine.run(agent, "go")
    assert (run.status, reasons(run), shop.done) == ("waiting", ["approval"], [5])

    run = await engine.approve(run.id, run.waiting[0].call_id, by="ops", reason="known customer")
    assert (run.status, shop.done) == ("running", [5])

    run = await engine.run(agent, id=run.id)
    assert (run.status, shop.done) == ("completed", [5, 500])
    assert [(d.by, d.reason) for d in run.decisions] == [("ops", "known customer")]


@pytest.mark.parametrize(
    ("effect", "outcome"),
    [("read", ["Rejected", 200, 300]), ("write", ["Rejected", "Skipped", "Skipped"])],
)
async def test_each_answer_reaches_its_own_call(engine, home, shop, effect, outcome):
    agent = shop.agent([refund(101), refund(200), refund(300)], effect=effect)
    run = await engine.run(agent, "go")
    first, second, third = (wait.call_id for wait in run.waiting)
    await engine.approve(run, third)
    await engine.reject(run, first)

    async with Engine(home=home) as restarted:
        assert [w.call_id for w in (await restarted.run(agent, id=run.id)).waiting] == [second]
        await restarted.approve(run, second)
        await restarted.approve(run, second)
        run = await restarted.run(agent, id=run.id)

    assert results(run) == outcome
    assert sorted(shop.done) == [result for result in outcome if isinstance(result, int)]
    assert len(await of_type(engine, run, "approved")) == 2


async def test_a_deploy_that_raises_the_threshold_does_not_free_a_waiting_call(engine, shop):
    run = await engine.run(shop.agent(refund(500), version="1"), "go")
    deployed = shop.agent(refund(500), threshold=1000, version="2")

    assert reasons(await engine.run(deployed, id=run.id)) == ["approval"]
    await engine.reject(run, "c1-1")
    run = await engine.run(deployed, id=run.id)
    assert (results(run), shop.done, run.version) == (["Rejected"], [], "2")


async def test_a_tool_that_has_gone_is_a_named_error(engine, shop):
    run = await engine.run(shop.agent(refund(500)), "go")
    await engine.approve(run, "c1-1")
    run = await engine.run(scripted(version="2"), id=run.id)
    assert (run.status, results(run)) == ("completed", ["ToolGone"])


async def test_no_email_follows_a_rejected_refund(engine, shop):
    agent = shop.agent([refund(500), Call("email")])
    run = await engine.run(agent, "go")
    await engine.reject(run, "c1-1", by="Ops", reason="looks like fraud")
    run = await engine.run(agent, id=run.id)

    assert shop.done == []
    rejected, skipped = (m.text for m in agent.prompt(run).messages if m.role == "tool")
    assert "Rejected by Ops: looks like fraud" in rejected
    assert "because refund" in skipped


async def test_nan_cannot_slip_under_a_threshold(timeless, shop):
    run = await timeless.run(shop.agent([refund("nan")], [refund(float("inf"))]))
    assert (results(run), shop.done) == (["InvalidArguments"] * 2, [])


async def test_a_malformed_or_conflicting_decision_is_refused_before_it_is_stored(engine, shop):
    agent = shop.agent([refund(500), refund(600)])
    run = await engine.run(agent, "go")
    run = await engine.approve(run, "c1-1", by="Ops")
    refusals = [
        (lambda: engine.reject(run, "c1-1"), "approved by Ops, which is final"),
        (lambda: engine.approve(run, "c9-9"), "Calls that are: c1-2"),
        (lambda: engine.approve(run, None), "call_id"),
        (lambda: engine.resolve(run, "c1-2", happened=True), "not in doubt"),
        (lambda: engine.resolve(run, "c1-2", happened="no"), "valid boolean"),
        (lambda: engine.send(run, "hi", call_id="c1-2"), "not a question"),
        (lambda: engine.send(run, {"text": "hi"}), "valid string"),
        (lambda: engine.correct(run, "c1-1", 1), "paused"),
        (lambda: engine.verdict(run, True), "ended run"),
        (lambda: engine.run(agent, "next", continues=run), "only an ended run"),
    ]
    for decide, why in refusals:
        with pytest.raises(InvalidInput, match=why):
            await decide()
    assert await engine.load(run) == run


async def test_of_two_racing_answers_exactly_one_stands(engine, shop):
    run = await engine.run(shop.agent(refund(500)), "go")
    answers = await asyncio.gather(
        engine.approve(run, "c1-1"), engine.reject(run, "c1-1"), return_exceptions=True
    )
    assert sum(isinstance(answer, InvalidInput) for answer in answers) == 1
    assert len((await engine.load(run)).decisions) == 1


async def test_a_message_during_a_call_follows_its_result(engine):
    gate = Gate("write")
    agent = scripted(Call("slow"), tools=[gate.tool])
    task = await gate.start(engine, agent)
    await engine.send("r", "Also this.")
    gate.release.set()

    assert [(m.role, m.text) for m in agent.prompt(await task).messages] == [
        ("user", "go"),
        ("assistant", ""),
        ("tool", "slow result"),
        ("user", "Also this."),
        ("assistant", "done"),
    ]


async def test_a_message_that_the_answer_missed_gets_another_turn(engine):
    async def model(run):
        if not run.said:
            await engine.send(run, "Wait!")
        return Reply(answer=f"heard {len(run.unread)}")

    agent = Agent("chat", model)
    run = await engine.run(agent, "go")
    assert [m.text for m in agent.prompt(run).messages] == ["go", "heard 0", "Wait!", "heard 1"]


async def test_a_question_waits_for_send(engine, shop):
    agent = shop.agent(Call("ask_person", {"question": "Which order?"}))
    run = await engine.run(agent, "go")
    assert [(w.reason, w.detail) for w in run.waiting] == [("input", "Which order?")]

    await engine.send(run, "17")
    assert results(await engine.run(agent, id=run.id)) == ["17"]
    with pytest.raises(InvalidInput, match="continues"):
        await engine.send(run, "too late")


async def test_pause_correct_and_resume(engine):
    gate = Gate("write")
    agent = scripted(Call("slow"), tools=[gate.tool])
    task = await gate.start(engine, agent)
    await engine.pause("r")
    gate.release.set()
    run = await task
    assert (reasons(run), results(run)) == (["paused"], ["slow result"])
    assert await engine.run(agent, id="r") == run

    await engine.correct("r", "c1-1", {"fixed": True}, by="ops")
    await engine.resume("r")
    run = await engine.run(agent, id="r")

    assert (run.status, results(run)) == ("completed", [{"fixed": True}])
    assert (await of_type(engine, run, "observation"))[0].output == "slow result"


async def test_cancel_interrupts_a_read(engine):
    gate = Gate("read")
    task = await gate.start(engine, scripted(Call("slow"), tools=[gate.tool]))
    await engine.cancel("r")
    run = await task
    assert (run.status, results(run)) == ("cancelled", ["Stopped"])


async def test_cancel_lets_a_write_finish_and_starts_no_other(engine):
    gate = Gate("write")
    task = await gate.start(engine, scripted([Call("slow"), Call("slow")], tools=[gate.tool]))
    await engine.cancel("r")
    await asyncio.sleep(0.05)
    gate.release.set()
    run = await task
    assert (run.status, results(run)) == ("cancelled", ["slow result", "Stopped"])


async def test_a_waiting_run_is_cancelled_without_a_worker(engine, shop):
    run = await engine.run(shop.agent(refund(500)), "go")
    assert (await engine.cancel(run)).status == "cancelled"
    assert (await engine.cancel(run)).status == "cancelled"
    with pytest.raises(InvalidInput, match="ended as cancelled"):
        await engine.approve(run, "c1-1")


async def test_a_timer_is_durable(timeless, clock, shop):
    agent = shop.agent(Call("sleep", {"seconds": 3600}))
    run = await timeless.run(agent, "go")
    assert [(w.reason, w.until) for w in run.waiting] == [("timer", clock.now + 3600)]

    clock.now += 3599
    assert await timeless.run(agent, id=run.id) == run
    clock.now += 1
    assert (await timeless.run(agent, id=run.id)).status == "completed"


async def test_an_absurd_timer_is_an_error_for_the_model(timeless, shop):
    assert results(await timeless.run(shop.agent(Call("sleep", {"seconds": 1e300})))) == [
        "InvalidResult"
    ]


async def test_waits_expire(timeless, clock, shop):
    question = Call("ask_person", {"question": "Sure?"})
    agent = shop.agent([refund(500), question], limits=Limits(wait=timedelta(days=1)))
    run = await timeless.run(agent, "go")
    clock.now += 86_400

    with pytest.raises(InvalidInput, match="run out"):
        await timeless.approve(run, "c1-1")
    run = await timeless.run(agent, id=run.id)
    assert (run.status, results(run), shop.done) == ("completed", ["NoAnswer"] * 2, [])


async def test_a_deadline_ends_a_waiting_run(timeless, clock, shop):
    agent = shop.agent(refund(500))
    run = await timeless.run(agent, "go", deadline=60)
    assert run.wake_at == clock.now + 60
    clock.now += 60
    run = await timeless.run(agent, id=run.id)
    assert (run.status, run.error.type) == ("failed", "Deadline")


async def test_a_deadline_interrupts_the_model(engine):
    async def stuck(run):
        await asyncio.sleep(600)

    run = await engine.run(Agent("stuck", stuck, limits=Limits(seconds=0.1)), "go")
    assert (run.status, run.error.kind) == ("failed", "limit")


async def test_follow_yields_events_and_progress_live_across_a_wait(engine):
    seen = []

    @tool(effect="read")
    async def long(ctx: ToolContext) -> Ask:
        await eventually(lambda: asyncio.sleep(0, "action" in seen))
        ctx.progress("half way", 0.5)
        await eventually(lambda: asyncio.sleep(0, "progress" in seen))
        return Ask("Go on?")

    agent = scripted(Call("long"), tools=[long])
    task = asyncio.create_task(engine.run(agent, "go", id="r"))
    async for event in engine.follow("r"):
        seen.append(event.type)
        if event.type == "run.suspended":
            await task
            await engine.send("r", "yes")
            await engine.run(agent, id="r")

    seen.remove("progress")
    assert seen == [event.type for event in await engine.events("r")]
