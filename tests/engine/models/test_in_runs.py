"""Providers behind the engine."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from backtrail import Agent, Debugger, Engine, Image, Limits, Reply, Route, Usage, tool
from support.agents import of_type, reasons, results
from support.model_protocols import Anthropic, Chat, chunk
from support.model_requests import lookup
from support.model_servers import Raw, Turn
from support.waiting import eventually

LOOKUP = "lookup", {"order": 7}


class Total(BaseModel):
    amount: float


def agent_of(server, *, tools=(lookup,), **options):
    return Agent("a", server.model(), tools=tools, **options)


async def failures(engine, run):
    return [each.error.type for each in await of_type(engine, run, "thought") if each.error]


async def test_a_refused_result_can_be_masked_and_the_run_goes_on(engine, server):
    server.objects_to = lambda body: "has shipped" in json.dumps(body) and "Invalid content."
    server.play(Turn("", [LOOKUP]))
    failed = await engine.run(agent_of(server), "Hi")
    assert (failed.status, failed.error.type, failed.error.status) == (
        "failed",
        "RequestRefused",
        400,
    )
    assert len(server.requests) == 2

    mended = await Debugger(engine).fork(failed, agent_of(server), at=1, results={"c1-1": "[gone]"})
    assert mended.output == "done"

    server.play(Turn("", [LOOKUP]))
    patient = agent_of(server, pause_on_model_failure=True)
    run = await engine.run(patient, "Hi")
    assert reasons(run) == ["paused"]
    await engine.correct(run, "c1-1", "[removed]")
    await engine.resume(run)
    assert (await engine.run(patient, id=run.id)).output == "done"
    assert "[removed]" in server.sent()


async def test_no_compaction_parts_a_result_from_its_call(quick, server):
    @tool(effect="read")
    async def page(n: int) -> str:
        return f"page {n} " * 12

    cuts = set()
    for budget in (500, 1100, 2000):
        rounds = [[("page", {"n": 10 * i + n}) for n in range(10)] for i in range(5)]
        server.play(Turn("", rounds[0], "Hmm."), *(Turn("", calls) for calls in rounds[1:]))
        model, limits = server.model(thinking=True), Limits(prompt_tokens=budget)
        agent = Agent("a", model, tools=[page], limits=limits)
        run = await quick.run(agent, "Read")
        assert (run.output, len(results(run))) == ("done", 50)
        assert "summarised" in server.sent()
        asked, debugger = len(server.requests), Debugger(quick)
        assert (await debugger.replay(run, agent)).holds
        assert len(server.requests) == asked
        cuts |= {event.steps for event in await of_type(quick, run, "compacted")}
    assert cuts >= {1, 2, 3, 4, 5}


async def test_signatures_go_back_after_a_restart(home, server):
    gated = tool(lambda: "paid", name="pay", approve=True)
    server.play(Turn("Paying.", [("pay", {})], "Private."))
    async with Engine(home=home) as engine:
        run = await engine.run(Agent("a", server.model(thinking=True), tools=[gated]), "Hi")
        await engine.approve(run, "c1-1")
    async with Engine(home=home) as engine:
        run = await engine.run(Agent("a", server.model(thinking=True), tools=[gated]), id=run.id)
    assert (run.output, run.steps[0].thought) == ("done", "Paying.")
    assert all(text in server.sent() for text in ("Private.", *server.signatures))


async def test_a_fork_keeps_the_signatures_and_is_not_billed_for_its_prefix(quick, server):
    server.play(Turn("", [LOOKUP], "Private.", fresh=1000), Turn("", [("lookup", {"order": 8})]))
    agent = Agent("a", server.model(thinking=True, price=(1e6, 0)), tools=[lookup])
    run = await quick.run(agent, "Hi")
    fork = await Debugger(quick).fork(run, agent, at=2)
    assert all(text in server.sent() for text in ("Private.", *server.signatures))
    assert (fork.output, run.cost, fork.cost, fork.usage.input_tokens) == ("done", 1020, 10, 10)


async def test_signatures_never_reach_another_provider(quick, server):
    with type(server)() as twin, Anthropic() as anthropic, Chat() as chat:
        for other in twin, anthropic, chat:
            server.play(Turn("", [LOOKUP], "Private."), server.error(403, "No."), Turn("Back."))
            other.play(Turn("", [("lookup", {"order": 8})], "Secretive."))
            spare = other.model(f"{other.model_name}-spare", thinking=True)
            model = server.model(thinking=True)
            run = await quick.run(Agent("a", model, tools=[lookup], fallback_models=[spare]), "Hi")
            assert (run.output, other.malformed) == ("Back.", [])
            assert not any(text in other.sent() for text in ("Private.", *server.signatures))
            assert not any(text in server.sent() for text in ("Secretive.", *other.signatures))
            assert "Private." in server.sent()


@pytest.mark.parametrize("cut", ["quietly", "abruptly"])
async def test_a_cut_stream_is_a_failed_attempt_and_runs_no_tool(quick, server, cut):
    server.play(Turn("Looking.", [LOOKUP], cut=cut))
    run = await quick.run(agent_of(server), "Hi")
    assert (run.output, len(run.steps)) == ("done", 0)
    assert await failures(quick, run) == ["ConnectionFailed"]


async def test_a_truncated_reply_is_named_paid_for_and_runs_no_tool(quick, server):
    server.default = Turn("Looking.", [LOOKUP], truncated=True)
    run = await quick.run(agent_of(server), "Hi")
    assert (run.status, run.error.type, len(run.steps)) == ("failed", "Truncated", 0)
    assert (len(server.requests), run.usage.output_tokens) == (2, 10)


async def test_cached_tokens_count_as_input_and_an_unknown_price_is_not_zero(quick, server):
    server.default = Turn("Hi", fresh=100, cached=900)
    run = await quick.run(agent_of(server), "Hi")
    assert run.usage == Usage(input_tokens=1000, output_tokens=5, cached_tokens=900)
    assert run.cost > 0
    unpriced = server.model(server.model_name.partition(":")[0] + ":homemade")
    run = await quick.run(Agent("a", unpriced), "Hi")
    assert (run.usage.input_tokens, run.cost) == (1000, None)


async def test_an_answer_that_misses_the_contract_is_corrected(quick, server):
    server.play(Turn('{"sum": 1}'), Turn('{"amount": 1.5}'))
    run = await quick.run(agent_of(server, output=Total), "Hi")
    assert run.output == {"amount": 1.5}
    assert "amount: Field required" in server.sent()


async def test_an_image_in_a_result_is_sent_as_one(quick, server):
    picture, damaged = Image.of(b"\x89PNG\r\n\x1a\n1"), Image("image/png", "A")
    look = tool(lambda: [picture, damaged], name="look", effect="read")
    server.play(Turn("", [("look", {}), LOOKUP]))
    assert (await quick.run(agent_of(server, tools=[look, lookup]), "Hi")).output == "done"
    assert server.sent().count(picture.base64) == server.sent().count("image/png") == 1


async def test_sloppy_calls_go_back_well_formed_across_a_conversation(quick, chat):
    calls = [
        {"id": "0", "function": {"name": "lookup", "arguments": {"order": 7}}},
        {"id": "0", "function": {"name": "lookup", "arguments": '{"order": '}},
        {"function": {"name": "look up!", "arguments": ""}},
    ]
    sloppy = Raw([chunk("tool_calls", tool_calls=[c | {"index": n} for n, c in enumerate(calls)])])
    chat.play(sloppy, Turn("One."), sloppy, Turn("Two."))
    first = await quick.run(agent_of(chat), "Hi")
    second = await quick.run(agent_of(chat), "Again", continues=first.id)
    assert results(second) == ["order 7 has shipped", "InvalidArguments", "UnknownTool"]
    assert (second.output, chat.sent().count("tool_call_id")) == ("Two.", 6)


async def test_a_name_is_a_model_and_its_tokens_reach_followers(engine, chat, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", chat.url)
    seen = []

    @tool(effect="read")
    async def until_heard(step: int) -> bool:
        return await eventually(lambda: asyncio.sleep(0, len(seen) > step))

    chat.play(Turn("", [("until_heard", {"step": 0})]), Turn("It has shipped today."))
    agent = Agent("a", "openai-chat:tiny", tools=[until_heard])
    running = asyncio.create_task(engine.run(agent, "Hi", id="r"))
    async for event in engine.follow("r"):
        seen.append(event.text if event.type == "token" else "")
    assert "".join(seen) == (await running).output == "It has shipped today."


async def test_a_route_follows_its_rule(quick, chat, anthropic):
    chat.play(Turn("", [LOOKUP]))
    route = Route(chat.model(), anthropic.model(), when=lambda run: len(run.steps) > 0)
    run = await quick.run(Agent("a", route, tools=[lookup]), "Hi")
    models = [thought.model for thought in await of_type(quick, run, "thought")]
    assert models == [chat.model_name, anthropic.model_name]


@pytest.mark.parametrize("trouble", [Turn("Half", truncated=True), Raw({}, 503), Raw({}, 400)])
async def test_a_route_moves_to_the_large_model_after_a_failure(quick, chat, trouble):
    chat.default = trouble
    run = await quick.run(Agent("a", Route(chat.model(), lambda run: Reply(answer="large"))), "Hi")
    assert (run.output, len(chat.requests)) == ("large", 1)
