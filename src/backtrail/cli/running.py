"""What the commands about one run share."""

import shlex
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, TextIO, TypeVar

import typer

from backtrail.cli.output import print_json, printable

if TYPE_CHECKING:
    from backtrail.engine.engine import Engine
    from backtrail.events import Wait
    from backtrail.projections.run.state import RunState
    from backtrail.projections.run.timeline import Entry

T = TypeVar("T")

AppArgument = Annotated[str, typer.Argument(metavar="APP", help="file.py:name or module:name")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]

_COLOURS = {"plain": None, "action": "cyan", "error": "red", "person": "yellow"}
_SHOWN_CHARS, _SHOWN_LINES = 600, 8
_INDENT = 15
_OUTPUTS: dict[str | None, tuple[str, list[str]]] = {
    None: ("", []),
    "value": (" --output RESULT", ["  RESULT is what it returned, as JSON or text."]),
    "object": (" --output UPDATE", ["  UPDATE is the JSON object that it returned, or '{}'."]),
}


def with_engine(
    work: Callable[["Engine"], Awaitable[T]], telemetry: bool = False, create: bool = False
) -> T:
    """Do `work` on an open engine. Only a command that adds data may `create` a home.

    Whatever the user's code prints goes to standard error, so `--json` stays JSON.
    """
    import asyncio

    from backtrail.cli.interrupts import interrupting_between_callbacks
    from backtrail.engine.engine import Engine

    async def main() -> T:
        with interrupting_between_callbacks():
            async with Engine(telemetry=telemetry, create=create) as engine:
                return await work(engine)

    with redirect_stdout(sys.stderr):
        return asyncio.run(main())


def print_run(run: "RunState", as_json: bool) -> None:
    """Print a run as JSON, or its status as text."""
    if as_json:
        print_json(run.to_json())
    else:
        print_status(run)


def print_status(run: "RunState") -> None:
    """Print where the run stands, and the commands that move it on."""
    from backtrail.projections.run.state import iso
    from backtrail.projections.run.timeline import describe

    lines = [f"Run {run.id} of {' '.join(filter(None, (run.agent, run.version)))}: {run.status}"]
    tokens = f", {sum(run.tokens[:2]):,} tokens" if any(run.tokens) else ""
    cost = f", ${run.cost:.4f}" if run.cost else ""
    lines.append(f"  Started {iso(int(run.started_at))}{tokens}{cost}")
    if run.error:
        lines.append(f"  {clipped(describe(run.error))}")
    lines += [f"  Judged as failed: {v.name} {v.reason}" for v in run.verdicts if not v.passed]
    if run.cancel and not run.ended:
        lines.append("  It is being cancelled, once no write is under way or in doubt.")
    for wait in run.waiting:
        lines += [f"  {line}" for line in _advice(run, wait)]
        if wait.until:
            lines.append(f"    until {iso(round(wait.until))}")
    if run.status == "running" and not run.worker:
        lines.append(
            f"  A worker goes on from here, or: backtrail run APP --id {shlex.quote(run.id)}"
        )
    print(printable("\n".join(lines)))


def _advice(run: "RunState", wait: "Wait") -> Iterator[str]:
    from backtrail.events.values import as_text

    target = shlex.join(filter(None, (run.id, wait.call_id)))
    call = wait.detail  # a sub-agent's call is described there
    if wait.call_id and wait.call_id in run.calls:
        action = run.calls[wait.call_id].action
        # Never clipped, and on one line: this is what a person approves.
        call = f"{action.tool} {as_text(action.args)}"
    if wait.reason == "approval":
        yield f"Needs approval: {call}"
        if wait.detail not in ("", call):
            yield f"  {clipped(wait.detail)}"
        decided = sum(each.call_id == wait.call_id for each in run.decisions)
        yield f"  backtrail approve {target}" + f" --decided {decided}" * bool(decided)
        yield f"  backtrail reject {target}"
    elif wait.reason == "in_doubt":
        yield f"In doubt: {call}"
        if call != wait.detail:
            yield f"  {clipped(wait.detail)}"
        attempt = f" --attempt {wait.attempt}" if wait.attempt else ""
        output, meaning = _OUTPUTS[None if run.cancel else wait.needs_output]
        yield f"  backtrail resolve {target} --happened{output}{attempt}"
        yield f"  backtrail resolve {target} --did-not-happen{attempt}"
        yield from meaning
    elif wait.reason == "input":
        yield from (
            f"Asks: {wait.detail}",
            f"  backtrail send {shlex.quote(run.id)} TEXT --call {wait.call_id}",
        )
    elif wait.reason == "timer":
        yield f"Sleeping: {wait.detail or call}"
    else:
        yield from ("Paused.", f"  backtrail resume {target}")


def print_timeline(
    entries: Iterable["Entry"], full: bool = False, out: TextIO | None = None
) -> None:
    """Print a run's steps, with long text clipped unless `full`."""
    start = None
    for entry in entries:
        start = entry.at if start is None else start
        if entry.step:
            typer.secho(f"Step {entry.step}, at {entry.at - start:.2f} s", out, bold=True)
        if entry.text or not entry.step:
            # Indented, so that recorded text cannot pass for a line of the timeline.
            text = printable(entry.text if full else clipped(entry.text))
            label = typer.style(f"  {entry.label}".ljust(_INDENT), fg=_COLOURS[entry.tone])
            typer.echo(label + text.replace("\n", "\n" + " " * _INDENT), out)


def clipped(text: str) -> str:
    """Return the start of a long text, with a note of how much is left out."""
    start = "\n".join(text[:_SHOWN_CHARS].split("\n")[:_SHOWN_LINES])
    return text if start == text else f"{start} [+{len(text) - len(start):,} characters]"
