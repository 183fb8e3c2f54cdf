"""Models by name, such as `anthropic:claude-sonnet-5-5`, and Pydantic AI's models."""

import asyncio
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from pydantic import SecretStr, ValidationError

from backtrail.engine.models.cache import Cached
from backtrail.engine.models.protocol import BadReply, Provider, Request
from backtrail.engine.models.reply import Reply
from backtrail.engine.models.settings import APIS, Api, Endpoint, Settings, checked_url
from backtrail.errors import InvalidInput
from backtrail.events.errors import explain
from backtrail.projections.run.state import RunState
from backtrail.tools.classify import ClassifiedError, Failure
from backtrail.tools.execution.awaitable import awaitable
from backtrail.tools.execution.threads import start_in_thread
from backtrail.tools.secrets import masking

if TYPE_CHECKING:
    from pydantic_ai.models import Model as LibraryModel

    from backtrail.engine.models.session import Session

T = TypeVar("T")

_HOUR = 3_600
_PROMPT_SHARE = 0.75
"""Of the context. The rest is for the reply."""
_ALIASES = {"vertex": "google-cloud", "google-vertex": "google-cloud"}
_CREDENTIAL_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)


def provider(name: "str | LibraryModel", **settings: object) -> Provider:
    """Return the model `API:NAME`, or a Pydantic AI model, with settings. It contacts nothing.

    Settings: `base_url`, `api_key`, `headers`, `max_tokens`, `context`, `temperature`, `top_p`,
    `seed`, `stop`, `thinking`, `extra_body`, `price`, `mode` and `cache`.
    """
    if not isinstance(name, str):
        return _library_chain(name, settings)
    label = name.strip()
    prefix, _, model = label.partition(":")
    api = APIS.get(prefix)
    if not (model and (api or _is_library_provider(prefix))):
        raise InvalidInput(
            f"The model {name!r} must be written API:NAME, such as anthropic:claude-sonnet-5-5. "
            f"The APIs are {', '.join(APIS)}, and with Pydantic AI installed, its providers. "
            "For any OpenAI-compatible server, use openai-chat."
        )
    checked = _checked(label, ({"context": api.context} if api else {}), settings)
    made = _DirectModel(label, checked, api) if api else _LibraryModel(label, checked, None)
    return _cached(made, checked)


def _cached(model: Provider, settings: Settings) -> Provider:
    keep = _HOUR if settings.cache is True else settings.cache
    return Cached(model, keep) if keep else model


def _library_chain(model: "LibraryModel", settings: dict[str, object]) -> Provider:
    """A `FallbackModel` is taken apart, so that the engine tries each of its models on record."""
    library = sys.modules.get("pydantic_ai.models")
    if not (library and isinstance(model, library.Model)):
        raise InvalidInput(
            "A model is a name such as 'anthropic:claude-sonnet-5-5', a Pydantic AI model, "
            f"or a function from a RunState to a Reply, not {model!r}."
        )
    from backtrail.engine.models.wires.library_clients import members

    chain, names = [], Counter[str]()
    for member in members(model):
        name = f"{member.system}:{member.model_name}"
        names[name] += 1
        if names[name] > 1:  # such as one model in two regions, which need a breaker each
            name += f"#{names[name]}"
        checked = _checked(name, {}, settings)
        if checked.base_url or checked.api_key:
            raise InvalidInput(f"Model {name}: give the URL and key to its Pydantic AI provider.")
        chain.append(_cached(_LibraryModel(name, checked, member), checked))
    chain[0].fallbacks = chain[1:]
    return chain[0]


def _is_library_provider(prefix: str) -> bool:
    try:
        from pydantic_ai.providers import infer_provider_class

        with suppress(ImportError):  # the first request says what to install
            infer_provider_class(_ALIASES.get(prefix, prefix))
    except (ImportError, ValueError):
        return False
    return True


def _checked(name: str, defaults: dict[str, object], given: dict[str, object]) -> Settings:
    try:
        settings = Settings.model_validate(given)
    except ValidationError as error:
        known = ", ".join(Settings.model_fields)
        raise InvalidInput(f"Model {name}: {explain(error)}. The settings are {known}.") from None
    if settings.base_url is not None:
        checked_url(settings.base_url, f"Model {name}: base_url")
    prefix = re.sub(r"[^\w-]", "_", name.partition(":")[0])
    key = settings.api_key.get_secret_value() if isinstance(settings.api_key, SecretStr) else ""
    if masking.looks_like_key(key):
        masking.register_secret(f"{prefix}.api_key", key)
    for header, value in settings.headers.items():
        if _CREDENTIAL_HEADER.search(header):
            _hide(value.rpartition(" ")[2], f"{prefix}.header")
    return settings if settings.context else settings.model_copy(update=defaults)


def _hide(value: str, name: str) -> None:
    """Mask a key in this process. Unlike a registered secret, no tool can ask for it."""
    if masking.looks_like_key(value) and masking.mask(value) == value:
        masking.refresh()  # one from the environment goes by its variable's name
        if masking.mask(value) == value:
            masking.learn(value, f"[secret:{name}]")


async def _in_thread(make: Callable[[], T]) -> T:
    """The imports take seconds, which other runs on this loop must not wait for."""
    return await asyncio.wrap_future(start_in_thread(make, "model imports", bound=1))


class _NamedModel(Provider):
    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self._settings = name, settings
        self._prefix, _, self._model = name.partition(":")
        shaping = {"max_tokens", "temperature", "top_p", "seed", "stop", "thinking", "mode"}
        self.settings = settings.model_dump(include=shaping, exclude_defaults=True)
        if context := settings.context:
            room = max(context - (settings.max_tokens or 0), context / 2)
            self.prompt_tokens = math.ceil(min(context * _PROMPT_SHARE, room))

    def __repr__(self) -> str:
        return f"model({self.name!r})"

    async def _key(self, run: RunState, otherwise: str = "") -> str:
        """A function that gives no key is an error: another's key must not stand in for it."""
        given: object = self._settings.api_key
        if is_function := callable(given):
            given = await awaitable(given, f"key of {self.name}")(run)
        key = given.get_secret_value() if isinstance(given, SecretStr) else given
        if is_function and not (isinstance(key, str) and key.strip()):
            message = f"The api_key function of {self.name} gave no key for the run {run.id!r}."
            raise ClassifiedError(Failure("auth", "MissingKey", message))
        key = str(key or otherwise).strip()
        _hide(key, f"{self._prefix}.api_key")
        if not (key.isascii() and key.isprintable()):
            message = f"The key of {self.name} holds a character that no header can."
            raise ClassifiedError(Failure("auth", "NotAuthorized", message))
        return key

    @contextmanager
    def _needing(self, advice: str) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            message = f"{self.name} needs {error.name or 'an SDK'}, which is missing. {advice}"
            raise ClassifiedError(Failure("internal", "MissingExtra", message)) from error


class _DirectModel(_NamedModel):
    def __init__(self, name: str, settings: Settings, api: Api) -> None:
        super().__init__(name, settings)
        self._api = api
        self._sessions: dict[Endpoint, Session] = {}

    async def reply(self, request: Request) -> Reply | BadReply:
        api = self._api
        endpoint = Endpoint.find(api, self._model, self._settings)
        key = await self._key(request.run, endpoint.key)
        if not key and endpoint.is_default and api.name != "ollama":
            message = (
                f"{self.name} needs a key: set {api.key_variables[0]}, or pass api_key. "
                f"For a server of your own, set {api.url_variable}, or pass base_url."
            )
            raise ClassifiedError(Failure("auth", "MissingKey", message))
        if (session := self._sessions.get(endpoint)) is None:
            advice = f'In Backtrail\'s folder, run: pip install ".[{api.extra}]"'
            with self._needing(advice):
                session = await _in_thread(partial(self._open, endpoint))
        return await session.reply(request, key)

    def _open(self, endpoint: Endpoint) -> "Session":
        from backtrail.engine.models.session import Session
        from backtrail.engine.models.signed import Signer

        if endpoint not in self._sessions:
            api, settings = self._api, self._settings
            module = import_module(f"backtrail.engine.models.wires.{api.wire.lower()}")
            signer = Signer(self.name, f"{api.name} {endpoint.host}", not api.compatible)
            advice = "" if endpoint.is_default else endpoint.advice
            wire = getattr(module, api.wire)(endpoint, settings)
            wire.load_prices()
            self._sessions[endpoint] = Session(wire, signer, settings, endpoint.host, advice)
        return self._sessions[endpoint]


class _LibraryModel(_NamedModel):
    def __init__(self, name: str, settings: Settings, given: "LibraryModel | None") -> None:
        super().__init__(name, settings)
        self._given = given
        self._session: Session | None = None

    async def reply(self, request: Request) -> Reply | BadReply:
        key = await self._key(request.run)
        if self._session is None:
            with self._needing(f"Install Pydantic AI's extra for {self._prefix}."):
                opened = await _in_thread(partial(self._open, await self._for_key(key)))
            self._session = self._session or opened
        return await self._session.reply(request, key)

    async def _for_key(self, key: str) -> "LibraryModel":
        from backtrail.engine.models.wires.library_clients import library_model

        name = f"{_ALIASES.get(self._prefix, self._prefix)}:{self._model}"
        return self._given or await library_model(name, self._settings.base_url, key)

    def _open(self, model: "LibraryModel") -> "Session":
        from backtrail.engine.models.session import Session
        from backtrail.engine.models.signed import Signer
        from backtrail.engine.models.wires.library import Library

        masking.refresh()
        if isinstance(key := getattr(getattr(model, "client", None), "api_key", None), str):
            _hide(key, f"{self._prefix}.api_key")
        wire = Library(model, self._settings, self._for_key)
        wire.load_prices()
        host = urlsplit(wire.url).netloc.rpartition("@")[2] or self.name
        return Session(wire, Signer(self.name, host, False), self._settings, host)
