"""Writes whose outcome is unknown, and business keys."""

import asyncio
import threading

import pytest

from backtrail import Call, CannotHappen, Happened, NotFound, Retry, ToolContext, tool
from backtrail.engine.runtime.interventions import append
from backtrail.errors import InvalidInput
from backtrail.events import Error, LateResult
from support.agents import of_type, reasons, results, scripted
from support.waiting import eventually


def paying(payments, **options):
    async def pay(ctx: ToolContext, order: str = "17", amount: float = 5) -> str:
        reply = await ctx.http.post(payments.url, json={"key": ctx.idempotency_key})
        return reply.raise_for_status().json()

    return tool(pay, **options)


async def test_a_slow_refund_is_paid_once_and_left_in_doubt(engine, payments):
    payments.may_answer.clear()
    run = await engine.run(scripted(Call("pay"), tools=[paying(payments, timeout=1)]))

    await eventually(lambda: asyncio.sleep(0, payments.ledger))
    assert (reasons(run), len(payments.ledger)) == (["in_doubt"], 1)
    assert len(await of_type(engine, run, "intent")) == 1


async def test_no_policy_can_repeat_a_write_after_a_5xx(engine, payments):
    payments.refusals.append((503, {}))
    pay = paying(payments, on={"transient": Retry(9)}, fallback=[paying(payments, name="other")])
    run = await engine.run(scripted(Call("pay"), tools=[pay]))
    assert (reasons(run), payments.ledger) == (["in_doubt"], [])


async def test_a_429_is_waited_out_and_the_write_made(engine, payments):
    payments.refusals.append((429, {"Retry-After": "1"}))
    run = await engine.run(scripted(Call("pay"), tools=[paying(payments, atomic=True)]))

    refused, _ = await of_type(engine, run, "observation")
    _, second = await of_type(engine, run, "intent")
    assert second.at >= refused.then.at == refused.at + 1
    assert results(run) == ["paid-1"]


async def test_a_429_does_not_excuse_an_earlier_request_of_the_same_attempt(engine, payments):
    @tool(atomic=True)
    async def pay_and_notify(ctx: ToolContext) -> None:
        await ctx.http.post(payments.url, json={})
        payments.refusals.append((429, {}))
        (await ctx.http.post(payments.url, json={})).raise_for_status()

    run = await engine.run(scripted(Call("pay_and_notify"), tools=[pay_and_notify]))
    assert (reasons(run), len(payments.ledger)) == (["in_doubt"], 1)


async def test_a_write_that_did_not_happen_is_tried_again_with_its_key(engine, payments):
    payments.refusals += [(500, {})] * 2
    agent = scripted(Call("pay"), Call("pay"), tools=[paying(payments)])
    run = await engine.run(agent)
    for _ in range(2):
        await engine.resolve(run, "c1-1", happened=False)
        run = await engine.run(agent, id=run.id)

    keys = [
        o.exchanges[0].request_body
        for o in await of_type(engine, run, "observation")
        if o.exchanges
    ]
    assert results(run) == ["paid-1", "paid-2"]
    assert keys[0] == keys[1] == keys[2] != keys[3]


async def test_a_cancelled_run_keeps_its_doubt_until_it_is_settled(engine, payments):
    payments.refusals.append((500, {}))
    agent = scripted(Call("pay"), tools=[paying(payments)])
    run = await engine.run(agent)

    assert reasons(await engine.cancel(run)) == ["in_doubt"]
    await engine.resolve(run, "c1-1", happened=False)
    assert ((await engine.run(agent, id=run.id)).status, payments.ledger) == ("cancelled", [])


async def test_an_idempotent_write_that_never_answers_ends_in_doubt(engine, payments):
    payments.refusals += [(500, {}), (429, {})]
    pay = paying(payments, effect="idempotent", on={"transient": Retry(2, backoff=0.001)})
    assert reasons(await engine.run(scripted(Call("pay"), tools=[pay]))) == ["in_doubt"]


@pytest.mark.parametrize(
    ("answer", "waits", "outcome"),
    [
        (Happened({"id": 1}), [], [{"id": 1}]),
        (CannotHappen(), [], ["paid-1"]),
        (NotFound(), ["in_doubt"], []),
        (None, ["in_doubt"], []),
        ([], ["in_doubt"], []),
        (KeyError(), ["in_doubt"], []),
    ],
)
async def test_only_cannot_happen_allows_a_retry(timeless, payments, answer, waits, outcome):
    def reconcile(order):
        assert order == "17"
        if isinstance(answer, Exception):
            raise answer
        return answer

    payments.refusals.append((500, {}))
    run = await timeless.run(scripted(Call("pay"), tools=[paying(payments, reconcile=reconcile)]))

    assert (reasons(run), results(run)) == (waits, outcome)
    assert len(payments.ledger) == isinstance(answer, CannotHappen)


async def test_reconcile_is_asked_again_when_the_run_is_resumed(timeless, payments):
    answers = [NotFound(), Happened("at last")]
    payments.refusals.append((500, {}))
    agent = scripted(Call("pay"), tools=[paying(payments, reconcile=lambda: answers.pop(0))])
    run = await timeless.run(agent)
    assert results(await timeless.run(agent, id=run.id)) == ["at last"]


async def test_the_late_result_of_a_thread_settles_its_doubt(engine):
    release = threading.Event()

    @tool(timeout=0.2)
    def pay() -> str:
        release.wait(60)
        return "paid late"

    agent = scripted(Call("pay"), tools=[pay])
    run = await engine.run(agent)
    assert reasons(run) == ["in_doubt"]

    release.set()
    await eventually(lambda: of_type(engine, run, "late_result"))
    assert results(await engine.run(agent, id=run.id)) == ["paid late"]


def keyed(payments, **args):
    return scripted(Call("pay", args), tools=[paying(payments, key=lambda args: args.order)])


async def test_one_key_is_paid_once_by_many_runs_at_once(engine, payments):
    agents = [keyed(payments, amount=5), keyed(payments, amount=5.0), keyed(payments)] * 4
    runs = await asyncio.gather(*map(engine.run, agents))

    assert [results(run) for run in runs] == [["paid-1"]] * 12
    assert results(await engine.run(keyed(payments, order="18"))) == ["paid-2"]
    assert results(await engine.run(keyed(payments, amount=6))) == ["KeyReused"]


async def test_a_key_in_doubt_makes_other_callers_wait(engine, payments):
    payments.refusals.append((500, {}))
    agent = keyed(payments)
    owner, other = await engine.run(agent), await engine.run(agent)
    assert reasons(other) == ["timer"]
    assert owner.id in other.waiting[0].detail

    await engine.resolve(owner, "c1-1", happened=True, output="found")
    await engine.run(agent, id=owner.id)
    assert (results(await engine.run(agent, id=other.id)), payments.ledger) == (["found"], [])


@pytest.mark.parametrize(("failures", "outcome"), [(2, ["found"]), (3, [])])
async def test_reconcile_is_retried_by_the_policy_of_its_tool(engine, payments, failures, outcome):
    asked = []

    def reconcile():
        asked.append(1)
        if len(asked) <= failures:
            raise ConnectionResetError
        return Happened("found")

    payments.refusals.append((500, {}))
    pay = paying(payments, reconcile=reconcile, on={"transient": Retry(3, backoff=0.001)})
    assert (results(await engine.run(scripted(Call("pay"), tools=[pay]))), len(asked)) == (
        outcome,
        3,
    )


async def test_the_late_failure_of_a_voided_attempt_leaves_its_retry_standing(timeless, payments):
    def void():
        return CannotHappen() if voiding else NotFound()

    voiding = False
    payments.refusals.append((500, {}))
    agent = scripted(Call("pay"), tools=[paying(payments, reconcile=void)])
    run = await timeless.run(agent)
    voiding = True
    await timeless.pause(run)
    run = await timeless.run(agent, id=run.id)
    refused = Error(layer="tool", kind="business_rule", message="this attempt was voided")
    await append(
        timeless.services, run.id, LateResult(at=0, call_id="c1-1", tool="pay", error=refused)
    )
    await timeless.resume(run)
    assert results(await timeless.run(agent, id=run.id)) == ["paid-1"]


def lost_reply(order: str = "17"):
    raise TimeoutError


@pytest.mark.parametrize("nested", [False, True])
async def test_a_word_on_one_attempt_does_not_settle_the_next(timeless, nested):
    agent = scripted(Call("lost_reply"), tools=[tool(lost_reply)])
    if nested:
        agent = scripted(Call("test", {"task": "go"}), name="lead", tools=[agent.as_tool()])
    (first,) = (await timeless.run(agent, "go", id="r")).waiting
    await timeless.resolve("r", first.call_id, happened=False, attempt=first.attempt)
    (second,) = (await timeless.run(agent, id="r")).waiting

    with pytest.raises(InvalidInput, match="attempt 2 of call c1-1 is in doubt, not 1"):
        await timeless.resolve("r", first.call_id, happened=False, attempt=first.attempt)
    await timeless.resolve("r", second.call_id, happened=True, attempt=second.attempt)
    assert (await timeless.run(agent, id="r")).status == "completed"


async def test_the_command_names_the_attempt_in_doubt(engine, cli):
    await engine.run(scripted(Call("lost_reply"), tools=[tool(lost_reply)]), "go", id="r")
    assert "--did-not-happen --attempt 1" in cli("pause", "r").stdout
    assert "not 2" in cli("resolve", "r", "c1-1", "--happened", "--attempt", 2).stderr


@pytest.mark.parametrize("status", [403, 409, 422])
async def test_a_repeat_that_is_turned_away_settles_nothing(engine, payments, status):
    payments.refusals += [(504, {}), (status, {})]
    pay = paying(payments, effect="idempotent", atomic=True, on={"transient": Retry(backoff=0.001)})
    assert reasons(await engine.run(scripted(Call("pay"), tools=[pay]))) == ["in_doubt"]


async def test_an_async_write_under_a_sync_decorator_stays_in_doubt_after_a_timeout(engine):
    async def pay():
        await asyncio.sleep(600)

    agent = scripted(Call("pay"), tools=[tool(lambda: pay(), name="pay", timeout=0.05)])
    run = await engine.run(agent, "go")
    await engine.services.close()  # sees any late result through
    assert reasons(await engine.run(agent, id=run.id)) == ["in_doubt"]
