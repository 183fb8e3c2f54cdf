"""Pydantic AI's models and provider names."""

import asyncio

import pytest
from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from backtrail import Agent, Limits, provider, tool
from support.agents import results
from support.model_protocols import Chat, Gemini
from support.model_requests import ask, failure, lookup
from support.model_servers import Raw, Turn

LOOKUP = "lookup", {"order": 7}


async def test_a_model_object_is_a_model(quick):
    def answer(messages, info):
        first = len(messages) == 1
        return ModelResponse([ToolCallPart(*LOOKUP) if first else TextPart(info.instructions)])

    run = await quick.run(
        Agent("a", FunctionModel(answer), instructions="Hi.", tools=[lookup]), "Go"
    )
    assert (run.output, results(run)) == ("Hi.", ["order 7 has shipped"])
    run = await quick.run(Agent("a", TestModel(), tools=[lookup]), "Go")
    assert "order 0 has shipped" in run.output


async def test_a_model_object_keeps_its_settings_and_gets_only_thinking_that_fits(quick, anthropic):
    client = AnthropicProvider(api_key="test", base_url=anthropic.url)
    model = AnthropicModel("claude-sonnet-5-5", provider=client, settings={"max_tokens": 777})
    page = tool(lambda n: "p" * 900, name="page", effect="read")
    anthropic.play(*(Turn("", [("page", {"n": n})], "Hmm.") for n in range(8)))
    run = await quick.run(Agent("a", model, tools=[page], limits=Limits(prompt_tokens=2000)), "Go")
    await client.client.close()
    assert (run.output, len(anthropic.requests), bool(run.compacted)) == ("done", 9, True)
    assert (anthropic.requests[0]["max_tokens"], "Hmm." in anthropic.sent(1)) == (777, True)
    assert run.cost > 0


@pytest.mark.parametrize(
    ("protocol", "name"), [(Chat, "azure:gpt-4o"), (Gemini, "vertex:gemini-3.8-flash")]
)
async def test_a_cloud_is_named_like_any_provider(protocol, name, monkeypatch):
    monkeypatch.setenv("OPENAI_API_VERSION", "2024-10-21")
    with protocol() as server:
        server.play(
            Turn("Look.", [LOOKUP]), server.error(429, "Not now."), Turn("Half", cut="quietly")
        )
        model, shown = server.model(name, api_key=lambda run: "dummy", seed=7), []
        reply = await ask(model, on_text=shown.append)
        assert ("".join(shown), reply.calls[0].args, reply.model) == ("Look.", LOOKUP[1], name)
        assert (await failure(model)).type == "RateLimited"
        assert (await failure(model)).type == "ConnectionFailed"
        assert (len(server.requests), server.malformed) == (3, [])
        assert '"seed": 7' in server.sent()


async def test_bedrock_is_asked_once(monkeypatch):
    pytest.importorskip("boto3")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with Chat() as server:
        server.answer = lambda body: Raw({"message": "Slow down."}, 429)
        found = await failure(provider("bedrock:us.amazon.nova-pro-v1:0", base_url=server.url))
    assert (found.type, len(server.requests)) == ("RateLimited", 1)
    assert server.requests[0]["toolConfig"]["tools"][0]["toolSpec"]["name"] == "lookup"


def test_a_named_model_serves_one_loop_after_another(chat):
    model = chat.model("vllm:tiny")
    assert [asyncio.run(ask(model)).answer for _ in range(2)] == ["done", "done"]
