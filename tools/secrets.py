"""Keep secrets out of everything that is stored.

A registered value becomes `[secret:NAME]`, which a tool that declares NAME gets back as the value.
What merely looks like a secret becomes `[masked:WHAT]`, and is gone.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from threading import Lock

from backtrail.errors import InvalidInput
from backtrail.events import Json
from backtrail.events.values import as_text, map_text
from backtrail.per_process import per_process
from backtrail.tools.secret_patterns import SHAPES, Rule, compiled, matcher, rule_for_value

MIN_LENGTH = 6
MAX_LENGTH = 16_384

_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)
_REFERENCE = re.compile(rf"\[secret:({_NAME.pattern})\]", re.ASCII)
_REPLACEMENT = re.compile(rf"\[(?:secret|masked):{_NAME.pattern}\]".encode())
_CREDENTIAL_VARIABLE = re.compile(
    r"(?:^|_)(?:(?:API|ACCESS|SECRET|PRIVATE|OPENAI)_?KEY|TOKEN(?:_BEDROCK)?|SECRET|PASSWORD)$",
    re.IGNORECASE,
)


class _Masker:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.replacements = {rule.replacement for rule in rules}
        self.matching_rules = matcher(rule.pattern for rule in rules)

    def mask(self, data: bytes) -> bytes:
        # A replacement can lay bare the start of a key that was glued to the secret before it.
        while found := sorted(self.find(data), key=lambda at: (at[0], -at[1], at[2])):
            parts, done = [], 0
            for start, end, index in found:
                if end > done:
                    parts += [data[done:start], self.rules[index].replacement]
                    done = end
            data = b"".join([*parts, data[done:]])
        return data

    def find(self, data: bytes) -> Iterator[tuple[int, int, int]]:
        if not (indexes := self.matching_rules(data)):
            return
        data = _REPLACEMENT.sub(self.blank, data)
        for index in indexes:
            rule = self.rules[index]
            for match in compiled(rule.pattern).finditer(data):
                if rule.confirm(*match.groups()):
                    start, end = match.span(match.re.groups)
                    yield start, end, index

    def blank(self, match: re.Match[bytes]) -> bytes:
        """Hide earlier replacements from the rules, which makes masking idempotent."""
        return b"\v" * len(match[0]) if match[0] in self.replacements else match[0]


class _Registry:
    def __init__(self) -> None:
        self.lock = per_process(Lock)
        self.values: dict[str, str] = {}
        self.rules: dict[str, Rule] = {}  # by value, so a rotated one stays masked
        self.masker: _Masker | None = None

    def add(self, name: str, value: str) -> str:
        reference = f"[secret:{name}]"
        with self.lock():
            self.values[name] = value
            if (rule := rule_for_value(value, reference)) != self.rules.get(value):
                self.rules[value] = rule
                self.masker = None
        return reference

    def current(self) -> _Masker:
        with self.lock():
            self.masker = self.masker or _Masker([*self.rules.values(), *SHAPES])
            return self.masker


_registry = _Registry()


def register_secret(name: str, value: str) -> str:
    """Mask `value` from now on, in the whole process. Returns the reference that replaces it."""
    if not _NAME.fullmatch(name):
        raise InvalidInput(
            "A secret's name must be 1 to 128 ASCII letters, digits, _, . or -. "
            "The name comes first, then the value."
        )
    if not isinstance(value, str):
        raise InvalidInput(f"The secret {name} must be text, but is {type(value).__name__}.")
    value = value.strip()
    if not MIN_LENGTH <= len(value) <= MAX_LENGTH:
        raise InvalidInput(
            f"The secret {name} has {len(value)} characters, but must have {MIN_LENGTH} to "
            f"{MAX_LENGTH}. A shorter one cannot be told from ordinary text."
        )
    if _REFERENCE.search(value):
        raise InvalidInput(f"The secret {name} is a reference. Register the value itself.")
    return _registry.add(name, value)


def registered_values() -> list[str]:
    return list(_registry.rules)


def refresh() -> None:
    """Register the keys that the environment holds now, each under its variable's name."""
    for name, text in list(os.environ.items()):
        value = text.strip()
        if (
            _CREDENTIAL_VARIABLE.search(name)
            and looks_like_key(value)
            and value not in _registry.rules
        ):
            with suppress(InvalidInput):
                register_secret(name, value)


def looks_like_key(value: str) -> bool:
    """Local servers take keys like `ollama` or `not-needed`, which must stay ordinary words."""
    return len(value) >= (8 if re.search("[0-9]", value) and not value.isdigit() else 16)


def environment_without_secrets() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not _CREDENTIAL_VARIABLE.search(name) and mask(value) == value
    }


def may_hold_secret(json_bytes: bytes) -> bool:
    """False proves that `mask` would change no string of the encoded value."""
    return (_registry.masker or _registry.current()).matching_rules(json_bytes) is not None


def mask(text: str) -> str:
    data = text.encode(errors="surrogatepass")
    masked = mask_bytes(data)
    return text if masked is data else masked.decode(errors="surrogatepass")


def mask_bytes(data: bytes) -> bytes:
    return (_registry.masker or _registry.current()).mask(data)


def reveal(value: Json, names: Sequence[str]) -> Json:
    """Put back the secrets with these names. Any other reference stays as it is."""

    def resolve(match: re.Match[str]) -> str:
        return _registry.values.get(match[1], match[0]) if match[1] in names else match[0]

    return map_text(value, lambda text: _REFERENCE.sub(resolve, text)) if names else value


def reveal_all(value: Json, names: Sequence[str]) -> Json:
    """Refuses to leave a reference where one of `names`, had it been registered, may be meant."""
    revealed = reveal(value, names)
    missing = [name for name in names if name not in _registry.values]
    if missing and (left := _REFERENCE.search(as_text(revealed))):
        raise InvalidInput(
            f"they hold {left[0]}, and the secret {missing[0]} that the tool declares is not "
            "registered in this process"
        )
    return revealed


refresh()
