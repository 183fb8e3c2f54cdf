"""Servers that speak Chat Completions in their own way."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtrail import Usage
from backtrail.engine.models import lenient
from support.model_protocols import chunk
from support.model_requests import ask, ask_again, failure, step, user
from support.model_servers import Raw, Turn

ONE, TWO = '{"order": 1}', '{"order": 2}'


def fragment(arguments, name="lookup", **fields):
    return fields | {"function": {"name": name, "arguments": arguments}}


def stream(*fragments):
    return Raw([*(chunk(tool_calls=[each]) for each in fragments), "[DONE]"])


@pytest.mark.parametrize(
    "reply",
    [
        stream(fragment(ONE), fragment(TWO)),
        stream(fragment(ONE, index=0, id="a"), fragment(TWO, index=0, id="b")),
        stream(fragment(ONE, index=0, id="a"), fragment(TWO, index=0, id="a")),
        stream(fragment(ONE, index=0, id="a"), fragment(TWO, index=1, id="a")),
        stream(fragment({"order": 1}, id=1), fragment({"order": 2}, id=2)),
        stream(fragment(json.dumps(ONE)), fragment(f"```json\n{TWO}\n```")),
        stream(fragment(ONE, "functions.lookup", index=0), fragment(TWO, "lookup ", index=1)),
        stream(*(fragment(piece, index=0, id="a") for piece in ("", ONE[:4], ONE[4:], TWO))),
        stream(fragment("{}", index=0), fragment(ONE, None, index=0), fragment(TWO, index=1)),
        stream(
            fragment(ONE[:4], index=0),
            fragment(TWO[:4], index=1),
            fragment(ONE[4:], None, index=0),
            fragment(TWO[4:], None, index=1),
        ),
        Raw({"choices": [{"message": {"tool_calls": [fragment(ONE), fragment({"order": 2})]}}]}),
    ],
    ids=[
        "no index or id",
        "one index",
        "one index and id",
        "one id",
        "objects",
        "encoded twice, and fenced",
        "decorated names",
        "a name in every fragment",
        "empty arguments first",
        "interleaved",
        "no stream",
    ],
)
async def test_two_calls_are_read_as_two(chat, reply):
    chat.play(reply)
    calls = (await ask(chat.model())).calls
    assert [(c.tool, c.args) for c in calls] == [("lookup", {"order": 1}), ("lookup", {"order": 2})]
    assert len(chat.requests) == 1


@pytest.mark.parametrize(
    "text",
    [ONE + TWO, '{"order": 1', '{"order": 1}, "rush": true', "[1]", "{'order': 1}", "[" * 9999],
)
def test_arguments_with_no_single_reading_are_left_as_text(text):
    assert lenient.arguments(text) == text


@given(st.dictionaries(st.text(), st.text() | st.integers() | st.lists(st.text())))
def test_arguments_survive_any_wrapping(value):
    text = json.dumps(value)
    for wrapped in (value, text, json.dumps(text), f"```json\n{text}\n```"):
        assert lenient.arguments(wrapped) == value


async def test_no_usage_means_an_unknown_cost(chat):
    chat.play(Raw([chunk(content="Hi"), chunk("eos") | {"usage": {"prompt_tokens": None}}]))
    reply = await ask(chat.model(price=(1, 1)))
    assert (reply.answer, reply.usage, reply.cost) == ("Hi", Usage(), None)


async def test_running_totals_of_usage_are_not_added_up(chat):
    counts = [{"prompt_tokens": 9, "completion_tokens": n} for n in (1, 2)]
    chat.play(Raw([*(chunk(content="a") | {"usage": usage} for usage in counts), "[DONE]"]))
    assert (await ask(chat.model())).usage == Usage(input_tokens=9, output_tokens=2)


async def test_think_tags_stay_out_of_the_answer(chat):
    message = {"content": "<think>Hmm.</think>\n\nYes."}
    chat.play(Raw({"choices": [{"message": message, "finish_reason": "stop"}]}))
    assert (await ask(chat.model())).answer == "Yes."


@pytest.mark.parametrize("pieces", [["Use the <think> tag."], ["Use the ", "<think>", " tag."]])
async def test_a_think_tag_in_mid_answer_is_text(chat, pieces):
    chat.play(Raw([*(chunk(content=piece) for piece in pieces), "[DONE]"]))
    assert (await ask(chat.model())).answer == "Use the <think> tag."


@pytest.mark.parametrize(
    "reply",
    [
        Raw([chunk(content="Half"), {"error": {"message": "Out of memory"}}, "[DONE]"]),
        Raw([chunk(content="Half"), chunk("error"), "[DONE]"]),
        Raw([chunk(content="Half"), '{"choices": [{"del']),
        Raw({"error": "Out of memory"}),
        Raw({"choices": []}),
        Raw("<html>Sign in</html>"),
    ],
)
async def test_a_broken_reply_with_status_200_is_a_transient_failure(chat, reply):
    chat.play(reply)
    assert (await failure(chat.model())).kind in ("network", "unavailable")


async def test_a_refusal_is_no_answer(chat):
    chat.play(Raw([chunk(refusal="I cannot."), chunk("stop"), "[DONE]"]))
    reply = await ask(chat.model())
    assert (reply.error.type, reply.text) == ("Refused", "I cannot.")


@pytest.mark.parametrize("mode", ["native", "json"])
@pytest.mark.parametrize(
    ("status", "complaint"),
    [
        (400, {"error": {"message": "Unrecognized request argument supplied: stream_options"}}),
        (422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}),
    ],
)
async def test_a_server_that_refuses_stream_options_gives_whole_replies(
    chat, monkeypatch, mode, status, complaint
):
    action = {"thought": "", "tool_name": "final_answer", "tool_params": {"answer": "Hello"}}
    whole = {
        "choices": [{"message": {"content": json.dumps(action) if mode == "json" else "Hello"}}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 2},
    }
    monkeypatch.setattr(
        chat, "answer", lambda body: Raw(complaint, status) if body["stream"] else Raw(whole)
    )
    model = chat.model(mode=mode)

    for reply in await ask_again(model), await ask(model):
        assert (reply.answer, reply.usage.input_tokens) == ("Hello", 7)
    assert ["stream_options" in body for body in chat.requests] == [True, False, False]
    assert ("response_format" in chat.requests[-1]) == (mode == "json")


async def test_ollama_is_not_sent_a_prompt_that_it_would_cut(chat):
    long = user("word " * 5000)
    refused = await failure(chat.model("ollama:small"), long)
    assert (refused.type, chat.requests) == ("ContextWindowExceeded", [])
    assert "context=" in refused.message
    assert (await ask(chat.model("ollama:small", context=16_384), long)).answer == "done"


def calls_in(body):
    return [message for message in body["messages"] if "tool_calls" in message]


def lacks_thinking(body):
    return not all(message.get("reasoning_content") for message in calls_in(body))


def lacks_signature(body):
    return not all("extra_content" in message["tool_calls"][0] for message in calls_in(body))


def has_user_after_result(body):
    return ("tool", "user") in pairwise(message["role"] for message in body["messages"])


@pytest.mark.parametrize(
    ("is_refused", "complaint"),
    [
        (lacks_thinking, "Missing `reasoning_content` field in the assistant message at index 2."),
        (lacks_thinking, "The `reasoning_content` in the thinking mode must be passed back"),
        (lacks_thinking, "thinking is enabled but reasoning_content is missing in assistant tool"),
        (lacks_signature, "Function call is missing a thought_signature in functionCall parts."),
        (has_user_after_result, "Unexpected role 'user' after role 'tool'"),
    ],
)
async def test_a_server_with_rules_of_its_own_takes_over_a_run(chat, is_refused, complaint):
    chat.play(Turn("", [("lookup", {})], "Hmm."))
    model = chat.model()
    own = step(("lookup", {}, "b"), provider=(await ask(model)).provider)
    history = user("Hi"), *step(("lookup", {}, "a")), *own, user("Hurry")
    chat.objects_to = lambda body: is_refused(body) and complaint
    assert (await ask_again(model, *history)).answer == "done"
    assert calls_in(chat.requests[-1])[1]["reasoning_content"] == "Hmm."
    chat.objects_to = lambda body: complaint
    assert (await failure(model, *history)).type == "RequestRefused"


async def test_a_call_keeps_the_id_that_its_signature_names(chat, monkeypatch):
    monkeypatch.setattr(chat, "check", lambda body: None)  # OpenAI's limit on ids is not everyone's
    long_id = "tool_look_up_an_order_by_number_" + "x" * 20
    details = [{"type": "reasoning.encrypted", "id": long_id, "data": "c2ln"}]
    chat.play(
        Raw([chunk("stop", reasoning_details=details, tool_calls=[fragment(ONE, id=long_id)])])
    )
    model = chat.model()
    history = user("Hi"), *step(("lookup", {}, long_id), provider=(await ask(model)).provider)
    await ask(model, *history)
    assert chat.sent().count(long_id) == 3  # the signature, the call and the result
    await ask(chat.model("openai-chat:other"), *history)
    assert long_id not in chat.sent()
