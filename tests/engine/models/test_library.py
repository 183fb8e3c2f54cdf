"""Pydantic AI's models and provider names."""

import asyncio
import json
from contextlib import suppress

import httpx2
import pytest
from pydantic_ai import ModelRequest, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.direct import model_request
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.concurrency import ConcurrencyLimitedModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.retries import AsyncHTTPX2TenacityTransport, RetryConfig
from tenacity import stop_after_attempt

from backtrail import Agent, Limits, Route, provider, tool
from support.agents import of_type, results
from support.model_protocols import Anthropic
from support.model_requests import ask, failure, lookup
from support.model_servers import Turn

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


def claude(server, **options):
    client = AnthropicProvider(api_key="test", base_url=server.url, **options)
    return AnthropicModel("claude-sonnet-5-5", provider=client)


async def logged(engine, run):
    """The model and the error of each request that the log shows."""
    return [(t.model, t.error and t.error.type) for t in await of_type(engine, run, "thought")]


@pytest.mark.parametrize(
    "nest",
    [
        FallbackModel,
        lambda a, b: ConcurrencyLimitedModel(FallbackModel(FallbackModel(a), WrapperModel(b)), 1),
        lambda a, b: Route(FallbackModel(a, b), FallbackModel(a, b)),
    ],
)
async def test_each_request_of_a_fallback_model_is_logged(quick, anthropic, nest):
    with Anthropic() as spare:
        anthropic.default = anthropic.error(403, "No.")
        spare.play(Turn("", [LOOKUP], "Hmm."))
        async with claude(anthropic) as first, claude(spare) as second:
            run = await quick.run(Agent("a", nest(first, second), tools=[lookup]), "Go")
    requests = await logged(quick, run)
    assert [error for _, error in requests].count("NotAuthorized") == len(anthropic.requests)
    assert [model for model, error in requests if not error] == [f"{Anthropic.BINDING}#2"] * 2
    assert (run.output, len(spare.requests), "Hmm." in spare.sent()) == ("done", 2, True)


class Insisting(WrapperModel):
    """Asks until it has as many replies as it wants."""

    wants = 1

    async def request(self, *arguments):
        replies = []
        while len(replies) < self.wants:
            with suppress(Exception):
                replies.append(await self.wrapped.request(*arguments))
        return replies[-1]


def with_retrying_transport(server):
    config = RetryConfig(stop=stop_after_attempt(5), reraise=True)
    transport = AsyncHTTPX2TenacityTransport(
        config, validate_response=lambda reply: reply.raise_for_status()
    )
    return claude(server, http_client=httpx2.AsyncClient(transport=transport))


@pytest.mark.parametrize("make", [claude, with_retrying_transport, lambda s: Insisting(claude(s))])
async def test_no_client_or_wrapper_retries_out_of_sight(anthropic, make):
    anthropic.play(anthropic.error(429, "Not now.", retry_after="7"))
    model = make(anthropic)
    async with model.client:
        found = await failure(provider(model))
        assert (found.type, found.retry_after, len(anthropic.requests)) == ("RateLimited", 7, 1)
        assert (await ask(provider(model))).answer == "done"


async def test_a_client_still_retries_for_its_other_users(anthropic):
    model = with_retrying_transport(anthropic)
    async with model.client:
        await ask(provider(model))
        anthropic.play(anthropic.error(429, "Not now."))
        reply = await model_request(model, [ModelRequest.user_text_prompt("Hi")])
    assert (reply.text, len(anthropic.requests)) == ("done", 3)


async def test_a_client_may_follow_a_redirect(anthropic):
    anthropic.play(anthropic.error(307, "Moved.", location=f"{anthropic.url}/elsewhere"))
    model = claude(anthropic, http_client=httpx2.AsyncClient(follow_redirects=True))
    async with model.client:
        assert (await ask(provider(model))).answer == "done"


async def test_a_wrapper_gets_no_second_reply_in_one_turn(anthropic):
    async with Insisting(claude(anthropic)) as model:
        model.wants = 2
        assert (await failure(provider(model))).type == "SecondRequest"
    assert len(anthropic.requests) == 1


async def test_the_librarys_own_retry_without_thinking_is_made_on_record(quick, anthropic):
    complaint = "The block is bound to a different conversation"
    anthropic.objects_to = lambda body: "Hmm." in json.dumps(body) and complaint
    anthropic.play(Turn("", [LOOKUP], "Hmm."))
    async with claude(anthropic) as model:
        run = await quick.run(Agent("a", model, tools=[lookup]), "Go")
    errors = [error for _, error in await logged(quick, run)]
    assert (errors, len(anthropic.requests)) == ([None, "FeatureRefused", None], 3)


@pytest.mark.parametrize("settings", [None, {"cache": False}])
async def test_claude_is_asked_to_cache_unless_the_model_says_otherwise(anthropic, settings):
    client = AnthropicProvider(api_key="test", base_url=anthropic.url)
    async with AnthropicModel("claude-sonnet-5-5", provider=client, settings=settings) as model:
        await ask(provider(model))
    assert ("cache_control" in anthropic.sent()) == (settings is None)


def test_a_named_model_serves_one_loop_after_another(chat):
    model = chat.model("vllm:tiny")
    assert [asyncio.run(ask(model)).answer for _ in range(2)] == ["done", "done"]


async def test_a_cache_write_for_an_hour_costs_double():
    used = RequestUsage(input_tokens=1000, cache_write_tokens=1000, cache_write_1h_tokens=1000)

    class Claude(FunctionModel):
        system = "anthropic"

    model = Claude(
        lambda messages, info: ModelResponse([TextPart("Hi")], usage=used),
        model_name="claude-sonnet-4-5",
    )
    assert (await ask(provider(model))).cost == pytest.approx(2 * 3 / 1000)
