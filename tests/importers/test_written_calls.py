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
