"""Builds the models that Pydantic AI knows by name, and keeps their clients between requests."""

import asyncio
import inspect
from collections.abc import AsyncGenerator
from copy import copy
from typing import Any, cast

from pydantic_ai import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from backtrail.per_process import per_process
from backtrail.tools.classify import ClassifiedError, Failure
from backtrail.tools.execution.threads import start_in_thread

_MOST_CLIENTS = 1024
_ARGUMENTS = {"base_url": ("base_url", "azure_endpoint", "api_base"), "api_key": ("api_key",)}

_clients = per_process(dict[object, tuple[Model, AsyncGenerator[None, None]]])


async def library_model(name: str, base_url: str | None, key: str) -> Model:
    """Return the named model. Its client holds one key, and connections of one event loop."""
    clients, which = _clients(), (asyncio.get_running_loop(), name, base_url, key)
    if which not in clients:
        building = start_in_thread(lambda: _build(name, base_url, key), "model imports", bound=1)
        model = await asyncio.wrap_future(building)
        if which not in clients:
            clients[which] = model, (keeper := _keep_until_loop_ends(model, which))
            await anext(keeper)
    clients[which] = kept = clients.pop(which)  # the last to be let go
    if len(clients) > _MOST_CLIENTS:
        del clients[next(iter(clients))]  # its own loop then closes it
    return kept[0]


async def _keep_until_loop_ends(model: Model, which: object) -> AsyncGenerator[None, None]:
    """Closing open generators is a loop's only exit hook."""
    try:
        async with model:
            yield
    finally:
        _clients().pop(which, None)
        if model.system == "bedrock":
            cast(Any, model).client.close()


def _build(name: str, base_url: str | None, key: str) -> Model:
    given = {k: value for k, value in {"base_url": base_url, "api_key": key}.items() if value}

    def make_provider(prefix: str) -> Provider[Any]:
        if not given:
            return infer_provider(prefix)
        kind = infer_provider_class(prefix)
        takes, arguments = inspect.signature(kind).parameters, {}
        for setting, value in given.items():
            if not (argument := next((n for n in _ARGUMENTS[setting] if n in takes), None)):
                message = f"{name} takes no {setting}. Pass a Pydantic AI model instead."
                raise ClassifiedError(Failure("invalid_input", "RequestRefused", message))
            arguments[argument] = value
        return kind(**arguments)

    try:
        return infer_model(name, make_provider)
    except UserError as error:
        raise ClassifiedError(Failure("auth", "MissingKey", f"{name}: {error}")) from None


def members(model: Model) -> list[Model]:
    """Return the models that a `FallbackModel` would try, each inside the wrappers around it."""
    if isinstance(model, FallbackModel):
        return [member for each in model.models for member in members(each)]
    if not isinstance(model, WrapperModel):
        return [model]
    inner = members(model.wrapped)
    if inner[0] is model.wrapped:
        return [model]
    wrappers = [copy(model) for _ in inner]  # they share what the wrapper holds, such as a limiter
    for wrapper, member in zip(wrappers, inner, strict=True):
        wrapper.wrapped = member
    return [*wrappers]
