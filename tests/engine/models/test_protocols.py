"""What holds for every provider, against servers that refuse a malformed history."""

import asyncio
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail import Call, Usage
from backtrail.projections.prompt.messages import PromptMessage
from backtrail.tools.secrets.masking import register_secret
from support.model_protocols import PROTOCOLS
from support.model_requests import ask, ask_again, failure, lookup, step, user
from support.model_servers import Raw, Turn

LOOKUP = "lookup", {"order": 7}


async def test_text_streams_and_calls_come_whole(server):
    server.play(Turn("Let me look\u2028é.", [LOOKUP, ("lookup", {"order": 8})], "Private."))
    pieces = []
    reply = await ask(server.model(), on_text=pieces.append)
    assert len(pieces) == 2
    assert "".join(pieces) == reply.thought == "Let me look\u2028é."
    assert [(c.tool, c.args) for c in reply.calls] == [LOOKUP, ("lookup", {"order": 8})]
    assert reply.model == server.model_name


_TEXTS = st.sampled_from(["", " \n", "text", "a\0b"])
_CALLS = st.tuples(
    st.sampled_from(["lookup", "", "no such.tool", "工具", "x" * 100]),
    st.sampled_from([{"order": 1}, {}, None, '{"order": ', [1], 3]),
    st.sampled_from(["", "same", "call00001", "call00002", "functions.lookup:0", "i" * 90]),
)
_STEPS = st.builds(
    lambda calls, text, result, provider: step(*calls, text=text, result=result, provider=provider),
    st.lists(_CALLS, min_size=1, max_size=3),
    _TEXTS,
    _TEXTS,
    st.sampled_from([None, "foreign", {"parts": 1}]),
)
_REMARKS = st.builds(
    lambda role, text: [PromptMessage(role, text)],
    st.sampled_from(["user", "assistant", "system"]),
    _TEXTS,
)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_history_is_refused(protocol):
    with protocol() as server, asyncio.Runner() as runner:
        models = [server.model(thinking=True), server.model(mode="json")]

        @settings(max_examples=30)
        @given(st.lists(_STEPS | _REMARKS, max_size=6), st.sampled_from(models), st.booleans())
        def check(groups, model, has_tools):
            messages = [message for group in groups for message in group]
            runner.run(ask(model, *messages, tools=[lookup] * has_tools))

        check()
        assert server.requests
        assert server.malformed == []


def test_a_model_serves_one_loop_after_another(server):
    model = server.model()
    assert [asyncio.run(ask(model)).answer for _ in range(2)] == ["done", "done"]


async def test_a_connection_is_used_again(server):
    model = server.model()
    for _ in range(3):
        await ask(model)
    assert server.connections == 1


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (400, "invalid_input"),
        (401, "auth"),
        (404, "not_found"),
        (429, "rate_limit"),
        (500, "unavailable"),
        (529, "unavailable"),
    ],
)
async def test_an_error_is_classified_and_not_retried(server, status, kind):
    server.play(server.error(status, "Not now.", retry_after="7"))
    found = await failure(server.model())
    assert (found.kind, found.status, found.retry_after) == (kind, status, 7)
    assert found.message.startswith(f"HTTP {status}: Not now.")
    assert len(server.requests) == 1


async def test_a_wrong_base_url_is_named(chat):
    chat.play(Raw({"detail": "Not Found"}, 404))
    found = await failure(chat.model(base_url=f"http://me:hush@127.0.0.1:{chat.server_port}/api"))
    assert found.message == (
        f"HTTP 404: Not Found (The model gpt-4o was asked for at 127.0.0.1:{chat.server_port}/api.)"
        " The base URL usually ends in /v1."
    )


async def test_a_redirect_is_not_followed(server):
    server.play(server.error(307, "Moved.", location=f"{server.url}/elsewhere"))
    found = await failure(server.model())
    assert (found.kind, len(server.requests)) == ("invalid_input", 1)


async def test_a_request_can_be_cancelled_in_mid_stream(server):
    server.play(Turn("A long reply."))
    model = server.model()
    asking = asyncio.create_task(ask(model, on_text=lambda text: asking.cancel()))
    await asyncio.wait([asking])
    assert asking.cancelled()
    assert (await ask(model)).answer == "done"


async def test_a_server_that_is_down_is_named(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unused.getsockname()[1]}"
        found = await failure(server.model(base_url=f"http://{host}"))
    assert found.kind == "network"
    assert host in found.message


async def test_an_exhausted_quota_is_not_transient(chat):
    model = chat.model()
    for error in (
        {"code": "insufficient_quota"},
        {"code": "credit_balance_exhausted"},
        {"code": "project_spend_limit_exceeded"},
        {"type": "exceeded_current_quota_error"},
        {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
        {"message": "You have reached your specified workspace API usage limits."},
    ):
        chat.play(Raw({"error": {"message": "Pay."} | error}, 429))
        found = await failure(model)
        assert (found.kind, found.type) == ("limit", "QuotaExceeded"), error


async def test_a_prompt_that_azure_filters_is_refused(chat):
    chat.play(Raw({"error": {"message": "Filtered.", "code": "content_filter"}}, 400))
    assert (await failure(chat.model())).type == "Refused"


async def test_an_error_inside_a_stream_is_transient(anthropic):
    await ask(anthropic.model())
    start = next(anthropic.events(Turn()))
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    anthropic.play(Raw([start, error]))
    assert (await failure(anthropic.model())).kind == "unavailable"


async def test_an_empty_reply_is_no_answer(server):
    server.play(Turn(" "))
    reply = await ask(server.model())
    assert (reply.error.kind, reply.error.type) == ("bad_output", "EmptyReply")
    assert reply.usage.input_tokens == 10


async def test_an_answer_under_a_contract_is_parsed(server):
    schema = {"type": "object", "properties": {"total": {"type": "integer"}}}
    server.play(Turn('Here:\n```json\n{"total": 3}\n```'), Turn("Three."))
    model = server.model()
    assert (await ask(model, output_schema=schema)).answer == {"total": 3}
    assert "total" in server.sent()
    missed = await ask(model, output_schema=schema)
    assert (missed.error.type, missed.text) == ("InvalidJson", "Three.")


@pytest.mark.parametrize("text", ["42", '"42"', " 42\n"])
async def test_a_string_under_a_contract_needs_no_quotes(chat, text):
    chat.play(Turn(text))
    assert (await ask(chat.model(), output_schema={"type": "string"})).answer == "42"


async def test_a_stated_price_wins(server):
    server.play(Turn("Hi", fresh=100, cached=900, written=10))
    reply = await ask(server.model(price=(2, 10, 0.5)))
    assert reply.cost == pytest.approx((200 + 450 + 100) / 1e6)


async def test_thinking_that_holds_a_secret_is_neither_kept_nor_sent(server):
    register_secret("vault", "hunter2-hunter2")
    server.play(Turn("", [LOOKUP], "The word is hunter2-hunter2."))
    assert (await ask(server.model())).provider is None


async def test_thinking_that_was_masked_later_is_not_sent(server):
    server.play(Turn("", [LOOKUP], "The word is swordfish."))
    model = server.model(thinking=True)
    stored = (await ask(model)).provider
    stored["parts"][0]["thinking"] = "The word is [secret:word]."
    await ask(model, user("Hi"), *step((*LOOKUP, "a"), provider=stored))
    assert "The word" not in server.sent()
    assert not any(signature in server.sent() for signature in server.signatures)


async def test_anthropic_is_asked_to_cache_the_prefix(anthropic):
    await ask(anthropic.model())
    [body] = anthropic.requests
    ends = body["tools"][-1], body["system"][-1], body["messages"][-1]["content"][-1]
    assert all(block["cache_control"]["type"] == "ephemeral" for block in ends)


async def test_an_anthropic_server_may_ignore_stream(anthropic):
    content = [{"type": "tool_use", "id": "t", "name": "lookup", "input": {"order": 7}}]
    usage = {"input_tokens": 3, "output_tokens": 2}
    message = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    anthropic.play(Raw(message | {"content": content, "stop_reason": "tool_use", "usage": usage}))
    reply = await ask(anthropic.model())
    assert reply.calls == [Call(*LOOKUP, "t")]
    assert reply.usage == Usage(input_tokens=3, output_tokens=2)
    assert len(anthropic.requests) == 1


async def test_thinking_that_the_server_turns_down_is_left_out(server):
    for complaint in (
        "Unable to submit request because Thought signature is not valid.",
        "messages.1.content.0: Invalid `data` in `redacted_thinking` block",
        "`redacted_thinking` blocks in the latest assistant message cannot be modified",
    ):
        server.play(Turn("", [LOOKUP], "Hmm."), server.error(400, complaint))
        model = server.model(thinking=True)
        own = step((*LOOKUP, "a"), provider=(await ask(model)).provider)
        assert (await ask_again(model, user("Hi"), *own)).answer == "done"
        assert ("Hmm." in server.sent(-2), "Hmm." in server.sent()) == (True, False)
