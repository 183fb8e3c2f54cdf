"""What servers and gateways have been reported to do to a stream, tried on every protocol."""

import json

import pytest

from backtrail import Usage
from support.model_protocols import Anthropic, Chat, Gemini, Responses, chunk
from support.model_requests import ask, failure, step, user
from support.model_servers import Raw, Turn

CALLS = [("lookup", {"order": 1}), ("lookup", {"order": 2})]
TURN = Turn("Let me look.", CALLS, "Hmm.", pieces=3)


def events_of(server, turn=TURN):
    server.requests.append({"model": "m", "messages": []})  # which the stand-ins answer to
    return list(server.events(turn))


def as_json(event, **options):
    return event if isinstance(event, str) else json.dumps(event, **options)


def framed(template, **options):
    return lambda events: [(template % as_json(e, **options)).encode() for e in events]


def between(filler):
    return lambda events: [piece for event in events for piece in (filler, event)]


def named_only(events):
    for event in events:
        name = event.pop("type", "message") if isinstance(event, dict) else "message"
        yield f"event: {name}\ndata: {as_json(event)}\n\n".encode()


def changed(change):
    """Apply a change to every object in the stream, however deep."""
    return lambda events: json.loads(json.dumps(events), object_hook=change)


def without(*names):
    return changed(lambda fields: {k: v for k, v in fields.items() if k not in names})


def setting(value, *names):
    return changed(lambda fields: fields | {name: value for name in names if name in fields})


HARMLESS = {
    "carriage returns": framed("data: %s\r\r"),
    "no blank lines": framed("data:%s\n"),
    "no line breaks": framed("data: %s"),
    "the field's name twice": framed("data: data: %s\n\n"),
    "lines of JSON": framed("%s\n"),
    "indented": framed("data: %s\n\n", indent=1),
    "only the event's name": named_only,
    "null": between(b"data: null\n\n"),
    "empty data": between(b"data:\n\ndata: {}\n\n"),
    "a word as keep-alive": between(b"data: [keep-alive]\n\n"),
    "a time as keep-alive": between(b"event: ping\ndata: 2026-04-27 01:35:43\n\n"),
    "unknown events": between({"type": "billing", "error": None}),
    "no indexes": without("index", "output_index"),
    "no item ids": without("item_id"),
    "one index": setting(0, "index", "output_index"),
    "null indexes": setting(None, "index", "output_index"),
    "the start twice": lambda events: [events[0], *events],
    "the end twice": lambda events: [*events, *events[-2:]],
}


async def assert_whole(model):
    reply = await ask(model)
    assert (reply.thought, [(call.tool, call.args) for call in reply.calls]) == (TURN.text, CALLS)
    assert reply.usage == Usage(input_tokens=10, output_tokens=5)


async def test_a_garbled_stream_with_one_reading_is_read(server, subtests):
    model = server.model()
    for case, garble in HARMLESS.items():
        with subtests.test(case):
            server.play(Raw(list(garble(events_of(server)))))
            await assert_whole(model)


ERRORS = [
    b'event: error\ndata: {"message": "Out of memory"}\n\n',
    b"event: error\ndata: Out of memory\n\n",
    b'error: {"message": "Out of memory"}\n\n',
    b'{\n "error": {"message": "Out of memory"}\n}\n\n',
    b'data: {"object": "error", "message": "Out of memory"}\n\n',
    b'data: {"type": "error", "message": "Out of memory"}\n\n',
]


async def test_an_error_in_any_form_fails_a_stream_that_then_ends_well(server):
    model, events = server.model(), events_of(server, Turn("Your refund has"))
    for error in ERRORS:
        server.play(Raw([*events[: -server.ending], error, *events[-server.ending :]]))
        found = await failure(model)
        assert (found.kind, "Out of memory" in found.message) == ("unavailable", True), error


async def test_two_replies_joined_by_a_gateway_run_no_call(server):
    def reply(name):
        def rename(fields):
            is_reply = fields.keys() & {"choices", "model"}
            return fields | {"id": name} if is_reply else fields

        events = changed(rename)(events_of(server))
        return [e | {"responseId": name} for e in events] if isinstance(server, Gemini) else events

    server.play(Raw(reply("first")[: -server.ending] + reply("second")))
    assert "another reply began" in (await failure(server.model())).message


@pytest.mark.parametrize("protocol", [Chat, Anthropic, Gemini])
async def test_a_later_reason_hides_no_truncation(protocol):
    with protocol() as server:
        cut = events_of(server, Turn("", CALLS, truncated=True))[: -server.ending + 1 or None]
        server.play(Raw(cut + events_of(server)[-server.ending :]))
        assert (await ask(server.model())).error.type == "Truncated"


@pytest.mark.parametrize("protocol", [Chat, Responses, Anthropic])
@pytest.mark.parametrize("cut", ["abruptly", "never"])
async def test_a_reply_is_whole_at_its_last_event(protocol, cut):
    with protocol() as server:
        server.play(Raw(events_of(server), cut=cut))
        await assert_whole(server.model())


async def test_a_character_may_be_cut_in_two(server):
    events = events_of(server, Turn("a\ud83d\ude00b"))
    server.play(Raw(framed("data: %s\n\n")(events)))
    assert (await ask(server.model())).answer == "a😀b"


@pytest.mark.parametrize(
    "text", ['<tool_call>\n{"name": "lookup", "arguments": {}}', "Wait.\n<function=lookup>{}"]
)
async def test_a_call_left_in_the_text_is_no_answer(server, text):
    server.play(Turn(text), Turn(f"Write it so:\n```\n{text}\n```"))
    model = server.model()
    assert (await ask(model)).error.type == "MalformedReply"
    assert text in (await ask(model)).answer


@pytest.mark.parametrize("protocol", [Chat, Anthropic, Gemini])
async def test_text_that_is_sent_again_counts_once(protocol):
    said = "Your refund is on its way."
    cases = {
        (said[:4], said[4:], said): said,
        (said[:4], said[:9], said, said): said,
        ("6", "6", "66"): "6666",
        (said, said, said): said * 3,
    }
    with protocol() as server:
        model = server.model()
        for pieces, answer in cases.items():
            turn = Turn("cut as given")
            turn.split = lambda text, pieces=pieces: pieces
            server.play(turn)
            assert (await ask(model)).answer == answer


async def test_a_call_cut_after_its_name_is_not_made_whatever_the_server_says(chat):
    named = {"index": 0, "id": "a", "function": {"name": "lookup", "arguments": ""}}
    used = {"usage": {"completion_tokens": 50}}
    chat.default = Raw([chunk(tool_calls=[named]), chunk("tool_calls") | used])
    assert (await ask(chat.model(max_tokens=50))).error.type == "Truncated"
    assert (await ask(chat.model(max_tokens=51))).calls[0].args == {}


def emptied_at_the_end(events):
    return [*events[:-1], *setting("", "arguments")(events[-1:])]


def unlisted(events):
    return [*events[:-1], *setting([], "output")(events[-1:])]


def deltas_only(events):
    return unlisted([event for event in events if "done" not in event["type"]])


def new_ids(events):
    return [setting(f"id{n}", "id", "item_id")(event) for n, event in enumerate(events)]


@pytest.mark.parametrize(
    "garble",
    [
        emptied_at_the_end,
        new_ids,
        lambda events: unlisted(new_ids(events)),
        lambda events: deltas_only(new_ids(events)),
        lambda events: deltas_only(without("output_index")(events)),
        lambda events: deltas_only(without("output_index", "item_id")(events)),
        lambda events: unlisted(events[:-1] + events[1:]),
    ],
)
async def test_a_responses_stream_needs_only_one_good_copy(garble):
    with Responses() as server:
        server.play(Raw(garble(events_of(server))))
        await assert_whole(server.model())


async def test_a_response_that_is_incomplete_only_by_its_event_is_no_answer():
    with Responses() as server:
        events = events_of(server, Turn("Half", truncated=True))
        server.play(Raw(without("status", "incomplete_details")(events)))
        assert (await ask(server.model())).error.type == "Unfinished"


async def test_a_signed_call_that_gemini_repeats_is_made_once():
    with Gemini() as server:
        *parts, end = events_of(server, Turn("", CALLS[:1], "Hmm."))
        server.play(Raw([*parts, parts[-1], end]))
        assert len((await ask(server.model())).calls) == 1


async def test_usage_is_found_wherever_a_chat_server_puts_it(chat):
    usage, model = {"prompt_tokens": 9, "completion_tokens": 2}, chat.model()
    for end in (
        [{"x_groq": {"usage": usage}}],
        [{"choices": [{"delta": {}, "usage": usage}]}],
        [{"usage": usage}, {"usage": dict.fromkeys(usage, 0)}],
    ):
        chat.play(Raw([chunk("null", content="Hi"), chunk("stop"), *end]))
        reply = await ask(model)
        assert (reply.answer, reply.usage) == ("Hi", Usage(input_tokens=9, output_tokens=2))


async def test_openrouters_signed_thinking_goes_back_whole(chat):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.x", "data": "c2ln"}
    pieces = [text | {"text": "Hm"}, text | {"text": "m."}, text | {"signature": "s"}, sealed]
    chat.play(Raw([*(chunk(reasoning_details=[each]) for each in pieces), *events_of(chat)]))
    model = chat.model()
    stored = (await ask(model)).provider
    await ask(model, user("Hi"), *step(*((*call, "") for call in CALLS), provider=stored))
    sent = chat.requests[-1]["messages"][2]["reasoning_details"]
    assert sent == [text | {"text": "Hmm.", "signature": "s"}, sealed]
