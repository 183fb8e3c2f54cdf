"""Values that are known only once a run is under way. They are also the edges of the graph."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from backtrail.errors import InvalidInput
from backtrail.events import TRANSIENT_KINDS, Error, Json, Kind
from backtrail.events.errors import make_error

INPUT = "input"
_REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True, slots=True)
class Result:
    """How a step ended. `error` on a skipped step is the failure that it was skipped for."""

    status: Literal["done", "failed", "skipped"]
    output: Json = None
    error: Error | None = None
    writes: bool = False
    took_effect: bool = False
    """A write that failed only afterwards, as when its result is invalid."""
    caught: bool = False
    """An error branch handles this failure."""

    @property
    def unanswered(self) -> Error | None:
        return self.error if self.status == "failed" and not self.caught else None


Results = Mapping[str, Result]


class Absent(Exception):
    """The value will never exist, so whatever needs it is skipped."""

    def __init__(self, cause: Error | None = None) -> None:
        self.cause = cause


class Halt(Exception):
    """The run must fail with this error."""

    def __init__(self, error: Error) -> None:
        self.error = error


class Link(NamedTuple):
    """A dependency on the step named `source`."""

    source: str
    strength: Literal["strong", "weak", "error"]
    kinds: tuple[str, ...] = ()
    """The errors that an error link catches. None named means all."""

    def catches(self, result: Result) -> bool:
        if self.strength != "error" or result.status != "failed" or result.error is None:
            return False
        kind = result.error.kind
        if result.took_effect:  # a second way to pay would pay twice
            return kind in self.kinds and kind in ("bad_output", "check_failed")
        return (
            not self.kinds
            or kind in self.kinds
            or ("transient" in self.kinds and kind in TRANSIENT_KINDS)
        )


class Value(ABC):
    """A placeholder for data that comes from other steps or the run's input."""

    @abstractmethod
    def links(self) -> Iterator[Link]: ...

    @abstractmethod
    def get(self, results: Results) -> object:
        """Return the data. It is called only once the source of every link has ended."""

    def __bool__(self) -> bool:
        raise InvalidInput(
            f"{self} has no value until the workflow runs, so `and`, `or` and `not` cannot use it. "
            "Use a function whose parameters name steps: lambda a, b: a and not b."
        )


@dataclass(frozen=True)
class Ref(Value):
    """A step's output, or the part of it at `path`."""

    source: str
    path: tuple[str | int, ...] = ()
    default: object = field(default_factory=lambda: _REQUIRED)

    def links(self) -> Iterator[Link]:
        yield Link(self.source, "strong" if self.default is _REQUIRED else "weak")

    def get(self, results: Results) -> object:
        result = results[self.source]
        if result.status != "done":
            if self.default is not _REQUIRED:
                return self.default
            raise Absent(result.error)
        found = result.output
        for key in self.path:
            try:
                found = found[int(key)] if isinstance(found, list) else found[str(key)]
            except (LookupError, TypeError, ValueError):
                if self.default is _REQUIRED:
                    raise Halt(self._missing(key, found)) from None
                return self.default
        return found

    def _missing(self, key: str | int, found: Json) -> Error:
        if isinstance(found, dict):
            there = f"an object with the keys {list(found)[:20]}"
        else:
            there = f"{len(found)} items" if isinstance(found, list) else type(found).__name__
        message = f"The workflow needs {self}, but looking for {key!r} it found {there}."
        if self.source == INPUT:
            return make_error("flow", "invalid_input", "MissingValue", message)
        return make_error("observation", "bad_output", "MissingValue", message)

    def __str__(self) -> str:
        return ".".join(map(str, (self.source, *self.path)))


@dataclass(frozen=True)
class First(Value):
    """The first of several references whose step succeeded."""

    choices: tuple[Ref, ...]

    def links(self) -> Iterator[Link]:
        return (Link(choice.source, "weak") for choice in self.choices)

    def get(self, results: Results) -> object:
        ended = [results[choice.source] for choice in self.choices]
        for choice, result in zip(self.choices, ended, strict=True):
            if result.status == "done":
                return choice.get(results)
        if error := next((result.unanswered for result in ended if result.unanswered), None):
            raise Halt(error)
        raise Absent(next((result.error for result in reversed(ended) if result.error), None))

    def __str__(self) -> str:
        return f"first of {', '.join(map(str, self.choices))}"


@dataclass(frozen=True)
class Failed(Value):
    """A step's error, if the link catches it."""

    link: Link

    def links(self) -> Iterator[Link]:
        yield self.link

    def get(self, results: Results) -> object:
        result = results[self.link.source]
        if result.error and self.link.catches(result):
            return result.error.model_dump()
        raise Absent

    def __str__(self) -> str:
        return f"{self.link.source} failed"


@dataclass(frozen=True)
class Computed(Value):
    """The result of calling a function on other values."""

    function: Callable[..., object]
    arguments: Mapping[str, object]
    label: str

    def links(self) -> Iterator[Link]:
        return links(self.arguments)

    def get(self, results: Results) -> object:
        # A copy, because outputs belong to the run's state.
        arguments: Any = deepcopy(resolve(self.arguments, results))
        try:
            return self.function(**arguments)
        except Exception as error:
            message = f"The workflow's rule `{self}` raised {error!r}."
            raise Halt(make_error("flow", "internal", "BrokenRule", message)) from error

    def __str__(self) -> str:
        return self.label


def ref(path: str, *keys: str | int, default: object = _REQUIRED) -> Ref:
    """Refer to a step's output or the run's `input`, or a part: `ref("search.flights.0.price")`.

    `keys` go on from `path`, and may hold dots. With a default, the dependency is weak.
    """
    source, *parts = path.split(".")
    return Ref(source, (*parts, *keys), default)


def first(*choices: str | Ref) -> First:
    """Refer to the first of these whose step succeeded. Use it to join branches."""
    if not choices:
        raise InvalidInput("first() needs the name of at least one step.")
    return First(tuple(ref(each) if isinstance(each, str) else each for each in choices))


def failed(step: str, *kinds: Kind | Literal["transient"]) -> Failed:
    """Refer to a step's error, if it is of one of these kinds. Use it for an error branch."""
    if unknown := [kind for kind in kinds if kind not in (*get_args(Kind), "transient")]:
        raise InvalidInput(
            f"failed({step!r}) names the kind {unknown[0]!r}, but a kind is 'transient' "
            f"or among {', '.join(get_args(Kind))}."
        )
    return Failed(Link(step, "error", kinds))


def template(value: object) -> Any:
    """Return the same data, with each function turned into a value of the steps that it names."""
    if isinstance(value, Mapping):
        return {key: template(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [template(item) for item in value]
    if not callable(value):
        return value
    if inspect.iscoroutinefunction(value):
        raise InvalidInput(f"The rule {value!r} is async. Make it a step, or use plain `def`.")
    parameters = inspect.signature(value).parameters
    name = getattr(value, "__name__", "rule").replace("<lambda>", "rule")
    arguments = {
        key: each.default if isinstance(each.default, Value) else Ref(key, (), each.default)
        for key, each in parameters.items()
    }
    return Computed(value, arguments, f"{name}({', '.join(parameters)})")


def _values_in(data: object) -> Iterator[Value]:
    if isinstance(data, Value):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _values_in(item)


def links(data: object) -> Iterator[Link]:
    """Yield the dependencies of every `Value` in nested data."""
    return (link for value in _values_in(data) for link in value.links())


def is_literal(data: object) -> bool:
    """Return whether nested data holds no `Value`."""
    return next(_values_in(data), None) is None


def resolve(data: object, results: Results) -> Any:
    """Return nested data with each `Value` replaced by what it stands for."""
    if isinstance(data, Value):
        return data.get(results)
    if isinstance(data, dict):
        return {key: resolve(item, results) for key, item in data.items()}
    if isinstance(data, list):
        return [resolve(item, results) for item in data]
    return data
