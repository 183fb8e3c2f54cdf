"""The APIs that a model's name can point to, and what a user may set."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, TypeAlias
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, JsonValue, SecretStr, StrictBool, field_validator

from backtrail.errors import InvalidInput
from backtrail.events.base import Json, Record, Usage
from backtrail.tools.execution.durations import Seconds

_CACHE_WRITE_MARKUP = 1.25
_PROMPT_FIELDS = {
    "messages",
    "input",
    "contents",
    "system",
    "instructions",
    "systemInstruction",
    "tools",
    "stream",
}
_Header: TypeAlias = Annotated[str, Field(pattern=r"^[ -~]*$")]
_Amount: TypeAlias = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(NamedTuple):
    """A model's price, in US dollars for a million tokens."""

    input: _Amount
    output: _Amount
    cached: _Amount | None = None
    """None means the same as other input."""
    cache_write: _Amount | None = None
    """None means 1.25 times other input, as Anthropic charges."""

    def of(self, usage: Usage, cache_writes: int = 0) -> float:
        """Return the cost of this usage in US dollars. `cache_writes` are part of its input."""
        fresh = max(usage.input_tokens - usage.cached_tokens - cache_writes, 0)
        rate = self.input * _CACHE_WRITE_MARKUP if self.cache_write is None else self.cache_write
        cached = usage.cached_tokens * (self.input if self.cached is None else self.cached)
        read = fresh * self.input + cached + cache_writes * rate
        return (read + usage.output_tokens * self.output) / 1e6


class Settings(Record):
    """The keywords that `provider` accepts."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    base_url: str | None = None
    api_key: SecretStr | Callable[..., object] | None = None
    max_tokens: Annotated[int, Field(gt=0)] | None = None
    context: Annotated[int, Field(gt=0)] | None = None
    temperature: _Amount | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: int | None = None
    stop: list[str] | None = None
    headers: dict[_Header, _Header] = Field(default={}, repr=False)
    extra_body: dict[str, JsonValue] = Field(default={})
    thinking: bool | Literal["minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    price: Price | None = None
    mode: Literal["auto", "native", "json"] = "auto"
    cache: StrictBool | Seconds = False

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("extra_body")
    @classmethod
    def _leaves_prompt_alone(cls, body: dict[str, Json]) -> dict[str, Json]:
        if taken := body.keys() & _PROMPT_FIELDS:
            raise ValueError(f"{min(taken)} cannot be set, or the log would not show what is sent")
        return body


@dataclass(frozen=True)
class Api:
    """An API that Backtrail speaks itself, with its defaults and its environment variables."""

    name: str
    wire: str
    """Its class in `wires/`."""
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
    "Gemini",
    "google",
    "https://generativelanguage.googleapis.com",
    "GOOGLE_GEMINI_BASE_URL",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
)
APIS = {
    "anthropic": Api(
        "anthropic",
        "Anthropic",
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
    ),
    "gemini": _GOOGLE,
    "google": _GOOGLE,
    "ollama": Api(
        "ollama",
        "Chat",
        "openai",
        "http://127.0.0.1:11434",
        "OLLAMA_BASE_URL",
        ("OLLAMA_API_KEY",),
        max_tokens=4_096,
        compatible=True,
        context=4_096,
    ),
    "openai": Api("openai", "Responses", *_OPENAI),
    "openai-chat": Api("openai-chat", "Chat", *_OPENAI, max_tokens=4_096, compatible=True),
}


@dataclass(frozen=True)
class Endpoint:
    """One model on one server."""

    api: Api
    model: str
    url: str
    key: str = field(repr=False, compare=False)
    """The environment's, if it may go to this server."""

    @classmethod
    def find(cls, api: Api, model: str, settings: Settings) -> "Endpoint":
        """Return the endpoint for these settings. The environment fills in what they leave out."""
        usual_url = checked_url(os.environ.get(api.url_variable) or api.url, api.url_variable)
        url = checked_url(settings.base_url, "base_url") if settings.base_url else usual_url
        key = ""
        if url == usual_url or not api.compatible:  # another vendor must not get OpenAI's key
            key = next(filter(None, map(os.environ.get, api.key_variables)), "")
        if api.name == "ollama" and not url.endswith("/v1"):
            url += "/v1"
        elif api.name == "anthropic":
            url = url.removesuffix("/v1")
        return cls(api, model, url, key.strip())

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
