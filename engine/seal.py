"""The one boundary before storage: every event is masked and encoded here, before `evolve`."""

from typing import TypeVar

from pydantic_core import PydanticSerializationError

from backtrail.events import Event
from backtrail.events.commit import encode_event
from backtrail.events.values import map_text, valid_text
from backtrail.tools.secrets import mask, may_hold_secret

E = TypeVar("E", bound=Event)

# Changing one of these would break the links between events.
_IDENTIFIERS = {"type", "call_id", "worker", "run_id", "continues"}


def seal(event: E) -> tuple[E, bytes]:
    """The event as a later reader will find it, and its bytes."""
    try:
        data = encode_event(event)
        if not may_hold_secret(data):
            return event, data
    except PydanticSerializationError:
        pass  # a lone surrogate
    fields = {
        name: value if name in _IDENTIFIERS else map_text(value, _clean)
        for name, value in event.model_dump().items()
    }
    event = event.model_validate(fields)
    return event, encode_event(event)


def _clean(text: str) -> str:
    return mask(valid_text(text))
