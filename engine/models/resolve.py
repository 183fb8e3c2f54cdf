"""Turns what a user gives as `model=` into a model, and closes what models leave open."""

import sys
from typing import TYPE_CHECKING, TypeAlias

from backtrail.engine.models.protocol import Provider
from backtrail.engine.models.reply import Model

if TYPE_CHECKING:
    from pydantic_ai.models import Model as LibraryModel

AnyModel: TypeAlias = "Model | Provider | LibraryModel | str"


def resolve_model(model: AnyModel) -> Model | Provider:
    """Return the model, or the provider for a name or for a Pydantic AI model."""
    if isinstance(model, Provider) or callable(model):
        return model
    from backtrail.engine.models.providers import provider

    return provider(model)


async def close_model_connections() -> None:
    """Close idle connections to providers. Requests in flight go on."""
    if transport := sys.modules.get("backtrail.engine.models.wires.transport"):  # spares the import
        await transport.close_idle()
