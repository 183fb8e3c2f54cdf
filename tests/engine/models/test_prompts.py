"""What is sent: it only grows, it fits, and the log shows all of it."""

import json
import re
from dataclasses import replace
from itertools import pairwise

import pytest
from pydantic import BaseModel

from backtrail import (
    Agent,
    Debugger,
    Document,
    Image,
    Limits,
    Reply,
    Request,
    Route,
    ToolContext,
    ask_person,
    tool,
)
from backtrail.engine.models import transcript
from backtrail.errors import InvalidInput
from backtrail.events import Notice
from backtrail.projections.prompt.messages import PromptMessage
from backtrail.projections.run.evolve import evolve
from support.agents import of_type
from support.model_protocols import Anthropic, Gemini
from support.model_requests import ask, ask_again, lookup, step, user
from support.model_servers import Turn

LOOKUP = "lookup", {"order": 7}
PICTURE, PDF = Image.of(b"\x89PNG" * 40_000), Document.of(b"%PDF-" * 30_000, name="bill.pdf")


class Notes(BaseModel):
    lines: list[str] = []


@tool(effect="read")
async def note(ctx: ToolContext, size: int) -> str:
    ctx.data.lines.append(f"{len(ctx.data.lines)}:" + "n" * size)
    return "noted"


@tool(effect="read")
async def page(size: int) -> str:
    return "p" * size


def thinking_calls(name, sizes):
    return [Turn("", [(name, {"size": size})], f"Thought {size}.") for size in sizes]


def thinking_sent(server):
    return server.sent().count('"signature"')


@pytest.mark.parametrize("size", [1, 700])
async def test_working_data_leaves_the_prefix_alone(quick, anthropic, size):
    anthropic.play(*thinking_calls("note", range(size, size + 4)))
    agent = Agent("a", anthropic.model(Anthropic.BINDING), tools=[note], data=Notes)
    run = await quick.run(agent, "Go")
    assert (run.output, len(anthropic.requests), thinking_sent(anthropic)) == ("done", 5, 4)
    assert all(line in anthropic.sent() for line in run.data["lines"])
    assert anthropic.sent().count(run.data["lines"][0]) == (1 if size == 700 else 4)


async def test_all_the_working_data_outlives_a_compaction(quick, anthropic):
    anthropic.play(*thinking_calls("note", [1100]), *thinking_calls("page", range(900, 912)))
    model, limits = anthropic.model(Anthropic.BINDING), Limits(prompt_tokens=3000)
    run = await quick.run(Agent("a", model, tools=[note, page], data=Notes, limits=limits), "Go")
    assert (run.output, len(anthropic.requests), run.compacted.steps > 1) == ("done", 14, True)
    assert anthropic.sent().count(run.data["lines"][0]) == 1
    assert any(
        '"signature"' in json.dumps(b) and "summarised here" in json.dumps(b)
        for b in anthropic.requests
    )


async def test_a_shortened_result_and_lean_mode_leave_the_prefix_alone(quick, anthropic):
    anthropic.play(*thinking_calls("page", [1, 30_000, 2]))
    agent = Agent("a", anthropic.model(Anthropic.BINDING), tools=[page, lookup])
    run = await quick.run(agent, "Go")
    assert (run.output, len(anthropic.requests), thinking_sent(anthropic)) == ("done", 4, 3)

    lean = evolve(run, Notice(at=0, topic="lean_mode", text="No page.", tools=("page",)))
    await agent.models[0].reply(Request(lean, agent.prompt(lean)))
    assert thinking_sent(anthropic) == 3


def cached_part(body):
    """A request's fixed fields and its history, without the marks that say what to cache."""
    fields = json.loads(re.sub(r', "cache_control": \{[^}]*\}', "", json.dumps(body)))
    history = next(fields.pop(name) for name in ("messages", "input", "contents") if name in fields)
    fields.pop("response_format", None)  # it steers the reply, and is no part of the prompt
    return fields, history


@pytest.mark.parametrize("mode", ["native", "json"])
async def test_each_request_begins_with_the_one_before_until_a_compaction(quick, server, mode):
    def turn(name, **params):
        action = json.dumps({"tool_name": name, "tool_params": params})
        return Turn(action) if mode == "json" else Turn("", [(name, params)], "Hmm.")

    server.play(turn("note", size=1), turn("page", size=900), turn("note", size=700))
    server.play(turn("read_result", result="0:c2-1"), Turn("Half", truncated=True))
    server.play(*(turn("page", size=size) for size in range(480, 492)))
    server.default = Turn('{"tool_name": "final_answer", "tool_params": {"answer": "done"}}')
    limits = Limits(result_chars=500, prompt_tokens=3000)
    agent = Agent("a", server.model(mode=mode), tools=[page, note], data=Notes, limits=limits)
    run = await quick.run(agent, "Go")
    lean = evolve(run, Notice(at=0, topic="lean_mode", text="No page.", tools=("page",)))
    await agent.models[0].reply(Request(lean, agent.prompt(lean)))

    heads, histories = zip(*map(cached_part, server.requests), strict=True)
    assert all(head == heads[0] for head in heads)
    rewritten = sum(later[: len(each)] != each for each, later in pairwise(histories))
    assert rewritten == len(await of_type(quick, run, "compacted")) > 0


async def test_anthropic_finds_its_cache_after_a_step_of_many_calls(anthropic):
    calls = [(*LOOKUP, f"c{n}") for n in range(30)]
    await ask(anthropic.model(), user("Hi"), *step((*LOOKUP, "a")), *step(*calls))
    marked = ["cache_control" in m["content"][-1] for m in anthropic.requests[0]["messages"]]
    assert marked == [False, False, True, False, True]


async def test_a_reply_that_follows_a_reply_leaves_the_prefix_alone(server):
    model, said = server.model(), PromptMessage("assistant", "One.")
    await ask(model, user("Hi"), said)
    await ask(model, user("Hi"), said, replace(said, text="Two."))
    (_, first), (_, second) = map(cached_part, server.requests)
    assert second[: len(first)] == first


async def test_thinking_from_before_new_instructions_is_not_sent(quick, anthropic):
    anthropic.play(*thinking_calls("page", [1]))
    agent = Agent("a", anthropic.model(Anthropic.BINDING), tools=[page])
    first = await quick.run(agent, "Go")
    await quick.run(agent, "More", continues=first)
    assert thinking_sent(anthropic) == 1
    await quick.run(replace(agent, instructions="New."), "More", continues=first)
    assert thinking_sent(anthropic) == 0


async def test_the_first_releases_thinking_goes_back_until_it_is_refused(server):
    server.play(Turn("", [LOOKUP], "Private."))
    model = server.model(thinking=True)
    stored = (await ask(model)).provider
    del stored["prefix"]
    history = user("Hi"), *step((*LOOKUP, "a"), provider=stored)
    await ask(model, *history)
    assert all(text in server.sent() for text in ("Private.", *server.signatures))
    server.objects_to = lambda body: "Private." in json.dumps(body) and "Invalid signature."
    assert (await ask_again(model, *history)).answer == "done"


async def test_a_server_that_refuses_reasoning_is_asked_without_it_on_record(quick, chat):
    complaint = "property 'reasoning_content' is unsupported"
    chat.objects_to = lambda body: "reasoning_content" in json.dumps(body) and complaint
    chat.play(*thinking_calls("page", [1, 2]))
    route = Route(chat.model(), lambda run: Reply(answer="large"))
    agent = Agent("a", route, tools=[page])
    run = await quick.run(agent, "Go")
    errors = [each.error and each.error.type for each in await of_type(quick, run, "thought")]
    assert (run.output, errors) == ("done", [None, "FeatureRefused", None, None])
    assert len(chat.requests) == len(errors)
    assert (await Debugger(quick).replay(run, agent)).holds


@pytest.mark.parametrize("settings", [{}, {"max_tokens": 6000}, {"thinking": True}])
async def test_the_prompt_and_the_longest_reply_fit_the_context(quick, chat, settings):
    chat.context = 8192
    chat.play(*(Turn("", [("page", {"size": size})]) for size in range(2000, 2014)))
    run = await quick.run(Agent("a", chat.model(context=8192, **settings), tools=[page]), "Go")
    assert (run.output, bool(run.compacted)) == ("done", True)
    assert min(body["max_tokens"] for body in chat.requests) >= 1000


@pytest.mark.parametrize("mode", ["native", "json", "refused"])
async def test_the_recorded_prompt_is_what_was_sent(quick, server, mode):
    def action(name, **params):
        return Turn(json.dumps({"tool_name": name, "tool_params": params}))

    if mode == "native":
        server.play(Turn("Look.", [LOOKUP]), Turn('{"lines": []}'))
    else:
        server.objects_to = lambda body: "tools" in body and "It does not support tools"
        server.play(action("lookup", order=7), action("final_answer", answer={"lines": []}))
    name = Anthropic.BINDING if isinstance(server, Anthropic) else None
    model = server.model(name, mode=mode.replace("refused", "auto"))
    run = await quick.run(
        Agent(
            "a",
            model,
            instructions=lambda run: f"Help with {len(run.steps)}.",
            tools=[lookup],
            output=Notes,
        )
    )
    assert run.output == {"lines": []}
    for at in 1, 2:
        shown, sent = (await Debugger(quick).at(run, at)).prompt, server.spoken(at - 3)
        texts = [shown.instructions, *(m.text for m in shown.messages)]
        for each in shown.tools:
            fields = each.parameters["properties"].values()
            texts += [each.description, *(field.get("description", "") for field in fields)]
        for text in texts:
            assert text in sent
            sent = sent.replace(text, "", 1)
        assert "lines" in shown.instructions
        assert " " not in sent  # only names, ids and keywords are left


@pytest.mark.parametrize("mode", ["native", "json"])
async def test_a_turn_is_converted_at_most_twice_however_long_the_run(
    quick, chat, monkeypatch, mode
):
    converted, convert = [], transcript.user_turn
    monkeypatch.setattr(transcript, "user_turn", lambda *a: converted.append(a) or convert(*a))
    for size in range(20):
        action = json.dumps({"tool_name": "page", "tool_params": {"size": size}})
        chat.play(Turn(action) if mode == "json" else Turn("", [("page", {"size": size})]))
    chat.play(Turn('{"tool_name": "final_answer", "tool_params": {"answer": "done"}}'))
    run = await quick.run(Agent("a", chat.model(mode=mode), tools=[page]), "Go")
    assert (run.status, len(converted)) == ("completed", 41)
    assert len(chat.requests[-1]["messages"]) == 41 + (mode == "json")


async def test_gemini_can_call_a_tool_whose_name_starts_with_a_digit():
    with Gemini() as server:
        server.play(Turn("", [("_3d", {"order": 7})]))
        reply = await ask(server.model(), tools=[replace(lookup, name="3d")])
    assert reply.calls[0].tool == "3d"


@pytest.mark.parametrize("mode", ["native", "json"])
async def test_attachments_reach_the_model_whole(quick, server, mode):
    server.default = Turn('{"tool_name": "final_answer", "tool_params": {"answer": "Seen."}}')
    prices = Document.of("café,3\n".encode() * 20, "text/csv", "prices.csv")
    run = await quick.run(
        Agent("a", server.model(mode=mode)), [PICTURE, "Compare:", {"a": PDF}, prices]
    )
    assert run.status == "completed"
    lines = server.spoken().splitlines()
    for each in PICTURE, PDF:
        assert (
            sum(
                line.removeprefix(f"data:{each.media_type};base64,") == each.base64
                for line in lines
            )
            == 1
        )
    assert lines.count("café,3") == 20 or prices.base64 in lines
    assert {"[image 1]", "Compare:", '{"a":"[document 1: bill.pdf]"}'} <= set(lines)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (Document.of(b"PK", "application/zip"), "application/zip"),
        (Image.of(b"BM", "image/bmp"), "image/bmp"),
        (Image("image/png", "not base64"), "damaged image"),
        (
            [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}],
            "image_url",
        ),
    ],
)
async def test_an_attachment_that_cannot_be_sent_is_refused_by_name(quick, chat, given, named):
    run = await quick.run(Agent("a", chat.model()), given)
    assert (run.error.type, chat.requests) == ("UnsupportedAttachment", [])
    assert named in run.error.message


@pytest.mark.parametrize("asked", [True, False])
async def test_a_message_may_hold_attachments(quick, server, asked):
    gated = tool(lambda: "paid", name="pay", approve=True)
    server.play(Turn("", [("ask_person", {"question": "Proof?"}) if asked else ("pay", {})]))
    agent = Agent("a", server.model(), tools=[ask_person, gated])
    run = await quick.run(agent, "Refund me")
    with pytest.raises(InvalidInput, match="Image"):
        await quick.send(run, ["Here", 17])
    await quick.send(run, ["Here", PICTURE, PDF])
    if not asked:
        await quick.approve(run, "c1-1")
    assert (await quick.run(agent, id=run.id)).output == "done"
    assert [server.sent().count(each.base64) for each in (PICTURE, PDF)] == [1, 1]


async def test_a_run_may_start_from_a_chat(quick, server):
    call = {"id": "x", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    url = {"url": f"data:image/png;base64,{PICTURE.base64}"}
    chat = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "image_url", "image_url": url}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "x", "content": "A cat."},
        {"role": "assistant", "content": [{"type": "text", "text": "It is a cat."}]},
        {"role": "user", "content": "Sure?"},
    ]
    run = await quick.run(Agent("a", server.model(), tools=[lookup]), chat)
    shown = (await Debugger(quick).at(run, 1)).prompt.messages
    assert [(m.role, m.text) for m in shown] == [
        ("user", "[System] Be kind."),
        ("user", "[image 1]"),
        ("assistant", "[Called find with {}]"),
        ("user", "[Result of find]\nA cat."),
        ("assistant", "It is a cat."),
        ("user", "Sure?"),
    ]
    assert (run.output, server.sent().count(PICTURE.base64)) == ("done", 1)
