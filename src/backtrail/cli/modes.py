"""Failure modes, the notes on them, and checks."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from backtrail.cli.output import JsonOption, print_error, print_json, printable
from backtrail.cli.reviewing import (
    AgentName,
    All,
    Metadata,
    Since,
    Tenant,
    Until,
    Week,
    show,
    show_table,
    with_review,
)
from backtrail.cli.reviewing import owner as owned_by
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from backtrail.engine.agents.checks import Check
    from backtrail.engine.review.review import Review
    from backtrail.projections.report.listings import ModeDetail

app = typer.Typer()

_NOTES = ("cause", "fix", "owner", "test", "title")
_ACTIONS = {
    "show": (),
    "note": _NOTES,
    "resolve": (*_NOTES, "version"),
    "ignore": (*_NOTES, "reason"),
    "reopen": _NOTES,
    "merge": ("IDS",),
    "split": ("IDS",),
}
"""What each action takes."""


@app.command()
def modes(
    week: Week = None,
    since: Since = None,
    until: Until = None,
    all: All = False,
    agent: AgentName = None,
    tenant: Tenant = None,
    metadata: Metadata = None,
    json: JsonOption = False,
) -> None:
    """List the failure modes, with their notes."""
    found = with_review(
        lambda review: review.modes(
            week=week, since=since, until=until, all=all, agent=agent, **owned_by(tenant, metadata)
        )
    )
    if json:
        print_json(found)
        return
    from backtrail.projections.report.formats.listings import modes_table

    if found:
        show_table(modes_table(found))
    else:
        print("No failures.")


@app.command()
def mode(
    id: Annotated[str, typer.Argument(help="Such as FM-3f9a41c0, FM-3f9a or KB-2026-W53-01.")],
    action: Annotated[str | None, typer.Argument(help=", ".join(_ACTIONS) + ".")] = None,
    ids: Annotated[
        list[str] | None, typer.Argument(help="The modes to merge in, or signatures to split off.")
    ] = None,
    cause: Annotated[str | None, typer.Option(help="The root cause.")] = None,
    fix: Annotated[str | None, typer.Option(help="What cures it.")] = None,
    owner: Annotated[str | None, typer.Option(help="Who looks after it.")] = None,
    test: Annotated[str | None, typer.Option(help="The test that pins it.")] = None,
    title: Annotated[str | None, typer.Option(help="A name in place of the computed one.")] = None,
    version: Annotated[str, typer.Option(help="resolve: the first version with the fix.")] = "",
    reason: Annotated[str, typer.Option(help="ignore: why.")] = "",
    by: Annotated[str, typer.Option(help="Who says so.")] = "",
    json: JsonOption = False,
) -> None:
    """Show a failure mode, or note its cause, resolve, ignore, merge or split it."""
    texts = zip(_NOTES, (cause, fix, owner, test, title), strict=True)
    notes = {name: text for name, text in texts if text is not None}
    action = action or ("note" if notes else "show")
    if action not in _ACTIONS:
        raise InvalidInput(f"Expected an action among {', '.join(_ACTIONS)}; found {action!r}.")
    extras = {"version": version, "reason": reason, "IDS": ids}
    for name in (*notes, *(name for name, value in extras.items() if value)):
        if name not in _ACTIONS[action]:
            takers = " or ".join(each for each, taken in _ACTIONS.items() if name in taken)
            raise InvalidInput(f"`{action}` takes no {name}. Use `backtrail mode {id} {takers}`.")

    async def act(review: "Review") -> "ModeDetail":
        if notes and action != "note":
            await review.note(id, by=by, **notes)
        actions: dict[str, Callable[[], Awaitable[ModeDetail]]] = {
            "show": lambda: review.mode(id),
            "note": lambda: review.note(id, by=by, **notes),
            "resolve": lambda: review.resolve(id, version=version, by=by),
            "ignore": lambda: review.ignore(id, reason=reason, by=by),
            "reopen": lambda: review.reopen(id, by=by),
            "merge": lambda: review.merge(id, *ids or (), by=by),
            "split": lambda: review.split(id, *ids or (), by=by),
        }
        return await actions[action]()

    detail = with_review(act)
    if json:
        print_json(detail)
        return
    from backtrail.projections.report.formats.listings import mode_page

    show(mode_page(detail))


@app.command()
def check(
    app: Annotated[
        str,
        typer.Argument(help="file.py:name of an agent with checks, a check, or a list of them."),
    ],
    week: Week = None,
    since: Since = None,
    until: Until = None,
    agent: AgentName = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Record nothing.")] = False,
    json: JsonOption = False,
) -> None:
    """Run checks over old runs, and record which fail them."""
    from backtrail.engine.review.recheck import Rechecked

    plans = _checks_by_agent(app, agent)

    async def work(review: "Review") -> Rechecked:
        result = Rechecked()
        for name, checks in plans.items():
            result += await review.check(
                checks, record=not dry_run, agent=name, week=week, since=since, until=until
            )
        return result

    result = with_review(work)
    if json:
        print_json(result)
    else:
        for name, failed in result.failed.items():
            example = f", such as {', '.join(failed[:3])}" if failed else ""
            print(printable(f"{name}: failed by {len(failed):,} of {result.runs:,} runs{example}"))
        print(f"New verdicts: {result.changed:,}" + (", none recorded." if dry_run else "."))
    for problems in result.broken.values():
        print_error(f"{problems[0]} It gave no verdict on {len(problems):,} of the runs.")
    if result.broken:
        raise typer.Exit(1)


def _checks_by_agent(app: str, only: str | None) -> dict[str | None, list["Check"]]:
    """An agent's checks apply to its own runs, and a bare check to all."""
    from backtrail.engine.agents.agent import Agent, as_checks
    from backtrail.engine.agents.checks import Check
    from backtrail.engine.agents.loader import load_app

    found = load_app(app)
    plans: dict[str | None, list[Check]] = {}
    for item in found if isinstance(found, list | tuple) else [found]:
        if isinstance(item, Check):
            plans.setdefault(only, []).append(item)
        elif isinstance(item, Agent) and item.checks:
            plans.setdefault(only or item.name, []).extend(as_checks(item.checks))
    if not plans:
        raise InvalidInput(
            f"{app} holds no checks. Expected a function marked with @check, an Agent with "
            "`checks=[...]`, or a list of either."
        )
    return plans
