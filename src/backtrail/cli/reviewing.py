"""What the commands of the failure review share."""

import sys
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from backtrail.cli.output import progress
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from rich.console import RenderableType

    from backtrail.engine.review.review import Review
    from backtrail.projections.report.formats.tables import Table
    from backtrail.projections.report.period import Owner

T = TypeVar("T")

Week = Annotated[str | None, typer.Option(help="An ISO week such as 2026-W53, `this` or `last`.")]
Since = Annotated[str | None, typer.Option(help="Runs that started at or after this date or time.")]
Until = Annotated[str | None, typer.Option(help="Runs that started before this date or time.")]
All = Annotated[bool, typer.Option("--all", help="Every run in the log.")]
AgentName = Annotated[str | None, typer.Option(help="Only this agent.")]
Tenant = Annotated[str | None, typer.Option(help="Only this tenant's runs.")]
Metadata = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only runs with this metadata.")
]


def owner(tenant: str | None, metadata: list[str] | None) -> "Owner":
    """Return the options --tenant and --metadata as the review's methods take them."""
    fields: dict[str, str] = {}
    for pair in metadata or ():
        name, equals, value = pair.partition("=")
        if not (name and equals) or fields.setdefault(name, value) != value:
            raise InvalidInput(f"Expected --metadata KEY=VALUE, once for each key; found {pair!r}.")
    return {"tenant": tenant, "metadata": fields}


def with_review(work: Callable[["Review"], Awaitable[T]], create: bool = False) -> T:
    """Do `work` with the review of an open engine, and show its progress."""
    import asyncio

    from backtrail.engine.engine import Engine
    from backtrail.engine.review.review import Review

    async def main() -> T:
        async with Engine(telemetry=False, create=create) as engine:
            with progress("Reading the log") as advance:
                return await work(Review(engine, progress=advance))

    return asyncio.run(main())


def show(parts: Iterable["RenderableType"]) -> None:
    """Print rich's renderables, as plain text unless the output is a terminal."""
    from rich.console import Console

    from backtrail.projections.report.formats.as_text import plain

    if sys.stdout.isatty():
        Console().print(*parts, sep="\n")
    else:
        print(plain(parts), end="")


def show_table(table: "Table") -> None:
    """Print a table, without wrapping unless the output is a terminal."""
    from backtrail.projections.report.formats.as_text import grid, unwrapped

    if sys.stdout.isatty():
        show([grid(table)])
    else:
        print(unwrapped(table), end="")
