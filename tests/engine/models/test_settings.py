import asyncio
import subprocess
import sys

import pytest

from backtrail import Usage
from backtrail.engine.models.providers import provider
from backtrail.engine.models.settings import APIS
from backtrail.errors import InvalidInput
from backtrail.tools.secrets.masking import mask
from support.model_protocols import Gemini, Responses
from support.model_requests import ask, failure, step, user
from support.model_servers import Raw, Turn


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("gpt-4o", {}, "API:NAME"),
        ("openai:", {}, "API:NAME"),
        ("grok-ai:llama", {}, "openai-chat"),
        ("ollama:x", {"max_token": 5}, "max_tokens"),
        ("ollama:x", {"mode": "xml"}, "native"),
        ("ollama:x", {"price": (-1, 2)}, "price"),
        ("ollama:x", {"extra_body": {"messages": []}}, "messages cannot be set"),
        ("ollama:x", {"headers": {"a": "b\r\nc: d"}}, "headers"),
        (17, {}, "Pydantic AI model"),
        ("ollama:x", {"cache": -1}, "cache"),
        ("ollama:x", {"base_url": "localhost:1"}, "http://"),
    ],
)
def test_a_bad_name_or_setting_is_refused_at_once(name, settings, words):
    with pytest.raises(InvalidInput, match=words):
        provider(name, **settings)


def test_naming_a_model_imports_no_sdk():
    result = python(
        "import sys; from backtrail.engine.models.providers import provider\n"
        "provider('anthropic:x'); print({'pydantic_ai', 'anthropic', 'httpx'} & set(sys.modules))"
    )
    assert result.stdout == "set()\n", result.stderr


@pytest.mark.sweep
def test_the_apis_that_are_spoken_directly_need_no_sdk():
    result = python(
        "import sys\n"
        "from backtrail.engine.models.wires import anthropic, chat, gemini, responses\n"
        "from backtrail.engine.models.wires.profiles import model_profile\n"
        "[model_profile(vendor, 'x') for vendor in ('anthropic', 'openai', 'google')]\n"
        "print({'anthropic', 'openai', 'google.genai'} & set(sys.modules))"
    )
    assert result.stdout == "set()\n", result.stderr


async def test_a_missing_extra_is_named(anthropic, monkeypatch):
    monkeypatch.setitem(sys.modules, "backtrail.engine.models.wires.anthropic", None)
    found = await failure(anthropic.model())
    assert found.type == "MissingExtra"
    assert '".[anthropic]"' in found.message


@pytest.mark.parametrize("name", ["openai", "openai-chat", "anthropic", "google"])
async def test_a_missing_key_is_named(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "backtrail.engine.models.session", None)  # nothing is sent
    found = await failure(provider(f"{name}:x"))
    assert (found.kind, found.type) == ("auth", "MissingKey")
    assert f"{name.partition('-')[0].upper()}_API_KEY" in found.message


async def test_a_local_server_needs_no_key(chat, monkeypatch):
    model = provider("openai-chat:local/tiny:1b", max_tokens=50, temperature=0)
    monkeypatch.setenv("OPENAI_BASE_URL", chat.url)
    assert (await ask(model)).answer == "done"
    [body] = chat.requests
    assert (body["model"], body["max_tokens"], body["temperature"]) == ("local/tiny:1b", 50, 0)


async def test_a_server_without_the_responses_api_leads_to_the_right_name():
    with Responses() as server:
        server.play(Raw("Not Found", 404))
        assert "openai-chat:NAME" in (await failure(server.model())).message


async def test_openais_key_goes_only_to_its_own_url(chat, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    await ask(provider("openai-chat:x", base_url=chat.url))
    await ask(provider("ollama:x", base_url=chat.url))
    monkeypatch.setenv("OPENAI_BASE_URL", chat.url)
    await ask(provider("openai-chat:x"))
    assert ["for-openai" in str(headers) for headers in chat.headers] == [False, False, True]


async def test_a_given_key_is_sent_and_masked(chat):
    model = chat.model(api_key="k3y-for-this-test")
    await ask(model)
    assert chat.headers[0]["authorization"] == "Bearer k3y-for-this-test"
    assert mask("k3y-for-this-test") == "[secret:openai-chat.api_key]"
    chat.model(api_key="ollama")
    assert mask("ollama") == "ollama"


async def test_a_cached_reply_is_free_and_only_for_the_same_prompt(chat):
    model = chat.model(cache=True)
    paid = await ask(model, user("Hi"), *step(("lookup", {"order": 1}, "a")))
    free = await ask(model, user("Hi"), *step(("lookup", {"order": 1}, "b")))
    assert (free.answer, free.usage, free.cost) == (paid.answer, Usage(), 0)
    assert paid.cost > 0
    assert len(chat.requests) == 1
    await ask(model, user("Hi"), *step(("lookup", {"order": 2}, "a")))
    assert len(chat.requests) == 2


async def test_bad_and_expired_replies_are_asked_for_again(chat):
    chat.play(Turn("Half", truncated=True))
    model = chat.model(cache=60)
    assert (await ask(model)).error.type == "Truncated"
    assert (await ask(model)).answer == "done"
    brief = chat.model(cache=0.001)
    await ask(brief)
    await asyncio.sleep(0.002)
    assert (await ask(brief)).cost > 0


async def test_settings_pass_through_under_each_apis_names(server):
    given = {"top_p": 0.5, "seed": 7, "stop": "END", "headers": {"X-Team": "blue"}}
    extra = {"user": "me", "generationConfig": {"topK": 3}}
    name = "openai:gpt-4o" if isinstance(server, Responses) else None
    await ask(server.model(name, extra_body=extra, **given))
    [body], expected = server.requests, {"top_p": 0.5}
    expected |= {
        "Chat": {"seed": 7, "stop": ["END"]},
        "Anthropic": {"stop_sequences": ["END"]},
    }.get(type(server).__name__, {})
    if "contents" in body:
        config = {"topP": 0.5, "seed": 7, "stopSequences": ["END"], "maxOutputTokens": 16_000}
        expected = {"generationConfig": config | {"topK": 3}}
    assert body.items() >= (expected | {"user": "me"}).items()
    assert server.headers[0]["x-team"] == "blue"


async def test_a_key_may_be_a_function_of_the_run_and_is_masked(server, monkeypatch):
    keys = {"acme": "acme-0wn-key", "zeta": "zeta-0wn-key"}
    model = server.model(api_key=lambda run: keys.get(run.tenant))
    for tenant, key in keys.items():
        await ask(model, tenant=tenant)
        assert key in str(server.headers[-1])
        assert mask(key).startswith("[secret:")
    for api in APIS.values():
        monkeypatch.setenv(api.key_variables[0], "for-nobody")
    assert (await failure(model, tenant="other")).type == "MissingKey"


async def test_tenants_share_no_cached_reply(chat):
    chat.play(Turn("For Acme."), Turn("For Zeta."), Turn("For nobody."))
    model = chat.model(cache=True)
    answers = [(await ask(model, tenant=t)).answer for t in ("acme", "zeta", None, "acme")]
    assert answers == ["For Acme.", "For Zeta.", "For nobody.", "For Acme."]


@pytest.mark.parametrize(
    ("name", "thinking", "sent"),
    [
        ("gpt-4o", False, {"stop": ["END"]}),
        ("gpt-6-astra", "max", {"reasoning_effort": "xhigh"}),
        ("qwen3", "low", {"stop": ["END"], "reasoning_effort": "low"}),
    ],
)
async def test_chat_completions_get_no_setting_that_the_model_refuses(chat, name, thinking, sent):
    await ask(chat.model(f"openai-chat:{name}", thinking=thinking, stop="END"))
    assert {k: v for k, v in chat.requests[0].items() if k in ("stop", "reasoning_effort")} == sent


async def test_the_least_thinking_is_what_the_model_takes(anthropic):
    await ask(anthropic.model("anthropic:claude-opus-5-5", thinking=False))
    assert anthropic.requests[0]["output_config"] == {"effort": "low"}
    with Gemini() as server:
        await ask(server.model("google:gemini-2.5-flash", thinking=False))
        await ask(server.model("google:gemini-2.5-flash-lite", thinking="minimal"))
    sent = [body["generationConfig"]["thinkingConfig"] for body in server.requests]
    assert [config["thinkingBudget"] for config in sent] == [128, 512]


async def test_instructions_go_where_the_model_caches_them():
    with Responses() as server:
        await ask(server.model("openai:gpt-6.2-sol"))
    [body] = server.requests
    assert (body.get("instructions"), body["input"][0]["content"]) == (None, "Help.")


async def test_a_quoted_reply_shows_no_part_of_a_key(chat):
    key = "Zq8w7Lm3Xv9Tk2Rb5Np4Hd6Fs1Gc0JyAe"
    model, echo = chat.model(api_key=key), f"This gateway does not know the key {key}"
    for reply in Raw(f"<p>{echo}</p>"), Raw([{"choices": echo}]):
        chat.play(reply)
        message = (await failure(model)).message
        assert ("know the key" in message, key[:6] in message) == (True, False)
