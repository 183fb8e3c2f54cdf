"""Commands over the analytics tables."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from backtrail.cli.output import JsonOption, print_json
from backtrail.cli.reviewing import (
    AgentName,
    All,
    Metadata,
    Since,
    Tenant,
    Until,
    Week,
    owner,
    show_table,
    with_review,
)
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from backtrail.projections.report.period import Scope

app = typer.Typer()

_ROWS_DRAWN = 1000
_RUNS_LISTED = 50


@app.command()
def runs(
    status: Annotated[
        str | None,
        typer.Option(help="completed, failed, unknown, cancelled, open, running or waiting."),
    ] = None,
    mode: Annotated[str | None, typer.Option(help="Failed runs with this primary mode.")] = None,
    unexplained: Annotated[
        bool,
        typer.Option("--unexplained", help="Failed for no known cause; the most typical first."),
    ] = False,
    agent: AgentName = None,
    tenant: Tenant = None,
    metadata: Metadata = None,
    week: Week = None,
    since: Since = None,
    until: Until = None,
    all: All = False,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**9, help=f"[default: {_RUNS_LISTED}; none with --all or --json]"
        ),
    ] = None,
    json: JsonOption = False,
) -> None:
    """List runs, the latest first."""
    most = limit or (None if all or json else _RUNS_LISTED)
    scope: Scope = {
        "agent": agent,
        "week": week,
        "since": since,
        "until": until,
        "all": False,
        "timezone": None,
        **owner(tenant, metadata),
    }
    if unexplained and (status or mode):
        raise InvalidInput("--unexplained takes neither --status nor --mode.")
    found: list[Any] = with_review(
        lambda review: (
            review.unexplained(limit=most, **scope)
            if unexplained
            else review.runs(status=status, mode=mode, limit=most, **scope)
        )
    )
    if json:
        print_json(found)
        return
    from backtrail.projections.report.formats.listings import queue_table, runs_table

    if found:
        show_table(queue_table(found) if unexplained else runs_table(found))
    else:
        print("No runs.")
    if not limit and len(found) == most:
        which = "first" if unexplained else "latest"
        print(f"These are the {which} {most}. --limit or --all shows more.")


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="One SELECT, or - to read it from standard input.")],
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds.")] = 60,
    csv: Annotated[bool, typer.Option("--csv", help="Print the result as CSV.")] = False,
    tenant: Tenant = None,
    metadata: Metadata = None,
    json: JsonOption = False,
) -> None:
    """Query the tables events, runs, calls, failures and modes."""
    text = sys.stdin.read() if query == "-" else query
    table = with_review(
        lambda review: review.table(text, timeout=timeout, **owner(tenant, metadata))
    )
    if json:
        print_json(table.records())
    elif csv:
        from backtrail.projections.report.formats.as_csv import sheet

        # As bytes, so that the file is UTF-8 whatever the terminal's encoding is.
        sys.stdout.buffer.write(sheet([table.columns, *table.rows]).encode())
    else:
        from backtrail.projections.report.formats.listings import query_table
        from backtrail.projections.report.text import plural

        show_table(query_table(table.columns, table.rows[:_ROWS_DRAWN]))
        hidden = f"; the first {_ROWS_DRAWN:,} are shown, and --csv or --json prints all"
        print(plural(len(table.rows), "row") + (hidden if len(table.rows) > _ROWS_DRAWN else ""))


@app.command()
def rebuild(json: JsonOption = False) -> None:
    """Make the analytics cache again from the log. Notes and settings are kept."""
    events = with_review(lambda review: review.rebuild())
    if json:
        print_json({"events": events})
    else:
        print(f"Rebuilt the tables from {events:,} events.")
