"""Refuses, by name, a typed value that would come back from the log as something else."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import from_json

from backtrail.events.base import Json
from backtrail.events.errors import explain
from backtrail.events.reshaping import classes_in
from backtrail.events.values import UnstorableValue, as_text, map_leaves, restored, storable

_SECRETS = Secret, SecretStr, SecretBytes
_PLAIN = str, int, float, bool, list, dict


class LostValue(UnstorableValue):
    """Part of a value would be lost or changed on its way through the log."""


class _LostSecret(LostValue):
    pass


def stored_answer(adapter: TypeAdapter[Any], answer: object) -> Json:
    """Validate an answer, and return JSON from which `restored` gives the same value."""
    given = storable(answer)
    try:
        value = restored(adapter, given)
    except ValidationError:  # the type's own validator was handed the text, and wants an object
        if not (isinstance(given, str) and given.lstrip().startswith(("{", "["))):
            raise
        value, given = adapter.validate_json(given), from_json(given)
    refuse_changes(answer, value, set(classes_in(adapter.core_schema)))
    stored = storable(value)
    try:
        refuse_changes(value, restored(adapter, stored))
    except _LostSecret:
        raise
    except ValueError:  # a serializer or a validator changes it, but what was given reads right
        return given
    return stored


class Readers(NamedTuple):
    """The typed code that will read a value from the log."""

    classes: frozenset[type] = frozenset()
    """The models that some reader takes, which may be anywhere in the value."""
    whole: tuple[TypeAdapter[Any], ...] = ()
    """The types that the value as a whole is read as."""

    @classmethod
    def of(cls, adapters: Iterable[TypeAdapter[Any]]) -> "Readers":
        """Return readers of the models in these types."""
        return cls(frozenset(each for one in adapters for each in classes_in(one.core_schema)))

    def also(self, whole: Iterable[TypeAdapter[Any]]) -> "Readers":
        """Return these readers, and those that take the whole value as one of these types."""
        return Readers(self.classes, (*self.whole, *whole))

    def checked(self, value: object) -> object:
        """Return the value, or raise `LostValue` if a model in it would not reach a reader."""
        if not self.classes:
            return value
        value = map_leaves(value, lambda leaf: leaf)  # an iterator can be read only once
        stored = storable(value)
        self._check_instances(value)
        for adapter in self.whole:
            try:
                back = restored(adapter, stored)
            except ValueError:
                continue  # the reader will refuse it, with the reason
            refuse_changes(value, back, set(classes_in(adapter.core_schema)))
        return value

    def _check_instances(self, value: object) -> None:
        if base := next((each for each in type(value).__mro__ if each in self.classes), None):
            try:
                back = restored(_adapter(base), storable(value))
            except ValueError as error:
                raise LostValue(
                    f"{base.__name__} cannot read what is stored of it: {explain(error)}"
                ) from None
            refuse_changes(value, back)
        else:
            for part in (_parts(value) or {}).values():
                self._check_instances(part)


def refuse_changes(
    value: object, back: object, typed: Collection[type] | None = None, *, assigned: bool = False
) -> None:
    """Raise `LostValue`, naming the first place where `back` differs from `value`.

    With `typed`, only instances of those classes count: the rest is input that validation may
    convert. With `assigned`, a field may hold such input too, and one with no type holds JSON.
    """
    for place, was, now in _changes(value, back, "", typed, assigned):
        if isinstance(was, _SECRETS):
            raise _LostSecret(
                f"{place} is a secret, which is never stored. "
                "Hold the reference that ctx.keep_secret() returns, in a str field."
            )
        name, other = type(was).__name__, type(now).__name__
        if name != other and now is not None:
            raise LostValue(
                f"{place or 'the value'} is of type {name}, but would come back from the log as "
                f"{other}. Declare its exact type, and tell a union's members apart with a Literal."
            )
        raise LostValue(
            f"{place or 'the value'} would come back from the log changed. Look for exclude=, "
            "a private attribute, an alias, a serializer or a validator that loses or alters it."
        )


def _changes(
    was: object,
    now: object,
    place: str,
    typed: Collection[type] | None,
    assigned: bool,
    untyped: bool = False,
) -> Iterator[tuple[str, object, object]]:
    if typed is not None and isinstance(was, tuple(typed)):
        typed = None
    if untyped and not isinstance(was, _SECRETS):
        if (parts := _parts(was)) is None:
            was = storable(was)
        elif isinstance(was, list | tuple | deque):
            was = list(was)
        else:
            was = {as_text(storable(key)): part for key, part in parts.items()}
    if typed is None and _is_record(was):
        place = place or type(was).__name__
        if _origin(was) is not _origin(now):
            yield place, was, now
    before, after = _parts(was), _parts(now)
    alike = before is not None and after is not None
    if typed is None:
        if assigned and type(was) in _PLAIN and now is not None and type(now) is not type(was):
            return
        if alike and not _is_record(was):
            kinds = isinstance(was, tuple) == isinstance(now, tuple) and not _is_record(now)
            alike = kinds and before is not None and before.keys() == (after or {}).keys()
        if not (alike or _equal(was, now)):
            yield place, was, now
    if before and after is not None and alike:
        for key, part in before.items():
            if key in after or typed is None:
                inside = f"{place}.{key}".removeprefix(".")
                field = type(was).model_fields.get(key) if isinstance(was, BaseModel) else None
                is_json = untyped or bool(assigned and field and _is_untyped(field.annotation))
                yield from _changes(part, after.get(key), inside, typed, assigned, is_json)


def _is_untyped(hint: object) -> bool:
    inner = [each for each in get_args(hint) if each is not NoneType]
    if inner and get_origin(hint) in (list, dict, Union, UnionType):
        return all(map(_is_untyped, inner[get_origin(hint) is dict :]))
    return hint in (Any, object, dict, list)


def _parts(value: object) -> Mapping[Any, object] | None:
    if isinstance(value, BaseModel):
        held = {name: vars(value).get(name) for name in type(value).model_fields}
        # A client, a lock or what a factory makes anew each time is no part of the value.
        private = {
            name: part
            for name, declared in value.__private_attributes__.items()
            if type(part := getattr(value, name, None)) in _PLAIN and not declared.default_factory
        }
        return held | (value.model_extra or {}) | private
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None


def _is_record(value: object) -> bool:
    return isinstance(value, BaseModel) or is_dataclass(value)


def _origin(value: object) -> type:
    """`Page` and `Page[int]` are the same model."""
    generic = getattr(value, "__pydantic_generic_metadata__", {})
    return generic.get("origin") or type(value)


def _equal(was: object, now: object) -> bool:
    with suppress(ValueError, ArithmeticError):  # an array has no one truth value
        if was == now:
            return True
    # NaN, or a class that does not define equality
    same_type = type(was) is type(now) or (isinstance(was, float) and isinstance(now, float))
    if not same_type or isinstance(was, _SECRETS):
        return False
    with suppress(UnstorableValue):
        return bool(storable(was) == storable(now))
    return getattr(was, "__dict__", was) == getattr(now, "__dict__", None)


@lru_cache(maxsize=256)
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
