"""The traits of a run, by which a mode's runs are compared with healthy ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic_core import from_json, to_json

from backtrail.events import Json

Facet: TypeAlias = Literal["earlier_step", "reply", "argument", "version", "model"]
Call: TypeAlias = tuple[int, int, str, int, str, bool, str | None, str | None, str | None]
"""Run, position, id, step, tool, success, arguments, and the shapes of result and reply."""
Fact: TypeAlias = tuple[Any, ...]
"""A function that gives traits, and its arguments. Runs share most facts, so each is read once."""
Facts: TypeAlias = dict[Fact, int]
"""A run's facts, each with the step that it comes from."""

_LOOK_BACK = 20
_DEPTH = 3
_FIELDS = 60
_VALUE_CHARS = 60
_SIZES = (10, 100, 1000, 10_000)
_TYPES = {"NULL": "null", "EMPTY": "empty", "VARCHAR": "text", "BOOLEAN": "a boolean"}


class Trait(NamedTuple):
    """One statement that may be true of a run, such as "had called search"."""

    facet: Facet
    form: str
    """A key of `_SENTENCES`."""
    tool: str = ""
    name: str = ""
    value: str = ""

    def sentence(self, step: int | None) -> str:
        where = f"step {step}: " if step and self.facet == "earlier_step" else ""
        return where + _SENTENCES[self.form].format(**self._asdict()).removesuffix(" for ")

    def opposite(self) -> "tuple[Trait, Trait | None] | None":
        """Return the negated trait, and the trait that a run needs for it to apply."""
        if self.form == "called":
            return self._replace(form="not_called"), None
        if self.form == "given":
            return self._replace(form="not_given"), Trait(self.facet, "asked", self.tool)
        if self.form == "has":
            parent = self.name.rpartition(".")[0]
            return self._replace(form="lacks"), Trait(self.facet, "holds", self.tool, parent)
        return None


# In order of preference, for traits that tell the runs apart equally well.
_SENTENCES = {
    "is_blank": "{tool} returned {value} for {name}",
    "lacks": "the reply of {tool} lacks {name}",
    "has": "the reply of {tool} has {name}",
    "is": "{tool} returned {value} for {name}",
    "equals": "{tool} was called with {name} = {value}",
    "size": "{tool} was called with {name} {value}",
    "not_given": "{tool} was called without {name}",
    "given": "{tool} was called with {name}",
    "not_called": "had not called {tool}",
    "called": "had called {tool}",
    "version": "agent version {value}",
    "model": "model {value}",
}
PREFERENCE = {form: place for place, form in enumerate(_SENTENCES)}


@lru_cache(maxsize=256)
def labels_of(version: str, model: str) -> tuple[Trait, Trait]:
    """Return the traits that a deploy changes: the version and the model."""
    return (
        Trait("version", "version", value=version or "(none)"),
        Trait("model", "model", value=model or "(none)"),
    )


def facts(
    labels: tuple[Trait, ...], calls: Sequence[Call], suspect: str, failed_call: str | None
) -> Facts:
    """Collect a run's facts up to its pivot: the failed call, or `suspect`'s first success."""
    pivots = [n for n, call in enumerate(calls) if call[2] == failed_call] if failed_call else []
    pivots = pivots or [n for n, call in enumerate(calls) if call[4] == suspect and call[5]]
    end, pivot_tool = (pivots[0], calls[pivots[0]][4]) if pivots else (len(calls), None)
    found: Facts = {(tuple, labels): 0}
    for place, (_, _, _, step, tool, _, args, result, reply) in enumerate(calls[: end + 1]):
        if place == end:
            found[_of_arguments, tool, args] = step
            found[_of_reply, "reply", tool, reply or result] = step
        elif tool != pivot_tool:
            found[_of_call, tool] = 0
            if place >= end - _LOOK_BACK:
                found[_of_reply, "earlier_step", tool, result] = step
                if not pivots:
                    found[_of_arguments, tool, args] = step
    return found


def traits(fact: Fact) -> tuple[Trait, ...]:
    """Return the traits that a fact stands for."""
    read: Callable[..., tuple[Trait, ...]] = fact[0]
    return read(*fact[1:])


def _of_call(tool: str) -> tuple[Trait, ...]:
    return (Trait("earlier_step", "called", tool),)


@lru_cache(maxsize=8192)
def _of_arguments(tool: str, args: str | None) -> tuple[Trait, ...]:
    values = _parsed(args)
    if not isinstance(values, dict):
        return ()
    found = [Trait("argument", "asked", tool)]
    for name, value in list(values.items())[:_FIELDS]:
        found.append(Trait("argument", "given", tool, name))
        if len(text := to_json(value).decode()) <= _VALUE_CHARS:
            found.append(Trait("argument", "equals", tool, name, text))
        if type(value) in (int, float):
            sizes = [f"of {size:,} or more" for size in _SIZES if value >= size]
            for size in ["below 0"] if value < 0 else sizes:
                found.append(Trait("argument", "size", tool, name, size))
    return tuple(found)


@lru_cache(maxsize=4096)
def _of_reply(facet: Facet, tool: str, shape: str | None) -> tuple[Trait, ...]:
    if (structure := _parsed(shape)) is None:
        return ()
    found = []
    for path, kind in _fields(structure, "", _DEPTH):
        if path and not path.endswith("[]"):
            found.append(Trait(facet, "has", tool, path))
        if kind == "an object":
            found.append(Trait(facet, "holds", tool, path))
        form = "is_blank" if kind in ("null", "empty") else "is"
        found.append(Trait(facet, form, tool, path, kind))
    return tuple(found)


def _fields(structure: Json, path: str, depth: int) -> Iterator[tuple[str, str]]:
    """Walk what DuckDB's `json_structure` gives."""
    if isinstance(structure, dict):
        yield path, "an object"
        for name, inner in list(structure.items())[: _FIELDS if depth else 0]:
            yield from _fields(inner, f"{path}.{name}" if path else name, depth - 1)
    elif isinstance(structure, list):
        yield path, "empty" if structure == ["NULL"] else "a list"
        if depth and isinstance(structure[0], dict):
            yield from _fields(structure[0], f"{path}[]", depth - 1)
    else:  # "JSON" is an empty object, or values of several types
        yield path, "an object" if structure == "JSON" else _TYPES.get(structure, "a number")


def _parsed(text: str | None) -> Json:
    try:
        return from_json(text) if text else None
    except ValueError:  # nested too deeply
        return None
