"""Turns what a user gives as `model=` into a model."""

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
