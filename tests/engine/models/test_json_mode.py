import json

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, create_model

from backtrail import Call, tool
from support.model_protocols import chunk
from support.model_requests import ask, ask_again, failure, step, user
from support.model_servers import Raw, Turn


def action(tool_name, **tool_params):
    return {"thought": "So.", "tool_name": tool_name, "tool_params": tool_params}


def says(tool_name, **tool_params):
    return Turn(json.dumps(action(tool_name, **tool_params)))


async def test_a_call_and_then_an_answer(server):
    server.play(says("lookup", order=7), says("final_answer", answer="Shipped."))
    model, pieces = server.model(mode="json"), []
    first = await ask(model, on_text=pieces.append)
    assert (first.thought, first.calls) == ("So.", [Call("lookup", {"order": 7})])
    history = step(("lookup", {"order": 7}, ""), result="on its way")
    assert (await ask(model, user("Hi"), *history, on_text=pieces.append)).answer == "Shipped."
    assert pieces == ["Shipped."]
    assert "on its way" in server.sent()
    assert not server.requests[-1].get("tools")


async def test_a_typed_answer_streams_as_json(chat):
    answer = {"say": 'a "b"]', "rows": [1, 23, {"c": None}], "ok": True}
    text = json.dumps(action("final_answer", answer=answer))
    chat.play(Raw([*(chunk(content=letter) for letter in text), "[DONE]"]))
    pieces = []
    await ask(chat.model(mode="json"), on_text=pieces.append)
    assert len(pieces) > 5
    assert json.loads("".join(pieces)) == answer


async def test_only_the_answer_streams(chat):
    answer = 'Line one,\n"quoted" 😀 é'
    text = json.dumps(action("final_answer", answer=answer))
    chat.play(Raw([*(chunk(content=letter) for letter in text), "[DONE]"]))
    pieces = []
    await ask(chat.model(mode="json"), on_text=pieces.append)
    assert len(pieces) > 5
    assert "".join(pieces) == answer


@pytest.mark.parametrize(
    "text",
    [
        "It has shipped.",
        '{"thought": "Hmm."}',
        '{"tool_name": "lookup", "arguments": {"order": 7}}',
        '{"tool_name": "final_answer", "tool_params": {}}',
        json.dumps(action("lookup", order=1)) + json.dumps(action("lookup", order=2)),
    ],
)
async def test_a_reply_that_is_no_action_is_bad_output(chat, text):
    chat.play(Turn(text))
    reply = await ask(chat.model(mode="json"))
    assert (reply.error.kind, reply.text, reply.usage.output_tokens) == ("bad_output", text, 5)


async def test_the_schema_keeps_same_named_definitions_apart(chat):
    class Item(BaseModel):
        parts: list["Item"]

    other = create_model("Item", price=int)

    @tool
    def final_answer(item: Item) -> None:
        """Take the name that the mode would use."""

    output = create_model("Bill", item=other).model_json_schema()
    chat.play(says("final_answer_", answer={"item": {"price": 3}}))
    reply = await ask(chat.model(mode="json"), tools=[final_answer], output_schema=output)
    assert reply.answer == {"item": {"price": 3}}
    fits = Draft202012Validator(
        chat.requests[0]["response_format"]["json_schema"]["schema"]
    ).is_valid
    assert fits(action("final_answer", item={"parts": [{"parts": []}]}))
    assert fits(action("final_answer_", answer={"item": {"price": 3}}))
    assert not fits(action("final_answer", item={"price": 3}))


@pytest.mark.parametrize(
    "complaint",
    [
        "library/tiny:latest does not support tools",
        '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
        "tools param requires --jinja flag",
        "Unsupported param: tools",
        "Function calling is not enabled for this model",
    ],
)
async def test_a_server_without_tools_gets_the_json_mode(chat, complaint):
    chat.objects_to = lambda body: "tools" in body and complaint
    chat.default = says("lookup", order=7)
    model = chat.model()
    for asking in ask_again, ask:
        assert (await asking(model)).calls == [Call("lookup", {"order": 7})]
    assert len(chat.requests) == 3
    assert 'mode="json"' in (await failure(chat.model(mode="native"))).message


@pytest.mark.parametrize(
    "complaint",
    [
        "Invalid schema for function 'lookup': 'format' is not supported in tools[0]",
        "tools.0.custom.input_schema: this keyword is not supported",
        "Image input is not supported in messages with role 'tool'",
    ],
)
async def test_other_complaints_leave_the_mode_alone(chat, complaint):
    chat.objects_to = lambda body: complaint
    assert (await failure(chat.model())).type == "RequestRefused"
    assert len(chat.requests) == 1


async def test_a_server_without_schemas_is_only_instructed(chat):
    chat.objects_to = lambda body: "response_format" in body and "Unknown response_format"
    chat.default = says("final_answer", answer="Yes.")
    assert (await ask_again(chat.model(mode="json"))).answer == "Yes."
