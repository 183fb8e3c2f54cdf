"""Streams that are malformed, cut short or counted oddly."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail.engine.models.wires.event_stream import DONE, EventReader
from support.model_protocols import Anthropic, Chat, Gemini, Responses, chunk
from support.model_requests import ask, failure
from support.model_servers import Raw, Turn

ONE, TWO = '{"order": 1}', '{"order": 2}'
LOOKUP = "lookup", {"order": 1}


def part(arguments, name=None, id=None, index=0):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


def deltas(*parts):
    return [chunk(tool_calls=[each]) for each in parts]


def in_pieces(text=ONE, index=0, id="a"):
    head = part("", "lookup", id, index)
    return deltas(head, part(text[:4], index=index), part(text[4:], index=index))


WHOLE = part(ONE, "lookup", "a")
ONCE = {
    "whole again": in_pieces() + deltas(WHOLE),
    "again, spaced otherwise": in_pieces() + deltas(part('{"order":1}', "lookup", "a")),
    "again with no name": in_pieces() + deltas(part(ONE)),
    "again with no id": in_pieces() + deltas(part(ONE, "lookup")),
    "again under a new index": in_pieces() + deltas(WHOLE | {"index": 1}),
    "again in pieces": in_pieces() * 2,
    "whole twice": deltas(WHOLE, WHOLE),
    "again in a final message": [*in_pieces(), {"choices": [{"message": {"tool_calls": [WHOLE]}}]}],
    "whole, then in pieces": deltas(part('{"order":1}', "lookup", "a")) + in_pieces()[1:],
    "again in one fragment": deltas(part(ONE * 3, "lookup", "a")),
    "a random id under many indexes": deltas(
        *(part(ONE, "lookup", "Lipwo0puK4tQY6nxW39FNRyv", index) for index in range(3))
    ),
    "a null among them": deltas(None, WHOLE),
    "in a second choice": [{"choices": [{"index": 1, "delta": {"tool_calls": [WHOLE]}}]}],
    "beside an empty delta": [
        {"choices": [{"delta": {"role": "assistant"}, "message": {"tool_calls": [WHOLE]}}]}
    ],
    "cumulative": deltas(*(part(ONE[:end], "lookup", "a") for end in (3, 7, 99))),
    "opened with empty arguments": deltas(part("{}", "lookup", "a"), WHOLE),
    "closed with empty arguments": in_pieces() + deltas(part("{}", "lookup", "a")),
    "a new id each time": deltas(
        part("", "lookup", "a"), part(ONE[:4], "", "b"), part(ONE[4:], "", "c")
    ),
    "a new index each time": deltas(
        part("", "lookup"), part(ONE[:4], index=1), part(ONE[4:], index=2)
    ),
    "a name in pieces": deltas(part("", "look", "a"), part("", "up"), part(ONE)),
    "a late name": deltas(part(ONE, None, "a"), part("", "lookup")),
    "the old function_call": [chunk(function_call={"name": "lookup", "arguments": ONE})],
}
TWICE = {
    "one id and index": ([1, 2], in_pieces() + in_pieces(TWO)),
    "equal, with one id": ([1, 1], in_pieces() + in_pieces(index=1)),
    "equal, with one index": ([1, 1], deltas(WHOLE, WHOLE | {"id": "b"})),
    "a choice each": (
        [1, 2],
        [{"choices": [{"message": {"tool_calls": [part(a, "lookup")]}} for a in (ONE, TWO)]}],
    ),
    "both sent again": (
        [1, 2],
        in_pieces() + in_pieces(TWO, 1, "b") + deltas(WHOLE, part(TWO, "lookup", "b", 1)),
    ),
    "a head under the wrong index": (
        [1, 2],
        in_pieces() + deltas(part("", "lookup", "b"), part(TWO, index=1)),
    ),
}


@pytest.mark.parametrize("case", [*ONCE, *TWICE])
async def test_each_call_is_made_once(chat, case):
    orders, events = TWICE.get(case) or ([1], ONCE[case])
    chat.play(Raw([*events, chunk("tool_calls"), "[DONE]"]))
    calls = (await ask(chat.model())).calls
    assert [(c.tool, c.args) for c in calls] == [("lookup", {"order": n}) for n in orders]


@pytest.mark.parametrize("protocol", [Responses, Anthropic, Gemini])
async def test_a_call_that_another_api_repeats_is_made_once(protocol):
    with protocol() as server:
        model = server.model()
        await ask(model)
        events = list(server.events(Turn("", [LOOKUP])))
        if protocol is Gemini:
            events[0]["candidates"][0]["content"]["parts"][0]["functionCall"]["id"] = "a"
        call = events[int(protocol is not Gemini) : -server.ending]
        server.play(Raw(events[: -server.ending] + call + events[-server.ending :]))
        assert [(c.tool, c.args) for c in (await ask(model)).calls] == [LOOKUP]


@pytest.mark.parametrize("lost", ["delta", "output_item", "final output"])
async def test_a_responses_stream_may_lack_any_one_copy(lost):
    with Responses() as server:
        model, shown = server.model(), []
        await ask(model)
        events = [e for e in server.events(Turn("Look.", [LOOKUP])) if lost not in e["type"]]
        if lost == "final output":
            events[-1]["response"]["output"] = []
        server.play(Raw(events))
        reply = await ask(model, on_text=shown.append)
    assert (reply.thought, "".join(shown), reply.calls[0].args) == ("Look.", "Look.", LOOKUP[1])


@given(st.lists(st.integers(0, 120)), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_events_are_read_however_the_bytes_are_cut(cuts, newline):
    body = '\ufeff: hi\n\nevent: x\ndata:{"a": "é"}\ndata: [1]\n\n'
    body += 'data: {"b":\ndata: 2}\n\ndata: [DONE]'
    data, reader = body.encode().replace(b"\n", newline), EventReader()
    ends = sorted(cuts)
    events = [
        e for a, b in zip([0, *ends], [*ends, None], strict=True) for e in reader.feed(data[a:b])
    ]
    assert [*events, *reader.end()] == [{"a": "é", "type": "x"}, [1], {"b": 2}, DONE]


async def test_a_reply_that_stops_for_an_unknown_reason_is_no_answer(server):
    server.play(Turn("Your refund has", stop="OTHER"))
    reply = await ask(server.model())
    assert (reply.error.type, reply.usage.output_tokens) == ("Unfinished", 5)


async def test_a_reply_whose_calls_were_lost_is_no_answer(chat):
    chat.play(Turn("Let me look.", stop="tool_calls"))
    assert (await ask(chat.model())).error.type == "MalformedReply"


@pytest.mark.parametrize(
    ("completion", "total"), [(100, 1200), (100, None), (1100, 1200), (1100, None)]
)
async def test_reasoning_tokens_count_once_wherever_they_are_reported(chat, completion, total):
    usage = {"prompt_tokens": 100, "completion_tokens": completion, "total_tokens": total}
    usage["completion_tokens_details"] = {"reasoning_tokens": 1000}
    chat.play(Raw([chunk("stop", content="Hi") | {"usage": usage}]))
    reply = await ask(chat.model(price=(0, 10)))
    assert (reply.usage.output_tokens, reply.cost) == (1100, pytest.approx(0.011))


@pytest.mark.parametrize(("price", "cost"), [((3, 15), 3750), ((3, 15, 0, 6), 6000), (None, 3750)])
async def test_cache_writes_are_priced(anthropic, price, cost):
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 1000, "output_tokens": 0}
    content = [{"type": "text", "text": "Hi"}]
    anthropic.play(Raw({"content": content, "stop_reason": "end_turn", "usage": usage}))
    assert (await ask(anthropic.model(price=price))).cost == pytest.approx(cost / 1e6)


async def test_geminis_errors_are_read_from_their_details():
    wait = {"error": {"message": "Slow down.", "details": [{"retryDelay": "9s"}]}}
    key = {"error": {"message": "Bad key.", "details": [{"reason": "API_KEY_INVALID"}]}}
    with Gemini() as server:
        server.play(Raw(wait, 429), Raw(key, 400))
        model = server.model()
        assert (await failure(model)).retry_after == 9
        assert (await failure(model)).type == "NotAuthorized"


@pytest.mark.parametrize(
    ("protocol", "name", "beside", "tier", "factor"),
    [
        (Chat, "openai-chat:gpt-5", "usage", {"service_tier": "priority"}, 2),
        (Responses, "openai:gpt-5", "usage", {"service_tier": "flex"}, 0.5),
        (Responses, "openai:gpt-5", "usage", {"service_tier": "default"}, 1),
        (Anthropic, "anthropic:claude-opus-5-5", "input_tokens", {"speed": "fast"}, 2),
        (Gemini, "google:gemini-4-argon", "promptTokenCount", {"serviceTier": "flex"}, 0.5),
    ],
)
async def test_a_reply_is_priced_at_its_tier(protocol, name, beside, tier, factor):
    with protocol() as server:
        model = server.model(name)
        usual = await ask(model)
        events = json.dumps(list(server.events(Turn("done"))))
        server.play(Raw(json.loads(events, object_hook=lambda o: o | tier if beside in o else o)))
        assert (await ask(model)).cost == pytest.approx(usual.cost * factor)


@pytest.mark.parametrize("has_call", [False, True])
async def test_commentary_is_no_part_of_an_answer(has_call):
    output = [
        {"type": "message", "id": phase, "phase": phase, "content": [{"text": text}]}
        for phase, text in (("commentary", "Checking. "), ("final_answer", "Shipped."))
    ]
    output += [{"type": "function_call", "name": "lookup", "arguments": ONE}] * has_call
    with Responses() as server:
        server.play(Raw({"output": output}))
        reply = await ask(server.model())
    expected = ("Checking. Shipped.", None) if has_call else ("", "Shipped.")
    assert (reply.thought, reply.answer) == expected
