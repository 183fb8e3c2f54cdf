import json

import pytest

from support.transcripts import T0, asks, calls_of, chat, result, says, user

ARGS = {"order": 17}
TEXT_ARGS = json.dumps(ARGS)
SPELLINGS = {
    "openai": [user("Hi"), asks(("a", "lookup", TEXT_ARGS)), result("a", "ok"), says("Done")],
    "legacy": [
        user([{"type": "text", "text": "Hi"}]),
        says(None) | {"function_call": {"name": "lookup", "arguments": TEXT_ARGS}},
        {"role": "function", "name": "lookup", "content": "ok"},
        says("Done") | {"function_call": {"name": "", "arguments": ""}},
    ],
    "responses": [
        user([{"type": "input_text", "text": "Hi"}]),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm"}]},
        {"type": "web_search_call", "id": "ws", "status": "failed"},
        {"type": "function_call", "id": "f", "call_id": "a", "name": "lookup", "arguments": ARGS},
        {"type": "function_call_output", "call_id": "a", "output": "ok"},
        says([{"type": "output_text", "text": "Done"}]) | {"type": "message"},
    ],
    "anthropic": [
        user("Hi"),
        says(
            [
                {"type": "thinking", "thinking": "Hmm", "signature": "x"},
                {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
                {"type": "tool_use", "id": "a", "name": "lookup", "input": ARGS},
            ]
        ),
        user([{"type": "tool_result", "tool_use_id": "a", "content": [{"text": "ok"}]}]),
        says([{"type": "text", "text": "Done"}]),
    ],
    "langchain": [
        {"type": "human", "data": {"content": "Hi"}},
        {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "schema", "messages", "AIMessage"],
            "kwargs": {
                "content": [{"type": "tool_use", "id": "a", "name": "lookup", "input": ARGS}],
                "tool_calls": [{"name": "lookup", "args": ARGS, "id": "a", "type": "tool_call"}],
            },
        },
        {"type": "tool", "content": "ok", "tool_call_id": "a", "id": "m3", "status": "success"},
        {"type": "ai", "content": "Done"},
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "lookup", "args": ARGS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "lookup", "response": "ok"}}]},
        {"role": "model", "parts": [{"text": "Done"}]},
    ],
    "bedrock": [
        user([{"text": "Hi"}]),
        says([{"toolUse": {"toolUseId": "a", "name": "lookup", "input": ARGS}}]),
        user([{"toolResult": {"toolUseId": "a", "content": [{"text": "ok"}]}}]),
        says([{"text": "Done"}]),
    ],
    "vercel": [
        user("Hi"),
        says([{"type": "tool-call", "toolCallId": "a", "toolName": "lookup", "input": ARGS}]),
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "a", "result": "ok"}]},
        says("Done"),
    ],
}
MESSAGES = SPELLINGS["openai"]
COMPLETION = {"choices": [{"message": MESSAGES[-1]}]}


def assert_is_the_sample(run):
    assert (run.input, calls_of(run), run.output) == ("Hi", [("lookup", ARGS, "ok")], "Done")
    assert (run.status, run.imported, len(run.steps)) == ("unknown", True, 1)


@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_each_providers_messages_make_the_same_run(importer, spelling):
    summary = await importer({"messages": SPELLINGS[spelling]})
    assert (summary.problems, summary.notes) == ([], {})
    assert_is_the_sample(*(await importer.runs()).values())


@pytest.mark.parametrize(
    "records",
    [
        [MESSAGES],
        MESSAGES,
        [[MESSAGES]],
        [{"run_id": 7, "type": "eval", "log": {"history": MESSAGES}}],
        [{"messages": json.dumps(MESSAGES)}],
        [{"messages": MESSAGES, "trace": {"span_id": "1", "name": "run"}}],
        [{"data": {"runs": [{"messages": MESSAGES}]}}],
        [{"prompt": MESSAGES[:1], "completion": MESSAGES[1:]}],
        [{"inputs": {"messages": MESSAGES[:1]}, "outputs": {"messages": MESSAGES}}],
        [{"messages": MESSAGES, "response": COMPLETION}],
        [{"messages": [MESSAGES[0], MESSAGES[1] | {"role": "Planner"}, *MESSAGES[2:]]}],
        [{"request": {"messages": MESSAGES[:3]}, "response": COMPLETION}],
        [{"request": {"body": json.dumps({"input": MESSAGES[:3]})}, "response": MESSAGES[3]}],
        [{"request": {"input": "Hi"}, "response": {"body": {"output": MESSAGES[1:]}}}],
    ],
)
async def test_the_messages_are_found_wherever_they_are(importer, records):
    assert_is_the_sample(await importer.only(*records))


async def test_runs_may_be_keyed_by_their_ids(importer):
    await importer({"a": {"messages": MESSAGES}, "b": {"messages": MESSAGES}})
    assert set(await importer.runs()) == {"a", "b"}


async def test_system_prompts_and_later_user_turns_are_messages(importer):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        user("Hi"),
        says("Which order?"),
        user([{"type": "text", "text": "This one"}, image]),
        asks(("a", "lookup", '{"order": 1')),
    ]
    run = await importer.only({"messages": messages, "agent": "support", "version": 2})
    system, question, answer = run.steps[0].before
    assert (system.role, system.text, question.answer) == ("system", "Be brief.", "Which order?")
    assert (answer.role, answer.text) == ("user", "This one\n[image]")
    assert (run.agent, run.version) == ("support", "2")
    assert calls_of(run) == [("lookup", '{"order": 1', None)]


async def test_a_result_answers_the_latest_unanswered_call_with_its_id(importer):
    messages = [
        asks(("x", "first", "{}")),
        asks(("x", "second", "{}")),
        result("x", "2"),
        result("x", "1"),
        result("x", "stray"),
    ]
    summary = await importer({"id": "r", "messages": messages})
    assert calls_of((await importer.runs())["r"]) == [("first", {}, "1"), ("second", {}, "2")]
    assert summary.notes == {"tool results that answer no call were left out": 1}


@pytest.mark.parametrize(
    ("output", "failed"),
    [
        ("Error: order not found", True),
        ("ERROR 500 from upstream", True),
        ("Error executing tool lookup: boom", True),
        ("Traceback (most recent call last):\n  File 'x'\nKeyError: 1", True),
        ("requests.exceptions.ConnectionError: refused", True),
        ('{"error": {"code": 429}}', True),
        ({"status": "error", "message": "no"}, True),
        ("错误：订单不存在", True),
        ('{"error": null, "total": 3}', False),
        ("{'error': 'no such user'}", True),
        ("{'error': None}", False),
        ("Errors: 0", False),
        ("failed: 0, passed: 12", False),
        ("Error rate is 2%", False),
        ("Error handling in Python: a guide", False),
        ("Standard error: 0.12", False),
        ("line 3 says Error: disk full", False),
    ],
)
async def test_without_a_flag_only_a_plain_error_is_one(importer, output, failed):
    assert (await importer(chat(output=output))).tool_errors == failed


@pytest.mark.parametrize(("pattern", "expected"), [(None, [0, 1, 0]), ("^odd", [0, 1, 1])])
async def test_where_there_is_a_flag_text_does_not_count(importer, pattern, expected):
    results = [{"content": "Error: quoted"}, {"content": "x", "is_error": True}, {"content": "odd"}]
    messages = [
        says([{"type": "tool_use", "id": n, "name": "t", "input": {}} for n in range(3)]),
        user([{"type": "tool_result", "tool_use_id": n} | r for n, r in enumerate(results)]),
    ]
    run = await importer.only({"messages": messages}, error_pattern=pattern)
    assert [bool(seen.error) for seen in run.steps[0].observations] == expected


async def test_a_pattern_replaces_the_rule_for_text(importer):
    await importer(
        chat("a", "Error: fine"), chat("b", "order 17 not found"), error_pattern="found$"
    )
    errors = {
        run.id: run.steps[0].observations[0].error for run in (await importer.runs()).values()
    }
    assert (errors["a"], errors["b"].layer, errors["b"].kind) == (None, "tool", "not_found")


@pytest.mark.parametrize(
    "date",
    [
        "2026-12-28T09:00:00Z",
        "2026-12-28T10:00:00+01:00",
        "2026-12-28 09:00:00",
        "2026-12-28 09:00:00 UTC",
        "2026-12-28T09:00:00.000000000Z",
        str(T0),
        T0 * 1000,
        T0 * 10**9,
    ],
)
async def test_dates(importer, date):
    assert (await importer.only(chat(started_at=date))).started_at == T0


async def test_an_undated_run_takes_the_given_date_and_an_unclear_date_is_refused(importer):
    runs = chat("a", started_at=None), chat("b", started_at="01/02/2026")
    summary = await importer(*runs, at="2026-12-28T09:00Z")
    assert {run.id: run.started_at for run in (await importer.runs()).values()} == {"a": T0}
    assert "runs.jsonl:2: started_at is '01/02/2026'" in summary.problems[0]


@pytest.mark.parametrize("days", [46384, 46384.375])
async def test_a_spreadsheets_count_of_days_is_not_taken_for_a_time_in_1970(importer, days):
    summary = await importer(chat(started_at=days))
    assert (summary.added, "spreadsheet's count of days" in summary.problems[0]) == (0, True)


async def test_a_request_log_counts_each_conversation_once(importer):
    def exchange(sent, second):
        usage = {"prompt_tokens": 10, "completion_tokens": 1}
        response = {
            "choices": [{"message": MESSAGES[sent]}],
            "usage": usage,
            "created": T0 + second,
        }
        return {"request": {"messages": MESSAGES[:sent]}, "response": response}

    run = await importer.only(exchange(3, 5), exchange(1, 0))
    assert_is_the_sample(run)
    assert (run.usage.input_tokens, run.started_at, run.ended_at) == (20, T0, T0 + 5)


async def test_a_refused_request_is_a_failed_run(importer):
    response = {"error": {"message": "Rate limit reached"}}
    run = await importer.only({"request": {"messages": MESSAGES[:1]}, "response": response})
    assert (run.status, run.error.layer, run.error.kind) == ("failed", "thought", "rate_limit")


async def test_values_that_json_cannot_hold_are_stored(importer):
    run = await importer.only(chat("\ud800", {"a": float("nan"), "b": "\udfff\0"}))
    assert (run.id, calls_of(run)[0][2]) == ("\ufffd", {"a": "NaN", "b": "\ufffd\0"})


async def test_a_run_that_ends_with_a_call_has_no_output(importer):
    messages = [user("Hi"), says("Which order?"), user("17"), *MESSAGES[1:3]]
    assert (await importer.only({"messages": messages})).output is None


async def test_vercels_typed_outputs_are_unwrapped_and_flag_errors(importer):
    outputs = {"error-text": "no parcel", "error-json": {"code": 4}, "text": "ok", "json": [1]}
    calls = [{"type": "tool-call", "toolCallId": kind, "toolName": "f"} for kind in outputs]
    results = [
        {"type": "tool-result", "toolCallId": kind, "output": {"type": kind, "value": value}}
        for kind, value in outputs.items()
    ]
    used = {"inputTokens": 10, "outputTokens": 3, "cachedInputTokens": 2}
    messages = [user("Hi"), says(calls), {"role": "tool", "content": results}]
    summary = await importer({"messages": messages, "usage": used})
    [run] = (await importer.runs()).values()
    assert [call[2] for call in calls_of(run)] == ["no parcel", '{"code":4}', "ok", [1]]
    assert (summary.tool_errors, run.tokens) == (2, (10, 3, 2))


@pytest.mark.parametrize(
    "response",
    [
        {
            "output": {"message": says([{"toolUse": {"toolUseId": "a", "name": "f"}}])},
            "usage": {"inputTokens": 6, "outputTokens": 3, "cacheReadInputTokens": 4},
        },
        {
            "candidates": [
                {"content": {"role": "model", "parts": [{"functionCall": {"name": "f"}}]}}
            ],
            "usageMetadata": {
                "promptTokenCount": 10,
                "candidatesTokenCount": 3,
                "cachedContentTokenCount": 4,
            },
        },
    ],
)
async def test_logged_responses_of_bedrock_and_gemini(importer, response):
    run = await importer.only({"request": {"messages": [user("Hi")]}, "response": response})
    assert (calls_of(run), run.tokens) == ([("f", {}, None)], (10, 3, 4))


def answered(**result):
    call = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f"}}]}
    return [user("Hi"), call, {"role": "tool", "tool_call_id": "a", **result}]


@pytest.mark.parametrize("unset", ["FALSE", "FALSCH", "0", "None", "no", float("nan"), {}])
async def test_a_flag_that_a_table_left_unset_is_no_error(importer, unset):
    summary = await importer({"error": unset, "messages": answered(content="ok", is_error=unset)})
    assert (summary.unknown, summary.tool_errors) == (1, 0)


async def test_an_error_beside_an_empty_result_is_its_message(importer):
    run = await importer.only({"messages": answered(content="", error="No parcel")})
    assert calls_of(run) == [("f", {}, "No parcel")]


async def test_a_day_that_was_saved_as_a_number(importer):
    run = await importer.only({"date": 20261228, "messages": [user("Hi")]})
    assert run.started_at == 1_798_416_000
