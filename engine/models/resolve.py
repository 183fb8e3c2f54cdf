"""Turns what a user gives as `model=` into a model."""

from backtrail.engine.models.protocol import Provider
from backtrail.engine.models.reply import Model
from backtrail.errors import InvalidInput


def resolve_model(model: Model | Provider | str) -> Model | Provider:
    """Return the model, or the provider that a name stands for."""
    if isinstance(model, str):
        from backtrail.engine.models.providers import provider

        return provider(model)
    if not (callable(model) or isinstance(model, Provider)):
        raise InvalidInput(
            "A model is a name such as 'anthropic:claude-sonnet-5-5', "
            f"or a function from a RunState to a Reply, not {model!r}."
        )
    return model
