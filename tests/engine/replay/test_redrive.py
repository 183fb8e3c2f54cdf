import asyncio
from dataclasses import replace

import pytest
from pydantic import BaseModel

from backtrail import (
    Agent,
    AskPerson,
    Call,
    Reply,
    Review,
    ToolContext,
    ToolError,
    ask_person,
    tool,
)
from backtrail.cli.replay_text import print_redrives
from backtrail.errors import InvalidInput
from backtrail.testing import ScriptedModel
from support.agents import reasons, results, scripted
from support.order_desk import desk

PAY = Call("refund", {"order": "17", "amount": 40})
GIVE_UP = Reply(gave_up=True)


async def redrive(debugger, agent, *runs):
    return await debugger.redrive(agent, await debugger.plan_redrive(agent, runs=runs))


async def test_a_mode_is_finished_once_and_without_a_second_payment(memory, debugger, api):
    agent = desk(api.url)
    api.statuses = [200, 200, 404]
    await memory.run(agent, "go", id="after-paying")
    api.statuses = [404]
    await memory.run(agent, "go", id="before-paying")
    [mode] = await Review(memory).modes()

    plans = await debugger.plan_redrive(agent, mode=mode.id)
    assert {(p.run, p.step, len(p.writes)) for p in plans} == {
        ("after-paying", 3, 1),
        ("before-paying", 1, 0),
    }
    assert len(api.paid) == 1

    racing = await asyncio.gather(debugger.redrive(agent, plans), debugger.redrive(agent, plans))
    assert [each.status for done in racing for each in done] == ["completed"] * 4
    again = await debugger.plan_redrive(agent, mode=mode.id)
    assert [(each.plan, each.status) for each in again] == [("exists", "completed")] * 2
    assert len(api.paid) == 2
    assert (await Review(memory).report(all=True)).runs.total == 2


async def test_the_same_write_is_answered_and_a_different_one_waits(memory, debugger, api):
    run = await memory.run(desk(api.url, model=ScriptedModel(PAY, GIVE_UP)), "go")
    today = desk(api.url, model=ScriptedModel(PAY, Call("refund", PAY.args | {"amount": 41})))

    [done] = await redrive(debugger, today, run)

    new = await memory.load(done.id)
    assert (results(new), reasons(new), len(api.paid)) == ([1], ["approval"], 1)


async def test_a_redrive_of_a_redrive_still_knows_the_first_payment(memory, debugger, api):
    run = await memory.run(desk(api.url, model=ScriptedModel(PAY, GIVE_UP)), "go")
    [first] = await redrive(debugger, desk(api.url, model=ScriptedModel(GIVE_UP)), run)
    [second] = await redrive(debugger, desk(api.url, model=ScriptedModel(PAY, "Done.")), first.id)
    assert (first.status, second.status, len(api.paid)) == ("failed", "completed", 1)
    [again] = await redrive(debugger, desk(api.url, model=ScriptedModel(PAY, "Done.")), run)
    assert (again.run, again.id, again.status, len(api.paid)) == (run.id, second.id, "completed", 1)


async def test_a_write_from_the_record_changes_the_working_data_as_it_did(memory, debugger):
    class Receipts(BaseModel):
        numbers: list[int] = []

    @tool
    def pay(ctx: ToolContext) -> None:
        ledger.append(1)
        ctx.data.numbers.append(len(ledger))

    def agent(last):
        return Agent("test", ScriptedModel(Call("pay"), last), tools=[pay], data=Receipts)

    ledger = []
    run = await memory.run(agent(GIVE_UP), "go")
    fork = await debugger.fork(run, agent("Done."), at=1)
    assert (fork.status, fork.data, ledger) == ("completed", {"numbers": [1]}, [1])


async def test_a_failed_redrive_says_what_to_run_next(memory, debugger, api, capsys):
    agent = desk(api.url, model=ScriptedModel(GIVE_UP))
    await redrive(debugger, agent, run := await memory.run(agent, "go", id="u"))
    print_redrives(await debugger.plan_redrive(agent, runs=[run]), "app.py:agent", done=False)
    assert "backtrail redrive u.redrive --app app.py:agent" in capsys.readouterr().out


async def test_a_write_that_raised_after_paying_blocks_it_even_if_allowed(memory, debugger, api):
    run = await memory.run(desk(api.url, receipt="renamed"), "go")

    [plan] = await debugger.plan_redrive(desk(api.url), runs=[run], allow=["refund"])

    assert (plan.plan, "in doubt" in plan.reason, len(api.paid)) == ("blocked", True, 1)


def paying(ledger, error=None, effect="write", **options):
    @tool(effect=effect, **options)
    def refund(order: str, amount: float):
        ledger.append(amount)
        if error:
            raise error

    return Agent("test", ScriptedModel(PAY, GIVE_UP if error else "Done."), tools=[refund])


@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_a_declined_write_is_held(memory, debugger, effect):
    ledger = []
    run = await memory.run(paying(ledger, ToolError("mail server said no"), effect), "go")

    [done] = await redrive(debugger, paying(ledger, effect=effect), run)

    assert (done.status, done.unproven, ledger) == ("waiting", ("refund",), [40])
    assert [call.tool for call in done.held] == ["refund"]


async def test_the_user_s_word_runs_a_declined_write_and_holds_on_resuming(memory, debugger):
    ledger = []
    run = await memory.run(paying([], ToolError("typo")), "go")
    today = paying(ledger, approve=True)
    with pytest.raises(InvalidInput, match="no tool 'refnud'"):
        await debugger.plan_redrive(today, runs=[run], allow=["refnud"])
    plans = await debugger.plan_redrive(today, runs=[run], allow=["refund"])
    assert plans[0].asks_before == ()
    [waiting] = await debugger.redrive(today, plans)
    await memory.approve(waiting.id, waiting.held[0].call_id)

    [done] = await redrive(debugger, today, run)

    assert (done.status, ledger) == ("completed", [40])


@pytest.mark.parametrize(("atomic", "happened"), [(True, None), (False, False)])
async def test_a_write_that_was_not_made_runs_again(memory, debugger, atomic, happened):
    ledger, error = [], ToolError("closed", "business_rule", happened=happened)
    run = await memory.run(paying([], error, atomic=atomic), "go")

    [done] = await redrive(debugger, paying(ledger, atomic=atomic), run)

    assert (done.status, done.asks_before, ledger) == ("completed", (), [40])


async def test_one_approval_lets_a_redrive_take_the_key_of_a_declined_write(memory, debugger):
    ledger, keyed = [], {"key": lambda args: args.order}
    run = await memory.run(paying([], ToolError("closed"), **keyed), "go")
    [waiting] = await redrive(debugger, paying(ledger, **keyed), run)
    await memory.approve(waiting.id, waiting.held[0].call_id)

    [done] = await redrive(debugger, paying(ledger, **keyed), run)

    assert (done.status, ledger) == ("completed", [40])


async def test_an_undone_write_is_made_again(memory, debugger):
    ledger = []
    book = tool(lambda: ledger.append("book"), name="book", undo=lambda: ledger.append("undo"))

    def agent(check, last):
        model = ScriptedModel(Call("book"), Call("check"), last)
        return Agent("test", model, tools=[book, tool(check, name="check", effect="read")])

    run = await memory.run(agent(lambda: 1 / 0, GIVE_UP), "go")
    [done] = await redrive(debugger, agent(lambda: 1, "Done."), run)

    assert (done.step, done.status, ledger) == (1, "completed", ["book", "undo", "book"])


async def test_what_blocks_a_redrive(memory, debugger):
    @tool
    def pay():
        raise ToolError("no reply", "timeout")

    agent = scripted(Call("pay"), tools=[pay])
    await memory.run(agent, "go", id="doubt")
    await memory.run(scripted(), "go", id="good")
    failed = await memory.verdict(await memory.run(scripted(), "go", id="taken"), False)
    await memory.run(scripted(), "go", id="taken.redrive")
    fork = await debugger.fork(failed, scripted(), at=1)
    ends = await memory.log.ends()

    done = await redrive(debugger, agent, "doubt", "good", "taken", fork)

    assert {each.plan for each in done} == {"blocked"}
    for each, why in zip(done, ["in doubt", "did not fail", "another run", "a fork"], strict=True):
        assert why in each.reason
    assert await memory.log.ends() == ends


async def failed_before_paying(memory, api):
    api.statuses = [404]
    return await memory.run(desk(api.url), "go", id="r")


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_payment_allowed_in_a_fork_is_not_repeated(memory, debugger, api, depth):
    agent, run = desk(api.url), await failed_before_paying(memory, api)
    parent = run if depth == 1 else await debugger.fork(run, agent, at=1)
    await debugger.fork(parent, agent, at=1, allow=["refund"])
    assert len(api.paid) == 1

    [done] = await redrive(debugger, agent, run)

    assert (done.status, len(done.writes), len(api.paid)) == ("completed", 1, 1)


async def test_a_payment_approved_in_a_fork_holds_the_redrive_s(memory, debugger, api):
    agent, run = desk(api.url), await failed_before_paying(memory, api)
    fork = await debugger.fork(run, agent, at=1)
    await memory.approve(fork, fork.waiting[0].call_id)

    [done] = await redrive(debugger, agent, run)
    await memory.run(agent, id=fork.id)

    assert (done.status, len(api.paid)) == ("waiting", 1)


async def test_a_fork_that_wrote_nothing_leaves_the_redrive_to_pay(memory, debugger, api):
    agent, run = desk(api.url), await failed_before_paying(memory, api)
    held = await debugger.fork(run, agent, at=1)
    await debugger.fork(held, agent, at=2, results={"refund": 7})

    [done] = await redrive(debugger, agent, run)

    assert (done.status, done.writes, len(api.paid)) == ("completed", (), 1)


async def test_a_fork_s_write_in_doubt_blocks_the_redrive(memory, debugger, api):
    @tool
    def refund(order: str, amount: float):
        raise ToolError("no reply", "timeout")

    run = await failed_before_paying(memory, api)
    await debugger.fork(run, scripted(PAY, tools=[refund]), at=1, id="f", allow=["refund"])

    [done] = await redrive(debugger, desk(api.url), run)

    assert (done.plan, "fork 'f'" in done.reason, api.paid) == ("blocked", True, [])


async def test_a_waiting_redrive_is_not_resumed_once_a_fork_has_paid(memory, debugger, api):
    run, ask = await failed_before_paying(memory, api), Call("ask_person", {"question": "Pay?"})
    agent = desk(api.url, model=ScriptedModel(ask, PAY, "Done."))
    agent = replace(agent, tools=[*agent.tools, ask_person])
    [waiting] = await redrive(debugger, agent, run)
    await debugger.fork(run, desk(api.url), at=1, allow=["refund"])
    await memory.send(waiting.id, "Yes.")

    [again] = await redrive(debugger, agent, run)

    assert (again.plan, len(api.paid)) == ("blocked", 1)


async def test_a_write_whose_tool_was_renamed_waits_for_approval(memory, debugger, api):
    run = await memory.run(desk(api.url, model=ScriptedModel(PAY, GIVE_UP)), "go")
    today = desk(api.url, model=ScriptedModel(Call("pay_back", PAY.args), "Done."))
    today = replace(today, tools=[replace(today.by_name["refund"], name="pay_back")])

    [done] = await redrive(debugger, today, run)

    assert (done.status, len(api.paid)) == ("waiting", 1)


async def test_a_failed_write_that_a_person_answered_for_is_held(memory, debugger):
    @tool(on={"business_rule": AskPerson()})
    def pay():
        raise ToolError("card declined", kind="business_rule")

    agent = Agent("payer", ScriptedModel(Call("pay"), GIVE_UP), tools=[pay])
    run = await memory.send(await memory.run(agent, "go"), "It cannot be fixed now.")
    run = await memory.run(agent, id=run.id)

    today = replace(agent, model=ScriptedModel(Call("pay"), Call("pay")))
    [done] = await redrive(debugger, today, run)
    assert reasons(await memory.load(done.id)) == ["approval"]
