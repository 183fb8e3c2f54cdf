"""Bedrock, Azure and Vertex, through their own SDKs. Every credential is made up."""

import os

import boto3
import pytest
from google.oauth2.credentials import Credentials
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.bedrock import BedrockProvider
from pydantic_ai.providers.google_cloud import GoogleCloudProvider

from backtrail import Agent, Debugger, Usage, provider
from support.agents import of_type, results
from support.model_bedrock import Bedrock
from support.model_protocols import Chat, Gemini
from support.model_requests import ask, failure, lookup
from support.model_servers import Raw, Turn

LOOKUP = "lookup", {"order": 7}
CLOUDS = {
    Bedrock: (Bedrock.model_name, "/converse-stream"),
    Chat: ("azure:gpt-4o", "/chat/completions"),
    Gemini: ("vertex:gemini-3.8-flash", ":streamGenerateContent"),
}


@pytest.fixture(autouse=True)
def made_up_accounts(monkeypatch):
    """With these, no SDK looks for credentials in a file or at a metadata address."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_GCE_CHECK": "true",
        "OPENAI_API_VERSION": "2024-10-21",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=CLOUDS, ids=["bedrock", "azure", "vertex"])
def cloud(request):
    name, path = CLOUDS[request.param]
    with request.param() as server:
        yield server, server.model(name, api_key=None if request.param is Bedrock else "dummy")
    assert (server.malformed, path in server.last_path) == ([], True)


async def test_a_whole_run_streams_calls_tools_and_replays(quick, cloud):
    server, model = cloud
    server.play(Turn("Look.", [LOOKUP, ("lookup", {"order": 8})], "Private.", cached=90))
    server.play(server.error(400, "Invalid signature."), Turn("", [("lookup", {"order": 9})]))
    agent = Agent("a", model, instructions="Help.", tools=[lookup])
    run = await quick.run(agent, "Go")
    assert (run.output, results(run)) == ("done", [f"order {n} has shipped" for n in (7, 8, 9)])
    assert run.usage == Usage(input_tokens=120, output_tokens=15, cached_tokens=90)
    assert run.cost > 0
    assert all(text in server.sent(1) for text in ("Help.", "Private.", *server.signatures))
    assert len(await of_type(quick, run, "thought")) == len(server.requests) == 4
    assert (await Debugger(quick).replay(run, agent)).holds

    shown = []
    server.play(Turn("It has shipped."))
    await ask(model, on_text=shown.append)
    assert shown == ["It has ", "shipped."]


async def test_a_failure_is_named_after_one_request(cloud):
    server, model = cloud
    server.play(server.error(429, "Not now."), server.error(503, "Down."))
    server.play(*(Turn("Half", [LOOKUP], cut=how) for how in ("quietly", "abruptly")))
    server.play(Turn("Half", truncated=True), Turn("Half", stop="OTHER"))
    named = [(await failure(model)).type for _ in range(4)]
    assert named == ["RateLimited", "Unavailable", "ConnectionFailed", "ConnectionFailed"]
    assert (await ask(model)).error.type == "Truncated"
    assert (await ask(model)).error.kind == "bad_output"
    assert len(server.requests) == 6


async def test_a_boto3_client_retries_only_for_its_other_users():
    with Bedrock() as server:
        client = boto3.Session().client("bedrock-runtime", endpoint_url=server.url)
        name = Bedrock.model_name.partition(":")[2]
        model = BedrockConverseModel(name, provider=BedrockProvider(bedrock_client=client))
        throttled = server.error(429, "Not now.")
        server.play(throttled, Raw([{"throttlingException": {"message": "Not now."}}]), throttled)
        assert [(await failure(provider(model))).type for _ in range(2)] == ["RateLimited"] * 2
        assert (len(server.requests), "cachePoint" in server.sent()) == (2, True)
        assert (await model_request(model, [ModelRequest.user_text_prompt("Hi")])).text == "done"
        client.close()
    assert server.headers[0]["authorization"].startswith("AWS4-HMAC-SHA256 Credential=dummy/")


async def test_vertex_takes_a_projects_credentials():
    with Gemini() as server:
        account = {"credentials": Credentials("dummy"), "project": "shop", "location": "us-east5"}
        vertex = GoogleCloudProvider(base_url=server.url, **account)
        async with GoogleModel("gemini-3.8-flash", provider=vertex) as model:
            assert (await ask(provider(model, seed=7))).answer == "done"
    assert server.headers[0]["authorization"] == "Bearer dummy"
    assert "projects/shop/locations/us-east5" in server.last_path
    assert '"seed": 7' in server.sent()
