"""Keep secrets out of everything that is stored."""

import json
from collections.abc import Sequence

from backtrail.events import Json
from backtrail.events.values import map_text

_values: dict[str, str] = {}


def register_secret(name: str, value: str) -> str:
    _values[name] = value
    return f"[secret:{name}]"


def refresh() -> None:
    """Register the provider keys that the environment holds now."""


def mask(text: str) -> str:
    for name, value in _values.items():
        text = text.replace(value, f"[secret:{name}]")
    return text


def may_hold_secret(json_bytes: bytes) -> bool:
    forms = (json.dumps(value, ensure_ascii=False)[1:-1].encode() for value in _values.values())
    return any(form in json_bytes for form in forms)


def reveal(value: Json, names: Sequence[str]) -> Json:
    def resolve(text: str) -> str:
        for name in _values.keys() & names:
            text = text.replace(f"[secret:{name}]", _values[name])
        return text

    return map_text(value, resolve)
