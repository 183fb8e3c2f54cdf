"""What the tables are made of."""

from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from backtrail import Engine


class Case(SimpleNamespace):
    """One use of a feature. Its `given` adds whatever else the use needs."""

    engine: Engine
    send: Callable[..., Awaitable[Any]]
    """Takes a request as text, in the form of the interface that is being timed."""
    size: int
    id: str
    """Not used before."""
    path: Path
    """Not used before."""
    shared: dict[str, Any]
    """Lasts as long as the home."""


Action: TypeAlias = Callable[[Case], Awaitable[Any]]
Way: TypeAlias = str | Action
"""A request in which `$name` stands for a field of the case, or a function that makes it."""
Check: TypeAlias = Callable[[Case, Any], bool | Awaitable[bool]]
"""Gets the answer as JSON, and says whether the work was really done."""


@dataclass(frozen=True)
class Feature:
    name: str
    given: Action | None
    """Prepares the case, off the clock."""
    check: Check
    _: KW_ONLY
    python: Action | None = None
    cli: Way | None = None
    http: Way | None = None
    nats: Way | None = None


@dataclass(frozen=True)
class Table:
    """Its features share a home for each interface and size, and use it in this order."""

    usual_size: int
    unit: str
    features: list[Feature]
