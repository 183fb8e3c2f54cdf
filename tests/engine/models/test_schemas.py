"""Valid schemas for which a provider would refuse the whole request."""

from copy import deepcopy
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from backtrail import provider, tool
from backtrail.engine.models.wires.schemas import accepted_schema
from backtrail.events import ToolSchema
from support.model_requests import ask

TEXT = {"type": "string"}


class Node(BaseModel):
    children: list["Node"] = []


@tool(effect="read")
def plot(point: tuple[float, float] | None, tree: Node):
    """Plot a tree."""


def tool_with(parameters):
    schema = ToolSchema(name="t", description="", parameters=parameters, effect="read")
    return SimpleNamespace(schema=schema)


def sent_schema(server):
    [offered] = server.requests[-1]["tools"]
    [offered] = offered.get("functionDeclarations") or [offered.get("function", offered)]
    return next(value for value in offered.values() if isinstance(value, dict))


async def test_a_tuple_has_items(server):
    await ask(server.model(), tools=[plot])
    pair, _ = sent_schema(server)["properties"]["point"]["anyOf"]
    assert (pair["items"], len(pair["prefixItems"])) == ({}, 2)


async def test_alternatives_at_the_top_become_one_object(server):
    by_id = {"properties": {"by": {"enum": ["id"]}, "id": TEXT}, "required": ["id"]}
    by_url = {"properties": {"by": {"enum": ["url"]}, "url": TEXT}}
    either = {"oneOf": [by_id, {"$ref": "#/$defs/url"}], "$defs": {"url": by_url}}
    await ask(server.model(), tools=[tool_with(either)])
    sent = sent_schema(server)
    assert sent.keys() == {"type", "properties", "description", "$defs"}
    by = {"anyOf": [{"enum": ["id"]}, {"enum": ["url"]}]}
    assert (sent["type"], sent["properties"]) == ("object", {"by": by, "id": TEXT, "url": TEXT})
    assert '"required":["id"]' in sent["description"]


@pytest.mark.parametrize(
    "recursive", [plot, tool_with({"type": "object", "properties": {"tree": {"$ref": "#"}}})]
)
async def test_a_model_that_wants_definitions_inlined_still_sees_the_arguments(chat, recursive):
    await ask(chat.model("ollama:qwen3"), tools=[recursive])
    assert "tree" in sent_schema(chat)["properties"]


async def test_a_library_model_gets_the_same_schema():
    def answer(messages, info):
        return ModelResponse([TextPart(" ".join(info.function_tools[0].parameters_json_schema))])

    either = tool_with({"anyOf": [{"properties": {"id": TEXT}}]})
    reply = await ask(provider(FunctionModel(answer)), tools=[either])
    assert set(reply.answer.split()) == {"type", "properties", "description"}


def test_only_keywords_are_changed_and_only_in_a_copy():
    array = {"type": ["array", "null"]}
    given = {"allOf": [{"$ref": "#"}, True], "properties": {"items": array | {"default": array}}}
    before = deepcopy(given)
    assert accepted_schema(given)["properties"] == {
        "items": array | {"default": array, "items": {}}
    }
    assert given == before
