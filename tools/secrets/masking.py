"""Keep secrets out of everything that is stored.

A registered value becomes `[secret:NAME]`, which a tool that declares NAME gets back as the value.
So does a credential that a tool keeps, as `[secret:NAME:ID]`. What merely looks like a secret
becomes `[masked:WHAT]`, and is gone. All three are markers, and no write may send one outside.
"""

import asyncio
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from html import unescape
from secrets import token_hex
from threading import Lock
from urllib.parse import unquote

from backtrail.errors import InvalidInput
from backtrail.events import Journal, Json, Position
from backtrail.events.values import as_text, map_text
from backtrail.per_process import per_process
from backtrail.tools.secrets.patterns import SHAPES, PatternSet, Rule, compiled, rule_for_value

MIN_LENGTH = 6
MAX_LENGTH = 16_384

_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)
_ONE_WORD = re.compile("[!-~]*")
_ESCAPED = "(escaped)"
"""Follows a reference that replaced an encoded form. The plain value would be wrong there."""
_PLAIN = f"(?!{re.escape(_ESCAPED)})"
_REFERENCE = re.compile(rf"\[secret:({_NAME.pattern})\]{_PLAIN}", re.ASCII)
KEPT = re.compile(rf"\[secret:({_NAME.pattern}):([0-9a-f]{{16}})[0-9a-f]{{16}}\]{_PLAIN}", re.ASCII)
"""The reference to a kept credential: its name, its run's `owner_id`, and random digits."""
_REPLACEMENT = re.compile(rf"\[(?:secret|masked):{_NAME.pattern}(:[0-9a-f]{{32}})?\]".encode())
_MARKER = re.compile(
    rf"\[(?:secret:{_NAME.pattern}(?::[0-9a-f]{{32}})?"
    r"|masked:(?:api_key|token|password|private_key|credential))\]",
    re.ASCII,
)
_CREDENTIAL_VARIABLE = re.compile(
    r"(?:^|_)(?:(?:API|ACCESS|SECRET|PRIVATE|OPENAI)_?KEY|TOKEN(?:_BEDROCK)?|SECRET|PASSWORD)$",
    re.IGNORECASE,
)


class _Masker:
    def __init__(self, rules: Sequence[Rule], patterns: PatternSet) -> None:
        self.rules = rules
        self.replacements = {rule.replacement for rule in rules}
        self.matching_rules = patterns.found_in

    def mask(self, data: bytes, note_escapes: bool) -> bytes:
        # A replacement can expose the start of a key that directly followed the secret before it.
        while found := sorted(self.find(data), key=self.precedence):
            parts, done = [], 0
            for start, end, index in found:
                if end > done:
                    rule = self.rules[index]
                    parts += [data[done:start], rule.replacement]
                    if note_escapes and rule.value not in (b"", data[start:end]):
                        parts.append(_ESCAPED.encode())
                    done = end
            data = b"".join([*parts, data[done:]])
        return data

    def precedence(self, found: tuple[int, int, int]) -> tuple[int, ...]:
        """The first match, then the longest, then a known value before a mere shape."""
        start, end, index = found
        return start, -end, not self.rules[index].value, index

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
        return b"\v" * len(match[0]) if match[1] or match[0] in self.replacements else match[0]


class _Registry:
    def __init__(self, shapes: Sequence[Rule] = SHAPES) -> None:
        self.lock, self.shapes = per_process(Lock), shapes
        self.values: dict[str, str] = {}
        self.rules: dict[str, Rule] = {}  # by value, so a rotated one stays masked
        self.references: Mapping[str, str] = {}
        self.phrases: tuple[str, ...] = ()
        """Like `references`, it is replaced and never changed, so any thread may read it."""
        self.by_app: set[str] = set()
        """The values given to `register_secret`, as against those found in the environment."""
        self.spared: set[str] = set()
        self.masker: _Masker | None = None
        self._patterns = PatternSet()  # rules are never removed, and a value's pattern is fixed

    def hide(self, value: str, reference: str) -> None:
        with self.lock():
            if (rule := rule_for_value(value, reference)) != self.rules.get(value):
                if value not in self.rules and not _ONE_WORD.fullmatch(value):
                    self.phrases += (value,)
                self.rules[value] = rule
                self.references = {**self.references, value: reference}
                self.masker = None

    def current(self) -> _Masker:
        with self.lock():
            if not self.masker:
                rules = [*self.shapes, *self.rules.values()]
                self._patterns = self._patterns.grown_to([rule.pattern for rule in rules])
                self.masker = _Masker(rules, self._patterns)
            return self.masker


class Keyring(_Registry):
    """The credentials that one run's tools keep. They are masked only in that run's tasks."""

    def __init__(self) -> None:
        super().__init__(shapes=())
        self.unsaved: dict[str, str] = {}
        """Like `values`, by reference."""
        self.saving = asyncio.Lock()
        self.ends: dict[Journal, Position] = {}
        """Where each journal ended when a credential was last saved to it."""

    def add(self, reference: str, value: str) -> None:
        self.hide(value, reference)
        self.values[reference] = value


_registry = _Registry()
keyring: ContextVar[Keyring | None] = ContextVar("keyring", default=None)


def register_secret(name: str, value: str) -> str:
    """Mask `value` from now on, in the whole process. Returns the reference that replaces it."""
    value = _checked(name, value)
    if _REFERENCE.search(value):
        raise InvalidInput(f"The secret {name} is a reference. Register the value itself.")
    _registry.by_app.add(value)
    return _register(name, value)


def _register(name: str, value: str) -> str:
    _registry.hide(value, reference := f"[secret:{name}]")
    _registry.values[name] = value
    return reference


def keep(run_id: str, name: str, value: str) -> str:
    """Put a credential on the run's keyring, and return its reference."""
    if _MARKER.fullmatch(value := _checked(name, value)):
        return value  # a replayed tool reads it from a masked record
    reference = f"[secret:{name}:{owner_id(run_id)}{token_hex(8)}]"
    if ring := keyring.get():
        ring.add(reference, value)
        ring.unsaved[reference] = value
    return reference


def owner_id(run_id: str) -> str:
    """Return the hash of a run's id that marks a kept credential as that run's."""
    return hashlib.sha256(run_id.encode()).hexdigest()[:16]


def _checked(name: str, value: str) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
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
    return value


def registered_values() -> Mapping[str, str]:
    """Return each value that this process masks, with its reference."""
    return _registry.references


def registered_phrases() -> Sequence[str]:
    """Return those of the values that hold a space, or a character that is not ASCII."""
    return _registry.phrases


def learn(value: str, reference: str) -> None:
    """Mask a value that another process has registered. No tool here gets it."""
    _registry.hide(value, reference)


def spare(names: Iterable[str]) -> None:
    """Exempt these names from masking where one is a whole string, like an argument's name."""
    for name in names:
        if (masked := mask(name)) != name and not _MARKER.fullmatch(masked):
            _registry.spared.add(name)


def refuse_in_name(what: str, name: str, declared: Sequence[str] = ()) -> None:
    """Refuse a name that holds an app's or a `declared` secret, since names are not masked."""
    for value in (*_registry.by_app.copy(), *map(_registry.values.get, declared)):
        if value and value in name:
            raise InvalidInput(
                f"The {what} {mask_bytes(name.encode(errors='replace')).decode()!r:.200} holds a "
                "registered secret, and names are stored unmasked. Change it, or the secret."
            )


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
                _register(name, _checked(name, value))


def looks_like_key(value: str) -> bool:
    """Return whether a value can be a real key, unlike a local server's `not-needed`."""
    return len(value) >= (8 if re.search("[0-9]", value) and not value.isdigit() else 16)


def has_key_shape(value: str) -> bool:
    """Return whether the whole value looks like a key, so that every process masks it."""
    data = value.encode(errors="surrogatepass")
    found = ((rule, compiled(rule.pattern).fullmatch(data)) for rule in SHAPES)
    return any(m and m.groups()[-1] == data and rule.confirm(*m.groups()) for rule, m in found)


def environment_without_secrets() -> dict[str, str]:
    """Return the environment without the variables whose name or value suggests a secret."""
    return {
        name: value
        for name, value in os.environ.items()
        if not _CREDENTIAL_VARIABLE.search(name) and mask(value) == value
    }


def may_hold_secret(json_bytes: bytes) -> bool:
    """Scan encoded JSON for secrets. False proves that `mask` would change none of its strings."""
    if (ring := keyring.get()) and ring.rules and ring.current().matching_rules(json_bytes):
        return True
    return bool((_registry.masker or _registry.current()).matching_rules(json_bytes))


def mask(text: str) -> str:
    """Return the text with a marker in place of each secret."""
    data = text.encode(errors="surrogatepass")
    masked = mask_bytes(data)
    if masked is data or text in _registry.spared:
        return text
    return masked.decode(errors="surrogatepass")


def mask_bytes(data: bytes, note_escapes: bool = True) -> bytes:
    """Mask bytes as `mask` does text. With `note_escapes`, mark secrets that were encoded."""
    if (ring := keyring.get()) and ring.rules:
        data = ring.current().mask(data, note_escapes)
    return (_registry.masker or _registry.current()).mask(data, note_escapes)


def reveal(value: Json, names: Sequence[str]) -> Json:
    """Put back the secrets with these names. Any other reference stays as it is."""

    def resolve(match: re.Match[str]) -> str:
        return _registry.values.get(match[1], match[0]) if match[1] in names else match[0]

    return map_text(value, lambda text: _REFERENCE.sub(resolve, text)) if names else value


def reveal_all(value: Json, names: Sequence[str]) -> Json:
    """Like `reveal`, but refuse a leftover reference if one of `names` is not registered."""
    revealed = reveal(value, names)
    missing = [name for name in names if name not in _registry.values]
    if missing and (left := _REFERENCE.search(as_text(revealed))):
        raise InvalidInput(
            f"they hold {left[0]}, and the secret {missing[0]} that the tool declares is not "
            "registered in this process"
        )
    return revealed


def refuse_markers(value: Json, names: Sequence[str]) -> None:
    """Refuse a write's arguments if a marker would remain once the secrets `names` are put back."""
    text = as_text(value)
    if "secret" not in text and "masked" not in text:
        return
    for match in _MARKER.finditer(text):
        kind, name, *kept = match[0][1:-1].split(":")
        if kind == "masked":
            fix = (
                "Its value was not stored. Leave that part out, or have the app give the value to "
                "register_secret(NAME, value) or ctx.keep_secret(NAME, value), and declare "
                "secrets=[NAME] on this tool"
            )
        elif text.startswith(_ESCAPED, match.end()):
            fix = "It replaced an encoded form, which cannot be put back. Leave that part out"
        elif name not in names:
            fix = f'Leave that part out, or declare secrets=["{name}"] on the tool'
            fix += f", which now has the secret {', '.join(names)}" if names else ""
        elif not (kept or name in _registry.values):
            fix = f"Register {name} in the app, or set it in this process's environment"
        else:
            continue
        raise InvalidInput(f"they hold {match[0]}, which only stands for a secret. {fix}.")
    if escaped := _MARKER.search(unescape(unquote(_MARKER.sub("", text)))):
        raise InvalidInput(
            f"they hold {escaped[0]} in an escaped form, where no secret can be put back. "
            "Pass it unescaped, to a tool that declares it."
        )


refresh()
