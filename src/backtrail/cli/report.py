"""The report, and its settings."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backtrail.cli.output import JsonOption, print_json, printable
from backtrail.cli.reviewing import (
    AgentName,
    All,
    Metadata,
    Since,
    Tenant,
    Until,
    Week,
    owner,
    show,
    with_review,
)
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from backtrail.projections.report.model import Report

app = typer.Typer()

Timezone = Annotated[str | None, typer.Option(help="Where weeks begin, such as Asia/Shanghai.")]


@app.command()
def report(
    week: Week = None,
    since: Since = None,
    until: Until = None,
    all: All = False,
    agent: AgentName = None,
    tenant: Tenant = None,
    metadata: Metadata = None,
    timezone: Timezone = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a .html, .md, .csv or .json file.")
    ] = None,
    format: Annotated[
        str | None, typer.Option(help="text, html, markdown, digest (for chat), csv or json.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Show what failed this week, and why."""
    from backtrail.projections.report.formats import check_format, format_of, render

    chosen = check_format(format) if format else format_of(output) if output else "text"
    result = with_review(
        lambda review: review.report(
            week=week,
            since=since,
            until=until,
            all=all,
            agent=agent,
            timezone=timezone,
            **owner(tenant, metadata),
        )
    )
    if output:
        write_report(result, output, chosen)
    if json:
        print_json(result)
    elif output:
        from backtrail.projections.report.wording import summary

        print(printable(f"{summary(result)}\nWrote {output}"))
    elif chosen == "text":
        from backtrail.projections.report.formats.as_text import parts

        show(parts(result))
    else:
        sys.stdout.buffer.write(render(result, chosen).encode())  # a file, whatever the terminal


@app.command()
def settings(
    target: Annotated[
        float | None, typer.Option(help="The share of runs that should complete, such as 0.92.")
    ] = None,
    human_cost: Annotated[
        float | None, typer.Option(help="Dollars that a person doing one task costs; 0 for none.")
    ] = None,
    timezone: Timezone = None,
    writes: Annotated[
        list[str] | None,
        typer.Option(metavar="TOOL,TOOL", help='All the tools that write; "" for none.'),
    ] = None,
    agent: AgentName = None,
    json: JsonOption = False,
) -> None:
    """Show or change the report's target, human cost, time zone, and which tools write."""
    from backtrail.projections.report.text import dollars, percent

    only_shows = (target, human_cost, timezone, writes) == (None, None, None, None)
    tools = writes and " ".join(writes).replace(",", " ").split()
    result = with_review(
        lambda review: (
            review.settings()
            if only_shows
            else review.configure(
                target=target, human_cost=human_cost, timezone=timezone, writes=tools, agent=agent
            )
        ),
        create=not only_shows,
    )
    if json:
        print_json(result)
        return
    print(f"Time zone: {result.timezone}")
    for name, goals in [("By default", result.default), *result.agents.items()]:
        cost = dollars(goals.human_cost) if goals.human_cost else "not set"
        said = "" if goals.writes is None else f", writes: {', '.join(goals.writes) or 'none'}"
        print(printable(f"{name}: target {percent(goals.target)}, human cost {cost}{said}"))


def write_report(report: "Report", path: Path, format: str) -> None:
    """Write the report to a file in the given format."""
    from backtrail.projections.report.formats import encoding_of, render

    text, encoding = render(report, format), encoding_of(format)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None
