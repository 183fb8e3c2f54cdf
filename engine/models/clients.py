"""pydantic-ai's model for each API. An SDK is imported only when its API is used."""

from collections.abc import Callable
from functools import lru_cache

import httpx2
from pydantic.alias_generators import to_camel
from pydantic_ai.models import Model
from pydantic_ai.profiles import ModelProfile

from backtrail.engine.models.compatible import mend
from backtrail.engine.models.settings import Endpoint
from backtrail.engine.models.transport import Transport, bypass
from backtrail.events import Json

_QUIET = ModelProfile(deprecation=None)
"""Whether a model is still served is for its server to say. A warning could fail the request."""
_camel = lru_cache(to_camel)


def connect(endpoint: Endpoint) -> Model:
    """Return pydantic-ai's model for the endpoint, sending through the shared connections."""
    transport = Transport(mend if endpoint.api.compatible else None)
    http = httpx2.AsyncClient(transport=transport, timeout=None, trust_env=False)
    key = endpoint.key.get_secret_value() if endpoint.key else "none"  # the SDKs insist on one
    build = {"anthropic": _anthropic, "google": _google, "openai": _openai}[endpoint.api.extra]
    return build(endpoint, key, http)


def _spare(api: object, method: str, history: str, wire: Callable[[Json], Json] = list) -> None:
    """Make the history bypass the SDK, whose walk over each message is most of a request's CPU."""
    call = getattr(api, method)

    def without_history(**arguments: object) -> object:
        bypass.get().fields[history] = wire(arguments[history])
        return call(**arguments | {history: ""})

    setattr(api, method, without_history)


def _anthropic(endpoint: Endpoint, key: str, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
    from pydantic_ai.providers.anthropic import AnthropicProvider

    provider = AnthropicProvider(api_key=key, base_url=endpoint.url, http_client=http)
    provider.client.max_retries = 0
    _spare(provider.client.beta.messages, "create", "messages")
    caching = AnthropicModelSettings(
        anthropic_cache_tool_definitions=True,
        anthropic_cache_instructions=True,
        anthropic_cache_messages=True,
    )
    return AnthropicModel(endpoint.model, provider=provider, profile=_QUIET, settings=caching)


def _google(endpoint: Endpoint, key: str, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(api_key=key, base_url=endpoint.url, http_client=http)
    _spare(provider.client.aio.models, "generate_content_stream", "contents", _gemini_contents)
    return GoogleModel(endpoint.model, provider=provider, profile=_QUIET)


def _gemini_contents(contents: list[Json]) -> list[Json]:
    return [
        content | {"parts": [_gemini_part(part) for part in content["parts"]]}
        for content in contents
    ]


def _gemini_part(part: Json) -> Json:
    return {_camel(name): value for name, value in part.items() if value is not None}


def _openai(endpoint: Endpoint, key: str, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models import openai
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    make = OllamaProvider if endpoint.api.name == "ollama" else OpenAIProvider
    provider = make(api_key=key, base_url=endpoint.url, http_client=http)
    provider.client.max_retries = 0
    _spare(provider.client.chat.completions, "create", "messages")
    _spare(provider.client.responses, "create", "input")
    if not endpoint.api.compatible:
        # The log holds the history, so OpenAI need not keep a copy.
        stateless = openai.OpenAIResponsesModelSettings(openai_store=False)
        return openai.OpenAIResponsesModel(
            endpoint.model, provider=provider, profile=_QUIET, settings=stateless
        )
    # OpenAI's reasoning models refuse `max_tokens`, and many servers know no other name for it.
    reasons = (make.model_profile(endpoint.model) or {}).get("supports_thinking", False)
    profile = OpenAIModelProfile(
        openai_chat_streaming_requires_finish_reason=True,
        openai_chat_supports_max_completion_tokens=make is OpenAIProvider and reasons,
        openai_chat_supports_multiple_system_messages=False,
        openai_supports_strict_tool_definition=False,
        supports_thinking=True,
        deprecation=None,
    )
    return openai.OpenAIChatModel(endpoint.model, provider=provider, profile=profile)
