import asyncio
import json

from jsonschema import Draft202012Validator
from pydantic import BaseModel

from backtrail import Agent, Call, Reply, ask_person, tool
from backtrail.observability.feed.schemas import json_schemas
from backtrail.observability.feed.service import Feed
from support.agents import of_type, results, scripted
from support.feed import command

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@tool(approve=True)
async def pay() -> str:
    """Pay."""
    return "paid"


payer = scripted(Call("pay", {}), tools=[pay], name="payer")


async def twice(engine, name, **fields):
    replies = await asyncio.gather(*(command(engine, name, **fields) for _ in range(2)))
    assert all(reply["ok"] for reply in replies), replies
    return replies[0]["run"]


async def test_commands_that_are_sent_twice_count_once(engine):
    async with Feed(engine, payer, events=False), Feed(engine, payer, events=False):
        await twice(engine, "start", run_id="r", agent="payer", input={"n": 1}, metadata={"u": 7})
        await engine.run(payer, id="r")
        [wait] = (await twice(engine, "show", run_id="r"))["waiting"]
        await twice(engine, "send", run_id="r", text="Hurry", key="m1")
        await twice(engine, "send", run_id="r", text="Hurry", key="m2")
        await twice(engine, "approve", run_id="r", call_id=wait["call_id"], by="ops")
        run = await engine.run(payer, id="r")
        await twice(engine, "approve", run_id="r", call_id=wait["call_id"], by="ops")
        await twice(engine, "send", run_id="r", text="Hurry", key="m1")
        await twice(engine, "verdict", run_id="r", passed=False, reason="rude")
    assert (results(run), run.input, run.metadata) == (["paid"], {"n": 1}, {"u": 7})
    kinds = "run.started", "message", "approved", "verdict"
    assert [len(await of_type(engine, "r", kind)) for kind in kinds] == [1, 2, 1, 1]


async def test_answering_rejecting_pausing_and_cancelling(engine):
    asker = scripted(
        Call("ask_person", {"question": "Sure?"}), Call("pay", {}), tools=[ask_person, pay]
    )
    async with Feed(engine, events=False):
        await engine.run(asker, "x", id="r")
        await twice(engine, "send", run_id="r", text="Yes", key="answer")
        run = await engine.run(asker, id="r")
        assert results(run) == ["Yes"]
        await twice(engine, "reject", run_id="r", call_id=run.waiting[0].call_id)
        await twice(engine, "pause", run_id="r")
        assert (await engine.load("r")).paused
        await twice(engine, "resume", run_id="r")
        assert not (await engine.load("r")).paused
        assert (await twice(engine, "cancel", run_id="r"))["status"] == "cancelled"


async def test_an_invalid_command_is_told_why_and_stores_nothing(engine):
    start = {"run_id": "new", "agent": "payer"}
    cases = [
        ("stop", {"run_id": "r"}, "invalid", "no command 'stop'"),
        ("start.payer", start, "invalid", "no command 'start.payer'"),
        ("start", b"", "invalid", "Invalid JSON"),
        ("start", b"\xff{", "invalid", "Invalid JSON"),
        ("start", b"[]", "invalid", "object"),
        ("start", b'{"input":' + b"[" * 500_000, "invalid", "recursion limit"),
        ("start", {"agent": "payer"}, "invalid", "run_id: Field required"),
        ("start", start | {"inptu": 1}, "invalid", "inptu"),
        ("start", start | {"k" * 900_000: 1}, "invalid", "kkk"),
        ("start", start | {"deadline": -1}, "invalid", "deadline"),
        ("start", start | {"deadline": 1e300}, "refused", "100 years"),
        ("start", start | {"input": json.loads("[" * 150 + "]" * 150)}, "refused", "100 levels"),
        ("start", start | {"run_id": "x" * 20_000}, "refused", "16,384"),
        ("start", start | {"agent": "nobody"}, "not_found", "This one has: payer"),
        ("start", start | {"run_id": "r", "input": "other"}, "refused", "already exists"),
        ("approve", {"run_id": "none", "call_id": "c"}, "not_found", "no run 'none'"),
        ("approve", {"run_id": "r", "call_id": "c9"}, "refused", "Calls that are: c1-1"),
        ("verdict", {"run_id": "r", "passed": "no"}, "invalid", "passed"),
        ("verdict", {"run_id": "r", "passed": True}, "refused", "for an ended run"),
        ("read", {"run_id": "r", "position": 99}, "refused", "none at 99"),
    ]
    await engine.run(payer, "x", id="r")
    validator = Draft202012Validator(json_schemas()["reply"])
    async with Feed(engine, payer, events=False):
        ends = await engine.log.ends()
        for name, body, code, words in cases:
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            reply = await command(engine, name, body, {"content-type": "application/json"})
            assert (reply["ok"], reply["code"]) == (False, code), reply
            assert words in reply["message"]
            validator.validate(reply)
        validator.validate(await command(engine, "show", run_id="r"))
        assert await engine.log.ends() == ends


async def test_a_start_reaches_the_process_that_has_the_agent_with_its_trace(engine):
    async with Feed(engine, payer, events=False), Feed(engine, events=False):
        for run_id in map(str, range(12)):
            headers = {"Traceparent": TRACEPARENT}
            reply = await command(engine, "start", None, headers, run_id=run_id, agent="payer")
            assert reply["run"]["id"] == run_id
            assert (await engine.load(run_id)).traceparent == TRACEPARENT
        await command(engine, "start", run_id="untraced", agent="payer")
    assert (await engine.load("untraced")).traceparent == ""


async def test_a_reply_too_large_for_a_message_names_what_it_omits(engine):
    await engine.run(Agent("wordy", lambda run: Reply(answer="x" * 2**21)), "x", id="r")
    async with Feed(engine, events=False):
        reply = await command(engine, "show", run_id="r")
    assert (reply["run"]["status"], reply["omitted"]) == ("completed", "output")


async def test_a_repeated_did_not_happen_cannot_settle_a_later_attempt(engine):
    attempts = []

    @tool
    async def wire() -> str:
        """Send money."""
        attempts.append(1)
        raise TimeoutError("no reply")

    agent = scripted(Call("wire", {}), tools=[wire])
    write = {"run_id": "r", "call_id": "c1-1"}
    await engine.run(agent, "x", id="r")
    async with Feed(engine, events=False):
        await twice(engine, "resolve", **write, happened=False)
        await engine.run(agent, id="r")
        repeat = await command(engine, "resolve", **write, happened=False)
        assert (repeat["code"], '"attempt": 2' in repeat["message"]) == ("refused", True)
        await twice(engine, "resolve", **write, happened=True, output="sent", attempt=2)
    assert (results(await engine.run(agent, id="r")), len(attempts)) == (["sent"], 2)


async def test_editing_data_and_correcting_a_result(engine):
    class Cart(BaseModel):
        items: int = 0

    agent = scripted(Call("pay", {}), Call("pay", {}), tools=[pay], data=Cart)
    await engine.run(agent, "x", id="r")
    await engine.approve("r", "c1-1")
    await engine.run(agent, id="r")
    await engine.pause("r")
    async with Feed(engine, events=False):
        await twice(engine, "edit_data", run_id="r", changes={"items": 3})
        await twice(engine, "correct", run_id="r", call_id="c1-1", output="void")
        unfit = await command(engine, "edit_data", run_id="r", changes={"items": "many"})
    run = await engine.load("r")
    assert (run.data, results(run)[0], unfit["code"]) == ({"items": 3}, "void", "refused")
