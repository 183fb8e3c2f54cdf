"""Models by name, such as `anthropic:claude-sonnet-5-5`."""

import asyncio
import math
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import ValidationError

from backtrail.engine.models.cache import Cached
from backtrail.engine.models.protocol import BadReply, Provider, Request
from backtrail.engine.models.reply import Reply
from backtrail.engine.models.settings import APIS, Api, Endpoint, Settings, checked_url
from backtrail.errors import InvalidInput
from backtrail.events.errors import explain
from backtrail.tools.classify import ClassifiedError, Failure
from backtrail.tools.execution.threads import start_in_thread
from backtrail.tools.secrets import masking

if TYPE_CHECKING:
    from backtrail.engine.models.session import Session

_HOUR = 3_600
_PROMPT_SHARE = 0.75
"""Of the context. The rest is for the reply."""


def provider(name: str, **settings: object) -> Provider:
    """Return the model `API:NAME`. Nothing is imported or contacted before its first request.

    Settings: `base_url`, `api_key`, `max_tokens`, `context`, `temperature`, `thinking`, `price`,
    `mode` and `cache`.
    """
    prefix, _, model = str(name).strip().partition(":")
    if prefix not in APIS or not model:
        raise InvalidInput(
            f"The model {name!r} must be written API:NAME, such as anthropic:claude-sonnet-5-5. "
            f"The APIs are {', '.join(APIS)}. For any OpenAI-compatible server, use openai-chat."
        )
    try:
        checked = Settings.model_validate(settings)
    except ValidationError as error:
        known = ", ".join(Settings.model_fields)
        raise InvalidInput(f"Model {name}: {explain(error)}. The settings are {known}.") from None
    if checked.base_url is not None:
        checked_url(checked.base_url, f"Model {name}: base_url")
    if checked.api_key and masking.looks_like_key(key := checked.api_key.get_secret_value()):
        masking.register_secret(f"{prefix}.api_key", key)
    api_model = _ApiModel(f"{prefix}:{model}", APIS[prefix], model, checked)
    keep = _HOUR if checked.cache is True else checked.cache
    return Cached(api_model, keep) if keep else api_model


class _ApiModel(Provider):
    def __init__(self, name: str, api: Api, model: str, settings: Settings) -> None:
        self.name, self._api, self._model, self._settings = name, api, model, settings
        shaping = {"max_tokens", "temperature", "thinking", "mode"}
        self.settings = settings.model_dump(include=shaping, exclude_defaults=True)
        self._sessions: dict[Endpoint, Session] = {}
        if context := settings.context or api.context:
            self.prompt_tokens = math.ceil(context * _PROMPT_SHARE)

    def __repr__(self) -> str:
        return f"model({self.name!r})"

    async def reply(self, request: Request) -> Reply | BadReply:
        endpoint = Endpoint.find(self._api, self._model, self._settings)
        if (session := self._sessions.get(endpoint)) is None:
            # The imports take seconds, which other runs on this loop must not wait for.
            opening = start_in_thread(lambda: self._open(endpoint), "model imports", bound=1)
            session = await asyncio.wrap_future(opening)
        return replace(await session.reply(request), model=self.name)

    def _open(self, endpoint: Endpoint) -> "Session":
        if opened := self._sessions.get(endpoint):
            return opened
        if endpoint.key is None and endpoint.is_default and self._api.name != "ollama":
            message = (
                f"{self.name} needs a key: set {self._api.key_variables[0]}, or pass api_key. "
                f"For a server of your own, set {self._api.url_variable}, or pass base_url."
            )
            raise ClassifiedError(Failure("auth", "MissingKey", message))
        masking.refresh()
        try:
            from backtrail.engine.models.session import Session

            session = Session(self.name, endpoint, self._settings)
        except ImportError as error:
            extra = self._api.extra
            message = (
                f"{self.name} needs Backtrail's `{extra}` extra ({error.name or 'an SDK'} is "
                f'missing). In Backtrail\'s folder, run: pip install ".[{extra}]"'
            )
            raise ClassifiedError(Failure("internal", "MissingExtra", message)) from error
        self._sessions = {endpoint: session}  # a rotated key replaces the old one
        return session
