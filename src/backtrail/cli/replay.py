"""Replay, fork, diff, pin and redrive."""

import shlex
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from backtrail.cli import replay_text
from backtrail.cli.output import JsonOption, print_json, printable, progress
from backtrail.cli.reviewing import AgentName, All, Since, Until, Week
from backtrail.cli.running import RunArgument, print_run, print_timeline, with_engine
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from backtrail.engine.debugging.debugger import Debugger
    from backtrail.engine.engine import Engine
    from backtrail.engine.replay.redriving import Redrive
    from backtrail.events import RunEvent
    from backtrail.projections.run.state import RunState

T = TypeVar("T")

app = typer.Typer()

App = Annotated[str, typer.Option("--app", metavar="APP", help="file.py:name or module:name")]
Runs = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="The runs' ids.")]
Mode = Annotated[str | None, typer.Option(metavar="FM-ID", help="The runs that this mode failed.")]
Tools = Annotated[
    list[str] | None,
    typer.Option("--tool", metavar="TOOL", help="Run this tool against its recorded HTTP."),
]
RunModel = Annotated[
    bool, typer.Option("--run-model", help="Run a model that is a plain function, offline.")
]


def with_debugger(
    work: Callable[["Debugger", "Engine"], Awaitable[T]], telemetry: bool = False
) -> T:
    """Do `work` with a debugger on an open engine, and show its progress."""
    from backtrail.engine.debugging.debugger import Debugger

    with progress("Working") as advance:
        return with_engine(
            lambda engine: work(Debugger(engine, progress=advance), engine), telemetry
        )


@app.command()
def replay(
    app: App,
    runs: Runs = None,
    tool: Tools = None,
    run_model: RunModel = False,
    mode: Mode = None,
    week: Week = None,
    since: Since = None,
    until: Until = None,
    all: All = False,
    agent: AgentName = None,
    as_json: JsonOption = False,
) -> None:
    """Drive the current code with recorded replies and results. Exits with 1 on a divergence.

    With --mode, it exits with 1 unless every run now passes its failing step.
    """
    from backtrail.engine.agents.loader import load_agent, load_agents

    if bool(runs) == bool(mode or week or since or until or all):
        raise InvalidInput("Name the runs, or choose them with --mode, --week, --since or --all.")

    async def one(debugger: "Debugger", engine: "Engine", run: str) -> tuple[Any, bool]:
        state = await engine.load(run)
        current = load_agents(app)[0] if state.imported else load_agent(app, state.agent)
        result = await debugger.replay(run, current, tools=tool or (), model=run_model)
        return result, result.holds

    async def many(debugger: "Debugger", engine: "Engine") -> tuple[Any, bool]:
        from backtrail.engine.debugging.parallel import Job, shared

        ids = await debugger.select(
            runs or None, mode, week=week, since=since, until=until, all=all, agent=agent
        )
        job = Job(app, mode, tool or (), run_model)
        result = await shared(job, engine, ids, debugger.progress)
        return result, result.ok

    result, passed = with_debugger(
        (lambda debugger, engine: one(debugger, engine, runs[0]))
        if runs and len(runs) == 1
        else many
    )
    if as_json:
        print_json(result.to_json())
    else:
        replay_text.print_with_diffs(str(result))
    if not passed:
        raise typer.Exit(1)


@app.command()
def fork(
    run: RunArgument,
    at: Annotated[int, typer.Option(metavar="STEP", help="Keep the steps before this one.")],
    app: App,
    id: Annotated[str | None, typer.Option("--id", help="The new run's id.")] = None,
    thought: Annotated[str | None, typer.Option(help="Replace the step's thought.")] = None,
    args: Annotated[
        list[str] | None,
        typer.Option(metavar="[CALL=]JSON", help="Change some arguments of a call in the step."),
    ] = None,
    result: Annotated[
        list[str] | None,
        typer.Option(metavar="[CALL=]JSON", help="Replace the result of a call in the step."),
    ] = None,
    instructions: Annotated[str | None, typer.Option(help="Replace the instructions.")] = None,
    model: Annotated[str | None, typer.Option(help="Such as anthropic:claude-sonnet-5-5.")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="Let this tool write for real.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Start a new run from a step of this one. Its writes come from the record, or are held."""
    from backtrail.engine.agents.loader import load_agent
    from backtrail.projections.run.timeline import timeline

    new_args, results = _edits("--args", args), _edits("--result", result)

    async def work(debugger: "Debugger", engine: "Engine") -> tuple["RunState", list["RunEvent"]]:
        parent = await engine.load(run)
        state = await debugger.fork(
            run,
            load_agent(app, None if parent.imported else parent.agent),
            at=at,
            id=id,
            thought=thought,
            args=new_args,
            results=results,
            instructions=instructions,
            model=model,
            allow=allow or (),
        )
        return state, [] if as_json else await engine.events(state)

    state, events = with_debugger(work, telemetry=True)
    print_timeline(timeline(events))
    print_run(state, as_json)
    if not as_json:
        print(printable(f"  Compare: backtrail diff {shlex.join([run, state.id])}"))
    if state.status in ("failed", "cancelled"):
        raise typer.Exit(1)


@app.command()
def diff(
    a: Annotated[str, typer.Argument(metavar="RUN")],
    b: Annotated[str, typer.Argument(metavar="OTHER")],
    as_json: JsonOption = False,
) -> None:
    """Compare two runs: their steps, first divergence, writes, outcome, tokens and cost."""
    comparison = with_debugger(lambda debugger, _: debugger.diff(a, b))
    if as_json:
        print_json(comparison.to_json())
    else:
        replay_text.print_comparison(comparison)


@app.command()
def pin(
    run: RunArgument,
    app: App,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the test goes.")
    ] = Path("tests/pinned"),
    tool: Tools = None,
    run_model: RunModel = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a test that differs.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a pytest file that fails while this run's fault is there, or holds a good run."""
    pinned = with_debugger(
        lambda debugger, _: debugger.pin(
            run, app, output, tools=tool or (), model=run_model, overwrite=force
        )
    )
    if as_json:
        print_json(pinned.to_json())
    else:
        replay_text.print_pinned(pinned)


@app.command()
def redrive(
    app: App,
    runs: Runs = None,
    mode: Mode = None,
    week: Week = None,
    since: Since = None,
    until: Until = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOOL", help="Where this tool declined, it wrote nothing: run it again."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Carry out the plan.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Finish failed tasks for real, without repeating their writes. It only plans, until --yes."""
    from backtrail.engine.agents.loader import load_agents

    if runs and (mode or week or since or until):
        raise InvalidInput("Name the runs or choose them with --mode, but not both.")

    async def work(debugger: "Debugger", engine: "Engine") -> list["Redrive"]:
        agents = load_agents(app)
        plans = await debugger.plan_redrive(
            agents,
            runs=runs or None,
            mode=mode,
            allow=allow or (),
            week=week,
            since=since,
            until=until,
        )
        return await debugger.redrive(agents, plans) if yes else plans

    redrives = with_debugger(work, telemetry=yes)
    if as_json:
        print_json({"done": yes, "runs": [each.to_json() for each in redrives]})
    else:
        replay_text.print_redrives(redrives, app, done=yes)
    if yes and any(each.status not in ("completed", "waiting") for each in redrives):
        raise typer.Exit(1)


def _edits(option: str, given: list[str] | None) -> dict[str, Any]:
    import re

    from pydantic_core import from_json

    edits = {}
    for text in given or ():
        named = re.match(r"([\w-]+)=", text)
        try:
            edits[named[1] if named else ""] = from_json(text[named.end() if named else 0 :])
        except ValueError as error:
            raise InvalidInput(
                f"Expected {option} as JSON or CALL=JSON, but found {text!r:.80}: {error}. "
                "Text needs double quotes around it."
            ) from None
    return edits
