"""Making the errors that events record."""

from pydantic import ValidationError

from backtrail.events.base import Error, Kind, Layer
from backtrail.events.values import valid_text


def make_error(
    layer: Layer, kind: Kind, type: str, message: str, status: int | None = None
) -> Error:
    """Return an Error whose message can be stored, whatever text it was given."""
    return Error(layer=layer, kind=kind, type=type, message=valid_text(message), status=status)


def explain(error: Exception, skip: int = 0) -> str:
    """Word an exception. Pydantic's come without values, since it may cut a secret in half."""
    if not isinstance(error, ValidationError):
        return str(error)
    found = error.errors(include_url=False, include_input=False)
    places = [(".".join(map(str, each["loc"][skip:])), each["msg"]) for each in found[:10]]
    return "; ".join(f"{place}: {message}" if place else message for place, message in places)
