"""Reading single values out of JSON of unknown shape. A value of the wrong type reads as absent."""

import ast
import hashlib
import json
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import TypeAlias

from pydantic_core import from_json

from backtrail.errors import InvalidInput
from backtrail.events import Json, Usage

Fields: TypeAlias = dict[str, Json]

LAST_MOMENT = 32_503_680_000  # the year 3000; a larger count is in a unit smaller than seconds
_SPREADSHEET_DAYS = 100_000  # a smaller count in a cell is a spreadsheet's date, not seconds
_EPOCH = re.compile(r" *[\d.]+ *")
_DECIMAL_COMMA = re.compile(r"(?![1-9]\d{0,2},\d{3}$)\d+,\d+(?:[eE][-+]?\d+)?")
"""As a spreadsheet writes numbers in much of the world. In `1,234` it may mark thousands."""
_METADATA_FIELDS, _METADATA_CHARS = 20, 200
_LONGEST_LITERAL = 2**22  # Python's parser needs about a hundred times the text's size
_MAX_TOKENS = 2**31
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_TRUE_FALSE = """true/false wahr/falsch vrai/faux verdadero/falso verdadeiro/falso vero/falso
    waar/onwaar sant/falskt sand/falsk sann/usann tosi/epätosi prawda/fałsz pravda/nepravda
    igaz/hamis doğru/yanliş истина/ложь істина/хибність"""
BOOLEANS = {word: not at for pair in _TRUE_FALSE.split() for at, word in enumerate(pair.split("/"))}
"""TRUE and FALSE as spreadsheets save them in each language, after `str.lower`."""
_UNSET = {
    *("", "0", "0.0", "no", "null", "none", "n/a", "nan"),
    *(word for word, value in BOOLEANS.items() if not value),
}
_OUTCOME_WORDS = {
    **BOOLEANS,
    **dict.fromkeys(("yes", "pass", "passed", "success", "succeeded", "completed"), True),
    **dict.fromkeys(("no", "fail", "failed", "failure", "error"), False),
    **dict.fromkeys(("", "null", "none", "unknown", "n/a", "nan"), None),
}


def as_object(value: Json) -> Fields:
    """Return the value if it is an object, else an empty one."""
    return value if isinstance(value, dict) else {}


def objects_in(value: Json) -> list[Fields]:
    """Return the objects in a list, or none if the value is not a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def first(fields: Fields, *names: str) -> Json:
    """Return the first of the named fields that is not null."""
    for name in names:
        if name in fields and (value := fields[name]) is not None:
            return value
    return None


def label(fields: Fields, *names: str) -> str:
    """Return the first named field that holds a name or an id, which may be a number, or ""."""
    for name in names:
        if name in fields:
            if type(value := fields[name]) is str:
                if value:
                    return value
            elif type(value) is int or type(value) is float:
                return str(value).removesuffix(".0")
    return ""


def number(value: Json) -> float | None:
    """Return the value as a finite number, or None."""
    if value is None or type(value) is bool:
        return None
    try:
        return found if math.isfinite(found := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        is_decimal = isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value)
        return number(value.replace(",", ".")) if is_decimal else None


def is_set(flag: Json) -> bool:
    """Tell whether a flag or an error is there. Tables write its absence as `FALSE`, `0` or NaN."""
    if not flag or flag != flag:
        return False
    return not isinstance(flag, str) or flag.strip().lower() not in _UNSET


def parsed(value: Json) -> Json:
    """Return the object or list that a text holds as JSON, else the value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        return _loaded(value)
    return value


def decoded(value: Json) -> Json:
    """Return the object, list or text that a text holds as JSON, else the value as it is."""
    if isinstance(value, str) and (value[:1] == '"' or value.lstrip()[:1] in ("{", "[")):
        return _loaded(value)
    return value


def _loaded(text: str) -> Json:
    try:
        return from_json(text)
    except (ValueError, TypeError):  # it is faster, but refuses half an emoji, as in a cut result
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def literal(value: Json) -> Json:
    """Do as `parsed` does, and also read the dicts and lists that Python prints."""
    value = parsed(value)
    if isinstance(value, str) and value[:1] in ("{", "[") and len(value) < _LONGEST_LITERAL:
        unreadable = ValueError, TypeError, SyntaxError, RecursionError, MemoryError
        with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(value)))
    return value


def snake_cased(fields: Fields) -> Fields:
    """Return the object with its own camelCase keys in snake_case, and without its nulls."""
    return {_snake_case(key): value for key, value in fields.items() if value is not None}


@lru_cache(1024)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def small_values(fields: Fields, leaving_out: tuple[str, ...] = ()) -> Fields:
    """Return the first few short, plain fields, which suit a run's metadata."""
    small = (
        (key, value)
        for key, value in fields.items()
        if isinstance(value, str | int | float) and len(key) + len(str(value)) <= _METADATA_CHARS
        if key not in leaving_out
    )
    return dict(islice(small, _METADATA_FIELDS))


def values_at(value: Json, path: str) -> Iterator[Json]:
    """Yield the value at a dotted path, if there is one. A key may itself hold dots."""
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict):
        if path in value:
            yield value[path]
        for cut in (index for index, char in enumerate(path) if char == "."):
            yield from values_at(value.get(path[:cut]), path[cut + 1 :])


def leaf_paths(fields: Fields, depth: int = 3) -> Iterator[str]:
    """Yield the dotted paths of the plain values, nearest first."""
    yield from (key for key, value in fields.items() if not isinstance(value, dict | list))
    for key, value in fields.items():
        if isinstance(value, dict) and depth > 1:
            yield from (f"{key}.{path}" for path in leaf_paths(value, depth - 1))


def fingerprint(value: Json) -> str:
    """Return a hash that is the same for equal values, whatever their spacing and key order."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:20]


def brief(value: Json) -> str:
    """Return a value in short, for an error message to quote."""
    text = ascii(value) if isinstance(value, str) and not value.isprintable() else repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def moment(value: Json) -> float | None:
    """Return seconds since 1970, from ISO 8601 (UTC by default) or an epoch count in any unit."""
    if value is None:
        return None
    if type(value) is int and 10**7 < value < 10**8:  # 20261228 is a day, not seconds in 1970
        value = str(value)
    if isinstance(value, str) and (":" in value or len(value) == 8 or not _EPOCH.fullmatch(value)):
        try:
            date = datetime.fromisoformat(value.strip().upper().removesuffix(" UTC"))
        except ValueError:
            pass
        else:
            seconds = (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()
            return seconds if 0 < seconds < LAST_MOMENT else None
    if (count := number(value)) and count > 0:
        for unit in (1, 1e3, 1e6, 1e9):
            if count / unit < LAST_MOMENT:
                return count / unit
    return None


def stated_moment(fields: Fields, *names: str) -> float | None:
    """Return a field's time, and refuse one that cannot be read: it decides the run's week."""
    for name in names:
        if value := fields.get(name):
            seconds = moment(value)
            if seconds is None or (isinstance(value, str) and seconds < _SPREADSHEET_DAYS):
                raise InvalidInput(
                    f"{name} is {brief(value)}; expected an ISO 8601 date, such as "
                    "2026-12-28T09:00:00Z, or seconds since 1970"
                )
            return seconds
    return None


def outcome(name: str, value: Json) -> bool | None:
    """Return whether a flag, score or word means success, or None if it states no outcome."""
    if value is None or isinstance(value, bool):
        return value
    # A comma may mark decimals or thousands. Either way the number lies on the same side of 1.
    if (score := number(value.replace(",", ".") if isinstance(value, str) else value)) is not None:
        return score >= 1
    if isinstance(value, float):  # NaN is how data frames write a missing value
        return None
    if isinstance(value, str) and (word := value.strip().lower()) in _OUTCOME_WORDS:
        return _OUTCOME_WORDS[word]
    raise InvalidInput(
        f"{name} is {brief(value)}, which is no known word for an outcome; expected true, false, "
        "a number or null. In a spreadsheet of any language, 1 and 0 will do"
    )


def tokens(*counts: Json) -> int:
    """Add up token counts, leaving out any that are invalid."""
    total = 0
    for count in counts:
        stated = count if type(count) is int else int(number(count) or 0)
        total += stated if 0 < stated < _MAX_TOKENS else 0
    return total


def usage_from(fields: Fields, read: str, written: str, cached: str = "") -> Usage | None:
    """Return the token counts in the fields of these names, or None if they count none."""
    counts = tokens(fields.get(read)), tokens(fields.get(written)), tokens(fields.get(cached))
    if not any(counts):
        return None
    return Usage(input_tokens=counts[0], output_tokens=counts[1], cached_tokens=counts[2])


def usage_of(value: Json) -> Usage | None:
    """Return the token counts in any provider's usage object."""
    if not (usage := as_object(value)):
        return None
    if "promptTokenCount" in usage or "inputTokens" in usage or "promptTokens" in usage:
        usage = snake_cased(usage)
    if "prompt_token_count" in usage:  # Gemini
        written = usage.get("candidates_token_count"), usage.get("thoughts_token_count")
        counts = "prompt_token_count", "written", "cached_content_token_count"
        return usage_from(usage | {"written": tokens(*written)}, *counts)
    details = as_object(
        first(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    )
    cached = usage.get("cache_read_input_tokens")
    stored = first(usage, "cache_creation_input_tokens", "cache_write_input_tokens")
    # Only Anthropic and Bedrock leave out the tokens that were read from or written to the cache.
    whole = usage.get("prompt_tokens") or tokens(usage.get("input_tokens"), cached, stored)
    cached = cached or usage.get("cached_input_tokens")
    return Usage(
        input_tokens=tokens(whole),
        output_tokens=tokens(first(usage, "output_tokens", "completion_tokens")),
        cached_tokens=tokens(cached or first(details, "cached_tokens", "cache_read")),
    )
