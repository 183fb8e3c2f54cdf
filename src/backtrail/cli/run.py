"""Starting a run, and reading one."""

import shlex
import sys
from contextlib import nullcontext
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, cast
from uuid import uuid4

import typer

from backtrail.cli.output import JsonOption, print_json, printable
from backtrail.cli.replay import with_debugger
from backtrail.cli.replay_text import print_moment
from backtrail.cli.running import (
    AppArgument,
    RunArgument,
    clipped,
    print_run,
    print_status,
    print_timeline,
    with_engine,
)
from backtrail.errors import InvalidInput

if TYPE_CHECKING:
    from backtrail.engine.engine import Engine, Start
    from backtrail.events import Event
    from backtrail.projections.run.state import RunState

app = typer.Typer()

Id = Annotated[str | None, typer.Option("--id", help="Any text. One id is one run.")]
Continues = Annotated[
    str | None, typer.Option(metavar="RUN", help="Go on from this run's history.")
]
Deadline = Annotated[float | None, typer.Option(metavar="SECONDS", help="Fail after this long.")]
Data = Annotated[str | None, typer.Option(metavar="JSON", help="The first working data.")]
Metadata = Annotated[str | None, typer.Option(metavar="JSON", help="An object kept with the run.")]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Whose run it is.")]
Task = Annotated[str | None, typer.Option(metavar="ID", help="Shared by runs of the same task.")]
Expected = Annotated[str | None, typer.Option(metavar="JSON", help="The calls of a right run.")]
At = Annotated[
    str | None, typer.Option(metavar="TIME", help="Begin then, such as 2027-03-01T09:00+01:00.")
]
JsonInput = Annotated[bool, typer.Option("--json-input", help="Read TEXT as JSON.")]


@app.command()
def run(
    ctx: typer.Context,
    app: AppArgument,
    text: Annotated[str | None, typer.Argument(help="The input. Leave it out to resume.")] = None,
    id: Id = None,
    continues: Continues = None,
    deadline: Deadline = None,
    data: Data = None,
    metadata: Metadata = None,
    tenant: Tenant = None,
    task: Task = None,
    expected: Expected = None,
    at: At = None,
    json_input: JsonInput = False,
    as_json: JsonOption = False,
) -> None:
    """Run an agent here until it ends or waits. Exits with 1 if the run fails or is cancelled."""
    from backtrail.cli.watching import printing_steps
    from backtrail.engine.agents.loader import load_agent

    if text is None and id is None:
        raise InvalidInput("Give the run's input as TEXT, or the --id of a run to resume.")
    run_id, given, out = uuid4().hex if id is None else id, _input(text, json_input), sys.stdout
    options = _options(ctx.params)

    async def work(engine: "Engine") -> "RunState":
        resumed = await engine.load(run_id) if text is None else None
        agent, began = load_agent(app, resumed.agent if resumed else None), engine.services.clock()
        async with nullcontext() if as_json else printing_steps(engine, run_id, out):
            state = await engine.run(agent, given, id=run_id, **options)
        if state.started_at < began:
            print(printable(_not_new(state, began)), file=sys.stderr, end="")
        return state

    try:
        state = with_engine(work, telemetry=True, create=text is not None and not continues)
    except KeyboardInterrupt:
        go_on = shlex.join(["backtrail", "run", app, "--id", run_id])
        advice = f"Interrupted. A new run could repeat this one's writes, so go on with:\n  {go_on}"
        print(printable(advice), file=sys.stderr)
        raise
    print_run(state, as_json)
    if state.status in ("failed", "cancelled"):
        raise typer.Exit(1)


def _options(given: dict[str, Any]) -> "Start":
    """Return the options that `run` and `submit` share, from all of the command's."""
    options = {name: given[name] for name in ("continues", "deadline", "tenant", "task")}
    for name in ("data", "metadata", "expected"):
        options[name] = _parse_json(given[name], f"--{name}")
    try:
        options["at"] = given["at"] and datetime.fromisoformat(given["at"])
    except ValueError:
        raise InvalidInput(
            f"--at is {given['at']!r}, not a time such as 2027-03-01T09:00Z."
        ) from None
    return cast("Start", options)


def _input(text: str | None, is_json: bool) -> object:
    if text is None or not is_json:
        return text
    if (value := _parse_json(text, "With --json-input, TEXT")) is None:
        raise InvalidInput("A run's input cannot be null.")
    return value


def _parse_json(text: str | None, what: str) -> Any:
    from pydantic_core import from_json

    try:
        return None if text is None else from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInput(f"{what} must be JSON: {error}.") from None


def _not_new(state: "RunState", now: float) -> str:
    if state.ended_at is not None and state.ended_at < now:
        return f"Run {state.id!r} had already ended, so nothing ran. A new run needs a new --id.\n"
    return ""


@app.command()
def submit(
    ctx: typer.Context,
    app: AppArgument,
    text: Annotated[str, typer.Argument(help="The input.")],
    id: Id = None,
    continues: Continues = None,
    deadline: Deadline = None,
    data: Data = None,
    metadata: Metadata = None,
    tenant: Tenant = None,
    task: Task = None,
    expected: Expected = None,
    at: At = None,
    json_input: JsonInput = False,
    as_json: JsonOption = False,
) -> None:
    """Leave a run to the workers."""
    from backtrail.engine.agents.loader import load_agent

    options = _options(ctx.params)
    state = with_engine(
        lambda engine: engine.submit(load_agent(app), _input(text, json_input), id=id, **options),
        create=not continues,
    )
    print_run(state, as_json)


@app.command()
def show(
    run: RunArgument,
    full: Annotated[bool, typer.Option("--full", help="Do not clip long text.")] = False,
    at: Annotated[
        int | None,
        typer.Option(metavar="STEP", help="The state before this step, and the model's prompt."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a run's thoughts, actions and observations."""
    if at is not None:
        moment = with_debugger(lambda debugger, _: debugger.at(run, at))
        if as_json:
            print_json(moment.to_json())
        else:
            print_moment(moment)
        return
    from backtrail.projections.run.evolve import fold
    from backtrail.projections.run.state import RunState
    from backtrail.projections.run.timeline import timeline

    events = with_engine(lambda engine: engine.events(run))
    state = fold(RunState(run), events)
    if as_json:
        print_json(state.to_json())
    else:
        print_timeline(timeline(events, all_exchanges=full), full)
        print_status(state)


@app.command()
def events(
    run: RunArgument,
    follow: Annotated[
        bool,
        typer.Option(
            "--follow", "-f", help="Go on until the run ends. JSON comes a line an event."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List a run's events as they are in the log."""
    from backtrail.projections.run.state import iso

    out = sys.stdout

    def print_event(event: "Event") -> None:
        if as_json:
            line = event.model_dump_json(ensure_ascii=True)
        else:
            fields = event.model_dump_json(exclude={"at"}, exclude_defaults=True)
            line = printable(f"{iso(event.at)}  {event.type:<16} {clipped(fields)}")
        print(line, file=out, flush=True)

    async def print_as_they_come(engine: "Engine") -> None:
        async for event in engine.follow(run):
            print_event(event)

    if follow:
        with_engine(print_as_they_come)
    elif as_json:
        print_json(with_engine(lambda engine: engine.events(run)))
    else:
        for event in with_engine(lambda engine: engine.events(run)):
            print_event(event)
