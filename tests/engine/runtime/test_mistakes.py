"""The slips that people make in an agent's code. Each is named, and none lets a write through."""

import pytest

from backtrail import Agent, Call, Limits, Reply, register_secret, tool
from backtrail.errors import InvalidInput
from support.agents import results, scripted


async def test_an_approval_rule_that_returns_nothing_lets_no_write_through(timeless):
    paid = []
    pay = tool(lambda amount: paid.append(amount), name="pay", approve=lambda args: None)
    run = await timeless.run(scripted(Call("pay", {"amount": 500}), tools=[pay]))
    assert (results(run), paid) == (["BrokenRule"], [])


async def test_a_write_is_not_sent_a_reference_in_place_of_a_misnamed_secret(timeless):
    sent, reference = [], register_secret("crm", "correct-horse-41")
    log_in = tool(lambda password: sent.append(password), name="log_in", secrets=["CRM"])
    run = await timeless.run(scripted(Call("log_in", {"password": reference}), tools=[log_in]))
    assert "secret CRM" in run.steps[0].observations[0].error.message
    assert sent == []


async def test_a_missing_await_is_not_taken_for_a_write_that_happened(timeless):
    async def send():
        return "sent"

    @tool
    async def notify():
        return send()

    run = await timeless.run(scripted(Call("notify"), tools=[notify]))
    assert (run.waiting[0].reason, "without `await`" in run.waiting[0].detail) == ("in_doubt", True)


async def test_a_bug_is_logged_with_its_place_once_and_without_its_text(timeless, caplog):
    @tool(effect="read")
    def birthday(field: str):
        return {}[field]

    calls = [Call("birthday", {"field": field}) for field in ("private-1", "private-2")]
    await timeless.run(scripted(*calls, tools=[birthday]))
    line = birthday.function.__code__.co_firstlineno + 2
    assert caplog.messages == [f"KeyError at {__file__}:{line}, in birthday"]


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (lambda run: Reply(calls=Call("pay")), "takes a list"),
        (lambda run: Reply(calls=[Call(print)]), "the tool's name"),
        (lambda run: run.steps[0], "out of range for 0 steps"),
    ],
)
async def test_a_slip_in_a_model_is_named(timeless, model, advice):
    assert advice in (await timeless.run(Agent("slips", model))).error.message


async def test_a_slip_in_starting_a_run_is_named(timeless):
    agent = scripted()
    with pytest.raises(InvalidInput, match="Agent comes first"):
        await timeless.run("Refund it", agent)
    with pytest.raises(InvalidInput, match="seconds from now"):
        await timeless.run(agent, deadline="5m")
    with pytest.raises(InvalidInput, match="continues="):
        await timeless.submit(agent, await timeless.run(agent))


class Shop:
    def pay(self, amount: int): ...


@pytest.mark.parametrize(
    ("declare", "advice"),
    [
        (lambda: Agent("a", print, limits={"steps": 3}), r"takes Limits\(\.\.\.\)"),
        (lambda: Agent("a", print, tools=tool(Shop().pay)), "takes a list"),
        (lambda: tool(Shop().pay, approve=100), "True or a function"),
        (lambda: Limits(seconds="5s"), "finite number"),
        (lambda: tool(Shop().pay, timeout="5s"), "seconds or a timedelta"),
        (lambda: tool(Shop.pay), r"tool\(instance\.pay\)"),
    ],
)
def test_a_slip_in_a_declaration_is_named(declare, advice):
    with pytest.raises(InvalidInput, match=advice):
        declare()
