"""What was approved or recorded is what runs, whatever code is deployed meanwhile."""

from dataclasses import dataclass, replace
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from backtrail import Agent, Call, Reply, register_secret, tool
from backtrail.engine.agents.loader import load_agents
from backtrail.errors import InvalidInput
from backtrail.testing import ScriptedModel
from support.agents import results, scripted


async def approved_then_deployed(engine, call, before, after):
    run = await engine.run(scripted(call, tools=[before]))
    await engine.approve(run, "c1-1")
    return await engine.run(scripted(call, tools=[after]), id=run.id)


async def test_a_default_is_bound_when_the_call_is_recorded(engine, cli):
    ledger = []

    def version(default):
        @tool(approve=True)
        def pay(order: str, amount: int = default):
            ledger.append(amount)

        return pay

    run = await approved_then_deployed(
        engine, Call("pay", {"order": "7"}), version(10), version(1000)
    )

    assert (ledger, run.steps[0].actions[0].args) == ([10], {"order": "7"})
    assert '"amount":10' in cli("show", run.id).stdout


async def test_defaults_inside_arguments_are_bound_too(timeless):
    ledger = []

    def version(default):
        @dataclass
        class Fee:
            cents: int = default

        class Line(BaseModel):
            item: str
            count: int = Field(default, alias="itemCount")
            fee: Fee

        def pay(lines):
            ledger.extend((line.count, line.fee.cents) for line in lines)

        pay.__annotations__["lines"] = list[Line]
        return tool(pay, approve=True)

    lines = [{"item": "a", "fee": {}}, {"item": "b", "itemCount": 2, "fee": {"cents": 3}}]
    await approved_then_deployed(timeless, Call("pay", {"lines": lines}), version(1), version(9))
    assert ledger == [(1, 1), (2, 3)]


async def test_a_call_its_key_and_its_undo_see_one_value_of_a_default(timeless):
    seen = []

    @tool(key=lambda args: seen.append(args.ref), undo=lambda ref: seen.append(ref))
    def book(ref: str = Field(default_factory=lambda: uuid4().hex)):
        seen.append(ref)

    model = ScriptedModel(Call("book"), Reply(gave_up=True))
    await timeless.run(Agent("test", model, tools=[book]))
    assert (len(seen), len(set(seen))) == (3, 1)


@pytest.mark.filterwarnings("ignore:Default value")
async def test_a_default_that_cannot_be_stored_is_left_to_the_tool(timeless):
    secret, client = "a-default-that-is-secret", object()
    register_secret("DEFAULT_KEY", secret)

    @tool
    def pay(key: str = secret, through=client, note: str = None):  # noqa: RUF013
        return [key == secret, through is client, note]

    run = await timeless.run(scripted(Call("pay"), tools=[pay]))
    assert (results(run), run.steps[0].actions[0].defaults) == ([[True, True, None]], None)


async def test_a_deploy_may_drop_a_parameter_that_only_had_its_default(timeless):
    before = tool(lambda legacy=True: "old", name="pay", approve=True)
    after = tool(lambda: "new", name="pay", approve=True)
    assert results(await approved_then_deployed(timeless, Call("pay"), before, after)) == ["new"]


@pytest.mark.parametrize(("answer", "paid"), [("approve", [500]), ("reject", [])])
@pytest.mark.parametrize("rule", [True, lambda args: args.amount > 100])
async def test_a_new_rule_gates_a_call_that_has_not_started(timeless, rule, answer, paid):
    ledger = []
    first = tool(lambda: "done", name="first", approve=True)
    pay = tool(lambda amount: ledger.append(amount), name="pay")
    calls = [Call("first"), Call("pay", {"amount": 500})]
    run = await timeless.run(scripted(calls, tools=[first, pay]))
    await timeless.approve(run, "c1-1")

    deployed = scripted(calls, tools=[first, replace(pay, approve=rule)])
    run = await timeless.run(deployed, id=run.id)
    assert ([wait.call_id for wait in run.waiting], ledger) == (["c1-2"], [])

    await getattr(timeless, answer)(run, "c1-2")
    assert ((await timeless.run(deployed, id=run.id)).status, ledger) == ("completed", paid)


def notifying(ledger, name="notify", **options):
    def notify(order: str):
        ledger.append(order)

    return tool(notify, name=name, key=lambda args: args.order, **options)


def notifier(name, notify):
    return scripted(Call(notify.name, {"order": "17"}), name=name, tools=[notify])


async def test_two_keyed_tools_with_one_name_are_refused(timeless):
    mails, texts = [], []
    await timeless.run(notifier("mail", notifying(mails)))
    await timeless.run(notifier("mail too", notifying(mails)))
    with pytest.raises(InvalidInput, match=r"different tools called notify.*key_space"):
        await timeless.run(notifier("text", notifying(texts)))

    await timeless.run(notifier("text", notifying(texts, key_space="texts")))
    assert (mails, texts) == (["17"], ["17"])


def test_an_app_that_holds_both_does_not_load(tmp_path):
    (tmp_path / "both.py").write_text("""
from backtrail import Agent, tool

mail = tool(lambda order: "mail", name="notify", key=lambda args: args.order)
text = tool(lambda order: "text", name="notify", key=lambda args: args.order)
app = Agent("a", print, tools=[mail, Agent("b", print, tools=[text]).as_tool()])
""")
    with pytest.raises(InvalidInput, match="agents a and b have different tools called notify"):
        load_agents(f"{tmp_path}/both.py:app")


async def test_a_key_space_survives_a_rename(timeless):
    ledger = []
    await timeless.run(notifier("shop", notifying(ledger)))
    await timeless.run(notifier("shop", notifying(ledger, "tell_customer", key_space="notify")))
    assert ledger == ["17"]
