"""What the tables are made of."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass
from string import Template
from types import SimpleNamespace
from typing import Any, TypeAlias
from uuid import uuid4

from backtrail import Engine


class Case(SimpleNamespace):
    """One use of a feature. It has a new `id` and `path`, and `given` adds what else it needs."""

    engine: Engine
    send: Callable[..., Awaitable[Any]]
    """Takes a request as text, in the form of the interface that is being timed."""
    size: int
    shared: dict[object, Any]
    """Lasts as long as the home."""
    stack: AsyncExitStack
    """Is closed after the use, off the clock."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        self.id = uuid4().hex
        self.path = self.engine.home.with_name(self.id)

    def fill(self, template: str) -> str:
        return Template(template).substitute(vars(self))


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
    mcp: Way | None = None


def as_text(name: str, given: Action, request: str, expected: str) -> Feature:
    """A command as people read it, without --json. Its output must hold what is `expected`."""
    return Feature(
        f"{name}, as text",
        given,
        lambda c, text: c.fill(expected) in text,
        cli=lambda c: c.printed(c.fill(request)),
    )


def over_mcp(name: str, given: Action, request: str, expected: str) -> Feature:
    """A tool of the MCP server. Its text must hold what is `expected`."""
    return Feature(name, given, lambda c, text: c.fill(expected) in text, mcp=request)


def once(make: Action) -> Action:
    """Prepare only a home's first case. The later ones get the fields that `make` returned."""

    async def given(c: Case) -> None:
        if make not in c.shared:
            c.shared[make] = await make(c) or {}
        vars(c).update(c.shared[make])

    return given


def counts_to_size(c: Case, count: int) -> bool:
    return count == c.size


@dataclass(frozen=True)
class Table:
    """Its features share a home for each interface and size, and use it in this order."""

    usual_size: int
    unit: str
    features: list[Feature]
