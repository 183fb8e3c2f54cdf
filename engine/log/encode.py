"""The one boundary before storage: every event is masked and encoded here, before `evolve`."""

from collections.abc import Callable
from typing import Literal, TypeVar, get_origin

from pydantic_core import PydanticSerializationError

from backtrail.events import Event, Json
from backtrail.events.base import Record
from backtrail.events.commit import encode_event
from backtrail.events.values import map_text, valid_text
from backtrail.tools.secrets.masking import mask, may_hold_secret

E = TypeVar("E", bound=Event)

MAX_MESSAGE_CHARS = 100_000
_CUT = "\n[...]\n"

# Fields, at any depth, that name something. Masking one would break the link to what it names.
_NAMES = {
    *("run_id", "continues", "parent", "call_id", "undoes", "provider_id", "worker", "traceparent"),
    *("agent", "version", "definition", "model", "tool", "tools", "allow", "calls", "name", "type"),
    *(
        "key",
        "args_hash",
        "signature",
        "archive_id",
        "timezone",
        "tenant",
        "handoff",
        "handed_to",
        "key_space",
    ),
}


def encode(event: E) -> tuple[E, bytes]:
    """Mask an event. Return it as a later reader will find it, and its bytes."""
    if (error := vars(event).get("error")) and len(error.message) > MAX_MESSAGE_CHARS:
        cut, half = mask(error.message), MAX_MESSAGE_CHARS // 2  # a cut secret is not recognised
        if len(cut) > MAX_MESSAGE_CHARS:
            cut = f"{cut[:half]}{_CUT}{cut[len(_CUT) - half :]}"
        event = event.model_copy(update={"error": error.model_copy(update={"message": cut})})
    try:
        data = encode_event(event)
        if not may_hold_secret(data):
            return event, data
    except PydanticSerializationError:
        pass  # a lone surrogate
    event = event.model_validate(map_content(event, lambda text: mask(valid_text(text))))
    return event, encode_event(event)


def map_content(value: object, change: Callable[[str], str], is_name: bool = False) -> Json:
    """Return an event as JSON, with `change` applied to all its text but names and fixed words."""
    if isinstance(value, Record):
        return {
            name: map_content(
                getattr(value, name),
                change,
                name in _NAMES or get_origin(field.annotation) is Literal,
            )
            for name, field in type(value).model_fields.items()
        }
    if isinstance(value, tuple):
        return [map_content(each, change, is_name) for each in value]
    return map_text(value, valid_text if is_name else change)
