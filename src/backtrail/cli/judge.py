"""The judge."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from backtrail.cli.output import JsonOption, print_json, printable, progress
from backtrail.cli.replay import Mode, Runs
from backtrail.cli.reviewing import AgentName, All, Since, Until, Week
from backtrail.cli.running import with_engine
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from backtrail.engine.engine import Engine
    from backtrail.engine.judge.results import Judging, Plan

app = typer.Typer()


@app.command()
def judge(
    runs: Runs = None,
    model: Annotated[str, typer.Option(help="Such as anthropic:claude-sonnet-5-5.")] = "",
    mode: Mode = None,
    week: Week = None,
    since: Since = None,
    until: Until = None,
    all: All = False,
    agent: AgentName = None,
    grade: Annotated[bool, typer.Option(help="Also grade runs that have no outcome.")] = True,
    explained: Annotated[
        bool, typer.Option("--explained", help="Also take failures that have a cause already.")
    ] = False,
    again: Annotated[bool, typer.Option("--again", help="Do not skip judged runs.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many runs.")] = None,
    budget: Annotated[float | None, typer.Option(min=0, help="US dollars. [default: 5]")] = None,
    tokens: Annotated[
        int | None, typer.Option(min=0, help="A budget in tokens. [with no known price: 1000000]")
    ] = None,
    price: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="IN OUT", help="US dollars for a million tokens."),
    ] = None,
    context: Annotated[
        int | None, typer.Option(min=1, help="Runs are cut to fit these tokens. [default: 48000]")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the cost.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask at a terminal.")] = False,
    requests: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a batch of requests instead.")
    ] = None,
    replies: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record the replies to a batch.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Ask a model where and why this week's unexplained runs failed.

    Exits with 1 if any run is left without an answer.
    """
    from backtrail.engine.judge.judge import Judge
    from backtrail.engine.judge.results import Judging
    from backtrail.engine.models.providers import provider

    filtered = mode or week or since or until or all or agent
    if runs and filtered:
        raise InvalidInput("Name the runs, or choose them with options, but not both.")
    if replies and (runs or filtered or requests or dry_run or limit):
        raise InvalidInput("--replies records its whole file. Leave out the choice of runs.")
    if not (model or requests or replies or dry_run):
        raise InvalidInput("Give --model NAME, or --requests FILE to have any model answer.")
    is_live = not (requests or replies or dry_run)
    if is_live:
        provider(model)  # refuses a mistyped name before the log is read
    out = sys.stderr if as_json else sys.stdout

    async def work(engine: "Engine") -> "Plan | Judging":
        with progress("Reading the log") as advance:
            judge = Judge(engine, model, price=price, context=context, progress=advance)
            if replies:
                return await judge.read_replies(replies, again=again)
            amount, unit = judge.budget(budget, tokens)
            plan = await judge.plan(
                runs or None,
                mode=mode,
                grade=grade,
                explained=explained,
                again=again,
                limit=limit,
                week=week,
                since=since,
                until=until,
                all=all,
                agent=agent,
            )
        print(_estimate(plan, hint=not (runs or filtered)), file=out, flush=True)
        if requests and not dry_run:
            await judge.write_requests(plan, requests)
            unnamed = "" if model else " They name no model, which --model would add."
            then = "Record the answers with: backtrail judge --replies FILE"
            print(printable(f"Wrote {requests}.{unnamed} {then}"), file=out)
        if not is_live:
            return plan
        if plan.runs:
            most = f"${amount:,.2f}" if unit == "dollars" else f"{amount:,} tokens"
            print(printable(f"They go to {model}. The budget is {most}."), file=out, flush=True)
            if not yes and sys.stdin.isatty():
                typer.confirm("Go ahead?", abort=True, err=True)
        with progress("Judging") as advance:
            judge = Judge(engine, model, price=price, context=context, progress=advance)
            return await judge.run(plan, dollars=budget, tokens=tokens)

    result = with_engine(work)
    if as_json:
        print_json(result)
    elif isinstance(result, Judging):
        print(printable("\n".join(_lines(result))))
    if isinstance(result, Judging) and not result.ok:
        raise typer.Exit(1)


def _estimate(plan: "Plan", hint: bool) -> str:
    from backtrail.projections.report.text import plural

    skipped = f" Skipping {plan.already_judged:,} already judged." * bool(plan.already_judged)
    if not plan.runs:
        return f"No run to judge{' this week; --all takes every week' * hint}.{skipped}"
    cost = _spent(plan.tokens, plan.cost)
    return f"{plural(len(plan.runs), 'run')} to judge: about {cost}.{skipped}"


def _spent(tokens: int, cost: float | None) -> str:
    from backtrail.projections.report.text import dollars

    return f"{tokens:,} tokens, {'at an unknown price' if cost is None else dollars(cost)}"


def _lines(result: "Judging") -> list[str]:
    lines = []
    for each in result.judged:
        what = f"step {each.step}, {each.category}" if each.step else each.verdict.replace("_", " ")
        lines.append(f"{each.run_id}: {what}. {each.sentence}".strip())
    lines += [
        f"{run}: not recorded. {' '.join(why.split())}" for run, why in result.refused.items()
    ]
    verdicts = Counter(each.verdict for each in result.judged)
    counts = {
        "explained": verdicts["failed"],
        "passed": verdicts["passed"],
        "could not be told": verdicts["cannot_tell"],
        "not recorded": len(result.refused),
        "already judged": result.already_judged,
    }
    total = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    used = f" Used {_spent(result.tokens, result.cost)}." * bool(result.tokens)
    lines.append(f"{total or 'Nothing was judged'}.{used}")
    if result.not_asked:
        left = f"Stopped with {len(result.not_asked):,} left, because {result.stopped}."
        lines.append(f"{left} The same command goes on from here.")
    return lines
