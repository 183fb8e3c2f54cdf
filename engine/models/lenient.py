"""Parses JSON as models write it, but only where it is unambiguous."""

import json
import re

from backtrail.events import Json

_DECODER = json.JSONDecoder(strict=False)  # models put raw line breaks in strings
_OPENING = re.compile(r"[{\[]")
_NOT_BLANK = re.compile(r"\S")
_MORE_JSON = re.compile(r'[{}]|"\s?:')


def parse(text: str) -> Json:
    """Return the one JSON value in `text`, which may be fenced, set in prose, or encoded twice.

    Raises ValueError if there is none, or a second one.
    """
    try:
        value = _parse_once(text)
        if isinstance(value, str) and value.lstrip().startswith(("{", "[", "```")):
            return _parse_once(value)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    return value


def _parse_once(text: str) -> Json:
    try:
        return _DECODER.decode(text)
    except ValueError:
        if not (opening := _OPENING.search(text)):
            raise
    value, end = _DECODER.raw_decode(text, opening.start())
    if _MORE_JSON.search(text, 0, opening.start()) or _MORE_JSON.search(text, end):
        raise ValueError("expected one JSON value, but found parts of another beside it")
    return value


def repeated_object(text: str) -> dict[str, Json] | None:
    """Return the object that `text` holds several times over. Any `{}` beside it is filler."""
    found: dict[str, Json] = {}
    at = 0
    try:
        while (start := _NOT_BLANK.search(text, at)) and len(found) < 2:
            value, at = _DECODER.raw_decode(text, start.start())
            if value != {}:
                found[canonical(value)] = value
    except (ValueError, RecursionError):
        return None
    value, *others = found.values() or [{}]
    return value if isinstance(value, dict) and not others else None


def canonical(value: Json) -> str:
    """Return text that is the same for equal values. In Python itself, 1 equals true."""
    return json.dumps(value, sort_keys=True)


def arguments(given: Json) -> dict[str, Json] | str:
    """Return a call's arguments as an object, or else as text, which the engine refuses."""
    text = given if isinstance(given, str) else json.dumps(given)
    try:
        value = parse(text) if text.strip() else None
    except ValueError:
        return text
    if value in (None, "", []):
        return {}
    return value if isinstance(value, dict) else text
