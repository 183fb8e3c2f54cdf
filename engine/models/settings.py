"""The APIs that a model's name can point to, and what a user may set."""

import os
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, TypeAlias
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, SecretStr, StrictBool

from backtrail.errors import InvalidInput
from backtrail.events.base import Record, Usage
from backtrail.tools.execution.durations import Seconds

_Amount: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(NamedTuple):
    """A model's price, in US dollars for a million tokens."""

    input: _Amount
    output: _Amount
    cached: _Amount | None = None
    """None means the same as other input."""

    def of(self, usage: Usage) -> float:
        """Return the cost of this usage, in US dollars."""
        fresh = usage.input_tokens - usage.cached_tokens
        cached = usage.cached_tokens * (self.input if self.cached is None else self.cached)
        return (fresh * self.input + cached + usage.output_tokens * self.output) / 1e6


class Settings(Record):
    """The keywords that `provider` accepts."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    base_url: str | None = None
    api_key: SecretStr | None = None
    max_tokens: Annotated[int, Field(gt=0)] | None = None
    context: Annotated[int, Field(gt=0)] | None = None
    temperature: _Amount | None = None
    thinking: bool | Literal["minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    price: Price | None = None
    mode: Literal["auto", "native", "json"] = "auto"
    cache: StrictBool | Seconds = False


@dataclass(frozen=True)
class Api:
    """A provider's API: its default URL and limits, and its environment variables."""

    name: str
    extra: str
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    max_tokens: int = 16_000
    compatible: bool = False
    """Chat Completions, which servers of every make speak in their own way."""
    context: int | None = None
    """The least that a server may have, if it cuts a longer prompt without a word."""


_OPENAI = "openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)
_GOOGLE = Api(
    "google",
    "google",
    "https://generativelanguage.googleapis.com",
    "GOOGLE_GEMINI_BASE_URL",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
)
APIS = {
    "anthropic": Api(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
    ),
    "gemini": _GOOGLE,
    "google": _GOOGLE,
    "ollama": Api(
        "ollama",
        "openai",
        "http://127.0.0.1:11434",
        "OLLAMA_BASE_URL",
        ("OLLAMA_API_KEY",),
        max_tokens=4_096,
        compatible=True,
        context=4_096,
    ),
    "openai": Api("openai", *_OPENAI),
    "openai-chat": Api("openai-chat", *_OPENAI, max_tokens=4_096, compatible=True),
}


@dataclass(frozen=True)
class Endpoint:
    """One model on one server."""

    api: Api
    model: str
    url: str
    key: SecretStr | None

    @classmethod
    def find(cls, api: Api, model: str, settings: Settings) -> "Endpoint":
        """Return the endpoint for these settings. The environment fills in what they leave out."""
        usual_url = checked_url(os.environ.get(api.url_variable) or api.url, api.url_variable)
        url = checked_url(settings.base_url, "base_url") if settings.base_url else usual_url
        key = settings.api_key.get_secret_value() if settings.api_key else ""
        if url == usual_url or not api.compatible:  # another vendor must not get OpenAI's key
            key = key or next(filter(None, map(os.environ.get, api.key_variables)), "")
        if api.name == "ollama" and not url.endswith("/v1"):
            url += "/v1"
        elif api.name == "anthropic":
            url = url.removesuffix("/v1")
        return cls(api, model, url, SecretStr(key.strip()) if key.strip() else None)

    @property
    def is_default(self) -> bool:
        return self.url == self.api.url

    @property
    def host(self) -> str:
        """The host and port, without the password that a URL may hold."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def advice(self) -> str:
        """A hint to add to the error when the server knows no such path or model."""
        path = urlsplit(self.url).path
        advice = f"(The model {self.model} was asked for at {self.host}{path}.)"
        if self.api.extra == "openai" and not path.endswith("/v1"):
            advice += " The base URL usually ends in /v1."
        if self.api.name == "openai":
            advice += " For a server without the Responses API, name the model openai-chat:NAME."
        return advice


def checked_url(url: str, source: str) -> str:
    """Return the URL without a trailing slash, or refuse it if it is not HTTP or HTTPS."""
    url = url.strip().rstrip("/")
    if not url.lower().startswith(("http://", "https://")):
        raise InvalidInput(f"{source} must start with http:// or https://.")
    return url
