"""The table of writes, row by row, and tools that go on after their change."""

import smtplib
import sqlite3
import subprocess
from contextlib import closing, suppress
from urllib.parse import urlsplit

import httpx
import pytest
import requests

from backtrail import (
    Agent,
    Breaker,
    Call,
    Debugger,
    Limits,
    Reply,
    Retry,
    Step,
    ToolContext,
    ToolError,
    Workflow,
    failed,
    tool,
)
from backtrail.events.writes import write_outcome
from backtrail.testing import ScriptedModel, memory_engine
from support.agents import of_type, reasons, results, scripted
from support.tool_servers import refusing_url

GIVE_UP = Reply(gave_up=True)


@pytest.fixture
async def memory():
    async with memory_engine() as engine:
        yield engine


class DriverError(Exception):
    """As a database driver raises when the reply to COMMIT is lost."""


@pytest.mark.parametrize(
    ("end", "plain", "atomic", "after_an_accepted_request"),
    [
        ("result", "made", "made", "made"),
        ("nothing_done", "not_made", "not_made", "not_made"),
        ("refusal", "in_doubt", "not_made", "in_doubt"),
        ("tool_error", "declined", "not_made", "in_doubt"),
        ("other", "in_doubt", "in_doubt", "in_doubt"),
    ],
)
def test_the_table(end, plain, atomic, after_an_accepted_request):
    assert write_outcome(end, atomic=False, accepted=False) == plain
    assert write_outcome(end, atomic=True, accepted=False) == atomic
    for either in (False, True):
        assert write_outcome(end, atomic=either, accepted=True) == after_an_accepted_request


def status(code):
    request = httpx.Request("POST", "http://shop.invalid")
    return httpx.HTTPStatusError("no", request=request, response=httpx.Response(code))


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize(
    ("ending", "plain", "atomic"),
    [
        ("paid", "made", "made"),
        (object(), "made", "made"),
        (ToolError("x", "timeout", happened=True), "made", "made"),
        (ToolError("x", "timeout", happened=False), "not_made", "not_made"),
        (ConnectionRefusedError(), "in_doubt", "not_made"),
        *((status(code), "in_doubt", "not_made") for code in (400, 401, 403, 404, 422, 429)),
        *((status(code), "in_doubt", "in_doubt") for code in (302, 307, 408, 409, 500, 503)),
        (ToolError("x", "rate_limit"), "in_doubt", "not_made"),
        (ToolError("x", "auth"), "declined", "not_made"),
        (ToolError("x", "business_rule"), "declined", "not_made"),
        (ToolError("x"), "declined", "not_made"),
        *((ToolError("x", kind), "in_doubt", "in_doubt") for kind in ("network", "in_doubt")),
        (DriverError(), "in_doubt", "in_doubt"),
        (KeyError(), "in_doubt", "in_doubt"),
        (PermissionError(), "in_doubt", "in_doubt"),
        (TimeoutError(), "in_doubt", "in_doubt"),
        (subprocess.CalledProcessError(2, "pay"), "in_doubt", "in_doubt"),
    ],
)
async def test_each_ending_of_an_attempt(timeless, effect, ending, plain, atomic):
    async def pay():
        if isinstance(ending, Exception):
            raise ending
        return ending

    for is_atomic, expected in ((False, plain), (True, atomic)):
        paying = tool(pay, effect=effect, atomic=is_atomic, on={"transient": Retry(1)})
        run = await timeless.run(scripted(Call("pay"), tools=[paying]))
        [seen] = await of_type(timeless, run, "observation")
        assert (seen.write_outcome, run.ended) == (expected, expected != "in_doubt")


@pytest.mark.parametrize("options", [{}, {"key": lambda args: "17"}])
async def test_a_row_is_committed_and_then_the_mail_server_refuses(memory, tmp_path, options):
    def execute(sql):
        with closing(sqlite3.connect(tmp_path / "ledger")) as db, db:
            return db.execute(sql).fetchall()

    def pay():
        execute("INSERT INTO payments VALUES (17)")
        with refusing_url() as url:
            smtplib.SMTP("127.0.0.1", urlsplit(url).port, local_hostname="shop")

    execute("CREATE TABLE payments (id)")
    run = await memory.run(scripted(Call("pay"), tools=[tool(pay, **options)]))

    assert (reasons(run), execute("SELECT * FROM payments")) == (["in_doubt"], [(17,)])
    for advice in ("resolve", 'effect="read"', "atomic=True", "reconcile="):
        assert advice in run.waiting[0].detail


async def test_another_process_pays_and_is_then_throttled(memory, payments):
    def pay(url: str):
        import httpx

        httpx.post(url, json={}).raise_for_status()
        httpx.Response(429, request=httpx.Request("POST", url)).raise_for_status()

    call = Call("pay", {"url": payments.url})
    run = await memory.run(scripted(call, tools=[tool(pay, process=True)]))
    assert (reasons(run), len(payments.ledger)) == (["in_doubt"], 1)


@pytest.mark.parametrize(
    ("error", "kinds"),
    [(DriverError(), ()), (ToolError("x", "business_rule", happened=True), ("business_rule",))],
)
async def test_no_error_branch_pays_again(memory, error, kinds):
    ledger = []

    @tool
    def pay():
        ledger.append("card")
        raise error

    other_way = tool(lambda: ledger.append("bank"), name="other_way")
    steps = [Step("pay", pay), Step("other", other_way, when=failed("pay", *kinds))]
    await memory.run(Workflow("pay", steps).agent())
    assert ledger == ["card"]


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("error", [ValueError("no JSON"), ToolError("no receipt", "bad_output")])
async def test_an_accepted_request_is_in_doubt_and_then_undone(memory, payments, atomic, error):
    @tool(atomic=atomic, undo=payments.ledger.clear)
    def pay(ctx: ToolContext):
        ctx.http.post(payments.url, json={})
        raise error

    agent = Agent("test", ScriptedModel(Call("pay"), GIVE_UP), tools=[pay])
    run = await memory.run(agent)
    assert (reasons(run), len(payments.ledger)) == (["in_doubt"], 1)

    await memory.resolve(run, "c1-1", happened=True)
    assert ((await memory.run(agent, id=run.id)).status, payments.ledger) == ("failed", [])


@pytest.mark.parametrize(("code", "waits"), [(402, []), (409, []), (500, ["in_doubt"]), (0, [])])
async def test_a_tool_declines_after_a_request_of_its_own(memory, payments, code, waits):
    @tool
    def pay(ctx: ToolContext):
        payments.refusals.append((code, {}))
        with refusing_url() as closed, suppress(httpx.ConnectError):
            ctx.http.post(payments.url if code else closed, json={})
        raise ToolError("not paid", "business_rule")

    assert reasons(await memory.run(scripted(Call("pay"), tools=[pay]))) == waits


async def test_a_redrive_does_not_repeat_what_another_client_paid(memory, payments):
    @tool
    def pay():
        requests.post(payments.url, json={})
        raise ToolError("no receipt", "bad_output")

    agent = Agent("test", ScriptedModel(Call("pay"), GIVE_UP), tools=[pay])
    debugger, run = Debugger(memory), await memory.run(agent)
    [done] = await debugger.redrive(agent, await debugger.plan_redrive(agent, runs=[run]))
    assert (done.status, len(payments.ledger)) == ("waiting", 1)


async def test_a_write_that_fails_its_check_is_undone_and_stops_the_next(memory):
    ledger = []
    checked = {"check": lambda _: False, "undo": lambda: ledger.append("undo")}
    pay = tool(lambda: ledger.append("pay"), name="pay", **checked)
    mail = tool(lambda: ledger.append("mail"), name="mail")
    model = ScriptedModel([Call("pay"), Call("mail")], GIVE_UP)
    run = await memory.run(Agent("test", model, tools=[pay, mail]))
    assert (results(run), ledger) == (["ResultCheck", "Skipped"], ["pay", "undo"])


class Cards:
    def __init__(self, limits=None, **options):
        self.ledger, self.good = [], set()

        @tool(key=lambda args: "order 17", **options)
        def charge(card: str) -> str:
            if card not in self.good:
                raise ToolError("card declined", "business_rule")
            self.ledger.append(card)
            return "charged"

        def model(run):
            calls = [] if run.steps else [Call("charge", {"card": run.input})]
            return Reply(calls=calls)

        self.agent = Agent("shop", model, tools=[charge], limits=limits or Limits())


@pytest.mark.parametrize("card", ["first", "second"])
async def test_after_a_decline_the_key_is_used_again_with_approval(memory, card):
    cards = Cards()
    await memory.run(cards.agent, "first", id="a")
    cards.good.add(card)

    run = await memory.run(cards.agent, card, id="b")
    assert (reasons(run), "run 'a'" in run.waiting[0].detail) == (["approval"], True)
    assert cards.ledger == []

    await memory.approve(run, "c1-1")
    assert results(await memory.run(cards.agent, id="b")) == ["charged"]
    assert (results(await memory.run(cards.agent, card)), cards.ledger) == (["charged"], [card])


async def test_an_atomic_tool_frees_its_key_when_it_declines(memory):
    cards = Cards(atomic=True)
    await memory.run(cards.agent, "first")
    cards.good.add("first")
    assert results(await memory.run(cards.agent, "first")) == ["charged"]


async def test_an_approval_covers_one_decline(memory):
    cards = Cards(approve=True)

    async def approved(run_id):
        await memory.approve(run_id, "c1-1")
        return await memory.run(cards.agent, id=run_id)

    for run_id in "abc":
        await memory.run(cards.agent, "first", id=run_id)
    assert [reasons(await approved(each)) for each in "abc"] == [[], ["approval"], ["approval"]]
    assert results(await approved("b")) == ["ToolError"]
    assert "run 'b'" in (await approved("c")).waiting[0].detail

    await memory.reject("c", "c1-1")
    assert results(await memory.run(cards.agent, id="c")) == ["Rejected"]


async def test_that_approval_expires_like_any_other(timeless, clock):
    cards = Cards(Limits(wait=60))
    await timeless.run(cards.agent, "first")
    run = await timeless.run(cards.agent, "first")
    clock.now += 61
    assert results(await timeless.run(cards.agent, id=run.id)) == ["NoAnswer"]


async def test_another_attempt_that_a_person_asks_for_waits_out_the_breaker(timeless, clock):
    failures = [TimeoutError()]

    @tool(breaker=Breaker(failures=1, cooldown=600))
    async def pay():
        if failures:
            raise failures.pop()
        return "paid"

    agent = scripted(Call("pay"), tools=[pay])
    run = await timeless.run(agent)
    await timeless.resolve(run, "c1-1", happened=False)
    assert reasons(await timeless.run(agent, id=run.id)) == ["timer"]
    clock.now += 601
    assert results(await timeless.run(agent, id=run.id)) == ["paid"]
