import pytest

from support.transcripts import asks, calls_of, result, says, user

OFFER = user("Put code in <execute> tags. What is 6 * 7?")
TRACEBACK = "Observation:\n6\nTraceback (most recent call last):\nNameError: x"


def hermes(city):
    return f'<tool_call>\n{{"name": "weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'


async def test_code_in_tags_is_a_call_and_the_next_message_its_result(importer):
    messages = [
        OFFER,
        says("<execute>print(6)</execute> then <execute>\nprint(x)\n</execute>"),
        user(TRACEBACK),
        says("Again. <execute>print(6 * 7)"),
        user("42"),
        user("Thanks"),
        says("It is 42."),
    ]
    summary = await importer({"id": "r", "messages": messages})
    run = (await importer.runs())["r"]
    assert calls_of(run) == [
        ("execute", {"code": "print(6)\nprint(x)"}, TRACEBACK),
        ("execute", {"code": "print(6 * 7)"}, "42"),
    ]
    assert (summary.tool_errors, run.output) == (1, "It is 42.")


@pytest.mark.parametrize("role", ["user", "tool"])
@pytest.mark.parametrize("together", [True, False])
async def test_each_call_in_json_gets_its_own_response(importer, role, together):
    responses = [f"<tool_response>\n{text}\n</tool_response>" for text in ("rain", "Error: where?")]
    answers = [
        {"role": role, "content": c} for c in (["".join(responses)] if together else responses)
    ]
    run = await importer.only([user("Weather?"), says(hermes("Oslo") + hermes("Oz")), *answers])
    assert calls_of(run) == [
        ("weather", {"city": "Oslo"}, "rain"),
        ("weather", {"city": "Oz"}, "Error: where?"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "<function=shell>\n<parameter=command>ls</parameter>\n</function>",
        "<tool_call>\n<function=shell><parameter=command>\nls\n</parameter></function></tool_call>",
        '<function=shell>{"command": "ls"}</function>',
    ],
)
async def test_a_function_tag_names_its_tool(importer, text):
    run = await importer.only([user("List"), says(text), user("a.txt")])
    assert calls_of(run) == [("shell", {"command": "ls"}, "a.txt")]


async def test_tags_that_are_only_talked_about_are_no_calls(importer):
    answer = "Add <execute>true</execute> to the pom. A <tool_call> or <function> is no use."
    run = await importer.only([user("Fix my build"), says(answer), user("Thanks")])
    assert (calls_of(run), run.output) == ([], answer)


async def test_tags_are_text_where_the_model_has_real_calls(importer):
    messages = [OFFER, asks(("a", "read", "{}")), result("a", "ok"), says(hermes("Oslo"))]
    assert calls_of(await importer.only(messages)) == [("read", {}, "ok")]


@pytest.mark.parametrize("as_stream", [False, True])
async def test_tags_are_text_before_the_first_real_call_too(importer, as_stream):
    messages = [user("Show me"), says(hermes("Oslo")), user("Now read it")]
    messages += [asks(("a", "read", "{}")), result("a", "ok")]
    events = [message | {"session_id": "r"} for message in messages]
    await importer(*(events if as_stream else [{"id": "r", "messages": messages}]))
    run = (await importer.runs())["r"]
    assert calls_of(run) == [("read", {}, "ok")]
    assert run.steps[0].before[-1].text == "Now read it"


@pytest.mark.parametrize("quoted", ["`{}`", "``{}``", "```xml\n{}\n```"])
async def test_a_tag_in_backticks_is_an_example(importer, quoted):
    example = quoted.format('<function=refund>{"order": 1}</function>')
    run = await importer.only([user("How?"), says(f"{example}\n{hermes('Oslo')}"), user("rain")])
    assert calls_of(run) == [("weather", {"city": "Oslo"}, "rain")]


async def test_where_responses_are_tagged_a_users_sentence_is_no_result(importer):
    asked = [user("Weather?"), says(hermes("Oslo") + hermes("Oz"))]
    heard = [user("<tool_response>rain</tool_response>"), user("Never mind")]
    run = await importer.only([*asked, *heard, says(hermes("Rome")), user("Stop")])
    outputs = [seen.output for step in run.steps for seen in step.observations]
    assert list(filter(None, outputs)) == ["rain"]
    assert run.steps[1].before[-1].text == "Never mind"


async def test_text_beside_responses_is_kept_and_a_surplus_response_is_noted(importer):
    heard = user("<tool_response>rain</tool_response><tool_response>sun</tool_response>\nAnd Oz?")
    messages = [user("Weather?"), says(hermes("Oslo")), heard, says(hermes("Oz"))]
    summary = await importer({"id": "r", "messages": messages})
    first, second = (await importer.runs())["r"].steps
    assert (first.observations[0].output, second.before[-1].text) == ("rain", "And Oz?")
    assert "answer no call" in str(summary.notes)


@pytest.mark.parametrize(("flag", "errors"), [({}, 1), ({"is_error": False}, 0)])
async def test_printed_errors_count_only_where_the_source_has_no_flag(importer, flag, errors):
    printed = {"role": "tool", "content": "app.log\nKeyError: 'id'"} | flag
    summary = await importer({"messages": [OFFER, says("<execute>show()</execute>"), printed]})
    assert summary.tool_errors == errors
